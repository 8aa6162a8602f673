"""What a point would be under the user's settings, what it would cost now, and whether there is time for it."""

import json
import math
from collections.abc import Callable, Sequence
from functools import cache
from typing import NamedTuple

from pydantic import ValidationError

from sweeps.budget.estimate import START, Estimator, model_flops
from sweeps.budget.limits import Limits, converting_seconds
from sweeps.budget.speed import Speed
from sweeps.config import keys
from sweeps.search.plan import FIRST_STAGE, Plan
from sweeps.search.space import Point
from sweeps.search.time_budget import TimeBudget
from sweeps.store.records import PROBING, Trial, ranked
from trainer.config.settings import Settings
from trainer.data.dataset import Dataset
from trainer.data.listing import TEST
from trainer.errors import InputError

SAFETY = 0.98
MARGIN_FOR_THE_UNTIMED = 1.25
"""A frozen pass cannot be cut short, and a backbone may run slower than the others suggest."""
DELIVERING = 1.4
"""With loading and checking, as a multiple of converting."""
_SIZES = ("backbone.resolution", "backbone.joined", "train.epochs", "train.sample", "head.views")
_DECIDED_BY = {"freeze": ("freeze.depth",), "input": ("input.resolution",), "head": ("head.depths",)}
"""The keys of a point that a group's file decides, if the user has chosen one."""


class Step(NamedTuple):
    point: Point
    stage: str = FIRST_STAGE
    is_needed: bool = False
    """It runs even without the time for it, since the sweep would else have no model."""


