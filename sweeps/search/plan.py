"""What a command will try, worked out and checked before anything is trained."""

import copy
import math
import random
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from importlib.util import find_spec
from itertools import islice
from typing import Any, Self

from sweeps.config import keys
from sweeps.config.composer import Composer
from sweeps.config.defaults import FOR_RARE_CLASSES, Defaults
from sweeps.config.settings import Config, SearchSettings
from sweeps.config.validation import inapplicable_key, unknown_key
from sweeps.search import space
from sweeps.search.space import MAX_GRID_POINTS, Dimension, Point
from sweeps.store.records import CONFIRMATION
from trainer.config.settings import Settings
from trainer.config.sharing import rank
from trainer.errors import InputError
from trainer.models.registry import SCALED
from trainer.own_code.settings import METRICS

FIRST_STAGE = "search"
DEFAULT_TRIALS = 20
_COMPANIONS_TRIED = 30
_POINTS_CHECKED = 300
_MOST_LETTERS_OF_A_START = 40
_NOT_SEARCHABLE = {*Config.model_fields} - {*Settings.model_fields} | {"data", "objective", "recipe"}


@dataclass(frozen=True)
class Stage:
    name: str
    dimensions: tuple[Dimension, ...]
    """Each comes after those that decide whether it is searched."""
    sampler: str = "grid"
    n_trials: int | None = None
    """None is the whole grid."""
    from_best: int = 0
    pruner: str = "none"

    @property
    def is_finite(self) -> bool:
        sizes = [len(dimension.values) for dimension in self.dimensions]
        return 0 < math.prod(sizes) <= MAX_GRID_POINTS

    @property
    def seeds(self) -> tuple[int, ...]:
        """Those that each of its settings is repeated with, if there are several."""
        return next((d.values for d in self.dimensions if d.key == "seed" and len(d.values) > 1), ())

    @property
    def prunes_one_by_one(self) -> bool:
        """Such a pruner judges a trial before its other seeds have run, so the mean of those spared would run high."""
        return self.pruner in ("median", "hyperband")


