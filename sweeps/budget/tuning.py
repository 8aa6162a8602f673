"""Chooses what to fine-tune: the strongest network that gets enough epochs, on the augmentation that suits the data."""

import math
from collections.abc import Iterator
from itertools import product
from typing import NamedTuple

from sweeps.budget.candidates import SMALL_BACKBONES, Member, Team
from sweeps.budget.frozen import FOR_SCANS, Frozen, Price, error_of, loss_of
from sweeps.budget.outlook import Outlook, Step
from sweeps.budget.starts import (
    DEPTH,
    FRESH_HEAD,
    FROM_A_FRESH_HEAD,
    FROM_A_SOLVED_HEAD,
    SOLVED_HEAD,
    UPDATES_FOR_A_FRESH_HEAD,
    WARMUP_EPOCHS,
    has_own_rates,
    scaled_rate,
)
from sweeps.search.space import Point
from sweeps.store.records import PROBING
from trainer.data.listing import TRAIN

SAFE, ANY_WAY_UP = "gentle", "leaves"
LOSS_LEFT_BY_TURNING = 0.99
"""Turned views must help a solved head. Where they harm it only slightly, they may undo all gain from fine-tuning."""
AUGMENTATION_SHARE = 0.1
"""Of the time that is left: the most that choosing between the two may take."""
SIDES = (64, 96, 112, 128, 160, 192, 224, 256, 320)
LEAST_LARGEST_SIDE, LEAST_USEFUL_SIDE = 160, 96
TRANSFORMERS = ("dinov2_b", "dinov2_s")
SHALLOW = 0.6
RATE_FACTORS = (1, 0.4, 2.5)
HEAD_SAMPLE, HEAD_SAMPLE_PER_CLASS = 1000, 15
FEWEST_EPOCHS, MANY_EPOCHS = 2, 15
MOST_EPOCHS, MOST_PLAIN_EPOCHS = 40, 8
TIMED_IMAGES, STEPS_PER_TIMED_STEP = 128, 40
LEAST_PRICE = 0.3
ERRORS_LEFT, GAIN_FROM_JOINING = 0.6, 0.12
"""Of the first frozen model's by fine-tuning on 2,000 images, and what that adds to a team that is as good already."""


class Recipe(NamedTuple):
    member: Member
    depth: float
    augment: str
    is_fresh: bool = False
    rate_factor: float = 1


