"""Which trials keep their weights, so that their models can be had later."""

from collections.abc import Sequence

from sweeps.config.settings import Config
from sweeps.store.records import Trial, pareto_front, ranked, small_model


def kept_for_good(trials: Sequence[Trial], config: Config) -> list[Trial]:
    """Beside the cheapest tie, which only the verdict knows."""
    objectives = config.objective
    kept = ranked(trials, objectives[0])[: config.sweep.leaders]
    kept += pareto_front(trials, objectives) if len(objectives) > 1 else []
    return kept + ([small] if (small := small_model(trials, objectives[0])) else [])


def kept_meanwhile(trials: Sequence[Trial], config: Config) -> list[Trial]:
    """With those that may turn out to be the cheapest tie."""
    quality = config.objective[0]
    costs = [cost for cost in ("flops", "seconds") if all(cost in own.metrics for own in ranked(trials, quality))]
    return kept_for_good(trials, config) + [own for cost in costs for own in pareto_front(trials, [quality, cost])]
