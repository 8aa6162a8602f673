"""Grows a team of frozen backbones under one solved head, a backbone or a higher resolution at a time.

A change is tried on a sample first. Its features are kept, so the probe of a change that is then made costs nothing.
"""

import math
from collections.abc import Iterator
from functools import cached_property
from itertools import permutations
from statistics import fmean
from typing import NamedTuple

import numpy as np

from sweeps.budget.candidates import (
    BACKBONES,
    SLOW_ON_A_CPU,
    SMALL_BACKBONES,
    USUAL_SIDE,
    Member,
    Team,
    candidate,
    expected_gain,
    joined,
)
from sweeps.budget.outlook import Outlook, Step
from sweeps.search.plan import FIRST_STAGE
from sweeps.search.space import Point
from sweeps.store.records import PROBING, TEACHING, Trial
from trainer.data.listing import TRAIN
from trainer.models.registry import DEFAULT

FRAMES = (448, 320, 224, 160, 128, 96, 64, 32)
"""The sides that images are decoded at. All trials have the same, so that they share features."""
LEAST_FRAME = 128
FIRST_SHARE, FRAME_SHARE, LARGE_FRAME_SHARE, PROBING_SHARE = 0.15, 0.4, 0.15, 0.25
DEAREST_PROBE = 0.1
"""Of the budget."""
LEAST_SAMPLE, MOST_SAMPLE, SAMPLE_PER_CLASS = 300, 1000, 3
MANY_IMAGES, MANY_OF_A_CLASS, NOTABLE_ERROR = 4000, 50, 0.02
TRUST_IN_A_PROBE = 0.75
LEAST_PROMISE = 0.02
"""As a share of what was expected. A probe is too small to rule a gain out."""

SOLVED: Point = {"head": "ridge", "head.fit_on": "all"}
TRAINED: Point = {"optimizer.lr": 3e-3, "train.epochs": 15}
"""For a head that the user chose, or settings that a solved one refuses."""
FOR_SCANS = "phone"
VIEWS = (1, 2, 4, 6, 8, 12, 16)
FIRST_VIEWS, AMPLE_VIEWS = 2, 8


class Price(NamedTuple):
    """What other uses of the time lose, in the logarithm of the loss."""

    rate: float
    """When the time that is left shrinks by a factor of e."""
    most: float = math.inf

    def of(self, share: float) -> float:
        return min(-self.rate * math.log(1 - share), self.most)


def loss_of(trial: Trial) -> float:
    """It tells close trials apart better than a count of errors does."""
    return max(trial.metrics.get("loo_loss", trial.metrics["val_loss"]), 1e-6)


def error_of(trial: Trial) -> float:
    return 1 - trial.metrics.get("loo_accuracy", trial.metrics["val_accuracy"])