class Tuning:
    def __init__(self, outlook: Outlook, frozen: Frozen, most_seconds: float = math.inf, teacher: Team = ()) -> None:
        self._most_seconds, self._teacher = most_seconds, "+".join(map(str, teacher))
        self._outlook, self._frozen, self._images = outlook, frozen, outlook.dataset.counts[TRAIN]
        self._enough_epochs = min(max(round(350 / math.sqrt(self._images)), 3), 15)
        self._is_pretrained = outlook.config.backbone.weights != "random"
        sample = max(HEAD_SAMPLE, HEAD_SAMPLE_PER_CLASS * len(outlook.dataset.classes))
        self._solved_head = SOLVED_HEAD | {"freeze.batch_norm": self._is_pretrained}
        self._solved_head |= {"freeze.head_sample": sample} if 2 * sample <= self._images else {}

    def _members(self) -> list[Member]:
        """The strongest first."""
        frozen, name = self._frozen, self._frozen.first_name
        largest = max(frozen.frame, LEAST_LARGEST_SIDE)
        if len(own := frozen.members(name)) == 1:
            members = own
        else:
            sides = SIDES if name in SMALL_BACKBONES else [member.side for member in own]
            members = [Member(name, side) for side in reversed(sides) if side <= largest]
        others = (frozen.members(name) for name in TRANSFORMERS if name in frozen.names[1:])
        return [*(min(own, key=lambda member: abs(member.side - min(largest, 224))) for own in others), *members]

    def _point(self, recipe: Recipe, epochs: int) -> Point:
        """The best frozen team stays beside it, where the settings allow."""
        outlook, member, leader = self._outlook, recipe.member, self._frozen.best
        team = self._frozen.team_of(leader) if leader else ()
        best = "+".join(str(other) for other in team if other.name != member.name)
        point = {"backbone": member.name, "backbone.resolution": member.side, "input.resolution": self._frozen.frame}
        point |= {"freeze.depth": recipe.depth, "augment": recipe.augment, "train.epochs": epochs}
        point |= {"train.teacher": self._teacher} if self._teacher else {}
        starts = (FRESH_HEAD,) * recipe.is_fresh + (self._solved_head, {"freeze.head_epochs": 15})
        start = next((start for start in starts if outlook.settings(point | start)), {})
        point, factor = point | start, recipe.rate_factor
        # A family with rates of its own has a warm-up too.
        if self._is_pretrained and (settings := outlook.settings(point)) and not settings.schedule.warmup_epochs:
            factor *= FROM_A_FRESH_HEAD if start is FRESH_HEAD else FROM_A_SOLVED_HEAD
            point |= {"schedule.warmup_epochs": WARMUP_EPOCHS}
        if factor != 1 and (settings := outlook.settings(point)):
            point |= {"optimizer.lr": scaled_rate(settings.optimizer.lr, factor)}
        return blended if best and outlook.keeps_limits(blended := point | {"backbone.joined": best}) else point

    def _epochs(self, recipe: Recipe, fewest: int) -> int:
        """As many as fit, or 0. The time grows in a line with them."""
        outlook = self._outlook
        # Settings of the user's, such as stages of unfreezing, may need more than the fewest.
        allowed = (n for n in (FEWEST_EPOCHS, 5, 10, 20) if outlook.settings(self._point(recipe, n)))
        if not ((short := next(allowed, 0)) and outlook.keeps_limits(self._point(recipe, short))):
            return 0
        points = [self._point(recipe, epochs) for epochs in (short, short + 1)]
        least, longer = (outlook.seconds(point) + outlook.ending(point) for point in points)
        if least > (left := min(outlook.left, self._most_seconds + outlook.ending(points[0]))):
            return 0
        if "train.epochs" in outlook.pins:
            return outlook.config.train.epochs
        epochs = short + int((left - least) / (longer - least))
        most = MOST_PLAIN_EPOCHS if recipe.augment == "none" else MOST_EPOCHS
        return min(epochs, max(most, short)) if epochs >= fewest else 0

    def _started(self, recipe: Recipe, fewest: int) -> tuple[Recipe, int]:
        """From a fresh head if that gets enough updates, with its epochs."""
        settings = self._outlook.settings({"backbone": recipe.member.name})
        if settings and recipe.depth == DEPTH and not has_own_rates(settings.backbone):
            epochs = self._epochs(fresh := recipe._replace(is_fresh=True), fewest)
            if epochs * self._images >= UPDATES_FOR_A_FRESH_HEAD * settings.input.batch_size:
                return fresh, epochs
        return recipe, self._epochs(recipe, fewest)

    def _affordable(self, augment: str, most_frozen: float, least_side: int = 0) -> Iterator[tuple[Recipe, int]]:
        """The most promising first, each backbone at its highest side only."""
        members, seen = self._members(), set[tuple[str, float]]()
        own = [member for member in members if member.name == self._frozen.first_name]
        useful = [member for member in members if member.side >= LEAST_USEFUL_SIDE or len(own) == 1]
        for choices, depth, how, fewest in (
            (useful, DEPTH, augment, self._enough_epochs),
            (own, DEPTH, augment, max(self._enough_epochs // 3, FEWEST_EPOCHS)),
            (own, SHALLOW, "none", FEWEST_EPOCHS + 1),
            (own[-2:], SHALLOW, "none", FEWEST_EPOCHS),
        ):
            for member in choices:
                is_wanted = depth <= most_frozen and member.side >= least_side and (member.name, depth) not in seen
                if is_wanted and (found := self._started(Recipe(member, depth, how), fewest))[1]:
                    seen.add((member.name, depth))
                    yield found

    @property
    def price(self) -> Price | None:
        """Of time, for `Frozen.growth`. It is high while fine-tuning promises far fewer errors than the team has."""
        fitted, best = self._frozen.fitted, self._frozen.best
        if not (best and self._can_gain and (first := next(self._affordable(SAFE, DEPTH), None))):
            return None
        effort = 1 if first[1] >= self._enough_epochs else 0.5
        expected = max(error_of(fitted[0]), 1e-3) * min(ERRORS_LEFT * (self._images / 2000) ** -0.2, 1) ** effort
        lead = max(error_of(best) / expected, 1)
        return Price(LEAST_PRICE * lead**1.5, math.log(lead) + effort * GAIN_FROM_JOINING)

    @property
    def _can_gain(self) -> bool:
        """Not without errors to mend, nor without images to judge it on."""
        best = self._frozen.best
        return not best or (error_of(best) > 0 and not self._frozen.needs_views)

    def augmentation(self) -> tuple[str, list[Step]]:
        """Turning images any way up, if that is known to help, and the probes that would tell."""
        outlook, frozen = self._outlook, self._frozen
        if frozen.needs_views:
            return FOR_SCANS, []
        if not (fitted := frozen.fitted) or any(key.startswith("augment") for key in outlook.pins):
            return SAFE, []
        base = frozen.point(frozen.team_of(fitted[0])) | {
            "train.sample": frozen.sample or self._images,
            "head.views": 1,
        }
        points = [base | {"augment": augment} for augment in (SAFE, ANY_WAY_UP)]
        safe, turned = map(outlook.trial_of, points)
        if safe and turned and safe.state == turned.state == "complete":
            return ANY_WAY_UP if loss_of(turned) <= LOSS_LEFT_BY_TURNING * loss_of(safe) else SAFE, []
        is_cheap = safe or sum(map(outlook.seconds, points)) <= AUGMENTATION_SHARE * outlook.left
        return SAFE, [Step(point, PROBING) for point in points if is_cheap]

    def _fullest(self, recipe: Recipe) -> tuple[Recipe, int]:
        """Where an epoch is a large part of the time, a slightly other side may use it better."""
        outlook, (name, side) = self._outlook, recipe.member
        epochs = self._epochs(recipe, FEWEST_EPOCHS)
        if name not in SMALL_BACKBONES or not 0 < epochs < MANY_EPOCHS:
            return recipe, epochs
        recipes = (
            recipe._replace(member=Member(name, side - less))
            for less in (0, -8, 8, 16, 24)
            if less <= side / 6 and side - less >= min(side, LEAST_USEFUL_SIDE)
        )
        options = [(own, self._epochs(own, FEWEST_EPOCHS)) for own in recipes]
        return max(options, key=lambda pair: outlook.seconds(self._point(*pair)) if pair[1] else 0)

    def _most_work(self, name: str, alike: Point | None = None) -> float:
        """In pixels and epochs, that a trial has given this backbone, or this recipe."""
        varying = {"train.epochs": 0, "backbone.resolution": 0, "backbone.joined": ""}
        trials = (trial for trial in self._outlook.trials if not trial.is_probe and trial.state != "skipped")
        found = (trial.typed_settings() for trial in trials if not alike or trial.params | varying == alike | varying)
        tuned = (own for own in found if own.freeze.depth < 1 and own.backbone.name == name)
        return max((own.side**2 * own.train.epochs for own in tuned), default=0)

    def _is_timed(self, name: str) -> bool:
        tried = (trial.typed_settings() for trial in self._outlook.trials if trial.state != "skipped")
        return any(own.freeze.depth < 1 and own.backbone.name == name for own in tried)

    def _timing(self, recipe: Recipe, epochs: int) -> Iterator[Step]:
        """A few steps, once for each backbone: a schedule that is cut short, or ends early, is a poor one."""
        outlook = self._outlook
        point = {
            key: value
            for key, value in self._point(recipe, 2).items()
            if key not in ("backbone.joined", "train.teacher")
        }
        images = max(TIMED_IMAGES, 2 * len(outlook.dataset.classes))
        is_worth_it = epochs * self._images >= STEPS_PER_TIMED_STEP * 2 * images
        if is_worth_it and not (
            self._is_timed(recipe.member.name) or {"train.sample", "train.epochs"} & {*outlook.pins}
        ):
            yield Step(point | {"train.sample": TIMED_IMAGES}, PROBING)

    def deep_steps(self, least_side: int = 0) -> Iterator[Step]:
        return self.steps(DEPTH, least_side)

    def steps(self, most_frozen: float = SHALLOW, least_side: int = 0) -> Iterator[Step]:
        """The shallow ones seldom beat a frozen model, and are a last resort."""
        augment, probes = self.augmentation()
        affordable = [*self._affordable(augment, most_frozen, least_side)] if self._can_gain else []
        if any(recipe.depth == DEPTH for recipe, _ in affordable):
            yield from probes
        variations = product((False, True)[: 1 + (augment != SAFE)], (False, True), RATE_FACTORS)
        # What is shallow serves only where nothing else fits, and far less work than before will not win.
        recipes = [
            recipe
            for recipe, epochs in affordable
            if recipe.depth == affordable[0][0].depth
            and recipe.member.side**2 * epochs >= self._most_work(recipe.member.name) / 4
        ]
        for (is_safe, is_whole, factor), (member, depth, how, is_fresh, _) in product(variations, recipes):
            varied = Recipe(member, 0.0 if is_whole else depth, SAFE if is_safe else how, is_fresh, factor)
            recipe, epochs = self._fullest(varied)
            point = epochs and self._outlook.free(self._point(recipe, epochs))
            if point and recipe.member.side**2 * epochs >= 1.5 * self._most_work(recipe.member.name, point):
                yield from self._timing(recipe, epochs)
                yield Step(self._point(recipe, epochs))
        if not (self._frozen.is_possible or self._outlook.expects_a_model):
            point = self._point(Recipe(self._members()[-1], DEPTH, augment), 1)
            if not self._outlook.settings(point):
                raise self._outlook.refusal(point)
            yield Step(point, is_needed=True)
