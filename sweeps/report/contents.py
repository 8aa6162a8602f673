"""What a report says. All of it comes from the sweep's folder, but for the pictures of mistakes."""

import json
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

from sweeps.report.advice.commands import Commands
from sweeps.report.advice.limits import Edge, cut_off_leaders, edges_of_space, still_improving
from sweeps.report.advice.next_steps import Adviser, NextStep
from sweeps.report.classes import ClassRow, weakest_first
from sweeps.report.importance import importances
from sweeps.report.mistakes import Images, Mistake, surest_mistakes
from sweeps.report.scores import Scores
from sweeps.report.verdict import LeftOut, Verdict, judge
from sweeps.report.warnings import SweepWarning, collected, lost_in_int8, of_the_scores
from sweeps.report.wording import kept_epoch
from sweeps.store.clusters import Clusters
from sweeps.store.folder import SweepFolder
from sweeps.store.records import (
    Trial,
    asked_for,
    averaged,
    by_setting,
    left_out_metrics,
    measured_costs,
    ranked,
    small_model,
    winner,
)
from trainer.export.model_files import DELIVERED, MODEL_CARD, MODEL_FILE
from trainer.inputs.views import evaluation_view
from trainer.scoring.metrics import VALIDATION_METRICS, Metrics, metric_name
from trainer.scoring.per_class import Confusion, most_confused
from trainer.scoring.predictions import Predictions

if TYPE_CHECKING:
    from sweeps.report.charts.plots import Plots


@dataclass(frozen=True)
class Findings:
    """What is shown of a sweep with a winner beside its charts, and needs no test score."""

    importances: dict[str, float]
    confusions: list[Confusion]
    mistakes: list[Mistake]


