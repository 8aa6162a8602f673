"""A sweep's outcome, as scripts get it."""

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeps.executors.device_notice import device_text
from sweeps.report import PAGE_FILE
from sweeps.report.contents import Contents
from sweeps.report.verdict import Verdict
from sweeps.search.plan import Plan
from sweeps.store.clusters import Clusters
from sweeps.store.folder import SweepFolder
from sweeps.store.records import Trial, asked_for, pareto_front
from sweeps.tracking.sync.tracker import Tracker
from trainer.data.dataset import Dataset
from trainer.export.model_files import MODEL_FILE


@dataclass(frozen=True)
class Result:
    plan: Plan
    dataset: Dataset
    folder: SweepFolder
    trials: list[Trial]
    best: Trial | None
    runs: Tracker
    stopped: str | None
    """Why the sweep ended before its plan did."""

    @property
    def front(self) -> list[Trial]:
        objectives = self.plan.config.objective
        return pareto_front(self.trials, objectives) if len(objectives) > 1 else []

    @property
    def report(self) -> Path:
        return self.folder.path / PAGE_FILE

    @cached_property
    def contents(self) -> Contents:
        return Contents.of(self.folder, self.trials, Clusters.of(self.dataset))

    @property
    def verdict(self) -> Verdict | None:
        return self.contents.verdict

    @property
    def device(self) -> str:
        """All that its trials have trained on."""
        facts = [trial.environment for trial in self.trials if trial.state != "skipped"]
        texts = [device_text(found["device"], found["precision"]) for found in facts if "device" in found]
        return "; ".join(dict.fromkeys(texts))

    def _trial(self, trial: Trial) -> dict[str, Any]:
        shown = trial.model_dump(include={"number", "state", "params", "metrics", "seconds", "stage", "reason"})
        shown |= trial.model_dump(include={"incidents", "repeats", "folds"})
        shown["micro_batch_size"] = trial.settings and trial.settings["input"]["micro_batch_size"]
        shown["standing"] = self.verdict and self.verdict.standings.get(trial.number)
        return shown | {"run_id": self.runs.run_ids.get(trial.number), "precision": trial.environment.get("precision")}

    def as_json(self) -> dict[str, Any]:
        test = self.contents.scores and self.contents.scores.test
        best = self.best and self._trial(self.best) | {
            "model": str(self.contents.model_file),
            "keras_model": str(self.folder.model / MODEL_FILE),
            "model_bytes": self.contents.model_bytes,
            "model_uri": self.runs.model_uri,
            "test": self.folder.state.test,
            "test_accuracy_interval": test and test.interval("accuracy"),
            "test_balanced_accuracy_interval": test and test.interval("balanced_accuracy"),
            "test_scorings": self.folder.state.scorings_so_far,
            "settings": self.best.settings,
        }
        return {
            "sweep": self.folder.name,
            "run_id": self.runs.parent_id,
            "data": self.dataset.summary(),
            "device": self.device,
            "best": best,
            **self.contents.as_json(),
            "report": str(self.report),
            "trials": [self._trial(trial) for trial in asked_for(self.trials)],
            "extra_seeds": [self._trial(trial) for trial in self.trials if trial.is_unasked],
            "pareto": [trial.number for trial in self.front],
            "stopped": self.stopped,
        }
