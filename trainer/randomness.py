"""Random numbers that depend on the seed and their purpose alone, never on what was drawn before."""

import zlib

import numpy as np


def generator(seed: int, purpose: str, epoch: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, zlib.crc32(purpose.encode()), epoch])


def derived_seed(seed: int, purpose: str, epoch: int = 0) -> int:
    """For libraries that take an integer."""
    return int(generator(seed, purpose, epoch).integers(2**30))
