"""Everything that decides a trial's result, typed and documented. Importable without a deep-learning framework."""

import math
from typing import Annotated, Any, Literal, Self, get_args

from pydantic import Field, ValidationInfo, field_validator, model_validator

from trainer.config.base import Section, listed
from trainer.config.freezing import FreezeSettings
from trainer.config.heads import BuiltHead, Head, HeadSettings, LinearHead, PoolingHead, RidgeHead, TrainedHead
from trainer.config.inputs import AugmentSettings, InputSettings
from trainer.config.optimizers import Adam, OptimizerSettings
from trainer.config.released import AUTO
from trainer.config.schedules import Cosine, Exponential, Plateau, ScheduleSettings
from trainer.config.training import LOSSES, TrainSettings
from trainer.data.settings import DataSettings
from trainer.errors import unknown_choice
from trainer.models.settings import MAX_RESOLUTION, RECORDED, BackboneSettings
from trainer.own_code import references
from trainer.own_code.settings import AUGMENTATION, LOSS, METRICS

DEFAULT_DEPTHS = 4
DEFAULT_DROPOUT = 0.3

Quality = Literal["accuracy", "balanced_accuracy", "macro_f1", "top5_accuracy", "loss"]
Cost = Literal["flops", "parameters", "seconds", "latency", "size"]
MEASURED_COSTS = ("latency", "size")
"""Those of the model as an ONNX file, in milliseconds and megabytes."""


