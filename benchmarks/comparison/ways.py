"""Runs a row in one way, ours or a peer's, as a whole process in an empty folder."""

import json
import os
import sys
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass, replace
from importlib.metadata import version
from pathlib import Path
from typing import Any

import yaml
from peers import PEERS
from peers.task import Outcome, Task
from platformdirs import user_cache_path

from comparison.common_split import CommonSplit
from comparison.process_tree import CommandFailed, Usage, measure
from comparison.release import check_out
from comparison.rows import Row
from sweeps.search.pruning import TRIALS_BEFORE_PRUNING
from trainer.config.freezing import FreezeSettings, final_cut
from trainer.models.settings import BackboneSettings
from trainer.models.weights.hub import weights_file

OURS, RELEASE, CHEAPER = "ours", "release", "cheaper"
AS_THE_PEERS = ["head.standardise=false", "head.depths=1"]
"""They train on the last block's plain features, and ours would else stop sooner."""
FROM_A_SOLVED_HEAD = ["freeze.head_start=ridge", "freeze.batch_norm=true", "head.depths=4", "schedule=cosine"]
FROM_A_SOLVED_HEAD += ["schedule.warmup_epochs=0.3"]
BENCHMARKS = Path(__file__).resolve().parents[1]
BLOCKS = 23
"""EfficientNetV2-B0's stem, 21 blocks and top. Each peer checks that it counts as many."""


def run_isolated(command: Sequence[str], work: Path, import_root: Path, offline: bool = True) -> Usage:
    # The user's tracking server is no place for benchmark runs.
    environment = {name: value for name, value in os.environ.items() if not name.startswith("MLFLOW_")}
    environment |= {"PYTHONPATH": str(import_root), "HF_HUB_OFFLINE": str(int(offline))}
    with tempfile.TemporaryDirectory(dir=work) as folder:
        return measure(command, Path(folder), environment)


@dataclass(frozen=True)
class Measurement:
    seconds: float
    peak_megabytes: float
    outcome: Outcome


@dataclass(frozen=True)
class Bench:
    split: CommonSplit
    work: Path
    peer_python: str
    peer_precision: str

    def run_ours(self, way: str, row: Row, seed: int) -> Measurement:
        overrides = {
            OURS: [*row.overrides, *AS_THE_PEERS],
            RELEASE: row.overrides,
            CHEAPER: [*replace(row, epochs=1).overrides, *FROM_A_SOLVED_HEAD],
        }[way]
        places = [f"data.path={self.split.folder}", "output.dir=runs", "cache.dir=cache"]
        weights_file(BackboneSettings())  # so that no download is timed
        command = [sys.executable, "-m", "trainer", "-m", *overrides, f"seed={seed}", *places, "--json"]
        usage = self._run(command, check_out(self.work) if way == RELEASE else BENCHMARKS.parent)
        result = json.loads(usage.printed)
        best, trials = result["best"], [trial for trial in result["trials"] if trial["state"] in ("complete", "pruned")]
        trials = [trial for trial in trials if trial["repeats"] is None]
        if len(trials) != row.trials:
            reasons = "; ".join(trial["reason"] for trial in result["trials"] if trial not in trials)
            raise CommandFailed(f"trained {len(trials)} of {row.trials} trials: {reasons}")
        outcome = Outcome(
            val_accuracy=best["metrics"]["val_accuracy"],
            test_accuracy=best["test"]["accuracy"],
            trials=len(trials),
            epochs=round(sum(trial["metrics"]["epochs"] for trial in trials)),
            winner=best["params"],
            precision=best["precision"],
            images=result["data"]["counts"],
        )
        return self._checked(usage, outcome)

    def run_peer(self, name: str, row: Row, seed: int) -> Measurement:
        peer, task_file, outcome_file = PEERS[name], self.work / "task.json", self.work / "outcome.json"
        weights = self._keras_weights() if peer.framework == "keras" else weights_file(BackboneSettings())
        task_file.write_text(json.dumps(vars(self._task(row, seed, str(weights)))))
        outcome_file.unlink(missing_ok=True)
        python = self.peer_python if peer.own_environment else sys.executable
        usage = self._run([python, "-m", "peers", name, str(task_file), str(outcome_file)], BENCHMARKS)
        return self._checked(usage, Outcome(**json.loads(outcome_file.read_text())))

    def _checked(self, usage: Usage, outcome: Outcome) -> Measurement:
        if outcome.images != self.split.counts:
            raise CommandFailed(f"read {outcome.images} images instead of {self.split.counts}")
        return Measurement(usage.seconds, usage.peak_megabytes, outcome)

    def _run(self, command: Sequence[str], import_root: Path = BENCHMARKS.parent) -> Usage:
        return run_isolated(command, self.work, import_root)

    def _keras_weights(self) -> Path:
        source = weights_file(BackboneSettings())
        assert source
        folder = user_cache_path("vision-sweeps-benchmarks", ensure_exists=True)
        converted = folder / f"{source.parent.name}-keras-{version('keras')}.weights.h5"
        if not converted.exists():
            usage = self._run([sys.executable, "-m", "comparison.keras_weights", str(converted)], BENCHMARKS)
            print(usage.printed, end="", file=sys.stderr)
        return converted

    def _task(self, row: Row, seed: int, weights: str) -> Task:
        """The recipe is asked of the product, so that the peers follow when a default changes."""
        shown = self._run([sys.executable, "-m", "trainer", *row.fixed_overrides, "--cfg", "job"])
        config: dict[str, Any] = yaml.safe_load(shown.printed)
        return Task(
            folder=str(self.split.folder),
            classes=self.split.classes,
            weights=weights,
            space={
                "resolution": list(row.resolutions),
                "frozen_blocks": [final_cut(FreezeSettings(depth=depth), BLOCKS) for depth in row.freeze_depths],
                "batch_size": list(row.batch_sizes),
                "learning_rate": list(row.learning_rates),
            },
            blocks=BLOCKS,
            epochs=row.epochs,
            patience=config["train"]["patience"],
            dropout=config["head"]["dropout"],
            decay_steps=config["schedule"]["decay_steps"],
            decay_rate=config["schedule"]["decay_rate"],
            rotation=config["augment"]["rotation"],
            zoom=config["augment"]["zoom"],
            contrast=config["augment"]["contrast"],
            prunes=row.pruner != "none",
            prune_after=config["sweep"]["prune_after"],
            trials_before_pruning=TRIALS_BEFORE_PRUNING,
            precision=self.peer_precision,
            seed=seed,
        )
