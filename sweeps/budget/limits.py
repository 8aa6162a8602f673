"""What a model is expected to measure as a file, before it has been converted and timed."""

import math
from collections.abc import Sequence
from statistics import median

from sweeps.budget.estimate import model_blocks, model_parameters
from sweeps.config.settings import Config
from sweeps.store.records import Trial
from trainer.config.settings import DEFAULT_DEPTHS, Settings
from trainer.config.sharing import shape
from trainer.models.registry import DEFAULT, SCALED

# ONNX Runtime on one core of an AMD EPYC without AVX-512.
MILLISECONDS_PER_FLOP, MILLISECONDS_PER_ACTIVATION = 3.2e-8, 4.3e-7
CONVERTING_PER_BLOCK, CONVERTING_PER_PARAMETER = 0.45, 1e-6
LEAST_BYTES_PER_PARAMETER, MOST_BYTES_PER_PARAMETER, MOST_BYTES_OF_A_GRAPH = 0.95, 1.14, 0.3e6
"""With int8 weights."""
MOST_FEATURES = {"mobilenetv3_large": 1400, "efficientnet_b0": 1800, DEFAULT: 1800}
"""Pooled at the default depths. Beside these small backbones the head counts."""
MOST_FEATURES_OF_OTHERS = 6000


def converting_seconds(settings: Settings) -> float:
    return sum(CONVERTING_PER_BLOCK + CONVERTING_PER_PARAMETER * block.parameters for block in model_blocks(settings))


def has_profile(settings: Settings) -> bool:
    return not settings.backbone.factory and settings.backbone.name != SCALED


def least_megabytes(settings: Settings) -> float:
    return LEAST_BYTES_PER_PARAMETER * model_parameters(settings) / 1e6 * has_profile(settings)


def most_megabytes(settings: Settings, classes: int) -> float:
    if not has_profile(settings) or settings.built_head.name != "linear":
        return math.inf
    features = sum(MOST_FEATURES.get(own.name, MOST_FEATURES_OF_OTHERS) for own in settings.backbone.members)
    parameters = model_parameters(settings) + classes * features * max(settings.depths / DEFAULT_DEPTHS, 1)
    return (MOST_BYTES_PER_PARAMETER * parameters + MOST_BYTES_OF_A_GRAPH * len(settings.members)) / 1e6


def needs_measuring(config: Config, settings: Settings, classes: int) -> bool:
    """Converting takes seconds, so a time budget is not spent on a model that surely keeps its only limit."""
    sweep = config.sweep
    if sweep.max_latency_ms or config.ranks_by_measured_cost:
        return True
    limit = sweep.max_model_mb
    return bool(limit and (sweep.sampler != "budget" or most_megabytes(settings, classes) > limit))


def _reference_milliseconds(settings: Settings) -> float:
    blocks = model_blocks(settings)
    return sum(MILLISECONDS_PER_FLOP * own.flops + MILLISECONDS_PER_ACTIVATION * own.activations for own in blocks)


class Limits:
    """`sweep.max_latency_ms` and `sweep.max_model_mb`, with what the trials so far were measured at."""

    def __init__(self, config: Config, classes: int, trials: Sequence[Trial]) -> None:
        self._config, self._classes = config, classes
        self._measured = [(trial.typed_settings(), trial.costs) for trial in trials if trial.costs]
        self._shapes = {shape(settings): costs for settings, costs in self._measured}

    def _alike(self, settings: Settings) -> list[tuple[Settings, dict[str, float]]]:
        names = [member.name for member in settings.backbone.members]
        return [pair for pair in self._measured if [own.name for own in pair[0].backbone.members] == names]

    def _megabytes(self, settings: Settings) -> float:
        if alike := self._alike(settings):
            return alike[-1][1]["size"]
        most = most_megabytes(settings, self._classes)
        return most if math.isfinite(most) else least_megabytes(settings)

    def _milliseconds(self, settings: Settings) -> float:
        known = self._alike(settings) or self._measured
        factors = [costs["latency"] / _reference_milliseconds(own) for own, costs in known]
        return median(factors or [1]) * _reference_milliseconds(settings)

    def are_kept(self, settings: Settings) -> bool:
        sweep = self._config.sweep
        if not sweep.has_limits:
            return True
        expected = {"size": self._megabytes(settings), "latency": self._milliseconds(settings)}
        return not sweep.exceeded(self._shapes.get(shape(settings), expected))

    def scoring_seconds(self, settings: Settings, images: int) -> float:
        return images * self._milliseconds(settings) / 1000

    def measuring_seconds(self, settings: Settings) -> float:
        is_due = needs_measuring(self._config, settings, self._classes) and shape(settings) not in self._shapes
        return converting_seconds(settings) if is_due else 0
