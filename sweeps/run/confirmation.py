"""Trains a sweep's leaders again with other seeds: as `sweep.confirm` asks, or unasked where that is cheap."""

from collections.abc import Callable, Iterator, Sequence

from sweeps.budget.estimate import START, Estimator
from sweeps.budget.outlook import Outlook
from sweeps.budget.speed import Speed, has_gpu
from sweeps.cli.display import Display
from sweeps.config.settings import Config
from sweeps.report.verdict import Verdict, judge
from sweeps.run.scheduler import Scheduler
from sweeps.run.worker_pool import WorkerPool
from sweeps.search.plan import Plan
from sweeps.store.clusters import Clusters
from sweeps.store.folder import SweepFolder
from sweeps.store.records import CONFIRMATION, UNASKED_SEEDS, Trial, asked_for, ranked, seeds_of, winner
from trainer.config.settings import Settings
from trainer.data.dataset import Dataset
from trainer.randomness import derived_seed

UNASKED_SHARE = 0.05
"""The most that unasked seeds may add to a sweep's estimated time."""
GPU_FACTOR = 0.05
PER_TRIAL, PER_EPOCH, PER_UPDATE = 0.05, 5e-3, 4e-4
"""Seconds of calls and records. The estimator counts arithmetic, which is the lesser part of a head's cost."""

Repeat = tuple[Trial, int]
"""A trial, and the seed to train it with."""


def _is_head_on_shared_features(settings: Settings) -> bool:
    return settings.freeze.depth == 1 and not settings.augment.changes_pixels


def affordable_rounds(pair: Sequence[Trial], trials: Sequence[Trial], config: Config, dataset: Dataset) -> int:
    """How many more seeds these two can have. It reads no clock and no measured speed, so a resume decides alike."""
    if not config.cache.share or not all(_is_head_on_shared_features(trial.typed_settings()) for trial in pair):
        return 0
    factor = GPU_FACTOR if (on_gpu := has_gpu(config.executor)) else 1
    speed, budget = Speed(frozen=factor, trained=factor, on_gpu=on_gpu), config.cache.open().budget_bytes
    estimator = Estimator(dataset.counts, len(dataset.classes), speed, budget)

    def seconds(trial: Trial) -> float:
        settings = trial.typed_settings()
        as_run = settings.model_copy(update={"train": settings.train.model_copy(update={"epochs": len(trial.curves)})})
        folds, updates = len(trial.folds) or 1, dataset.counts["train"] / settings.input.batch_size
        overhead = PER_TRIAL + folds * len(trial.curves) * (PER_EPOCH + PER_UPDATE * updates)
        return overhead + estimator.trial(as_run, commit=True).seconds + (folds - 1) * estimator.trial(as_run).seconds

    total = START + estimator.export_seconds(pair[0].typed_settings())
    total += sum(seconds(trial) for trial in trials if trial.state in ("complete", "pruned"))
    return int(UNASKED_SHARE * total / sum(map(seconds, pair)))


def unasked_rounds(
    trials: Sequence[Trial],
    verdict_of: Callable[[Sequence[Trial]], Verdict],
    affordable: Callable[[Sequence[Trial]], int],
) -> Iterator[list[Repeat]]:
    """A seed at a time for the best trial and its closest rival, for as long as that could show a clear winner.

    `trials` must have each round's results before the next is asked for. A round follows from the rounds before it.
    """
    asked = asked_for(trials)
    verdict = verdict_of(asked)
    if not verdict.leads_on_images or len(seeds_of(asked)[verdict.best.number]) > 1:
        return
    pair = [verdict.best, next(trial for trial in ranked(asked, verdict.objective) if trial is not verdict.best)]
    for done, seed in enumerate(UNASKED_SEEDS[: affordable(pair)], 1):
        yield [(trial, seed) for trial in pair]
        verdict = verdict_of([t for t in trials if not t.is_unasked or t.params["seed"] in UNASKED_SEEDS[:done]])
        if verdict.outcome == "clear" or not (verdict.leads_on_images and verdict.is_measured):
            return


class Confirmation:
    def __init__(
        self,
        plan: Plan,
        dataset: Dataset,
        folder: SweepFolder,
        scheduler: Scheduler,
        pool: WorkerPool,
        display: Display,
        outlook: Outlook | None,
    ) -> None:
        """`outlook` is that of a sweep with a time budget."""
        self._config, self._dataset, self._folder = plan.config, dataset, folder
        self._scheduler, self._display, self._objective = scheduler, display, plan.config.objective[0]
        self._trials, self._pool, self._outlook = scheduler.trials, pool, outlook

    def run(self) -> None:
        scheduler, sweep = self._scheduler, self._config.sweep
        scheduler.go_on_with(scheduler.unfinished(CONFIRMATION))
        for repeats in self._unasked() if sweep.confirms_unasked else [self._asked()]:
            done = {(trial.repeats, trial.params["seed"]) for trial in scheduler.searches[CONFIRMATION].trials}
            for leader, seed in repeats:
                if (leader.number, seed) not in done:
                    self._pool.wait_for_room()
                    scheduler.stop_if_due()
                    if not self._has_time_for(leader):
                        self._display.note(f"No time is left to repeat trial {leader.number}. Raise sweep.timeout.")
                        continue
                    if sweep.confirms_unasked:
                        self._display.note(f"Trying trial {leader.number} with another seed, to rule out luck.")
                    settings = leader.typed_settings().model_copy(update={"seed": seed, "data": self._config.data})
                    scheduler.enter(CONFIRMATION, leader.params | {"seed": seed}, settings, None, leader.number)
            scheduler.finish(CONFIRMATION)
        scheduler.finish(CONFIRMATION)

    def _has_time_for(self, leader: Trial) -> bool:
        if not (outlook := self._outlook):
            return True
        outlook.budget.reserve = outlook.export_seconds(outlook.leaders[0].typed_settings())
        return outlook.budget.allows(outlook.repeat_seconds(leader.typed_settings()))

    def _asked(self) -> list[Repeat]:
        """A seed at a time, the same for all leaders, so that they share the work that depends on it."""
        sweep = self._config.sweep
        seeds = [derived_seed(self._config.seed, CONFIRMATION, index) % 2**31 for index in range(sweep.confirm or 0)]
        return [(leader, seed) for seed in seeds for leader in ranked(self._trials, self._objective)[: sweep.leaders]]

    def _unasked(self) -> Iterator[list[Repeat]]:
        """None for a sweep of the first release, unless it has gone on since."""
        trials, config = self._trials, self._config
        best = winner(trials, self._objective, config.sweep.leaders)
        if not best or self._outlook or all(trial.is_of_first_release for trial in trials):
            return
        clusters = Clusters.of(self._dataset).validation
        yield from unasked_rounds(
            trials,
            lambda known: judge(known, best, self._objective, self._folder.validation, clusters),
            lambda pair: affordable_rounds(pair, asked_for(trials), config, self._dataset),
        )
