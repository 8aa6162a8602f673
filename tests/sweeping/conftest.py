import json
import math
import time
from dataclasses import dataclass

import pytest

from sweeps import cli
from trainer.job import Outcome


@dataclass
class Reply:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


class SimulatedWorker:
    """Scores settings by a formula, so that tests of the search can afford hundreds of trials."""

    def __init__(self):
        self.trained, self.epochs, self.created = [], 0, time.monotonic()
        self.before_epoch = lambda settings, epoch: None

    def __enter__(self):
        return self

    def __exit__(self, *_):
        pass

    def stop(self):
        pass

    def accuracy(self, settings, updates):
        ceiling = 1 - 8 / settings.resolution - abs(math.log10(settings.optimizer.lr) + 3) / 10
        return ceiling * (1 - math.exp(-updates / 100))

    def train(self, job, report, progress):
        settings, state = job.settings, "complete"
        for epoch in range(int(job.resume_from.read_text()) + 1 if job.resume_from else 1, settings.train.epochs + 1):
            self.before_epoch(settings, epoch)
            self.epochs += 1
            updates = epoch * 1024 // settings.input.batch_size
            accuracy = self.accuracy(settings, updates)
            metrics = {"val_accuracy": accuracy, "val_loss": 1 - accuracy, "updates": updates}
            if (verdict := report(epoch, metrics)) and epoch < settings.train.epochs:
                state = verdict
                break
        (job.pause_to if state == "paused" else job.weights).write_text(str(epoch))
        self.trained.append(settings)
        return Outcome(state, "", metrics | {"best_epoch": epoch, "epochs": epoch, "flops": settings.resolution**2})

    def export(self, job, progress):
        assert job.weights.exists()
        job.folder.mkdir(exist_ok=True)
        (job.folder / "model.keras").write_text("")


@pytest.fixture
def worker(monkeypatch):
    simulated = SimulatedWorker()
    monkeypatch.setattr(cli, "LocalWorker", lambda: simulated)
    return simulated


@pytest.fixture
def command(worker, capsys, tmp_path, tmp_path_factory, monkeypatch):
    monkeypatch.setattr(
        "sweeps.settings.user_cache_dir", lambda name: tmp_path_factory.getbasetemp() / "simulated-cache"
    )
    monkeypatch.chdir(tmp_path)

    def run(*words):
        status = cli.main(words)
        return Reply(status, *capsys.readouterr())

    return run


@pytest.fixture
def sweep(command, stripes):
    return lambda *words: command("-m", "--json", f"data.path={stripes}", "train.epochs=8", *words)


@pytest.fixture
def write_config(tmp_path):
    def write(name, content):
        path = tmp_path / "mine" / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content.encode() if isinstance(content, str) else content)
        return "--config-dir=mine"

    return write