class Settings(Section):
    data: DataSettings = DataSettings()
    backbone: BackboneSettings = BackboneSettings()
    head: HeadSettings = LinearHead(dropout=DEFAULT_DROPOUT)
    input: InputSettings = InputSettings()
    freeze: FreezeSettings = FreezeSettings()
    schedule: ScheduleSettings = Exponential()
    optimizer: OptimizerSettings = Adam()
    augment: AugmentSettings = AugmentSettings()
    train: TrainSettings = TrainSettings()
    objective: tuple[Annotated[str, "a name"], ...] = Field(("accuracy",), min_length=1)
    """Judged on validation data. The first picks the best epoch and the winner; more give a Pareto front.
    `auto` is `balanced_accuracy` if one class has about 80% of the images, and else `accuracy`.
    Your own metric is `file.py:function`, or the function's name if it is among `train.metrics`."""
    seed: int = Field(0, ge=0, lt=2**31)
    """Seeds the initial weights, the order of images, dropout, augmentation and the sampler."""

    @model_validator(mode="before")
    @classmethod
    def _name_the_objectives(cls, values: Any) -> Any:
        """A function among them joins `train.metrics`, so that all else knows an objective by a plain name."""
        if not isinstance(values, dict) or not isinstance(named := listed(values.get("objective")), list | tuple):
            return values
        own, train = [name for name in named if ":" in str(name)], values.get("train") or {}
        if own and isinstance(train, dict | TrainSettings):
            metrics = [*dict.fromkeys([*own, *(listed(dict(train).get("metrics")) or ())])]
            values = values | {"train": dict(train) | {"metrics": metrics}}
        return values | {"objective": [references.name_of(str(name)) if name in own else name for name in named]}

    @field_validator("head")
    @classmethod
    def _default_dropout(cls, head: Head, info: Any) -> Head:
        if not isinstance(head, TrainedHead) or head.dropout is not None or "backbone" not in info.data:
            return head
        return head.model_copy(update={"dropout": info.data["backbone"].dropout or DEFAULT_DROPOUT})

    @model_validator(mode="after")
    def _parts_agree(self, info: ValidationInfo) -> Self:
        if info.context != RECORDED:
            self._check_own_code()
        if self.objective[0] in Cost.__args__:  # type: ignore[attr-defined]
            raise ValueError(f"objective must start with a quality, as in objective=[accuracy,{self.objective[0]}].")
        self._check_members()
        self._check_solving()
        if self.train.epochs <= self.freeze.stages * self.freeze.stage_epochs:
            raise ValueError(
                f"train.epochs={self.train.epochs} ends before the last stage of unfreezing. Set train.epochs to "
                f"{self.freeze.stages * self.freeze.stage_epochs + 1} or more, or lower freeze.stages or "
                "freeze.stage_epochs."
            )
        if self.train.epochs <= self.input.early_epochs:
            raise ValueError(
                f"input.early_epochs={self.input.early_epochs} leaves no epoch at the full resolution. "
                f"Set train.epochs to {self.input.early_epochs + 1} or more."
            )
        if isinstance(self.schedule, Plateau) and self.schedule.patience >= (self.train.patience or float("inf")):
            raise ValueError(
                f"train.patience={self.train.patience} stops training before schedule.patience="
                f"{self.schedule.patience} lowers the rate. Set train.patience={self.schedule.patience + 1} or more."
            )
        if self.input.crop_fraction < 1 and self.input.resize != "crop":
            raise ValueError("input.crop_fraction needs input.resize=crop. Set that, or input.crop_fraction=1.")
        return self

    def _check_own_code(self) -> None:
        train, built_in = self.train, [*get_args(Quality), *get_args(Cost)]
        names = [references.name_of(metric) for metric in train.metrics or ()]
        if train.loss not in LOSSES and ":" not in train.loss:
            raise ValueError(f"{unknown_choice(LOSS, train.loss, LOSSES)} Your own is {references.FORMS}.")
        named = [(LOSS, train.loss)] * (train.loss not in LOSSES) + [(AUGMENTATION, self.augment.function)]
        for name, metric in zip(names, train.metrics or (), strict=True):
            named.append(("objective" if name in self.objective else METRICS, metric))
        for key, reference in named:
            if reference is not None:
                references.check(key, reference)
        for name in names:
            if name in (AUTO, *built_in) or names.count(name) > 1:
                raise ValueError(f"A metric is known by its function's name, and {name} is taken. Rename yours.")
        for name in self.objective:
            if name == AUTO:
                raise ValueError("Only the first objective can be auto, as in objective=[auto,flops].")
            if name not in (*built_in, *names):
                choices = unknown_choice("objective", name, [AUTO, *built_in, *names])
                raise ValueError(f"{choices} Your own is {references.FORMS}.")

    def _check_members(self) -> None:
        for member in self.members_and_teachers:
            backbone = member.backbone
            if not backbone.min_resolution <= member.side <= MAX_RESOLUTION:
                section = "backbone" if backbone.resolution else "input"
                raise ValueError(
                    f"{section}.resolution={backbone.resolution or self.input.resolution} gives {backbone.name} "
                    f"{member.side} px; it takes {backbone.min_resolution} to {MAX_RESOLUTION}."
                )
        if self.blends and not self.solves:
            self._check_blending()
        if self.backbone.joined and not self.head.starts_with_average:
            raise ValueError(f"head={self.head.name} pools one feature map. With backbone.joined, set head=ridge.")
        if self.input.early_epochs and self.backbone.joined and not self.blends:
            raise ValueError(
                "input.early_epochs lowers the resolution of one backbone, and this head trains on all of "
                "backbone.joined. Leave out one or the other."
            )

    def _check_blending(self) -> None:
        if not (isinstance(self.head, LinearHead) and self.built_head.standardise):
            raise ValueError(
                "A backbone that trains is joined to frozen ones under a standardised linear head. "
                "Set head=linear head.standardise=true, or freeze=all."
            )
        if self.backbone.name in (member.backbone.name for member in self.members[1:]):
            raise ValueError(f"{self.backbone.name} trains, so it cannot be among the frozen ones in backbone.joined.")

    def _check_solving(self) -> None:
        freeze = self.freeze
        if self.solves and freeze.depth < 1:
            joining = " head.standardise=true" * bool(self.backbone.joined)
            raise ValueError(
                "head=ridge is solved on a frozen backbone. Set freeze=all, or fine-tune from its solution with "
                f"head=linear{joining} freeze.head_start=ridge."
            )
        if self.solves and self.augment.mixes:
            key = "augment.mixup" if self.augment.mixup else "augment.cutmix"
            raise ValueError(f"head=ridge cannot leave out an image that is blended into others. Set {key}=0.")
        if self.solves and self.train.loss != LOSSES[0]:
            raise ValueError(f"head=ridge has its own loss. With {LOSS}={self.train.loss}, set head=linear.")
        if self.solves and self.train.teacher:
            raise ValueError("head=ridge is solved on the labels alone. With train.teacher, set head=linear.")
        if self.solves and (freeze.head_epochs or self.input.early_epochs):
            key = "freeze.head_epochs" if freeze.head_epochs else "input.early_epochs"
            raise ValueError(f"head=ridge is solved at once, without epochs. Set {key}=0.")
        if freeze.head_start == "ridge" and not isinstance(self.head, LinearHead):
            raise ValueError(
                f"freeze.head_start=ridge gives a linear head, not head={self.head.name}. Set head=linear."
            )
        if freeze.head_sample and freeze.head_start == "none" and not freeze.head_epochs:
            raise ValueError(
                "freeze.head_sample needs a first head. Set freeze.head_start=ridge or freeze.head_epochs."
            )
        if freeze.head_start == "ridge" and freeze.head_epochs:
            raise ValueError("freeze.head_start=ridge and freeze.head_epochs each give the first head. Choose one.")

    @property
    def solves(self) -> bool:
        return isinstance(self.head, RidgeHead)

    @property
    def blends(self) -> bool:
        """The first backbone trains alone, and its head is then mixed with one that is solved on the others."""
        return bool(self.backbone.joined) and self.freeze.depth < 1

    @property
    def tuned_part(self) -> "Settings":
        return self.members[0]

    @property
    def frozen_part(self) -> "Settings":
        backbone = self.backbone.members[1].model_copy(update={"joined": (self.backbone.joined or ())[1:] or None})
        return self._solved_on(backbone, self.depths)

    @property
    def teacher_part(self) -> "Settings":
        first, *others = self.train.teacher or ()
        backbone = BackboneSettings.named(first).model_copy(update={"joined": tuple(others) or None})
        in_full = self.input.model_copy(update={"resolution": self.resolution})  # Without the student's scaling.
        return self.model_copy(update={"input": in_full})._solved_on(backbone, DEFAULT_DEPTHS)

    def _solved_on(self, backbone: BackboneSettings, depths: int) -> "Settings":
        head = RidgeHead(name="ridge", depths=depths)
        in_full = {"input": self.input.model_copy(update={"early_epochs": 0}), "freeze": FreezeSettings()}
        return self.model_copy(update=in_full).for_head_start().model_copy(update={"backbone": backbone, "head": head})

    @property
    def epochs(self) -> int:
        """The most that the trial reports."""
        return 1 if self.solves else self.train.epochs

    @property
    def views(self) -> int:
        """The augmented views of each image that a solved head is fitted on."""
        return self.head.views if isinstance(self.head, RidgeHead) and self.augment.changes_pixels else 0

    @property
    def fits_on_validation(self) -> bool:
        return isinstance(self.head, RidgeHead) and self.head.fit_on == "all"

    @property
    def members(self) -> tuple["Settings", ...]:
        """For each of the model's backbones, the settings with which it would run alone."""
        return tuple(self.model_copy(update={"backbone": backbone}) for backbone in self.backbone.members)

    @property
    def members_and_teachers(self) -> tuple["Settings", ...]:
        """All that a trial builds."""
        return *self.members, *(self.teacher_part.members if self.train.teacher else ())

    @property
    def side(self) -> int:
        """The side that the first backbone sees."""
        return self.backbone.resolution or self.resolution

    @property
    def resized_to(self) -> int | None:
        """The side, if the model has to resize its input to it."""
        return None if self.side == self.resolution else self.side

    @property
    def resolution(self) -> int:
        """The side that the model takes, after compound scaling."""
        return round(self.input.resolution * self.backbone.resolution_factor)

    @property
    def depths(self) -> int:
        if not isinstance(self.head, PoolingHead):
            return 1
        if self.head.depths != "auto":
            return self.head.depths
        is_standardised = isinstance(self.head, RidgeHead) or self.head.standardise
        return DEFAULT_DEPTHS if self.freeze.depth == 1 and is_standardised else 1

    @property
    def built_head(self) -> BuiltHead:
        """Its layers, without `auto`. Blocks that train would move their features away from the statistics."""
        if isinstance(head := self.head, RidgeHead):
            return LinearHead(dropout=0, standardise=True, depths=self.depths)
        if (standardise := head.standardise) == "auto":
            standardise = self.freeze.depth == 1 or self.depths > 1
        depths = {"depths": self.depths} if isinstance(head, PoolingHead) else {}
        return head.model_copy(update={"standardise": standardise} | depths)

    def in_epoch(self, epoch: int) -> "Settings":
        """These settings, with the resolution that an epoch runs at."""
        if epoch > self.input.early_epochs:
            return self

        def lowered(side: int, factor: float = 1) -> int:
            least = math.ceil(max(self.backbone.min_resolution, 16) / factor)
            return min(max(round(side * self.input.early_scale), least), side)

        side = self.resized_to and lowered(self.resized_to)
        resolution = self.input.resolution if side else lowered(self.input.resolution, self.backbone.resolution_factor)
        return self.model_copy(
            update={
                "input": self.input.model_copy(update={"resolution": resolution}),
                "backbone": self.backbone.model_copy(update={"resolution": side}),
            }
        )

    def images_in_epoch(self, images: int, epoch: int) -> int:
        return images if epoch == 1 else math.ceil(images * (1 - self.train.skip_learned))

    def for_head_start(self) -> "Settings":
        """How `freeze.head_epochs` trains the head or `head_start` solves it: alike for all trials, unaugmented."""
        is_solved = self.freeze.head_start == "ridge"
        sample = min(filter(None, (self.train.sample, self.freeze.head_sample)), default=None)
        kept = self.train.model_dump(include={"class_weights", "precision"}) | {"sample": sample}
        return self.in_epoch(1).model_copy(
            update={
                "head": RidgeHead(name="ridge", depths=self.depths) if is_solved else self.built_head,
                "input": self.in_epoch(1).input.model_copy(update={"batch_size": 32, "early_epochs": 0}),
                "objective": self.objective if self.objective[0] in get_args(Quality) else ("accuracy",),
                "freeze": FreezeSettings(),
                "schedule": Cosine(name="cosine"),
                "optimizer": Adam(lr=3e-3),
                "augment": AugmentSettings(),
                "train": TrainSettings(epochs=self.freeze.head_epochs or 1, patience=None, **kept),
            }
        )

    @property
    def learning_rate(self) -> float:
        """The rate before the schedule, after scaling with the batch size."""
        power = {"none": 0, "sqrt": 0.5, "linear": 1}[self.optimizer.lr_scaling]
        return self.optimizer.lr * (self.input.batch_size / self.optimizer.reference_batch_size) ** power
