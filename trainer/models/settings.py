"""Which backbone, with which weights."""

import math
import re
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, Self

from pydantic import Field, ValidationInfo, field_validator, model_validator

from trainer.config.base import Section
from trainer.config.released import ADDED_BACKBONES
from trainer.errors import did_you_mean, unknown_choice
from trainer.models.registry import BACKBONES, DEFAULT, SCALED
from trainer.own_code import references

RECORDED = "recorded"
"""The context for validating a trial's record, whose files may since have moved."""
CUSTOM = "custom"
TIMM_SUFFIX = ".safetensors"
KERAS_SUFFIX = ".weights.h5"
MODEL_SUFFIX = ".keras"
MAX_RESOLUTION = 2048
MOST_JOINED = 7

_MEMBER = re.compile(r"(\w+)(?:@(\d{1,6}))?", re.ASCII)
NAMED_WEIGHTS = ("imagenet", "random")
_SCALING_FIELDS = ("alpha", "beta", "gamma", "phi")
ARCHITECTURE_FIELDS = ("name", *_SCALING_FIELDS)
_LARGEST_SCALING = 32
_B7_COST = 3.1 * 2.0**2 * (600 / 224) ** 2  # depth × width² × resolution², relative to B0


def split_members(value: Any) -> Any:
    return (value.split("+") if isinstance(value, str) else value) or None


def check_members(key: str, members: Sequence[str]) -> None:
    if len(members) > MOST_JOINED:
        raise ValueError(f"{key} takes at most {MOST_JOINED} backbones. Leave some out.")
    choices = [name for name, architecture in BACKBONES.items() if architecture.weights]
    for member in members:
        if not (written := _MEMBER.fullmatch(member)):
            raise ValueError(f"{key}: write {member} as NAME or NAME@SIDE, such as {DEFAULT}@224.")
        if written[1] not in choices:
            raise ValueError(unknown_choice(key, written[1], choices))
        least = BACKBONES[written[1]].family.min_resolution
        if written[2] and not least <= int(written[2]) <= MAX_RESOLUTION:
            raise ValueError(f"{key}: {member} is out of range; it takes {least} to {MAX_RESOLUTION} px.")


