"""When to stop a trial early."""

from collections.abc import Sequence
from statistics import median

from optuna import pruners

from sweeps.settings import SweepSettings
from trainer.metrics import Metrics, merit

TRIALS_BEFORE_PRUNING = 4


def build_pruner(sweep: SweepSettings, epochs: int) -> pruners.BasePruner:
    if sweep.pruner == "median":
        return pruners.MedianPruner(n_startup_trials=TRIALS_BEFORE_PRUNING, n_warmup_steps=sweep.prune_after)
    if sweep.pruner == "hyperband":
        return pruners.HyperbandPruner(min_resource=sweep.prune_after, max_resource=max(epochs, sweep.prune_after))
    return pruners.NopPruner()


def is_behind_at_equal_updates(curve: Sequence[Metrics], others: Sequence[Sequence[Metrics]], objective: str) -> bool:
    """Optuna compares epochs, in which a large batch makes fewer updates. A trial must lose by updates too.

    Each rival is judged by the epochs in which it had seen no more images and made no more updates than this trial.
    """
    reached = [
        [merit(epoch, objective) for epoch in other[: len(curve)] if epoch["updates"] <= curve[-1]["updates"]]
        for other in others
    ]
    rivals = [max(values) for values in reached if values]
    return bool(rivals) and max(merit(epoch, objective) for epoch in curve) < median(rivals)
