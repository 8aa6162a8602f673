"""The real commands in this process, all on one real worker, which saves loading TensorFlow for each."""

import contextlib
import io
import json
from pathlib import Path

import pytest

from sweeps.cli import main as cli
from sweeps.cli.commands import export
from sweeps.executors.local import LocalWorker
from sweeps.run import gauge
from sweeps.saved_models import kept
from tests.tiny import TINY
from trainer.cache.store import Cache
from trainer.data.load import load_dataset
from trainer.data.settings import DataSettings


class LastingWorker(LocalWorker):
    def close(self):
        pass

    def configure(self, *_):
        pass


class Desk:
    """A user's output and cache folders."""

    def __init__(self, folder, worker, data):
        self.folder, self.worker, self._data = folder, worker, data
        self.places = [f"output.dir={folder / 'runs'}", f"cache.dir={folder / 'cache'}"]

    def run(self, *words, status=0):
        with (
            pytest.MonkeyPatch.context() as patch,
            contextlib.redirect_stdout(io.StringIO()) as out,
            contextlib.redirect_stderr(io.StringIO()) as err,
        ):
            for module in (cli, export, gauge, kept):
                patch.setattr(module, "LocalWorker", lambda *_, **__: self.worker)
            ended = cli.main([str(words[0]), *self.places, *map(str, words[1:])])
        self.out, self.err = out.getvalue(), err.getvalue()
        assert ended == status, self.err
        return self.out

    def json(self, *words):
        return json.loads(self.run(*words, "--json"))

    def refusal(self, *words):
        assert not self.run(*words, status=2)
        return self.err

    def sweep_words(self, name, *words, factory=TINY):
        tiny = [f"backbone.factory={factory}", "input.resolution=32", "train.epochs=3", "optimizer.lr=0.02"]
        alone = ["executor.workers=1", "sweep.pruner=none", "data.test_fraction=0.3", f"data.path={self._data}"]
        return ["-m", *tiny, *alone, f"sweep.name={name}", *words]

    def sweep(self, name, *words):
        return self.json(*self.sweep_words(name, *words))

    def split(self, name):
        """The paths of its images, and their classes."""
        settings = DataSettings(path=str(self._data), test_fraction=0.3)
        paths = [
            self._data / image for image in load_dataset(settings, Cache(self.folder / "cache", 2**30)).names(name)
        ]
        return paths, [path.parent.name for path in paths]


@pytest.fixture(scope="session")
def desk(tmp_path_factory, stripes):
    worker = LastingWorker()
    yield Desk(tmp_path_factory.mktemp("desk é=1"), worker, stripes)
    LocalWorker.close(worker)


@pytest.fixture(scope="session")
def winner(desk):
    """Of the sweep `plain`."""
    return desk.sweep("plain", "train.precision=float32")["best"]


@pytest.fixture(scope="session")
def model(winner):
    return Path(winner["model"]).parent
