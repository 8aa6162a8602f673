"""What makes two commands the same sweep: equal data and rules, and a space that holds the earlier one."""

from typing import Annotated, Any, Self

from pydantic import AfterValidator, BaseModel, Field, field_validator

from sweeps.config import keys
from sweeps.config.defaults import added_keys, released_defaults
from sweeps.search.plan import Plan
from sweeps.search.space import Dimension, Point
from sweeps.store import own_files
from trainer.data.dataset import Dataset
from trainer.errors import InputError
from trainer.text import some

READER = 2
_FREE_TO_CHANGE = {"name", "n_trials", "timeout", "max_failures", "leaders", "confirm", "space", "then", "sampler"}


class _Describer:
    def __init__(self, plan: Plan) -> None:
        self._plan, self._files = plan, own_files.Contents()

    def __call__(self, point: Point) -> dict[str, Any]:
        """The fingerprint stands for the data settings, so that data may move."""
        settings = self._plan.composer.config(point).of_trial()
        flat = keys.flatten(settings.model_dump(mode="json", exclude={"data"}))
        return flat | self._files(settings)


_Stored = Annotated[dict[str, Any], AfterValidator(lambda stored: stored | added_keys(stored))]
"""Flat settings, with the keys that have been added since they were stored."""


class Probe(BaseModel):
    point: Point
    settings: _Stored


def _holds(new: Dimension, old: Dimension) -> bool:
    if new.when != old.when:
        return False
    if new.bounds and old.bounds:
        return new.log == old.log and new.bounds[0] <= old.bounds[0] and old.bounds[1] <= new.bounds[1]
    return not (new.bounds or old.bounds) and set(old.values) <= set(new.values)


def _changed(old: dict[str, Any], new: dict[str, Any]) -> list[str]:
    return [key for key in old | new if old.get(key) != new.get(key)]


class Identity(BaseModel):
    rules: _Stored
    """The data and all that decides how trials are chosen and stopped."""
    spaces: dict[str, tuple[Dimension, ...]]
    probes: list[Probe]
    """What points of the space meant. They stand for all the settings that are not searched."""
    held_before: Point = {}
    """The one value of each dimension from before it was searched. Earlier trials count as having had it."""
    choices: dict[str, str]
    data_settings: _Stored
    """Only to say why the data differs."""
    defaults: dict[str, Any] = Field(default_factory=dict, validate_default=True)
    """What `auto` stands for in this sweep."""
    primary_wins: bool = True
    """Whether a user's primary config won over the groups that the command chose, as in the first release."""
    reader: int = 1
    """The version of the rules by which its data was read."""

    @field_validator("defaults")
    @classmethod
    def _or_as_released(cls, stored: dict[str, Any]) -> dict[str, Any]:
        return {key: stored.get(key, value) for key, value in released_defaults().items()}

    def made_its_choices(self, plan: Plan) -> bool:
        """Whether the command chooses no file of a group that this sweep's own command did not."""
        known = {*self.choices.items(), *(item for probe in self.probes for item in probe.point.items())}
        chosen = (item for point in plan.probes for item in (plan.composer.overrides.pins | point).items())
        return all(item in known for item in chosen if item[0] in plan.composer.files.groups and item[1])

    def has_space_of(self, other: Self) -> bool:
        """In whatever order the dimensions and their values come."""
        return self._single_values(other) == other._single_values(self) == {}

    def _single_values(self, new: Self) -> Point | None:
        """Of the dimensions that only `new` has. None if its space does not hold this one."""
        if self.spaces.keys() != new.spaces.keys():
            return None
        found = {}
        for stage, space in new.spaces.items():
            old = {dimension.key: dimension for dimension in self.spaces[stage]}
            for dimension in space:
                if dimension.key in old:
                    if not _holds(dimension, old.pop(dimension.key)):
                        return None
                    continue
                values = {(self.choices | probe.settings).get(dimension.key, ...) for probe in self.probes}
                if len(new.spaces) > 1 or dimension.when or len(values) > 1 or not values <= set(dimension.values):
                    return None
                found[dimension.key] = values.pop()
            if old:
                return None
        return found

    def differences(self, new: Self, plan: Plan) -> list[str]:
        """What keeps `new`, which is the plan's, from going on with this sweep."""
        if self == new:
            return []
        changed = _changed(self.rules, new.rules)
        if "data" in changed and (splitting := _changed(self.data_settings, new.data_settings)):
            changed[:1] = splitting
        single_values = self._single_values(new)
        if single_values is None:
            searched = {d.key for identity in (self, new) for space in identity.spaces.values() for d in space}
            fixed = _changed(*own_files.comparable(self.probes[0].settings, new.probes[0].settings))
            return [*changed, "sweep.space", *(key for key in fixed if searched.isdisjoint([key, key.split(".")[0]]))]
        describe = _Describer(plan)
        for probe in self.probes:
            try:
                if settings := _changed(*own_files.comparable(probe.settings, describe(single_values | probe.point))):
                    return changed + settings
            except InputError:
                return [*changed, "sweep.space"]
        return changed

    def grown_to(self, new: Self) -> Self:
        return new.model_copy(update={"held_before": self.held_before | (self._single_values(new) or {})})


def why_read_differently(stored: Identity, summary: dict[str, Any], dataset: Dataset) -> str | None:
    """For a sweep whose data differs although its data settings do not. `summary` is that of its data."""
    if (leak := dataset.findings.mended_leak) and dataset.matching(stored.rules["data"]) is not dataset:
        return (
            f"its splits leak. Images that belong together, such as {leak[0]} and {leak[1]}, lay on different sides, "
            "and the data is now read so that none do."
        )
    if stored.reader == READER or not summary:
        return None

    def described(data: dict[str, Any]) -> str:
        counts = ", ".join(f"{count:,} {split}" for split, count in data["counts"].items())
        return f"the classes {some(data['classes'])} with {counts}"

    return (
        "its data has changed, or is now read differently than by the release that made it. That found "
        f"{described(summary)}; now it has {described(dataset.summary())}. {' '.join(dataset.findings.notes[:3])}"
    ).strip()


def identify(plan: Plan, dataset: Dataset) -> Identity:
    sweep, describe = plan.config.sweep, _Describer(plan)
    rules = {"data": dataset.fingerprint} | keys.flatten(
        sweep.model_dump(mode="json", exclude=_FREE_TO_CHANGE), "sweep."
    )
    rules["sweep.sampler"] = [sweep.sampler, *(stage.sampler for stage in sweep.then)]
    rules["sweep.then"] = [[stage.name, stage.from_best, stage.pruner] for stage in plan.stages[1:]]
    return Identity(
        rules=rules,
        spaces={stage.name: stage.dimensions for stage in plan.stages},
        probes=[Probe(point=point, settings=describe(point)) for point in plan.probes],
        data_settings=keys.flatten(plan.config.data.model_dump(mode="json", exclude={"path"}), "data."),
        choices=plan.composer.choices(plan.probes[0], overruled_too=plan.composer.primary_wins),
        defaults=dict(plan.composer.defaults),
        primary_wins=plan.composer.primary_wins,
        reader=READER,
    )
