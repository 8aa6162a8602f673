"""How long a trial trains, by which loss and in which precision."""

from typing import Annotated, Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from trainer.config import class_weights
from trainer.config.base import Section, listed
from trainer.models.settings import check_members, split_members

Precision = Literal["float32", "mixed_bfloat16", "mixed_float16"]
LOSSES = ("cross_entropy", "focal")


class TrainSettings(Section):
    epochs: int = Field(30, ge=1)
    """The most epochs that a trial trains."""
    patience: int | None = Field(5, ge=1)
    """Stop after this many epochs in which neither the objective nor the validation loss improved. `null`: never."""
    sample: int | None = Field(None, ge=1)
    """Use only a stratified sample of about this many training images, and the same share of the validation images."""
    skip_learned: float = Field(0, ge=0, le=0.9)
    """After the first epoch, leave out this share of the images in each, mostly those that the model is sure of."""
    precision: Literal["auto", Precision] = "auto"
    """`auto` picks by device; the choice is recorded."""
    xla: bool | Literal["auto"] = "auto"
    """Compile TensorFlow's step with XLA, unless it refuses. `auto`: on a GPU, for trials of 3,000 steps or more."""
    class_weights: str = "none"
    """`none`, `balanced` (the inverse of each class's frequency), or by name, as in `cat:2+dog:0.5`. `auto`: `balanced`
    if one class has about 80% of the images."""
    loss: str = "cross_entropy"
    """`cross_entropy`, `focal`, or your own: `file.py:function` or `package.module:function`."""
    focal_gamma: float = Field(2, ge=0, le=10)
    """With `loss=focal`, how much less an image counts as the model grows sure of it. 0 is cross-entropy."""
    metrics: tuple[Annotated[str, "a reference"], ...] | None = None
    """Your own metrics, as `[file.py:function,...]`. Each is recorded as `val_FUNCTION`, and can be the objective."""
    teacher: tuple[Annotated[str, "NAME or NAME@SIDE"], ...] | None = None
    """Also learn from these frozen backbones under a solved head, written like `backbone.joined`."""
    teacher_weight: float = Field(0.7, gt=0, le=1)
    """With a teacher, its share of the loss. The labels have the rest."""
    teacher_temperature: float = Field(2, ge=0.1, le=100)
    """With a teacher, what its logits and the student's are divided by. More lets the unlikely classes count more."""
    tensorboard: bool = False
    """Write TensorBoard logs. Needs the `tensorboard` extra."""
    profile: bool = False
    """Write a profiler trace of a few steps, for TensorBoard."""

    @field_validator("class_weights", mode="before")
    @classmethod
    def _rule_or_names(cls, value: Any) -> Any:
        if (text := class_weights.as_text(value)) not in class_weights.RULES:
            class_weights.named_weights(str(text))
        return text

    @field_validator("metrics", mode="before")
    @classmethod
    def _one_or_several(cls, value: Any) -> Any:
        return listed(value) or None

    @field_validator("teacher", mode="before")
    @classmethod
    def _members(cls, value: Any) -> Any:
        return split_members(value)

    @model_validator(mode="after")
    def _check_teacher(self) -> Self:
        check_members("train.teacher", self.teacher or ())
        return self
