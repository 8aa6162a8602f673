"""What `--dry-run` expects of a whole sweep."""

import random
from typing import Any

from sweeps.budget.estimate import START, Estimator, model_parameters
from sweeps.budget.limits import converting_seconds
from sweeps.budget.speed import Speed
from sweeps.search.plan import Plan, Stage
from sweeps.search.space import Dimension
from trainer.config.settings import Settings
from trainer.config.sharing import shape
from trainer.data.census import census
from trainer.progress import Progress

SAMPLED_TRIALS = 200
SAVED_COPIES = 5  # three trials' weights, the model, and MLflow's copy of it


def _sample(plan: Plan, stage: Stage, count: int) -> list[Settings]:
    """The stage's trials, or some that stand for them."""
    draws = random.Random(0)

    def choose(dimension: Dimension) -> Any:
        return draws.choice(dimension.values or dimension.extremes())

    start = plan.probes[0] if stage.from_best else None
    if stage.sampler == "grid" and count <= SAMPLED_TRIALS:
        points = plan.grid(stage, start)
    else:
        points = (plan.draw(stage, choose, start) for _ in range(min(count, SAMPLED_TRIALS)))
    return [settings for point in points if (settings := plan.settle(point)[0])][:count]


def forecast(plan: Plan, progress: Progress) -> dict[str, Any]:
    config, cache = plan.config, plan.config.cache.open()
    counts, classes = census(config.data, cache, progress)
    estimator = Estimator(counts, classes, Speed.recall(config), cache.budget_bytes * config.cache.share)
    seconds, cache_bytes, largest = START + estimator.export_seconds(config), 0.0, 0.0
    repeats = (config.data.folds or 1) * plan.count_trials() / max(sum(map(plan.count_trials, plan.stages)), 1)
    for stage in plan.stages:
        count = plan.count_trials(stage)
        trials = _sample(plan, stage, count)
        for settings in trials:
            cost = estimator.trial(settings, commit=True)
            seconds, cache_bytes = seconds + cost.seconds, cache_bytes + cost.cache_bytes
            largest = max(largest, model_parameters(settings))
        if config.measures:
            seconds += sum({shape(settings): converting_seconds(settings) for settings in trials}.values())
        if trials:
            again = sum(estimator.trial(settings).seconds for settings in trials) / len(trials)
            seconds += (repeats * count - len(trials)) * again
    if plan.is_budgeted:
        seconds = config.sweep.timeout or seconds
    return {
        "seconds": seconds,
        "cache_bytes": int(min(cache_bytes, cache.budget_bytes)),
        "output_bytes": int(4 * largest * SAVED_COPIES),
        "images": sum(counts.values()),
        "speed": "measured" if estimator.speed.is_measured else "guessed",
    }
