"""The one training loop. A single run, a trial and a reproduction all come here."""

import time
from contextlib import ExitStack
from dataclasses import replace

import numpy as np

from trainer.augment import Augmentation
from trainer.backend import backend
from trainer.checkpoint import Checkpoint
from trainer.device import PeakMemory, describe_device, kernel_settings
from trainer.freezing import Stage, stage_at, stages
from trainer.history import History
from trainer.insight import SAMPLE_COLUMNS, SAMPLE_ROWS, save_samples, scalar_log
from trainer.job import Job, Outcome, Report, State
from trainer.limits import estimate_memory_gb, exceeded_limit
from trainer.metrics import Metrics, score
from trainer.models import graph
from trainer.models.network import Classifier, read, write
from trainer.progress import Progress
from trainer.randomness import generator
from trainer.sources import Source, in_batches
from trainer.targets import Targets
from trainer.workshop import Workshop

PROFILED_STEPS = 8


class Diverged(Exception):
    pass


def epoch_batches(images: int, batch_size: int, seed: int, epoch: int) -> list[np.ndarray]:
    batches = in_batches(generator(seed, "order", epoch).permutation(images), batch_size)
    if len(batches) > 1 and len(batches[-1]) == 1 < batch_size:
        # Alone, an image would give batch norm no statistics to speak of.
        batches[-2:] = [np.concatenate(batches[-2:])]
    return batches


class Training:
    def __init__(self, job: Job, classifier: Classifier, workshop: Workshop, progress: Progress) -> None:
        self._job, self._settings, self._workshop, self._progress = job, job.settings, workshop, progress
        self.classifier = classifier
        self._last_stage = stages(job.settings.freeze, classifier.network.blocks)[-1]
        self.cut = self._last_stage.cut
        self.history = History(job.settings.objective[0], job.settings.input.early_epochs)
        self.best_weights: list[np.ndarray] = []
        self._targets = Targets(job.settings, job.dataset.labels("train"), classifier.classes)
        self._val_labels, self._sizes = job.dataset.labels("validation"), job.dataset.sizes("train")
        self._updates = 0
        self._stage: Stage | None = None
        self._shape: tuple[int, int] | None = None

    def run(self, report: Report) -> tuple[State, str]:
        settings = self._settings
        self._begin()
        with scalar_log(self._job.folder / "tensorboard" if settings.train.tensorboard else None) as log:
            for epoch in range(len(self.history.epochs) + 1, settings.train.epochs + 1):
                self._enter(epoch)
                if epoch == 1 and settings.augment.changes_pixels:
                    self._save_samples()
                metrics = self._epoch(epoch)
                log(epoch, metrics)
                verdict = report(epoch, metrics)
                if epoch == settings.train.epochs:
                    break
                if self._out_of_patience(epoch):
                    return "complete", f"no improvement for {settings.train.patience} epochs"
                # A model that has seen the lower resolution only is no finished model.
                if verdict and (verdict != "complete" or epoch > settings.input.early_epochs):
                    return verdict, f"stopped after {epoch} of {settings.train.epochs} epochs"
        return "complete", ""

    def _begin(self) -> None:
        job, classifier = self._job, self.classifier
        if job.resume_from:
            self._resume(Checkpoint.load(job.resume_from))
        elif job.settings.freeze.head_epochs:
            head_alone = replace(job, settings=job.settings.for_head_start(), weights=None)
            Training(head_alone, classifier, self._workshop, self._progress).run(lambda epoch, metrics: None)
            classifier.reset(self.cut, job.settings.seed, keep_head=True)
        else:
            classifier.reset(self.cut, job.settings.seed)

    def checkpoint(self) -> Checkpoint:
        model = read(graph.variables(self.classifier.above(self.cut)))
        return Checkpoint(self.history.epochs, model, self._step.state(), self.best_weights)

    def _resume(self, checkpoint: Checkpoint) -> None:
        self.classifier.reset(self.cut, self._settings.seed)
        write(graph.variables(self.classifier.above(self.cut)), checkpoint.model)
        self.history.epochs, self.best_weights = checkpoint.epochs, checkpoint.best_weights
        self._updates = int(checkpoint.epochs[-1]["updates"])
        self._enter(len(checkpoint.epochs))
        self._step.load_state(checkpoint.step)

    def _out_of_patience(self, epoch: int) -> bool:
        patience = self._settings.train.patience
        since = max(self.history.last_improvement, self._last_stage.first_epoch - 1, self.history.early_epochs)
        return patience is not None and epoch - since >= patience

    def _enter(self, epoch: int) -> None:
        """Have the step and the sources that this epoch needs."""
        stage = stage_at(self._settings.freeze, self.classifier.network.blocks, epoch)
        if stage != self._stage:
            self._stage, self._lr_factor = stage, stage.lr_factor
            self._step = self._workshop.step(self.classifier, stage.cut, self._settings)
        self._now = self._settings.in_epoch(epoch)
        if (shape := (stage.cut, self._now.resolution)) != self._shape:
            self._shape, job = shape, replace(self._job, settings=self._now)
            self.source, self._validation = (
                Source(job, split, self.classifier, stage.cut, self._progress) for split in ("train", "validation")
            )

    def _save_samples(self) -> None:
        """The same images as the first epochs see them, an epoch to a row."""
        shown = np.arange(min(SAMPLE_COLUMNS, len(self._sizes)))
        epochs = (Augmentation(self._now, self._sizes, epoch + 1) for epoch in range(SAMPLE_ROWS))
        save_samples([self.source.pixels(epoch)(shown) for epoch in epochs], self._job.folder / "augmented.jpg")

    def _epoch(self, epoch: int) -> Metrics:
        metrics = self._fit(epoch)
        with self._step.averaged_weights():
            metrics |= self._validate()
            if not np.isfinite(metrics["val_loss"]):
                raise Diverged(f"the validation loss is {metrics['val_loss']} in epoch {epoch}")
            self.history.epochs.append(metrics)
            if self._job.weights and self.history.best_epoch == epoch:
                self.best_weights = read(self.classifier.weights(self.cut))
        return metrics

    def _fit(self, epoch: int) -> Metrics:
        settings, labels = self._settings, self._targets.labels
        batches = epoch_batches(len(labels), settings.input.batch_size, settings.seed, epoch)
        factors = settings.schedule.factors(len(batches), settings.train.epochs, self.history.values("val_loss"))
        rates = settings.learning_rate * self._lr_factor * factors
        augmentation = Augmentation(self._now, self._sizes, epoch)
        feed = self.source.feed(augmentation, epoch)
        if not self._updates:
            self._progress("Compiling the step", 0, 1)
        started, total_loss, hits = time.perf_counter(), 0.0, 0
        with ExitStack() as profiler:
            for index, (indices, inputs, rate) in enumerate(zip(batches, feed(batches), rates, strict=True)):
                # From the second update, so that the trace shows steps and not their compilation.
                if settings.train.profile and self._updates == 1:
                    profiler.enter_context(backend.profile(self._job.folder / "tensorboard"))
                loss, predicted = self._step.update(inputs, self._targets.of(indices, augmentation), rate)
                if not np.isfinite(loss):
                    raise Diverged(f"the training loss is {loss} in epoch {epoch}")
                total_loss += loss * len(indices)
                hits += int(np.sum(predicted == labels[indices]))
                self._updates += 1
                if self._updates == PROFILED_STEPS + 1:
                    profiler.close()
                self._progress(f"Epoch {epoch}", index + 1, len(batches))
        return {
            "train_loss": total_loss / len(labels),
            "train_accuracy": hits / len(labels),
            "learning_rate": float(rates[-1]),
            "images_per_second": len(labels) / (time.perf_counter() - started),
            "updates": self._updates,
        }

    def _validate(self) -> Metrics:
        batches = in_batches(np.arange(len(self._val_labels)), self._settings.input.batch_size)
        logits = map(self._step.logits, self._validation.feed()(batches))
        with np.errstate(invalid="ignore"):
            scores = score(zip(logits, (self._val_labels[batch] for batch in batches), strict=True))
        return {f"val_{name}": value for name, value in scores.items()}


