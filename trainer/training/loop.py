"""The one training loop. A single run, a trial and a reproduction all come here."""

import math
import time
from contextlib import ExitStack
from dataclasses import replace
from functools import cached_property
from pathlib import Path
from typing import NamedTuple

import numpy as np

from trainer.backend import backend
from trainer.cache.store import digest
from trainer.config.freezing import FreezeStage, stage_at, stages
from trainer.config.released import as_released
from trainer.config.sharing import FeatureSpec, partition
from trainer.inputs.augment import Augmentation
from trainer.inputs.chunks import in_batches
from trainer.inputs.feeds import JoinedFeed
from trainer.inputs.sampling import sampled
from trainer.inputs.targets import Targets
from trainer.models import graph
from trainer.models.network import Classifier, read, write
from trainer.progress import Progress
from trainer.scoring.calibration import fit_temperature, images_needed
from trainer.scoring.metrics import Metrics, score
from trainer.scoring.own_metrics import OwnMetrics
from trainer.scoring.predictions import Predictions
from trainer.timing import Account
from trainer.training.checkpoint import Checkpoint, Pace
from trainer.training.diagnostics import save_samples, scalar_log
from trainer.training.epoch import Diverged, TrainingPass, epoch_batches, in_parts, validation_logits
from trainer.training.history import History
from trainer.training.result import Result
from trainer.training.skipping import kept_images
from trainer.training.solving import solved
from trainer.training.standardising import standardise
from trainer.training.teaching import taught
from trainer.worker.device import describe_device
from trainer.worker.model_cache import ModelCache
from trainer.worker.protocol import Decision, Job, Report, State

PROFILED_CALLS = 8
CHECKPOINT_BYTES_PER_WEIGHT = 16  # itself, its best value and two moments


class Best(NamedTuple):
    """What is kept of the best epoch."""

    weights: list[np.ndarray]
    predictions: Predictions
    logits: list[np.ndarray]
    """The first batches', to calibrate with, or all."""


