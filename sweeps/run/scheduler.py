"""Hands a sweep's trials to the workers, and carries out what the stopping policy decides."""

from collections.abc import Iterable
from functools import partial

from sweeps.cli.display import Display
from sweeps.executors.base import Worker
from sweeps.run.backbones import witnesses
from sweeps.run.export import export_winner, train_again
from sweeps.run.gauge import Gauge, this_machine
from sweeps.run.lifecycle import Lifecycle
from sweeps.run.runner import Runner
from sweeps.run.worker_pool import Task, WorkerPool
from sweeps.search.halving import Round
from sweeps.search.plan import Plan, Stage
from sweeps.search.sampler import Search
from sweeps.search.space import Point
from sweeps.search.stopping import StoppingPolicy
from sweeps.store.folder import SweepFolder
from sweeps.store.keeping import kept_for_good, kept_meanwhile
from sweeps.store.records import CONFIRMATION, PROBING, TEACHING, Trial
from sweeps.tracking.sync.tracker import Tracker
from trainer.config.settings import Settings
from trainer.config.sharing import affinity
from trainer.data.dataset import Dataset
from trainer.errors import InputError, WorkerError
from trainer.own_code.settings import references


class Stopped(Exception):
    """The sweep ends before its plan does."""


class Scheduler:
    def __init__(
        self, plan: Plan, dataset: Dataset, folder: SweepFolder, pool: WorkerPool, display: Display, started: float
    ) -> None:
        self._config, self._folder, self._pool, self._display = plan.config, folder, pool, display
        self.tracker = Tracker(plan, dataset, folder)
        self._lifecycle = Lifecycle(plan, folder, self.tracker.update)
        self.trials = self._lifecycle.trials
        self.runner = Runner(plan.config, dataset, folder, pool, display, self._lifecycle)
        self.gauge = Gauge(plan.config, len(dataset.classes), self.trials, pool, display)
        self._has_trained = False
        stages = (*plan.stages, Stage(CONFIRMATION, ()), *[Stage(PROBING, ()), Stage(TEACHING, ())] * plan.is_budgeted)
        self.searches = {stage.name: Search(plan, stage) for stage in stages}
        self.policy = StoppingPolicy(
            plan, self.trials, started, folder.seconds_used(self.trials), dataset.counts["train"]
        )
        for trial in self.trials:
            self._admit(trial)

    def close(self) -> None:
        self._lifecycle.close()

    def enter(
        self, stage: str, point: Point, settings: Settings | None, reason: str | None, repeats: int | None = None
    ) -> None:
        """A new trial, unless its configuration has had one. Without settings, it is skipped for the reason."""
        if trial := self._lifecycle.create(stage, point, settings, reason, repeats):
            self._admit(trial)
            (self._submit if settings else self._after_stop)(trial)

    def _admit(self, trial: Trial) -> None:
        self.searches[trial.stage].admit(trial)
        self.policy.admit(trial)

    def unfinished(self, stage: str) -> list[Trial]:
        return [trial for trial in self.searches[stage].trials if trial.state == "unfinished"]

    def go_on_with(self, trials: Iterable[Trial]) -> None:
        for trial in trials:
            self._pool.wait_for_room()
            self.stop_if_due()
            if trial.state == "paused":
                self._lifecycle.promote(trial)
            self._submit(trial)

    def finish(self, stage: str) -> None:
        """Until each of the stage's trials has ended."""
        self.wait(stage)
        while decided := self.policy.next_round(stage):
            self._carry_out(decided)
            self.wait(stage)

    def wait(self, stage: str) -> None:
        """Until each has ended or paused. One comes back unfinished if there was reason to stop when its turn came."""
        self._pool.finish()
        while left := self.unfinished(stage):
            self.go_on_with(left)
            self._pool.finish()

    def _carry_out(self, decided: Round) -> None:
        if revoked := [trial for trial in decided.losers if trial.provisional_after]:
            self.stop_if_due()
            for trial in revoked:  # Once they are back at the rung, the same round is decided again.
                self._lifecycle.revoke(trial)
            return
        for trial in decided.losers:
            self._lifecycle.prune(trial)
            self._after_stop(trial)
        for trial in decided.survivors:
            if trial.provisional_after:
                self._lifecycle.uphold(trial, decided.next_rung)
        self.go_on_with([trial for trial in decided.survivors if trial.state == "paused"])

    def try_own_code(self, plan: Plan) -> None:
        """Each of the user's functions in the space, before any training."""
        settled = map(plan.composer.config, plan.probes)
        for named, settings in {references(settings): settings for settings in settled}.items():
            if named:
                self._pool.submit(Task(partial(self.runner.try_own_code, settings.of_trial())))
        self._pool.finish()

    def confirm_backbones(self) -> None:
        """Before a stored sweep goes on, or shows its results as those of today's files."""
        for trial in witnesses(self.trials):
            self._pool.submit(Task(partial(self.runner.confirm_backbone, trial), affinity(trial.typed_settings())))
        self._pool.finish()

    def export(self, best: Trial) -> None:
        export = partial(export_winner, self.runner, self.gauge, best, seconds_left=self.policy.seconds_left)
        self._pool.submit(Task(export, affinity(best.typed_settings())))
        self._pool.start_waiting()

    def keep(self, cheapest: Trial) -> None:
        """At the sweep's end. The tie that it recommends is trained again if its weights were given up."""
        if self._has_trained and not self._folder.weights(cheapest.number).exists():
            self._pool.submit(Task(partial(train_again, self.runner, trial=cheapest)))
            try:
                self._pool.finish()
            except (InputError, WorkerError) as error:  # The winner stands.
                self._display.note(f"Trial {cheapest.number} has no weights: {error}")
        self._keep_only([*kept_for_good(self.trials, self._config), cheapest])

    def _keep_only(self, kept: Iterable[Trial]) -> None:
        under_way = {trial.number for trial in self.trials if trial.state in ("unfinished", "paused")}
        self._folder.keep_only({trial.number for trial in kept}, under_way)

    def stop_if_due(self) -> None:
        """A sweep that stops early still ends with a model."""
        if not (reason := self.policy.reason_to_stop()):
            return
        self._pool.finish()
        if trial := self.policy.trial_to_finish():
            self._lifecycle.promote_provisionally(trial)
            self._submit(trial)
            self._pool.finish()
        raise Stopped(reason)

    def _beyond_limits(self, trial: Trial) -> str | None:
        if trial.is_probe or (trial.costs and trial.curves):
            return None
        if isinstance(costs := self.gauge.costs(trial.typed_settings()), str):
            return costs
        if costs:
            self._lifecycle.add_costs(trial, costs, this_machine())
        return self._config.sweep.exceeded(costs)

    def _submit(self, trial: Trial) -> None:
        if reason := self._beyond_limits(trial):
            self._lifecycle.skip(trial, reason)
            self._after_stop(trial)
        else:
            self._pool.submit(Task(partial(self._train, trial=trial), affinity(trial.typed_settings())))

    def _train(self, worker: Worker, trial: Trial) -> None:
        if trial.provisional_after or not self.policy.reason_to_stop():
            self.runner.train(worker, trial, self.policy.decision)
            self.policy.learn_from(trial)
            self._has_trained = True
            self._after_stop(trial)

    def _after_stop(self, trial: Trial) -> None:
        """It has stopped, for now or for good."""
        self.searches[trial.stage].learn_from(trial)
        self._display.trial_ended(trial)
        self._keep_only(kept_meanwhile(self.trials, self._config))