class Plan:
    def __init__(self, composer: Composer, multirun: bool) -> None:
        self.composer = composer
        self.notes = list(composer.overrides.notes)
        typed = composer.overrides.dimensions
        for key in typed:
            self._check_searchable(key)
        self._sweep = sweep = composer.sweep_settings()
        searches: list[tuple[str, SearchSettings]] = [(FIRST_STAGE, sweep), *((s.name, s) for s in sweep.then)]
        if len(dict(searches)) < len(searches) or CONFIRMATION in dict(searches):
            raise InputError(
                f"Each stage in sweep.then needs a name of its own, other than {FIRST_STAGE} and {CONFIRMATION}."
            )
        spaces = [space.from_file(search.space, composer.files.groups) for _, search in searches]
        new = {key: dimension for key, dimension in typed.items() if not any(key in found for found in spaces)}
        self.stages = [
            self._stage(name, search, found | (new if search is sweep else {}))
            for (name, search), found in zip(searches, spaces, strict=True)
        ]
        self.probes = [point for stage in self.stages for point in self._check(stage)]
        """Valid points that hold every listed value, and the ends of every range, at least once."""
        self.config = composer.config(self.probes[0])
        self.is_sweep = any(stage.dimensions for stage in self.stages)
        self.is_budgeted = sweep.sampler == "budget"
        self.contested = [*dict.fromkeys(key for point in self.probes for key in composer.contested(point))]
        self._check_command(multirun)
        chosen = composer.choices({})
        self.name = sweep.name or chosen.get("sweep") or chosen.get("recipe") or ("sweep" if self.is_sweep else "run")
        if start := composer.files.start:
            self.notes.append(f"Starting from the settings of trial {start.number} of {start.sweep}.")
            self.notes += self._idle_keys()
            # Under the same name, it could extend that sweep, and so change the winner that it starts from.
            self.name = sweep.name or f"{self.name}-from-{start.sweep[-_MOST_LETTERS_OF_A_START:]}"

    def _idle_keys(self) -> list[str]:
        """Whoever goes on from `sweep=auto` did not choose its head, and may not know that it is solved."""
        given = dict.fromkeys([*self.composer.overrides.pins, *(d.key for s in self.stages for d in s.dimensions)])
        idle = [key for key in given if key.partition(".")[0] in ("optimizer", "schedule") or key == "train.epochs"]
        if not idle or self.is_budgeted or not all(self.composer.config(point).solves for point in self.probes):
            return []
        return [f"Its head is solved at once, so it does not use {', '.join(idle)}. To train a head, add head=linear."]

    def with_defaults(self, defaults: Defaults, primary_wins: bool = False) -> Self:
        """The same plan, with these values for what the command leaves at `auto`."""
        composer = self.composer.with_defaults(defaults, primary_wins)
        if primary_wins:  # The primary config may then decide the space too.
            return type(self)(composer, multirun=True)
        other = copy.copy(self)
        other.composer, other.config = composer, composer.config(self.probes[0])
        return other

    def left_at_auto(self) -> list[str]:
        return [*dict.fromkeys(key for point in self.probes for key in self.composer.left_at_auto(point))]

    def as_written(self) -> dict[str, Any]:
        """The settings before the data is read, so with `auto` where the data or a stored sweep will decide."""
        values = self.config.model_dump(mode="json")
        for key, value in self.composer.left_at_auto(self.probes[0]).items():
            if key == "objective":
                keys.assign(values, key, value if isinstance(value, list) else [value])
            elif key in FOR_RARE_CLASSES:
                keys.assign(values, key, value)
        return values

    def _check_searchable(self, key: str) -> None:
        if key not in keys.fields() and key not in self.composer.files.groups:
            raise InputError(f"In sweep.space: {unknown_key(key, self.composer.files.groups)}")
        if key == METRICS:
            raise InputError(f"All trials are scored by the same {key}. Put them in brackets: {key}=[a.py:f,b.py:g]")
        if key.partition(".")[0] in _NOT_SEARCHABLE:
            several = " For several objectives, write objective=[accuracy,flops]." if key == "objective" else ""
            raise InputError(f"{key} is the same for all trials of a sweep, so give it one value.{several}")

    def _stage(self, name: str, search: SearchSettings, found: dict[str, Dimension]) -> Stage:
        overrides, groups = self.composer.overrides, self.composer.files.groups
        dimensions = []
        for key, dimension in found.items():
            for checked in (key, *dimension.when):
                self._check_searchable(checked)
            if key in overrides.pins:
                dimension = Dimension(key, (overrides.pins[key],), when=dimension.when)
            elif key in overrides.dimensions:
                dimension = replace(overrides.dimensions[key], when=dimension.when)
            dimensions.append(dimension)
        dimensions.sort(
            key=lambda d: (
                bool(d.when),
                rank(d.key),
                d.key not in groups,
                not d.key.endswith((".name", "freeze.depth")),
            )
        )
        for index, dimension in enumerate(dimensions):
            if late := [later.key for later in dimensions[index:] if later.key in dimension.when]:
                raise InputError(f"In sweep.space, {dimension.key} depends on {late[0]}, so list {late[0]} before it.")
        has_own = "pruner" in search.model_fields_set and "sweep.pruner" not in overrides.pins
        pruner = (search if has_own else self._sweep).pruner
        stage = Stage(name, tuple(dimensions), from_best=getattr(search, "from_best", 0), pruner=pruner)

        sampler, n_trials = search.sampler, search.n_trials
        if sampler == "auto":
            fits = stage.is_finite and (n_trials is None or not list(islice(self.grid(stage), n_trials, n_trials + 1)))
            sampler = "grid" if fits else "tpe"
        if sampler == "grid" and not stage.is_finite:
            raise InputError(
                f"sweep.sampler=grid needs lists, with at most {MAX_GRID_POINTS:,} points in all. "
                "Use sweep.sampler=tpe for intervals and larger spaces."
            )
        return replace(
            stage, sampler=sampler, n_trials=n_trials or (None if sampler in ("grid", "budget") else DEFAULT_TRIALS)
        )

    def grid(self, stage: Stage, start: Point | None = None) -> Iterator[Point]:
        """Every point once. The first dimension changes most slowly, so that neighbours share the most work."""

        def extend(point: Point, rest: Sequence[Dimension]) -> Iterator[Point]:
            if not rest:
                yield point
            elif self.composer.is_active(rest[0], point):
                for value in rest[0].values:
                    yield from extend(point | {rest[0].key: value}, rest[1:])
            else:
                yield from extend(point, rest[1:])

        return extend(start or {}, stage.dimensions)

    def count_trials(self, stage: Stage | None = None) -> int:
        """At most this many are trained. Only a grid of moderate size is checked for points that will be skipped."""
        if stage is None:
            count, sweep = sum(map(self.count_trials, self.stages)), self._sweep
            return count + (sweep.confirm or 0) * min(sweep.leaders, count)
        points = list(self.grid(stage)) if stage.is_finite else None
        if points and len(points) <= _POINTS_CHECKED and not stage.from_best:
            points = [point for point in points if self.settle(point)[0]]
        sizes = (stage.n_trials, None if points is None else len(points))
        return min(size for size in sizes if size is not None) * max(stage.from_best, 1)

    def draw(self, stage: Stage, choose: Callable[[Dimension], Any], start: Point | None = None) -> Point:
        point = dict(start or {})
        for dimension in stage.dimensions:
            if self.composer.is_active(dimension, point):
                point[dimension.key] = choose(dimension)
        return point

    def within(self, stage: Stage, values: Point) -> Point:
        """The values of those dimensions that have a meaning beside the others."""
        return self.draw(stage, lambda dimension: values[dimension.key])

    def _check(self, stage: Stage) -> list[Point]:
        """A value that is valid in no company is an error. One that only clashes with some others is skipped there."""
        if not stage.dimensions:
            return [{}]
        return [self._witness(stage, d, value) for d in stage.dimensions for value in d.extremes()]

    def _witness(self, stage: Stage, dimension: Dimension, value: Any) -> Point:
        draws, first_error = random.Random(0), None
        for attempt in range(_COMPANIONS_TRIED):

            def choose(other: Dimension, attempt: int = attempt) -> Any:
                return value if other is dimension else draws.choice(other.extremes()[: None if attempt else 1])

            try:
                point = self.draw(stage, choose, self.draw(self.stages[0], choose) if stage.from_best else None)
                if dimension.key in point or dimension.key in self.composer.overrides.pins:
                    self.composer.config(point)
                    return point
            except InputError as error:
                first_error = first_error or error
        if first_error is None and self._is_switched_off(dimension):
            return point
        raise first_error or InputError(
            f"In sweep.space, the condition of {dimension} never holds."
            if dimension.when
            else inapplicable_key(dimension.key)
        )

    def _is_switched_off(self, dimension: Dimension) -> bool:
        """Narrowing a named sweep on the command line may leave one of its dimensions without a meaning."""
        overrides = self.composer.overrides
        deciding = {*dimension.when, dimension.key.partition(".")[0]}
        if dimension.key in keys.NEED_TRAINED_BLOCKS:
            deciding |= {"freeze", "freeze.depth"}
        return dimension.key not in overrides.dimensions and not deciding.isdisjoint(
            overrides.pins | overrides.dimensions
        )

    def _check_command(self, multirun: bool) -> None:
        if not multirun and any(len(d.extremes()) > 1 for stage in self.stages for d in stage.dimensions):
            raise InputError("This asks for several trials. Add -m to run them as a sweep.")
        if any(stage.sampler == "budget" for stage in self.stages):
            if self.is_sweep or len(self.stages) > 1:
                raise InputError(
                    "sweep=auto chooses its own trials. Pin settings with single values, and give no lists."
                )
            if not self.config.sweep.timeout:
                raise InputError("sweep=auto needs a time budget. Set sweep.timeout=SECONDS.")
        configs = [self.composer.config(point) for point in self.probes]
        for section in ("data", "objective", "output"):
            if any(getattr(config, section) != getattr(self.config, section) for config in configs):
                raise InputError(f"{section} is the same for all trials, so it cannot follow a searched setting.")
        for key in self.composer.overrides.pins:
            if keys.applies_to(key) and not any(self.composer.is_active(Dimension(key), p) for p in self.probes):
                raise InputError(inapplicable_key(key))
        gamma = keys.fields()[keys.FOCAL_GAMMA].default
        if self.config.train.focal_gamma != gamma and all(config.train.loss != "focal" for config in configs):
            raise InputError(inapplicable_key(keys.FOCAL_GAMMA))
        if any(config.train.tensorboard for config in configs) and not find_spec("tensorboard"):
            raise InputError("train.tensorboard=true needs TensorBoard. Install the `tensorboard` extra.")
        if self.config.measures:
            for missing in (module for module in ("tf2onnx", "onnxruntime") if not find_spec(module)):
                raise InputError(
                    f"Latency and size are those of an ONNX file, which needs {missing}. "
                    "In the checkout, run: pip install '.[onnx]'"
                )
        if any(config.backbone.weights == "random" and config.freeze.depth > 0 for config in configs):
            self.notes.append("Blocks with random weights are frozen. To train from scratch, set freeze=none.")
        if len(self.config.objective) > 1 and any(stage.pruner != "none" for stage in self.stages):
            self.notes.append("With several objectives, no trial is pruned.")
        elif off := next((s for s in self.stages if s.prunes_one_by_one and s.seeds and len(s.dimensions) > 1), None):
            self.notes.append(
                f"With several seeds, sweep.pruner={off.pruner} stops no trial. "
                "sweep.pruner=halving judges the seeds of a setting together."
            )

    def excluded(self, settings: Settings) -> str | None:
        """The constraint that rules these settings out, among those that need no model."""
        sweep, backbone = self.config.sweep, settings.backbone
        pixels = settings.resolution**2 * settings.input.batch_size
        if sweep.max_pixels_per_batch and pixels > sweep.max_pixels_per_batch:
            return f"{pixels:,} pixels per batch exceed sweep.max_pixels_per_batch={sweep.max_pixels_per_batch:.0f}"
        growth = backbone.alpha * backbone.beta**2 * backbone.gamma**2
        if sweep.scaling_tolerance and backbone.name == SCALED and abs(growth - 2) > sweep.scaling_tolerance:
            return f"α·β²·γ² is {growth:.2f}, further from 2 than sweep.scaling_tolerance={sweep.scaling_tolerance:g}"
        return None

    def settle(self, point: Point) -> tuple[Settings | None, str | None]:
        """A point's settings, or why it is skipped."""
        try:
            settings = self.composer.config(point).of_trial()
        except InputError as error:
            return None, str(error)
        reason = self.excluded(settings)
        return (None, reason) if reason else (settings, None)
