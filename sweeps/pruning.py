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


def is_behind_at_equal_updates(
    curve: Sequence[Metrics], others: Sequence[Sequence[Metrics]], objective: str, prune_after: int
) -> bool:
    """Optuna compares epochs, in which a large batch makes fewer updates. A trial must lose by updates too.

    It first gets as many updates as any rival got before it could be pruned. Each rival is then judged by the epochs
    in which it had seen no more images and made no more updates than this trial.
    """
    updates = curve[-1]["updates"]
    if not others or any(other[:prune_after][-1]["updates"] > updates for other in others):
        return False
    rivals = [[epoch for epoch in other[: len(curve)] if epoch["updates"] <= updates] for other in others]
    return best_merit(curve, objective) < median(best_merit(rival, objective) for rival in rivals)


def best_merit(curve: Sequence[Metrics], objective: str) -> float:
    return max(merit(epoch, objective) for epoch in curve)