class BackboneSettings(Section):
    name: str = DEFAULT
    """A built-in architecture. With `factory`, a label of your choice ("custom" if you give none)."""
    weights: str = "imagenet"
    """`imagenet` (with `factory`: the weights it returns), `random`, a timm .safetensors or Keras .weights.h5,
    or a saved model: `SWEEP[:TRIAL]`, its folder or its file."""
    assume_unseen: bool = False
    """Start from a saved model that has no record of its images, because it has seen none of this data."""
    factory: str | None = None
    """Your own backbone: `file.py:function` or `package.module:function`, which returns a Keras model."""
    resolution: int | None = Field(None, ge=16, le=MAX_RESOLUTION)
    """The side at which the backbone sees the image, which the model resizes itself. Unset: `input.resolution`."""
    joined: tuple[Annotated[str, "NAME or NAME@SIDE"], ...] | None = None
    """Further frozen backbones under the same head, as `[NAME@SIDE,NAME]` or, in a search, as `NAME@SIDE+NAME`."""
    alpha: float = Field(1.2, gt=0)
    """The depth is B0's times alpha ** phi."""
    beta: float = Field(1.1, gt=0)
    """The width is B0's times beta ** phi."""
    gamma: float = Field(1.15, gt=0)
    """The resolution is `input.resolution` times gamma ** phi."""
    phi: float = 1.0
    """The compound coefficient. 0 gives B0."""

    @property
    def depth_factor(self) -> float:
        return self._scaled(self.alpha)

    @property
    def width_factor(self) -> float:
        return self._scaled(self.beta)

    @property
    def resolution_factor(self) -> float:
        return self._scaled(self.gamma)

    @property
    def dropout(self) -> float | None:
        """The head's dropout for a scaled EfficientNet: linear in the log of its cost, from B0's 0.2 to B7's 0.5."""
        if self.name != SCALED:
            return None
        cost = self.depth_factor * self.width_factor**2 * self.resolution_factor**2
        return 0.2 + 0.3 * min(max(math.log(cost, _B7_COST), 0.0), 1.0)

    @property
    def min_resolution(self) -> int:
        """The smallest image that the backbone takes. A factory's is not known before it runs."""
        return 1 if self.factory else BACKBONES[self.name].family.min_resolution

    @property
    def weights_path(self) -> Path | None:
        return None if self.weights in NAMED_WEIGHTS else Path(self.weights).expanduser()

    @property
    def saved_model(self) -> Path | None:
        return self.weights_path if self.weights.endswith(MODEL_SUFFIX) else None

    @property
    def joined_names(self) -> list[str]:
        return [member.name for member in self.members[1:]]

    @property
    def is_own(self) -> bool:
        """Whether files of the user's define it, which may change while its settings do not."""
        return bool(self.factory or self.weights_path)

    @property
    def members(self) -> tuple["BackboneSettings", ...]:
        """This backbone and those that are joined to it, each by itself. Beside random weights, theirs are random."""
        weights = "random" if self.weights == "random" else "imagenet"
        return self.model_copy(update={"joined": None}), *(self.named(own, weights) for own in self.joined or ())

    @classmethod
    def named(cls, member: str, weights: str = "imagenet") -> "BackboneSettings":
        """From `NAME` or `NAME@SIDE`."""
        name, _, side = member.partition("@")
        return BackboneSettings.model_construct(name=name, weights=weights, resolution=int(side) if side else None)

    def _scaled(self, base: float) -> float:
        return base**self.phi if self.name == SCALED else 1.0

    @field_validator("joined", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return split_members(value)

    @model_validator(mode="before")
    @classmethod
    def _label_factory(cls, values: Any) -> Any:
        """Results of a user's backbone must not be recorded under the default's name."""
        if isinstance(values, dict) and values.get("factory") and values.get("name", DEFAULT) == DEFAULT:
            return {**values, "name": CUSTOM}
        return values

    @model_validator(mode="after")
    def _check(self, info: ValidationInfo) -> Self:
        if info.context == RECORDED:
            return self
        if self.factory is not None:
            self._check_factory(self.factory)
        elif self.name not in BACKBONES:
            raise ValueError(unknown_choice("backbone.name", self.name, BACKBONES))
        if self.weights_path is not None:
            self._check_weights_path(self.weights_path)
        elif self.weights == "imagenet" and not self.factory and BACKBONES[self.name].weights is None:
            raise ValueError(f"backbone.weights=imagenet: {self.name} has none. Set backbone.weights=random.")
        self._check_scaling()
        self._check_joined()
        return self

    def _check_joined(self) -> None:
        if self.name == SCALED and (self.joined or self.resolution):
            raise ValueError(
                f"{SCALED} sets its own resolution, so it takes no backbone.resolution or backbone.joined."
            )
        check_members("backbone.joined", self.joined or ())

    def _check_factory(self, factory: str) -> None:
        references.check("backbone.factory", factory)
        if self.name in BACKBONES and self.name not in ADDED_BACKBONES:
            raise ValueError(
                f"backbone.factory is set beside the built-in backbone {self.name}. "
                f"Remove one of them, or label yours with backbone.name={CUSTOM}."
            )

    def _check_weights_path(self, path: Path) -> None:
        takes_timm = not self.factory and BACKBONES[self.name].family.timm_names
        suffixes: tuple[str, ...] = (TIMM_SUFFIX, KERAS_SUFFIX) if takes_timm else (KERAS_SUFFIX,)
        suffixes += (MODEL_SUFFIX,)
        choices = f"Choices: imagenet, random, a sweep in output.dir, or the path of a {' or '.join(suffixes)} file."
        if not path.is_file():
            hint = did_you_mean(self.weights, NAMED_WEIGHTS, "backbone.weights=")
            raise ValueError(f"backbone.weights={self.weights}: there is no file {path.absolute()}.{hint} {choices}")
        if not path.name.endswith(suffixes):
            raise ValueError(f"backbone.weights={self.weights} is no kind of file that {self.name} reads. {choices}")

    def _check_scaling(self) -> None:
        for key in _SCALING_FIELDS:
            if self.name != SCALED and getattr(self, key) != type(self).model_fields[key].default:
                raise ValueError(f"backbone.{key} has no effect on {self.name}. Remove it, or set backbone={SCALED}.")
        for key in ("alpha", "beta", "gamma"):
            # In logarithms, because the power itself may overflow.
            if abs(self.phi * math.log(getattr(self, key))) > math.log(_LARGEST_SCALING):
                raise ValueError(
                    f"backbone.{key} ** backbone.phi must lie between 1/{_LARGEST_SCALING} and {_LARGEST_SCALING}. "
                    f"Bring backbone.{key}={getattr(self, key)} closer to 1, or backbone.phi={self.phi} closer to 0."
                )
