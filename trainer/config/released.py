"""How today's settings differ from the first release's, so that what it stored keeps its meaning.

A default never changes to another value. It becomes `auto`, and the key is entered here with the value that it had.
"""

from collections.abc import Mapping
from typing import Any

AUTO = "auto"

CHANGED: dict[str, Any] = {"objective": "accuracy", "train.class_weights": "none", "train.xla": False}
"""Keys whose default is now `auto`, with the release's default."""

ADDED: dict[str, Any] = {
    "data.label_pattern": None,
    "data.multi_label": "check",
    "data.exclude": None,
    "data.resplit": False,
    "data.corrections": None,
    "head.standardise": False,
    "head.depths": 1,
    "backbone.resolution": None,
    "backbone.joined": None,
    "backbone.assume_unseen": False,
    "freeze.head_start": "none",
    "freeze.head_sample": None,
    "train.sample": None,
    "train.loss": "cross_entropy",
    "train.focal_gamma": 2,
    "train.metrics": None,
    "augment.brightness": 0,
    "augment.saturation": 0,
    "augment.hue": 0,
    "augment.cutmix": 0,
    "augment.function": None,
    "train.skip_learned": 0,
    "augment.camera": 0,
    "train.teacher": None,
    "train.teacher_weight": 0.7,
    "train.teacher_temperature": 2,
}
"""Keys that the release lacks, as `section.name`, with the value that gives its behaviour."""

ADDED_BACKBONES = ("dinov2_s", "dinov2_b", "vit_s16", "convnext_tiny", "mobilenetv3_large")
"""The release took these names as labels for a user's factory, so they still may be."""


def as_released(settings: Mapping[str, Any]) -> dict[str, Any]:
    """A dump of settings as the release would have written it, if it could have. Hashes of it stay what they were."""

    def is_implied(key: str, value: Any) -> bool:
        return key in ADDED and ADDED[key] == value

    return {
        section: {name: value for name, value in values.items() if not is_implied(f"{section}.{name}", value)}
        if isinstance(values, Mapping)
        else values
        for section, values in settings.items()
    }
