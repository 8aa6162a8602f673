"""Which blocks train in which epoch."""

from typing import Literal, NamedTuple

from pydantic import Field

from trainer.config.base import Section


class FreezeSettings(Section):
    depth: float = Field(1, ge=0, le=1)
    """The share of the backbone's blocks that stay frozen, counted from the input."""
    batch_norm: bool = False
    """Keep the batch-norm statistics fixed in the blocks that train, too."""
    stages: int = Field(0, ge=0)
    """Train the head alone first, then unfreeze down to `depth` in this many stages. 0 unfreezes at once."""
    stage_epochs: int = Field(2, ge=1)
    """Epochs before each next stage. The last stage runs to the end."""
    stage_lr_factor: float = Field(0.5, gt=0, le=1)
    """Each stage multiplies the learning rate by this."""
    head_epochs: int = Field(0, ge=0)
    """Start from a head trained for this many epochs on the frozen backbone's features. They cost almost nothing."""
    head_start: Literal["none", "ridge"] = "none"
    """`ridge` starts a linear head from the one that `head=ridge` solves on the frozen backbone."""
    head_sample: int | None = Field(None, ge=1)
    """Train or solve that first head on a stratified sample of about this many training images."""


class FreezeStage(NamedTuple):
    cut: int
    """The number of frozen blocks."""
    first_epoch: int
    lr_factor: float


def final_cut(freeze: FreezeSettings, blocks: int) -> int:
    """Any depth below 1 trains at least one block, and any above 0 freezes at least one."""
    cut = round(freeze.depth * blocks)
    return min(max(cut, 1), blocks - 1) if 0 < freeze.depth < 1 else cut


def stages(freeze: FreezeSettings, blocks: int) -> list[FreezeStage]:
    last = final_cut(freeze, blocks)
    if not freeze.stages or last == blocks:
        return [FreezeStage(last, 1, 1)]
    return [
        FreezeStage(
            blocks + (last - blocks) * index // freeze.stages,
            1 + index * freeze.stage_epochs,
            freeze.stage_lr_factor**index,
        )
        for index in range(freeze.stages + 1)
    ]


def stage_at(freeze: FreezeSettings, blocks: int, epoch: int) -> FreezeStage:
    return [stage for stage in stages(freeze, blocks) if stage.first_epoch <= epoch][-1]