class Outlook:
    def __init__(
        self, plan: Plan, dataset: Dataset, trials: Sequence[Trial], budget: TimeBudget, note: Callable[[str], None]
    ) -> None:
        """`trials` is the sweep's list, which grows."""
        self.plan, self.dataset, self.trials, self.budget, self._note = plan, dataset, trials, budget, note
        self.config, self.pins = plan.config, plan.composer.overrides.pins
        self.has_own_backbone = any(key.startswith("backbone") for key in self.pins)
        self._known_speed = Speed.recall(plan.config)
        self._settled: dict[str, Settings | None] = {}
        self._has_weights = {plan.config.backbone.name: True}
        self.look(workers=1, homes=1)

    def look(self, workers: int, homes: int) -> None:
        """At the trials that have ended. Where workers have caches of their own, no work counts as done."""
        dataset, self.workers = self.dataset, max(workers, 1)
        room = self.config.cache.open().budget_bytes * self.config.cache.share
        self.estimator = Estimator(dataset.counts, len(dataset.classes), self._known_speed, room)
        self.estimator.learn_from(self.trials, keeps_work=homes <= 1)
        self.leaders = ranked(self.trials, self.config.objective[0])[: self.config.sweep.leaders]
        self._leading = [trial.typed_settings() for trial in self.leaders]
        self._limits = Limits(self.config, len(dataset.classes), self.trials)
        self._with_folds, self.export_seconds = cache(self._all_folds), cache(self._export_seconds)
        self.repeat_seconds = cache(self._repeat_seconds)

    @property
    def left(self) -> float:
        return self.budget.left - (1 - SAFETY) * self.budget.seconds

    @property
    def expects_a_model(self) -> bool:
        return any(trial.state in ("complete", "unfinished") and not trial.is_probe for trial in self.trials)

    def free(self, point: Point) -> Point:
        """Without what the user has pinned."""
        if self.has_own_backbone:
            point = {key: value for key, value in point.items() if key not in ("backbone", "backbone.joined")}
        if "input.resolution" in self.pins or "input" in self.pins:
            point = {key: value for key, value in point.items() if key != "backbone.resolution"}
        pinned = {*self.pins, *(key for group in self.pins for key in _DECIDED_BY.get(group, ()))}
        return {key: value for key, value in point.items() if key not in pinned}

    def _sized(self, point: Point) -> Settings | None:
        """Composing takes a hundred times as long as checking, so it is done once for all sizes of a point."""
        sizes = {key: value for key, value in point.items() if key in _SIZES}
        if not sizes:
            return self.plan.settle(point)[0]
        if not (base := self._settle({key: value for key, value in point.items() if key not in sizes})):
            return None
        values = base.model_dump()
        for key, value in sizes.items():
            keys.assign(values, key, value)
        try:
            settings = Settings.model_validate(values)
        except ValidationError:
            return None
        limit = self.config.sweep.max_flops
        # A backbone of the user's has no profile, so only the worker can tell.
        return None if limit and not settings.backbone.factory and model_flops(settings) > limit else settings

    def _settle(self, point: Point) -> Settings | None:
        if (key := json.dumps(point, sort_keys=True)) not in self._settled:
            self._settled[key] = self._sized(point)
        return self._settled[key]

    def settings(self, point: Point) -> Settings | None:
        """None if it is not allowed."""
        settings = self._settle(self.free(point))
        names = [member.name for member in settings.backbone.members] if settings else []
        return settings if all(self._has_weights.get(name, True) for name in names) else None

    def keeps_limits(self, point: Point) -> bool:
        """Whether it is allowed, and expected to be small and quick enough."""
        return bool((settings := self.settings(point)) and self._limits.are_kept(settings))

    def refusal(self, point: Point) -> InputError:
        limit = f"Even the smallest model exceeds sweep.max_flops={self.config.sweep.max_flops}. Raise it."
        return InputError(self.plan.settle(self.free(point))[1] or limit)

    def fetch_weights(self, settings: Settings) -> bool:
        """Whether it has any to look for. A backbone that the user did not ask for is left out if that fails."""
        from trainer.models.weights.hub import weights_file

        unknown = [member.backbone for member in settings.members if member.backbone.name not in self._has_weights]
        for backbone in unknown:
            try:
                weights_file(backbone)
                self._has_weights[backbone.name] = True
            except InputError:
                self._has_weights[backbone.name] = False
                self._note(f"The weights of {backbone.name} could not be downloaded, so it is left out.")
        return bool(unknown)

    def trial_of(self, point: Point) -> Trial | None:
        point = self.free(point)
        return next((trial for trial in self.trials if trial.params == point), None)

    def _all_folds(self, settings: Settings) -> float:
        first, folds = self.estimator.trial(settings).seconds, self.config.data.folds or 1
        return first + (folds - 1) * self.estimator.again(settings) if folds > 1 else first

    def seconds(self, point: Point) -> float:
        """Of the trial alone. Infinite if it is not allowed."""
        if not (settings := self.settings(point)):
            return math.inf
        is_measured = self.config.measures and "train.sample" not in point and self._limits.are_kept(settings)
        return self._with_folds(settings) + (self._limits.measuring_seconds(settings) if is_measured else 0)

    def _export_seconds(self, settings: Settings) -> float:
        seconds = self.estimator.export_seconds(settings)
        if not self.config.sweep.has_limits:
            return seconds
        scoring = self._limits.scoring_seconds(settings, self.dataset.counts[TEST])
        return START + seconds + DELIVERING * converting_seconds(settings) + scoring

    def ending(self, point: Point | None = None) -> float:
        """What follows the last trial if this one leads: the repeats of the leaders, and saving the winner."""
        sweep = self.config.sweep
        new = [settings] if point and self.keeps_limits(point) and (settings := self.settings(point)) else []
        if not (leaders := [*new, *self._leading]):
            return 0
        saving = max(map(self.export_seconds, leaders[: len(new) + 1]))
        if not sweep.confirm:
            return saving
        repeats = sorted(map(self.repeat_seconds, leaders))[-sweep.leaders :]
        return saving + max(sweep.confirm * sum(repeats) / self.workers, repeats[-1])

    def _repeat_seconds(self, settings: Settings) -> float:
        return (self.config.data.folds or 1) * self.estimator.again(settings)

    def added_seconds(self, point: Point) -> float:
        return self._at_most(point) + self.ending(point) - self.ending()

    def _at_most(self, point: Point) -> float:
        settings, timed = self.settings(point), self.estimator.speed.frozen_by_backbone
        is_untimed = settings and settings.solves and any(own.name not in timed for own in settings.backbone.members)
        return self.seconds(point) * (MARGIN_FOR_THE_UNTIMED if is_untimed else 1)

    def fits(self, step: Step) -> bool:
        return self._at_most(step.point) + self.ending(None if step.stage == PROBING else step.point) <= self.left