def train(job: Job, workshop: Workshop, report: Report, progress: Progress) -> Outcome:
    with PeakMemory() as memory:
        classifier = workshop.classifier(job, progress)
        training = Training(job, classifier, workshop, progress)
        history = training.history
        costs = classifier.costs(job.settings.resolution)
        metrics: Metrics = {
            "parameters": costs.parameters,
            "flops": costs.flops,
            "estimated_memory_gb": estimate_memory_gb(job.settings, classifier, training.cut),
        }
        facts = {
            "precision": classifier.network.precision,
            "device": describe_device(),
            "backend": kernel_settings(),
            "backbone_identity": classifier.network.backbone.identity,
            "frozen_blocks": f"{training.cut} of {classifier.network.blocks}",
        }
        if reason := exceeded_limit(job, metrics):
            return Outcome("skipped", reason, metrics, facts)
        job.folder.mkdir(parents=True, exist_ok=True)
        try:
            state, reason = training.run(report)
        except Diverged as error:
            return Outcome("failed", f"diverged: {error}. Try a lower optimizer.lr.", metrics, facts)
        if job.weights and state == "complete":
            with job.weights.open("wb") as file:
                np.savez(file, *training.best_weights)
        if job.pause_to and state == "paused":
            training.checkpoint().save(job.pause_to)
    metrics |= history.epochs[history.best_epoch - 1] | memory.metrics
    metrics |= {
        "best_epoch": history.best_epoch,
        "epochs": len(history.epochs),
        "images_per_second": float(np.median(history.values("images_per_second"))),
    }
    if rates := training.source.frozen_rates[1:]:  # The first chunk includes the trace.
        metrics["frozen_images_per_second"] = float(np.median(rates))
    return Outcome(state, reason, metrics, facts)
