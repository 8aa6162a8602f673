"""The two ways in which a fine-tuning starts, for `sweep=auto` and for the advice after other sweeps."""

from sweeps.search.space import Point
from trainer.models.registry import BACKBONES
from trainer.models.settings import BackboneSettings

DEPTH, WARMUP_EPOCHS = 0.3, 0.4
SOLVED_HEAD: Point = {"freeze.head_start": "ridge", "head.depths": 4, "freeze.batch_norm": True}
"""A batch's own statistics would move the features from under it."""
FRESH_HEAD: Point = {"head.depths": 4, "augment.label_smoothing": 0.1}
"""It starts far behind, but lets the backbone change more, batch-norm statistics included."""
FROM_A_SOLVED_HEAD, FROM_A_FRESH_HEAD = 0.6, 1.5
"""The factors on the default rate, whose first steps would undo much of a solved head."""
UPDATES_FOR_A_FRESH_HEAD = 200


def has_own_rates(backbone: BackboneSettings) -> bool:
    """Transformers and ConvNeXt, whose low rates need the solved head."""
    return not backbone.factory and BACKBONES[backbone.name].family.tuning is not None


def scaled_rate(rate: float, factor: float) -> float:
    return float(f"{rate * factor:.2g}")