class Frozen:
    def __init__(self, outlook: Outlook) -> None:
        self._outlook, dataset = outlook, outlook.dataset
        images = dataset.counts[TRAIN]
        self.needs_views = bool(np.median(np.bincount(dataset.labels(TRAIN))) <= 1)
        sample = max(min(images // 6, MOST_SAMPLE), LEAST_SAMPLE, SAMPLE_PER_CLASS * len(dataset.classes))
        self._sample = sample if 2 * sample <= images and "train.sample" not in outlook.pins else None

    @property
    def first_name(self) -> str:
        """Under a limit, the strongest that keeps it at a useful side, and else the smallest."""
        outlook = self._outlook
        if outlook.has_own_backbone or not outlook.config.sweep.has_limits:
            return outlook.config.backbone.name if outlook.has_own_backbone else DEFAULT
        if earlier := [own for own in outlook.trials if (own.stage, own.state) == (FIRST_STAGE, "complete")]:
            return earlier[0].params["backbone"]
        names = (name for name in SMALL_BACKBONES if outlook.estimator.speed.on_gpu or name not in SLOW_ON_A_CPU)
        fitting = (name for name in names if outlook.keeps_limits(self.point((Member(name, LEAST_FRAME),))))
        return next(fitting, SMALL_BACKBONES[-1])

    @property
    def names(self) -> list[str]:
        return [*dict.fromkeys([self.first_name, *(() if self._outlook.has_own_backbone else BACKBONES)])]

    @cached_property
    def frame(self) -> int:
        """No larger than the images are, or than the time will let a backbone see."""
        outlook = self._outlook
        if "input.resolution" not in outlook.free({"input.resolution": 0}):
            return outlook.config.input.resolution
        if earlier := [trial for trial in outlook.trials if "backbone.resolution" in trial.params]:
            return earlier[0].params["input.resolution"]
        natural = max(np.median(outlook.dataset.sizes(TRAIN).min(1)), LEAST_FRAME)

        def point(name: str, side: int) -> Point:
            return {"backbone": name, "input.resolution": side, **self._head}

        def is_affordable(side: int) -> bool:
            name, share = ("dinov2_s", LARGE_FRAME_SHARE) if side > USUAL_SIDE else (DEFAULT, FRAME_SHARE)
            return outlook.seconds(point(name, side)) <= share * outlook.budget.seconds

        if not (
            allowed := [side for side in FRAMES if side < 1.25 * natural and outlook.settings(point(DEFAULT, side))]
        ):
            raise outlook.refusal(point(DEFAULT, LEAST_FRAME))
        return next(filter(is_affordable, allowed), min(allowed, key=lambda side: abs(side - 96)))

    @cached_property
    def _first_head(self) -> Point:
        outlook, plain = self._outlook, {"freeze.depth": 1.0, "augment": "none"}
        small = {"backbone": DEFAULT, "input.resolution": 64}
        if not outlook.settings(small | plain | SOLVED):
            return plain | TRAINED
        has_views = self.needs_views or outlook.settings(small | plain | SOLVED).views  # type: ignore[union-attr]
        return plain | SOLVED | ({"augment": FOR_SCANS, "head.views": FIRST_VIEWS} if has_views else {})

    @property
    def _head(self) -> Point:
        """Where the views are all that a class is learned from, no team gets fewer than an earlier one."""
        complete = (trial for trial in self._outlook.trials if self.needs_views and trial.state == "complete")
        views = max((trial.params.get("head.views", 0) for trial in complete), default=0)
        return self._first_head | ({"head.views": views} if views else {})

    @property
    def is_possible(self) -> bool:
        """Not if the user has asked for blocks that train."""
        return self._outlook.config.freeze.depth == 1 or "freeze.depth" in self._outlook.free(self._head)

    @property
    def sample(self) -> int | None:
        """None where there are no probes: the images are few, or a trained head could be judged on too few."""
        return self._sample if "head" in self._head else None

    def members(self, name: str) -> list[Member]:
        """From the lowest side."""
        if "backbone.resolution" not in self._outlook.free({"backbone.resolution": 0}):
            return [Member(name, self._outlook.config.side)]
        return [Member(name, side) for side in candidate(name).sides if side <= max(1.01 * self.frame, USUAL_SIDE)]

    def point(self, team: Team) -> Point:
        first, *others = team
        point = {"backbone": first.name, "backbone.resolution": first.side, "input.resolution": self.frame}
        return point | ({"backbone.joined": "+".join(map(str, others))} if others else {}) | self._head

    def probe(self, team: Team) -> Point:
        return self.point(team) | {"train.sample": self.sample}

    def team_of(self, trial: Trial) -> Team:
        first = Member(trial.params.get("backbone", self.first_name), trial.params.get("backbone.resolution", 0))
        others = (text.split("@") for text in trial.params.get("backbone.joined", "").split("+") if text)
        return first if first.side else self.members(first.name)[0], *(Member(name, int(side)) for name, side in others)

    def _measured(self, stage: str) -> dict[Team, Trial]:
        """The plain trials of teams, the earliest first."""
        point = self.probe if stage == PROBING else self.point
        stages = (stage,) if stage == PROBING else (FIRST_STAGE, TEACHING)
        complete = (trial for trial in self._outlook.trials if trial.stage in stages and trial.state == "complete")
        teams = ((self.team_of(trial), trial) for trial in complete)
        return {team: trial for team, trial in teams if trial.params == self._outlook.free(point(team))}

    @property
    def fitted(self) -> list[Trial]:
        return [trial for trial in self._measured(FIRST_STAGE).values() if not trial.is_teacher]

    @property
    def strongest(self) -> Trial | None:
        """Whatever the limits."""
        return min(self._measured(FIRST_STAGE).values(), key=loss_of, default=None)

    @property
    def best(self) -> Trial | None:
        return min(self.fitted, key=loss_of, default=None)

    @property
    def is_a_detour(self) -> bool:
        """With many images, fine-tuning beats a frozen model, whose pass may take much of the time for it."""
        outlook, images = self._outlook, self._outlook.dataset.counts[TRAIN]
        probe = next(iter(self._measured(PROBING).values()), None)
        member = min(self.members(self.first_name), key=lambda member: abs(member.side - LEAST_FRAME))
        return (
            images >= max(MANY_IMAGES, MANY_OF_A_CLASS * len(outlook.dataset.classes))
            and probe is not None
            and error_of(probe) > NOTABLE_ERROR
            and outlook.seconds(self.point((member,))) > FIRST_SHARE * outlook.budget.seconds
        )

    def first_steps(self) -> Iterator[Step]:
        """To a first model, soon. A probe goes before it, which measures the speed."""
        outlook = self._outlook
        teams = [(member,) for member in self.members(self.first_name) if outlook.settings(self.point((member,)))]
        if not teams:
            raise outlook.refusal(self.point((self.members(self.first_name)[-1],)))
        own = [trial for trial in outlook.trials if trial.state == "unfinished"]
        if not (kept := [team for team in teams if outlook.keeps_limits(self.point(team))]):
            # Only measuring it can tell for sure.
            yield from [Step(self.point(teams[0]), is_needed=True)] * (not outlook.expects_a_model)
            return
        teams = kept
        least = outlook.added_seconds(self.point(teams[0]))

        def is_soon(team: Team) -> bool:
            share = FIRST_SHARE if team[0].side > LEAST_FRAME else FRAME_SHARE
            return outlook.added_seconds(self.point(team)) <= least + share * outlook.budget.seconds

        teams = [*filter(is_soon, reversed(teams))]
        teams = [team for team in teams if team[0].side <= max(min(self.frame, USUAL_SIDE), teams[-1][0].side)]
        if self.sample and not any(trial.stage == PROBING for trial in outlook.trials):
            yield Step(self.probe(teams[0]), PROBING)
        if not any(trial.stage == FIRST_STAGE or self.team_of(trial)[0].name == self.first_name for trial in own):
            yield from (Step(self.point(team)) for team in teams)
            yield from self._on_fewer_images(teams[-1])
        if self.sample:  # Further workers have backbones ready for when the first is known.
            for name in self.names[1 : outlook.workers]:
                yield Step(self.probe(joined(teams[0], self.members(name)[1:2][0])), PROBING)

    def _on_fewer_images(self, team: Team) -> Iterator[Step]:
        """Where the time does not suffice for all of them."""
        sizes, outlook = [], self._outlook
        size = outlook.dataset.counts[TRAIN]
        while self.sample and (size := int(size * 0.8)) >= self.sample + 1:
            sizes.append(size)
        done = max((trial.params.get("train.sample", 0) for trial in outlook.leaders), default=0)
        points = [self.point(team), *(self.point(team) | {"train.sample": size} for size in sizes if size > 2 * done)]
        yield from map(Step, points)
        if not outlook.leaders:
            yield Step(points[-1], is_needed=True)

    def _surprises(self) -> dict[Member | str, float]:
        """The latest gain of each member and of each backbone, as a multiple of what was expected."""
        found: dict[Member | str, float] = {}
        measured = (permutations(self._measured(stage).items(), 2) for stage in (PROBING, FIRST_STAGE))
        pairs = [pair for of_stage in measured for pair in of_stage]
        for (smaller, before), (team, after) in sorted(pairs, key=lambda pair: pair[1][1].number):
            member = next((member for member in team if joined(smaller, member) == team), None)
            if member and (expected := expected_gain(smaller, member)) > 0:
                ratio = math.log(loss_of(before) / loss_of(after)) / expected
                found[member] = found[member.name] = max(1 + TRUST_IN_A_PROBE * (ratio - 1), LEAST_PROMISE)
        return found

    def growth(self, best: Trial, price: Price, seconds_to_teach: float | None = None) -> Iterator[Step]:
        """The changes that promise more than their time would bring elsewhere, the most rewarding first.

        A teacher has a time of its own, and need not keep the limits. Another small backbone would add little to it.
        """
        outlook, team, surprises = self._outlook, self.team_of(best), self._surprises()
        left = min(outlook.left - outlook.ending(), math.inf if seconds_to_teach is None else seconds_to_teach)
        running = (trial for trial in outlook.trials if trial.state == "unfinished")
        busy = {member.name for trial in running for member in self.team_of(trial) if member not in team}
        # Where one backbone has disappointed, as on drawings, the others will too.
        usual = min(fmean([1, *(surprises[name] for name in self.names[1:] if name in surprises)]), 1)
        worth = {}
        for member in (member for name in self.names if name not in busy for member in self.members(name)):
            point, expected = self.point(joined(team, member)), expected_gain(team, member)
            if expected <= 0 or outlook.trial_of(point):
                continue
            if not (outlook.keeps_limits(point) if seconds_to_teach is None else member.name not in SMALL_BACKBONES):
                continue
            if (seconds := max(outlook.added_seconds(point), 0)) < left:
                promise = expected * surprises.get(member, surprises.get(member.name, usual))
                worth[member] = promise - price.of(seconds / left)
        probing = sum(trial.seconds for trial in outlook.trials if trial.stage == PROBING)
        may_probe = self.sample and price.rate and probing < PROBING_SHARE * outlook.budget.seconds * outlook.workers
        for member in sorted((member for member in worth if worth[member] > 0), key=worth.__getitem__, reverse=True):
            larger = joined(team, member)
            # With its features at hand, all images cost hardly more than the sample.
            is_dear = may_probe and outlook.seconds(self.point(larger)) > 1.5 * outlook.seconds(self.probe(larger))
            probes = [self.probe(team), self.probe(larger)] if is_dear else []
            dearest = DEAREST_PROBE * outlook.budget.seconds * outlook.workers
            if self.sample and price.rate and outlook.seconds(self.probe(larger)) > dearest:
                continue
            yield from (Step(probe, PROBING) for probe in probes)
            if all((trial := outlook.trial_of(probe)) and trial.state == "complete" for probe in probes):
                yield Step(self.point(larger))

    def more_views(self, best: Trial, augment: str, most: int = VIEWS[-1]) -> Iterator[Step]:
        """As many as fit."""
        if "head" in self._head:
            tried = max(trial.params.get("head.views", 0) for trial in self._outlook.trials)
            point = self.point(self.team_of(best)) | {"augment": augment}
            yield from (Step(point | {"head.views": views}) for views in reversed(VIEWS) if tried < views <= most)

    def single_models(self, best: Trial) -> Iterator[Step]:
        """For those who want a small model. Each costs only a solve."""
        yield from (Step(self.point((member,))) for member in self.team_of(best))
