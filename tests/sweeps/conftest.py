import json
from collections import defaultdict
from dataclasses import dataclass

import pytest

from sweeps.cli import main as cli
from tests.simulation import SimulatedMeter, SimulatedWorker

WITHOUT_CHARTS = ("budget", "config", "run", "search", "store")
"""These folders' tests look at no chart, and drawing would be most of their time."""


@dataclass
class Reply:
    status: int
    out: str
    err: str

    @property
    def json(self):
        assert self.status in (0, 1), self.err
        return json.loads(self.out)


@pytest.fixture
def worker(monkeypatch):
    simulated = SimulatedWorker()
    monkeypatch.setattr("sweeps.budget.speed.cpu_facts", dict)  # Plans must not depend on who runs the tests.
    for module in ("sweeps.cli.main", "sweeps.executors.machine"):
        monkeypatch.setattr(f"{module}.LocalWorker", simulated.another if "machine" in module else lambda: simulated)
    return simulated


@pytest.fixture
def command(worker, capsys, tmp_path, tmp_path_factory, monkeypatch, request):
    if request.path.parent.name in WITHOUT_CHARTS and not request.node.get_closest_marker("charts"):
        monkeypatch.setattr("sweeps.report.contents.Contents.plots", None)
        monkeypatch.setattr("sweeps.report.contents.Contents.charts", defaultdict(list))
    monkeypatch.setattr(
        "sweeps.config.settings.user_cache_dir", lambda name: tmp_path_factory.getbasetemp() / "simulated-cache"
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


@pytest.fixture
def meter(monkeypatch):
    simulated = SimulatedMeter()
    monkeypatch.setattr("sweeps.run.gauge.LocalWorker", lambda *_: simulated)
    monkeypatch.setattr("sweeps.run.export.deliver", lambda *given: given[-1])
    return simulated
