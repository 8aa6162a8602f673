"""What each block of a backbone costs, known without building it, so that plans can be timed without a framework."""

import json
from functools import cache
from pathlib import Path
from typing import NamedTuple

from trainer.models.registry import DEFAULT, SCALED
from trainer.models.settings import BackboneSettings

FILE = Path(__file__).with_name("profiles.json")
"""Written by `python -m trainer.models.make_profiles`."""
PROFILED_RESOLUTION = 224


class Block(NamedTuple):
    flops: float
    activations: float
    parameters: float
    output: float
    """The elements that the block hands on."""


@cache
def _stored() -> dict[str, list[Block]]:
    return {name: [Block(*block) for block in blocks] for name, blocks in json.loads(FILE.read_bytes()).items()}


def profile(backbone: BackboneSettings, resolution: int) -> list[Block]:
    """Per image. A backbone that has no profile, such as a user's own, is taken to be like the default."""
    blocks = _stored().get("efficientnet_b0" if backbone.name == SCALED else backbone.name) or _stored()[DEFAULT]
    area, depth, width = (resolution / PROFILED_RESOLUTION) ** 2, backbone.depth_factor, backbone.width_factor
    return [
        Block(
            block.flops * area * depth * width**2,
            block.activations * area * depth * width,
            block.parameters * depth * width**2,
            block.output * area * width,
        )
        for block in blocks
    ]
