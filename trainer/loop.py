"""The one training loop. A single run, a trial and a reproduction all come here."""

import time
from contextlib import ExitStack

import numpy as np

from trainer.augment import Augmentation
from trainer.backend import backend
from trainer.device import PeakMemory, describe_device, kernel_settings
from trainer.freezing import Stage, stages
from trainer.history import History
from trainer.insight import SAMPLE_COLUMNS, SAMPLE_ROWS, save_samples, scalar_log
from trainer.job import Job, Outcome, Report, State
from trainer.limits import estimate_memory_gb, exceeded_limit
from trainer.metrics import Metrics, score
from trainer.models.network import read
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
    def __init__(self, job: Job, workshop: Workshop, progress: Progress) -> None:
        self._job, self._settings, self._workshop, self._progress = job, job.settings, workshop, progress
        self.classifier = workshop.classifier(job, progress)
        self._stages = stages(job.settings.freeze, self.classifier.network.blocks)
        self.cut = self._stages[-1].cut
        self.history = History(job.settings.objective[0])
        self.best_weights: list[np.ndarray] = []
        self._targets = Targets(job.settings, job.dataset.labels("train"), self.classifier.classes)
        self._val_labels, self._sizes = job.dataset.labels("validation"), job.dataset.sizes("train")
        self._updates = 0

    def run(self, report: Report) -> tuple[State, str]:
        settings = self._settings
        self.classifier.reset(self.cut, settings.seed)
        starts = {stage.first_epoch: stage for stage in self._stages}
        with scalar_log(self._job.folder / "tensorboard" if settings.train.tensorboard else None) as log:
            for epoch in range(1, settings.train.epochs + 1):
                if epoch in starts:
                    self._enter(starts[epoch])
                if epoch == 1 and settings.augment.changes_pixels:
                    self._save_samples()
                metrics = self._epoch(epoch)
                log(epoch, metrics)
                go_on = report(epoch, metrics)
                if epoch == settings.train.epochs:
                    break
                if self._out_of_patience(epoch):
                    return "complete", f"no improvement for {settings.train.patience} epochs"
                if not go_on:
                    return "pruned", f"behind the others after {epoch} epochs"
        return "complete", ""

    def _out_of_patience(self, epoch: int) -> bool:
        patience = self._settings.train.patience
        since = max(self.history.last_improvement, self._stages[-1].first_epoch - 1)
        return patience is not None and epoch - since >= patience

    def _enter(self, stage: Stage) -> None:
        self._stage = stage
        self._step = self._workshop.step(self.classifier, stage.cut, self._settings)
        self._train, self._validation = (
            Source(self._job, split, self.classifier, stage.cut, self._progress) for split in ("train", "validation")
        )

    def _save_samples(self) -> None:
        """The same images as the first epochs see them, an epoch to a row."""
        shown = np.arange(min(SAMPLE_COLUMNS, len(self._sizes)))
        epochs = (Augmentation(self._settings, self._sizes, epoch + 1) for epoch in range(SAMPLE_ROWS))
        save_samples([self._train.pixels(epoch)(shown) for epoch in epochs], self._job.folder / "augmented.jpg")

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
        rates = settings.learning_rate * self._stage.lr_factor * factors
        augmentation = Augmentation(settings, self._sizes, epoch)
        feed = self._train.feed(augmentation, epoch)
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
        training = Training(job, workshop, progress)
        classifier, history = training.classifier, training.history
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
    metrics |= history.epochs[history.best_epoch - 1] | memory.metrics
    metrics |= {
        "best_epoch": history.best_epoch,
        "epochs": len(history.epochs),
        "images_per_second": float(np.median(history.values("images_per_second"))),
    }
    return Outcome(state, reason, metrics, facts)
