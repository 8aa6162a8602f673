"""Runs a plan: walks through its stages, keeps the workers supplied with trials, and has the winner saved."""

from itertools import islice

from sweeps.budget.outlook import Outlook
from sweeps.budget.speed import Speed
from sweeps.cli.display import Display
from sweeps.executors.choice import open_executor
from sweeps.executors.local import LocalWorker
from sweeps.report.description import description
from sweeps.report.publishing import Publisher
from sweeps.report.result import Result
from sweeps.run.confirmation import Confirmation
from sweeps.run.defaults import defaults_for, notes_on_defaults
from sweeps.run.preparation import prepare
from sweeps.run.scheduler import Scheduler, Stopped
from sweeps.run.spending import spend
from sweeps.run.worker_pool import WorkerPool
from sweeps.search.plan import FIRST_STAGE, Plan, Stage
from sweeps.search.space import Point
from sweeps.store.clusters import Clusters
from sweeps.store.folder import SweepFolder, open_sweep
from sweeps.store.records import ranked, winner
from sweeps.store.starting import save_config
from trainer.data.dataset import Dataset

MOST_LOOKAHEAD = 32
MOST_MEASURED_FIRST = 1000
LOOKAHEAD_PER_WORKER = 8
MOST_BUDGETED_WORKERS = 32
"""`sweep=auto` knows no more trials that are worth running at once."""


class Coordinator:
    def __init__(
        self, plan: Plan, dataset: Dataset, folder: SweepFolder, pool: WorkerPool, display: Display, started: float
    ) -> None:
        self._plan, self._dataset, self._folder, self._pool, self._display = plan, dataset, folder, pool, display
        self._config, self._objective = plan.config, plan.config.objective[0]
        self._scheduler = Scheduler(plan, dataset, folder, pool, display, started)
        self._trials = self._scheduler.trials

    def run(self) -> Result:
        status, tracker = "FAILED", self._scheduler.tracker
        try:
            Clusters.of(self._dataset).save(self._folder)
            tracker.begin(self._trials)
            self._display.begin(self._folder, self._plan, self._trials)
            self._scheduler.try_own_code(self._plan)
            self._scheduler.confirm_backbones()
            result = self._conclude(self._search_all())
            status = "FINISHED" if result.best else status
            self._folder.state.ending = "stopped early" if result.stopped else "finished" if result.best else "failed"
            self._folder.save(as_latest=False)
        except KeyboardInterrupt:
            status = "KILLED"
            raise
        finally:
            self._scheduler.gauge.close()  # First, since a task of the pool may be waiting for it.
            self._pool.close()
            self._scheduler.close()
            if waiting := tracker.end(status):
                self._display.note(waiting)
        if self._config.cache.share:
            Speed.recall(self._config).updated(self._trials).remember(self._config)
        return result

    def _search_all(self) -> str | None:
        """Why the sweep stopped early, if it did."""
        plan, scheduler, outlook = self._plan, self._scheduler, None
        try:
            if budget := scheduler.policy.budget:
                outlook = Outlook(plan, self._dataset, self._trials, budget, self._display.note)
                spend(outlook, scheduler, self._pool, self._folder)
            else:
                for stage in plan.stages:
                    self._search(stage)
            Confirmation(plan, self._dataset, self._folder, scheduler, self._pool, self._display, outlook).run()
        except Stopped as reason:
            return str(reason)
        return None

    def _conclude(self, stopped: str | None) -> Result:
        folder, best = self._folder, winner(self._trials, self._objective, self._config.sweep.leaders)
        if best and not (folder.state.exported == best.number and folder.model.exists()):
            start = self._plan.composer.files.start
            if start and start.data == self._config.data.path and not folder.state.scorings_so_far:
                folder.state.test_scorings = start.test_scorings  # The images have kept their splits.
            self._scheduler.export(best)
        if best:
            save_config(folder, best)
        result = Result(self._plan, self._dataset, folder, self._trials, best, self._scheduler.tracker, stopped)
        publisher = Publisher(result)
        with self._pool.away():
            publisher.while_the_model_is_saved()
        self._pool.finish()
        if result.verdict and not stopped:
            self._scheduler.keep(result.verdict.cheapest)
        self._pool.close()
        self._scheduler.tracker.conclude(best, publisher.files(), description(result.contents))
        return result

    def _search(self, stage: Stage) -> None:
        scheduler = self._scheduler
        scheduler.go_on_with(scheduler.unfinished(stage.name))
        for start in self._starts(stage):
            # A trial that turns out not to count leaves room for another.
            while self._try_all(stage, start):
                pass
        scheduler.finish(stage.name)

    def _starts(self, stage: Stage) -> list[Point]:
        if not stage.from_best:
            return [{}]
        if leaders := ranked(self._scheduler.searches[FIRST_STAGE].trials, self._objective):
            return [leader.params for leader in leaders[: stage.from_best]]
        raise Stopped(f"No trial of the first stage succeeded, so {stage.name} has no start.")

    def _measure_first(self, stage: Stage, start: Point) -> None:
        """A new shape waits for all workers to stop, so the workers would else take the shapes one by one."""
        for point in islice(self._plan.grid(stage, start), stage.n_trials or MOST_MEASURED_FIRST):
            self._scheduler.stop_if_due()
            if settings := self._plan.settle(point)[0]:
                self._scheduler.gauge.costs(settings)

    def _try_all(self, stage: Stage, start: Point) -> bool:
        """Returns, once all trials have stopped, whether any was skipped after it had been counted."""
        scheduler, size = self._scheduler, self._pool.size
        lookahead = 0 if size == 1 or stage.sampler == "tpe" else min(LOOKAHEAD_PER_WORKER * size, MOST_LOOKAHEAD)
        if size > 1 and stage.sampler == "grid" and self._config.measures:
            self._measure_first(stage, start)
        self._pool.wait_for_room(lookahead)
        for point in scheduler.searches[stage.name].proposals(start):
            scheduler.stop_if_due()
            settings, reason = self._plan.settle(point)
            # A sampler's draw that is known not to fit in memory is drawn again.
            if stage.sampler == "grid" or not settings or scheduler.runner.limits.fitted(settings):
                scheduler.enter(stage.name, point, settings, reason)
            self._pool.wait_for_room(lookahead)
        counted = scheduler.unfinished(stage.name)
        scheduler.wait(stage.name)
        return any(trial.state == "skipped" for trial in counted)


def run_sweep(plan: Plan, worker: LocalWorker, display: Display) -> Result:
    most_trials = MOST_BUDGETED_WORKERS if plan.is_budgeted else plan.count_trials()
    with open_executor(worker, plan.config.executor, most_trials) as executor:
        dataset = prepare(plan, display)
        with (
            open_sweep(plan.with_defaults(defaults_for(dataset)), dataset) as (plan, kept, folder),
            WorkerPool(executor) as pool,
        ):
            for note in notes_on_defaults(plan, kept) + ([] if kept is dataset else [kept.findings.notes[-1]]):
                display.note(note)
            return Coordinator(plan, kept, folder, pool, display, worker.created).run()