@dataclass(frozen=True)
class Contents:
    folder: SweepFolder
    trials: Sequence[Trial]
    objectives: Sequence[str]
    verdict: Verdict | None
    images: Images | None
    notes: Sequence[str] = ()
    can_confirm: bool = True
    """Whether adding `sweep.confirm` helps. A sweep whose time budget is spent has no time for it."""
    clusters: Clusters | None = None
    moved: Mapping[str, Any] = field(default_factory=dict)
    """The `data.` keys with which the images were found, if the stored ones no longer do."""

    @classmethod
    def of(cls, folder: SweepFolder, trials: Sequence[Trial], clusters: Clusters | None) -> Self:
        """Without pictures."""
        state, objective = folder.state, folder.state.objectives[0]
        best = winner(trials, objective, state.leaders)
        validated = clusters.validation if clusters else None
        left_out = None
        if clusters and clusters.fitted is not None:
            left_out = LeftOut(lambda trial: Predictions.load(folder.left_out(trial.number)), clusters.fitted)
        verdict = judge(trials, best, objective, folder.validation, validated, left_out) if best else None
        can_confirm = "budget" not in state.identity.rules["sweep.sampler"]
        return cls(folder, asked_for(trials), state.objectives, verdict, None, (), can_confirm, clusters)

    @classmethod
    def stored(cls, folder: SweepFolder) -> Self:
        """Of a sweep in any state."""
        return cls.of(folder, folder.trials(), Clusters.stored(folder))

    @property
    def title(self) -> str:
        return self.folder.name + (" (synthetic data)" if self.folder.state.data.get("synthetic") else "")

    @property
    def classes(self) -> list[str]:
        return self.folder.state.data.get("classes", [])

    @property
    def states(self) -> Counter[str]:
        return Counter(trial.state for trial in self.trials)

    @cached_property
    def _scored(self) -> list[Trial]:
        """A trial for each setting: the best, the other complete ones, and then the pruned."""
        objective, best = self.objectives[0], [self.verdict.best] if self.verdict else []
        others = [trial for trial in ranked(self.trials, objective) if best and trial.number != best[0].number]
        return [*best, *others, *ranked(self.trials, objective, "pruned")]

    @cached_property
    def _means(self) -> list[Trial]:
        """Each has the curves of its first seed and fold, and so their best epoch."""
        pairs = zip(averaged(self._scored, self.trials), self._scored, strict=True)
        return [
            mean.model_copy(update={"metrics": mean.metrics | {"best_epoch": kept_epoch(own)}}) for mean, own in pairs
        ]

    @cached_property
    def plots(self) -> Plots | None:
        if not self.verdict:
            return None
        from sweeps.report.charts.plots import Plots

        return Plots(self._means, self.objectives, self.verdict)

    @cached_property
    def charts(self) -> Mapping[str, Sequence[str]]:
        """As SVG, for each section of the page."""
        return self.plots.svgs() if self.plots else {}

    @cached_property
    def findings(self) -> Findings | None:
        if not self.verdict:
            return None
        best, objective, classes = self.verdict.best, self.objectives[0], self.classes
        predictions = self.folder.validation(best) if self.verdict.images else None
        view, maps = evaluation_view(best.typed_settings()), self.folder.heat_maps(best.number)
        return Findings(
            importances=importances([trial for trial in self._means if trial.stage == best.stage], objective),
            confusions=most_confused(predictions, classes, len(predictions.labels)) if predictions else [],
            mistakes=surest_mistakes(predictions, classes, self.images, view, maps) if predictions else [],
        )

    @property
    def has_model(self) -> bool:
        """A sweep that has gone on since may hold the model and the test scores of an earlier winner."""
        return self.verdict is not None and self.folder.state.exported == self.verdict.best.number

    @property
    def delivered(self) -> dict[str, Any] | None:
        """What is known of the file that keeps the sweep's limits."""
        card = self.folder.model / MODEL_CARD
        return json.loads(card.read_bytes()).get(DELIVERED) if self.has_model and card.exists() else None

    @property
    def model_file(self) -> Path:
        return self.folder.model / (delivered["file"] if (delivered := self.delivered) else MODEL_FILE)

    @property
    def model_bytes(self) -> int | None:
        return self.model_file.stat().st_size if self.has_model and self.model_file.exists() else None

    @property
    def timed_on(self) -> str:
        machines = [trial.timed_on for trial in self.trials] + [(self.delivered or {}).get("timed_on", "")]
        return "; ".join(dict.fromkeys(filter(None, machines)))

    @cached_property
    def small_model(self) -> Trial | None:
        """The best of those with one small backbone, if the winner is none of them."""
        small = small_model(self.trials, self.objectives[0])
        return small if small and self.verdict and not self.verdict.best.is_small else None

    @property
    def test(self) -> Metrics | None:
        return self.folder.state.test if self.has_model else None

    @cached_property
    def scores(self) -> Scores | None:
        """Not to be asked for while the model is saved, since that brings the test score."""
        return Scores.of(self.folder, self.verdict, self.test, self.clusters) if self.verdict else None

    @cached_property
    def warnings(self) -> list[SweepWarning]:
        if not (self.verdict and self.scores):
            return []
        return of_the_scores(self.scores, self.verdict.chances) + collected(
            ("still_improving", still_improving(self._cut_off, self.verdict, is_budgeted=not self.can_confirm)),
            *(("edge_of_space", edge.warning) for edge in self._edges),
            ("lost_in_int8", lost_in_int8(self.delivered)),
        )

    @cached_property
    def _cut_off(self) -> list[Trial]:
        leaders = self.folder.state.leaders
        return cut_off_leaders(self.trials, self.verdict, leaders, not self.can_confirm) if self.verdict else []

    @cached_property
    def _edges(self) -> list[Edge]:
        return edges_of_space(self.trials, self.verdict, self.folder.state.identity.spaces) if self.verdict else []

    @cached_property
    def commands(self) -> Commands:
        return Commands(self.folder, self.moved)

    @cached_property
    def next_steps(self) -> list[NextStep]:
        if not (self.verdict and self.scores and self.has_model):
            return []
        state, validation = self.folder.state, self.scores.validation.predictions
        adviser = Adviser(state, self.trials, self.verdict, validation, self.commands, not self.can_confirm)
        is_guessing = any(warning.kind == "no_better_than_guessing" for warning in self.warnings)
        return adviser.steps(is_guessing, self._edges, self._cut_off)

    @property
    def data_keys(self) -> dict[str, Any]:
        """Those that say where the images are and how they were read."""
        trial = next((trial for trial in self.ranking if trial.settings), None)
        return self.commands.data(trial) if trial else {}

    def as_json(self) -> dict[str, Any]:
        """What a sweep and its report both answer."""
        return {
            "verdict": self.verdict and self.verdict.as_json(),
            "baseline": self.scores and self.scores.baseline_as_json(),
            DELIVERED: self.delivered,
            "timed_on": self.timed_on or None,
            "small_model": self.small_model and self.small_model.number,
            "warnings": [*map(asdict, self.warnings)],
            "next": [step.as_json() for step in self.next_steps],
        }

    @cached_property
    def class_rows(self) -> list[ClassRow]:
        if not (self.scores and (validation := self.scores.validation.predictions)):
            return []
        return weakest_first(validation, self.scores.test.predictions if self.scores.test else None, self.classes)

    @cached_property
    def ranking(self) -> list[Trial]:
        """A trial for each setting: the best, the others with a score, and then the rest."""
        shown = {trial.number for trial in self._scored}
        rest = (seeds[0] for seeds in by_setting(self.trials) if shown.isdisjoint(trial.number for trial in seeds))
        return [*self._scored, *rest]

    @cached_property
    def troubles(self) -> list[Trial]:
        """The gravest first."""
        order = ["failed", "complete", "skipped", "unfinished", "paused", "pruned"]
        troubled = [trial for trial in self.trials if trial.state != "complete" or trial.incidents]
        return sorted(troubled, key=lambda trial: order.index(trial.state))

    @property
    def keys(self) -> list[str]:
        return [*dict.fromkeys(key for trial in self.ranking for key in trial.params)]

    @property
    def metrics(self) -> list[str]:
        wanted = [
            *map(metric_name, self.objectives),
            "val_accuracy",
            "val_loss",
            *left_out_metrics(self.ranking, self.objectives[0]),
            *measured_costs(self._scored),
            "flops",
            "seconds",
        ]
        return [*dict.fromkeys(wanted)]

    @property
    def all_metrics(self) -> list[str]:
        """The qualities first."""
        found = dict.fromkeys(name for trial in self.trials for name in trial.metrics)
        return sorted(found, key=lambda name: name not in VALIDATION_METRICS)

    def standing(self, trial: Trial) -> str | None:
        return self.verdict.standings.get(trial.number) if self.verdict else None
