"""A sweep's folder under `output.dir`. The same command finds its folder again; another never mixes with it."""

import hashlib
import itertools
import shutil
import uuid
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from pydantic import BaseModel

from sweeps import keys
from sweeps.plan import Plan
from sweeps.records import FORMAT
from trainer.cache import digest
from trainer.config import Settings
from trainer.data.dataset import Dataset
from trainer.errors import InputError
from trainer.metrics import Metrics

_STATE_FILE = "sweep.json"
_FREE_TO_CHANGE = {"name", "n_trials", "timeout", "max_failures", "space", "then", "sampler"}


class SweepState(BaseModel):
    format: int = FORMAT
    id: str
    recipe: dict[str, Any]
    """All that decides which trials there are and how they end."""
    has_trials: bool = False
    exported: int | None = None
    """The trial whose model is saved."""
    test: Metrics | None = None
    budget_spent: float = 0
    """The `sweep.timeout` that `sweep=auto` has worked through."""


def _backbone_files(settings: Settings) -> list[str]:
    backbone = settings.backbone
    paths = [backbone.weights_path, Path(backbone.factory.rpartition(":")[0]) if backbone.factory else None]
    hashes = []
    for path in paths:
        if path and path.is_file():
            with path.open("rb") as file:
                hashes.append(hashlib.file_digest(file, "sha256").hexdigest())
    return hashes


def describe(plan: Plan, dataset: Dataset) -> dict[str, Any]:
    probes = [plan.composer.config(point).of_trial() for point in plan.probes]
    # The fingerprint stands for the data settings, so that data may move.
    dumps = [probe.model_dump(mode="json", exclude={"data"}) for probe in probes]
    recipe = {"data": dataset.fingerprint} | keys.flatten(dumps[0])
    recipe |= keys.flatten(plan.config.sweep.model_dump(mode="json", exclude=_FREE_TO_CHANGE), "sweep.")
    recipe["sweep.sampler"] = [plan.config.sweep.sampler, *(stage.sampler for stage in plan.config.sweep.then)]
    recipe["sweep.space"] = [
        [stage.name, stage.from_best, stage.pruner, [[str(d), digest(d.values)] for d in stage.dimensions]]
        for stage in plan.stages
    ]
    recipe["backbone files"] = [_backbone_files(probe) for probe in {p.backbone: p for p in probes}.values()]
    recipe["the other points' settings"] = digest(dumps)
    return recipe


def _differences(old: dict[str, Any], new: dict[str, Any]) -> str:
    changed = [key for key in old | new if old.get(key) != new.get(key)]
    changed = [key for key in changed if " " not in key] or changed[:1]
    return ", ".join(changed[:5]) + (" and more" if len(changed) > 5 else "")


class SweepFolder:
    def __init__(self, path: Path, state: SweepState, note: str | None) -> None:
        self.path, self.state, self.note = path, state, note
        self.name = path.name
        self.study = path / "optuna.db"
        self.model = path / "model"

    def save(self) -> None:
        partial = self.path / f"{_STATE_FILE}.partial"
        partial.write_text(self.state.model_dump_json(indent=1), encoding="utf-8")
        partial.replace(self.path / _STATE_FILE)

    def files(self, number: int) -> Path:
        """What a trial leaves for MLflow."""
        return self.path / "trials" / str(number)

    def weights(self, number: int) -> Path:
        return self.path / "weights" / f"{number}.npz"

    def checkpoint(self, number: int, epochs: int | None = None) -> Path:
        """Without `epochs`, the one that is being written."""
        return self.path / "weights" / f"{number}-after-{epochs}.npz"

    def clear_trial(self, number: int) -> None:
        shutil.rmtree(self.files(number), ignore_errors=True)
        self.weights(number).parent.mkdir(exist_ok=True)

    def keep_weights(self, wanted: Iterable[Path]) -> None:
        for path in set((self.path / "weights").glob("*.npz")) - set(wanted):
            path.unlink()


def _read_state(path: Path) -> SweepState | None:
    if not (path / _STATE_FILE).exists():
        return None
    state = SweepState.model_validate_json((path / _STATE_FILE).read_bytes())
    if state.format > FORMAT:
        raise InputError(f"{path} was written by a newer vision-sweeps. Upgrade, or choose another sweep.name.")
    return state


def _choose(root: Path, plan: Plan, recipe: dict[str, Any]) -> SweepFolder:
    note = None
    for index in itertools.count(1):
        path = root / (plan.name if index == 1 else f"{plan.name}-{index}")
        state = _read_state(path)
        if state is None:
            path.mkdir(exist_ok=True)
            if any(not file.name.startswith(_STATE_FILE) for file in path.iterdir()):
                raise InputError(f"{path} holds files but is no sweep. Choose another sweep.name or output.dir.")
            folder = SweepFolder(path, SweepState(id=uuid.uuid4().hex, recipe=recipe), note)
            folder.save()
            return folder
        if state.recipe == recipe:
            return SweepFolder(path, state, None)
        differs = f"differs in {_differences(state.recipe, recipe)}"
        if plan.config.sweep.name:
            raise InputError(f"The sweep {path.name} exists and {differs}. Undo that, or choose another sweep.name.")
        note = f"Starting a new sweep: the earlier one named {path.name} {differs}."
    raise AssertionError


@contextmanager
def open_sweep(plan: Plan, dataset: Dataset) -> Iterator[SweepFolder]:
    root, recipe = Path(plan.config.output.dir).absolute() / "sweeps", describe(plan, dataset)
    with FileLock(root / ".lock"):
        folder = _choose(root, plan, recipe)
    try:
        held = FileLock(folder.path / ".lock").acquire(timeout=0)
    except Timeout:
        raise InputError(f"The sweep {folder.name} is running already. Wait, or choose another sweep.name.") from None
    with held:
        try:
            yield folder
        except InputError:
            if not folder.state.has_trials:  # Bad input must not use up the name.
                shutil.rmtree(folder.path)
            raise