class Training:
    def __init__(
        self,
        job: Job,
        classifier: Classifier,
        models: ModelCache,
        progress: Progress,
        cost: Account,
        keeps_everything: bool = False,
    ) -> None:
        """With `keeps_everything`, the best epoch has its weights and all its logits, whatever the job asks for."""
        self._keeps_everything = keeps_everything
        self._job, self._settings, self._models, self._progress = job, job.settings, models, progress
        self.classifier, self._cost = classifier, cost
        self._last_stage = stages(job.settings.freeze, classifier.network.blocks)[-1]
        self.cut = self._last_stage.cut
        self.history = History(job.settings.objective[0], job.settings.input.early_epochs)
        self.best: Best | None = None
        self.pace = Pace(CHECKPOINT_BYTES_PER_WEIGHT * sum(math.prod(w.shape) for w in classifier.weights(self.cut)))
        self._started, self.seconds_before = time.monotonic(), 0.0
        self.devices = [describe_device()]
        self._targets = Targets(job.settings, job.dataset.labels("train"), job.dataset.classes)
        self._own_metrics = OwnMetrics(job.settings, job.dataset.classes)
        self._val_labels, self._sizes = job.dataset.labels("validation"), job.dataset.sizes("train")
        self._misses = np.ones(len(self._sizes), np.float32) if job.settings.train.skip_learned else None
        self._updates = self._calls = 0
        self._lacks_statistics = False
        self._stage: FreezeStage | None = None
        self._shape: tuple[FeatureSpec, int] | None = None

    def run(self, report: Report) -> Result:
        settings, path = self._settings, self._job.checkpoint
        self._begin()
        decision = None
        for epoch, metrics in enumerate(self.history.epochs, 1):
            decision = report(epoch, metrics)
        with scalar_log(self._job.folder / "tensorboard" if settings.train.tensorboard else None) as log:
            while not (ending := self._ending(decision)):
                epoch = len(self.history.epochs) + 1
                if path and epoch > 1 and self.pace.is_due:
                    self._save_checkpoint(path)
                self._enter(epoch)
                if epoch == 1 and settings.augment.changes_pixels:
                    save_samples(self.feed, self._now, self._sizes, self._job.folder)
                metrics = self._epoch(epoch)
                log(epoch, metrics)
                decision = report(epoch, metrics)
        if path and ending[0] == "paused":
            self._save_checkpoint(path)
        return self._result(*ending)

    def _result(self, state: State, reason: str) -> Result:
        best = self.best
        assert best
        predictions, temperature = best.predictions, self._temperature(best.logits)
        if self._own_metrics and state == "complete":
            clusters = self._job.dataset.clusters(self._job.dataset.items["validation"])
            predictions = self._own_metrics.added(predictions, np.concatenate(best.logits), temperature, clusters)
        metrics = {"temperature": temperature, "checkpoint_seconds": self.pace.seconds_spent}
        facts = {"device": ", then ".join(self.devices)} | ({"compiler": "XLA"} if self.step.uses_xla else {})
        rate = None if self._settings.backbone.joined else self.feed.frozen_images_per_second
        return Result(state, reason, self.history, best.weights, predictions, metrics, facts, rate, self.seconds_before)

    def _ending(self, decision: Decision) -> tuple[State, str] | None:
        settings, epoch = self._settings, len(self.history.epochs)
        if epoch == settings.train.epochs:
            return "complete", ""
        if epoch and self._out_of_patience(epoch):
            return "complete", f"no improvement for {settings.train.patience} epochs"
        # A model that has seen the lower resolution only is no finished model.
        if decision and (decision != "complete" or epoch > settings.input.early_epochs):
            return decision, f"stopped after {epoch} of {settings.train.epochs} epochs"
        return None

    def _begin(self) -> None:
        job, classifier = self._job, self.classifier
        if job.settings.train.teacher:  # First, since it may use the student's network.
            self._targets.taught = taught(job, self._models, self._progress)
        if job.checkpoint and (checkpoint := Checkpoint.load(job.checkpoint, self._identity)):
            self._resume(checkpoint)
        elif job.settings.freeze.head_epochs:
            Training(self._head_alone(), classifier, self._models, self._progress, self._cost).run(lambda *_: None)
            classifier.reset(self.cut, job.settings.seed, keep_head=True)
        elif job.settings.freeze.head_start == "ridge":
            with solved(self._head_alone(), classifier, self._models, self._progress) as solution:
                solution.install(classifier)
            classifier.reset(self.cut, job.settings.seed, keep_head=True)
        else:
            classifier.reset(self.cut, job.settings.seed)
            saved, joined = classifier.network.backbone.saved_head, job.settings.backbone.joined_names
            is_inherited = saved and saved.hand_over(classifier.head, job.dataset.classes, joined)
            self._lacks_statistics = classifier.standardiser is not None and not is_inherited

    def _head_alone(self) -> Job:
        job, settings = self._job, self._settings.for_head_start()
        dataset = sampled(job.dataset, settings) if self._settings.freeze.head_sample else job.dataset
        return replace(job, settings=settings, dataset=dataset, weights=None, checkpoint=None, follows=None)

    @cached_property
    def _identity(self) -> str:
        """Data and weights may have moved, so it holds their content and not their places."""
        network, settings = self.classifier.network, self._settings.model_dump(exclude={"data", "backbone"})
        own = as_released(settings), self._job.dataset.fingerprint, network.backbone.identity, network.precision
        return digest(*own, *filter(None, (self._settings.resized_to, self._settings.backbone.joined)))

    def _save_checkpoint(self, path: Path) -> None:
        started, best = time.monotonic(), self.best
        assert best
        model = read(graph.variables(self.classifier.above(self.cut)))
        header = self._identity, self.devices, self.seconds_before + started - self._started, self.history.epochs
        arrays = model, self.step.state(), best.weights, [*best.predictions.columns()], best.logits
        misses = [] if self._misses is None else [self._misses]
        Checkpoint(*header, *arrays, misses, (self._cost.own_seconds, self._cost.charges)).save(path)
        self.pace.wrote(started)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.classifier.reset(self.cut, self._settings.seed)
        write(graph.variables(self.classifier.above(self.cut)), checkpoint.model)
        self.history.epochs, self.seconds_before = checkpoint.epochs, checkpoint.seconds
        self.devices = list(dict.fromkeys(checkpoint.devices + self.devices))
        self.best = Best(checkpoint.best_weights, Predictions(*checkpoint.best_predictions), checkpoint.best_logits)
        self._updates, self._misses = int(checkpoint.epochs[-1]["updates"]), next(iter(checkpoint.misses), None)
        self._cost.carry_over(*checkpoint.cost or (checkpoint.seconds, {}))
        self._enter(len(checkpoint.epochs))
        self.step.load_state(checkpoint.step)

    def _out_of_patience(self, epoch: int) -> bool:
        patience = self._settings.train.patience
        since = max(self.history.last_improvement, self._last_stage.first_epoch - 1, self.history.early_epochs)
        return patience is not None and epoch - since >= patience

    def _enter(self, epoch: int) -> None:
        """Have the step and the feeds that this epoch needs."""
        network, models = self.classifier.network, self._models
        stage = stage_at(self._settings.freeze, network.blocks, epoch)
        parts = partition(self._settings, stage.cut, network.blocks)
        self._now = self._settings.in_epoch(epoch)
        features = parts.features._replace(side=self._now.side) if parts.features.side else parts.features
        if (shape := (features, self._now.resolution)) != self._shape:
            self._shape, job = shape, replace(self._job, settings=self._now)
            self.feed, self._validation = (
                JoinedFeed(job, split, self.classifier.networks, features, models.data, self._progress)
                for split in ("train", "validation")
            )
        if self._lacks_statistics:  # Before the step, which starts its moving averages from them.
            self._lacks_statistics, at_once = False, self._settings.input.images_at_once
            first_epoch = Augmentation(self._now, self._sizes, epoch)
            standardise(self.classifier, features, self.feed, first_epoch, self._targets, at_once)
        if stage != self._stage:
            self._stage, self._lr_factor = stage, stage.lr_factor
            self.step = models.step(self.classifier, parts, self._settings, len(self._sizes), self._job.dataset.classes)

    def _epoch(self, epoch: int) -> Metrics:
        metrics = self._fit(epoch)
        with self.step.averaged_weights():
            predictions, logits = self._validate()
            if self._own_metrics and np.isfinite(predictions.losses).all():
                predictions = self._own_metrics.added(predictions, np.concatenate(logits), self._temperature(logits))
            metrics |= {f"val_{name}": value for name, value in score(predictions).items()}
            if not np.isfinite(metrics["val_loss"]):
                raise Diverged(f"the validation loss is {metrics['val_loss']} in epoch {epoch}")
            if self._job.follows:  # These decide the rate on a plateau, and the epoch that is kept.
                metrics |= self._job.follows.validation(epoch)
            self.history.epochs.append(metrics)
            if self.history.best_epoch == epoch:
                weights = read(self.classifier.weights(self.cut)) if self._job.weights or self._keeps_everything else []
                self.best = Best(weights, predictions, logits)
        return metrics

    def _fit(self, epoch: int) -> Metrics:
        settings, count = self._settings, self._settings.images_in_epoch(len(self._sizes), epoch)
        batches = epoch_batches(count, settings.input.batch_size, settings.seed, epoch)
        if (misses := self._misses) is not None:
            kept = kept_images(misses, count, settings.seed, epoch)
            batches = [kept[batch] for batch in batches]
        factors = settings.schedule.factors(len(batches), settings.train.epochs, self.history.values("val_loss"))
        rates = settings.learning_rate * self._lr_factor * factors
        augmentation = Augmentation(self._now, self._sizes, epoch)
        parts = [in_parts(batch, settings.input) for batch in batches]
        validation = in_batches(np.arange(len(self._val_labels)), settings.input.images_at_once)
        calls = TrainingPass(self.step, self.feed, self._targets, augmentation, parts, rates, validation)
        if not self._calls:
            self._progress("Compiling the step", 0, 1)
        started = time.perf_counter()
        with ExitStack() as profiler:
            for images in calls:
                self._calls += 1
                # From the second call, so that the trace shows steps and not their compilation.
                if settings.train.profile and self._calls == 1:
                    profiler.enter_context(backend.profile(self._job.folder / "tensorboard"))
                if self._calls == PROFILED_CALLS + 1:
                    profiler.close()
                self._progress(f"Epoch {epoch}", images, count)
            loss, hits = calls.totals()
        if misses is not None:
            calls.enter_misses(misses)
        self._updates += len(batches)
        return {
            "train_loss": loss / count,
            "train_accuracy": hits / count,
            "learning_rate": float(rates[-1]),
            "images_per_second": count / (time.perf_counter() - started),
            "updates": self._updates,
        }

    @property
    def _to_calibrate(self) -> int:
        """How many validation images."""
        wanted = len(self._val_labels) if self._keeps_everything else images_needed(self.classifier.classes)
        return math.ceil(wanted / (at_once := self._settings.input.images_at_once)) * at_once

    def _temperature(self, logits: list[np.ndarray]) -> float:
        return fit_temperature(np.concatenate(logits)[: self._to_calibrate], self._val_labels[: self._to_calibrate])

    def _validate(self) -> tuple[Predictions, list[np.ndarray]]:
        labels, at_once = self._val_labels, self._settings.input.images_at_once
        needed = len(labels) if self._own_metrics else self._to_calibrate
        parts, kept, done = [], [], 0
        for logits in validation_logits(self.step, self._validation, len(labels), at_once):
            with np.errstate(invalid="ignore"):
                parts.append(Predictions.of(logits, labels[done : done + len(logits)]))
            if done < needed:
                kept.append(logits[: needed - done])
            self._progress("Validating", done := done + len(logits), len(labels))
        return Predictions.joined(parts), kept
