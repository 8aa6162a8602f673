"""The backbones that `sweep=auto` chooses from, and what it expects of each before it has seen the data."""

import math
from collections.abc import Mapping
from typing import NamedTuple

from trainer.models.registry import DEFAULT

USUAL_SIDE = 224
RAISING = 1.8


class Candidate(NamedTuple):
    gain: float
    """By how much it lowers the logarithm of a small network's loss, joined to it at the usual side."""
    sides: tuple[int, ...]


_STRIDED = (64, 96, 128, 160, 224, 320, 448)
_IN_PATCHES_OF_14 = (84, 112, 168, 224, 322, 448)
BACKBONES: Mapping[str, Candidate] = {
    DEFAULT: Candidate(0.4, _STRIDED),
    "dinov2_s": Candidate(0.45, _IN_PATCHES_OF_14),
    "convnext_tiny": Candidate(0.4, _STRIDED[1:-1]),
    "dinov2_b": Candidate(0.6, _IN_PATCHES_OF_14[:-1]),
    "vit_s16": Candidate(0.35, (96, 128, 160, 224)),
    "mobilenetv3_large": Candidate(0.06, _STRIDED[:-1]),
}

SMALL_BACKBONES = (DEFAULT, "efficientnet_b0", "mobilenetv3_large")
"""The first that keeps a sweep's limits is the one that it starts from."""
SLOW_ON_A_CPU = ("efficientnet_b0",)
"""It trains there at under half of MobileNetV3's speed."""


def candidate(name: str) -> Candidate:
    """One that the user chose is taken to be like the default."""
    return BACKBONES.get(name, BACKBONES[DEFAULT])


class Member(NamedTuple):
    name: str
    side: int

    def __str__(self) -> str:
        return f"{self.name}@{self.side}"


Team = tuple[Member, ...]
"""The backbones under one head. Each is there once, and always in the same order."""


def joined(team: Team, member: Member) -> Team:
    """It takes the place of the same backbone at another side."""
    others = [other for other in team if other.name != member.name]
    order = [*BACKBONES, *(own.name for own in (*others, member))]
    return tuple(sorted((*others, member), key=lambda own: order.index(own.name)))


def expected_gain(team: Team, member: Member) -> float:
    """Each further backbone has less to add."""
    before = next((other.side for other in team if other.name == member.name), 0)
    growth = math.sqrt(member.side / USUAL_SIDE)
    if before:  # Its strides leave a network little to see of a small image, so the lowest sides lose most.
        growth = RAISING * (math.sqrt(USUAL_SIDE / before) - math.sqrt(USUAL_SIDE / member.side))
    return candidate(member.name).gain * growth / len(team) ** 0.7
