"""A worker that scores settings by a formula, so that tests of the search can afford hundreds of trials."""

import copy
import json
import math
import time

import numpy as np

from sweeps.budget.estimate import model_parameters
from trainer.cache.store import digest
from trainer.scoring.predictions import Predictions
from trainer.worker.protocol import Outcome

RATES = "optimizer.lr=tag(log,interval(1e-6,1))"


class SimulatedWorker:
    home = "here"

    def __init__(self):
        self.trained, self.epochs_run, self.environments, self.created = [], [], [], time.monotonic()
        self.before_epoch = lambda settings, epoch: None
        self._first = self

    def another(self, environment, hang_seconds):
        """A further worker, which shares this one's formula and lists."""
        self.environments.append(environment)
        return copy.copy(self)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def configure(self, environment, hang_seconds):
        self.environments[:] = [environment]

    def restart(self):
        pass

    close = restart

    @property
    def epochs(self):
        return len(self.epochs_run)

    def accuracy(self, settings, updates):
        ceiling = 1 - 8 / settings.resolution - abs(math.log10(settings.optimizer.lr) + 3) / 10
        return ceiling * (1 - math.exp(-updates / 100))

    def run(self, task, job, progress, report=None):
        return self.train(job, report, progress) if task == "train" else self.export(job, progress)

    def _metrics(self, job, epoch):
        updates = epoch * 1024 // job.settings.input.batch_size
        accuracy = self.accuracy(job.settings, updates)
        rate = {"learning_rate": job.settings.optimizer.lr, "train_loss": 1 - accuracy, "train_accuracy": accuracy}
        return {"val_accuracy": accuracy, "val_loss": 1 - accuracy, "updates": updates, **rate}

    def train(self, job, report, progress):
        settings, state, identity = job.settings, "complete", digest(job.settings, job.fold)
        saved = json.loads(job.checkpoint.read_text()) if job.checkpoint and job.checkpoint.exists() else {}
        done = saved.get(identity, 0)
        for epoch in range(1, settings.train.epochs + 1):
            if epoch > done:
                self._first.before_epoch(settings, epoch)
                self.epochs_run.append((self.home, settings, epoch))
            decision = report(epoch, metrics := self._metrics(job, epoch))
            if epoch >= done and job.checkpoint and epoch < settings.train.epochs and decision in (None, "paused"):
                job.checkpoint.parent.mkdir(exist_ok=True)
                job.checkpoint.write_text(json.dumps({identity: epoch}))
            if decision and done <= epoch < settings.train.epochs:
                state = decision
                break
        if state == "complete" and job.weights:
            job.weights.parent.mkdir(exist_ok=True)
            job.weights.write_text(str(epoch))
        self.trained.append(settings)
        costs = {"best_epoch": epoch, "epochs": epoch, "flops": settings.resolution**2, "parameters": 1000}
        predictions = self._predictions(job.dataset.fold(job.fold), "validation", metrics["val_accuracy"])
        return Outcome(state, "", metrics | costs, {"precision": "float32", "threads": "1"}, predictions)

    def _predictions(self, dataset, split, accuracy):
        labels, classes = dataset.labels(split), len(dataset.classes)
        is_wrong = np.arange(len(labels)) >= accuracy * len(labels)
        return Predictions.of(3 * np.eye(classes, dtype=np.float32)[(labels + is_wrong) % classes], labels)

    def export(self, job, progress):
        assert job.weights.exists()
        job.folder.mkdir(exist_ok=True)
        (job.folder / "model.keras").write_text("")
        return self._predictions(job.dataset, "test", 0.8) if job.dataset.counts["test"] else None


def outcomes(result):
    return [(trial["params"], trial["state"], trial["metrics"].get("val_accuracy")) for trial in result["trials"]]


def interrupt_once(worker, after_trials):
    def interrupt(settings, epoch):
        if len(worker.trained) == after_trials and epoch == 2:
            worker.before_epoch = lambda settings, epoch: None
            raise KeyboardInterrupt

    worker.before_epoch = interrupt


class SimulatedMeter:
    """Stands in for the worker that converts and times models."""

    def __init__(self):
        self.measured, self.slowness, self.before = [], 1, lambda: None

    def run(self, task, job, progress):
        self.before()
        self.measured.append(settings := job.settings)
        latency = self.slowness * sum((own.side / 64) ** 2 for own in settings.members)
        return {"latency": latency, "size": 1.15 * model_parameters(settings) / 1e6}

    def close(self):
        pass
