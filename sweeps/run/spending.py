"""Keeps every worker supplied with the trials that `sweep=auto` chooses, until the time is spent."""

from sweeps.budget.auto import Planner
from sweeps.budget.outlook import Outlook
from sweeps.run.scheduler import Scheduler
from sweeps.run.worker_pool import WorkerPool
from sweeps.search.plan import FIRST_STAGE
from sweeps.store.folder import SweepFolder
from sweeps.store.records import PROBING, TEACHING


def spend(outlook: Outlook, scheduler: Scheduler, pool: WorkerPool, folder: SweepFolder) -> None:
    budget, state = outlook.budget, folder.state

    def look() -> None:
        outlook.look(pool.size, pool.homes)
        state.budget_used = budget.seconds - budget.left
        folder.save(as_latest=False)

    resumed = [trial for stage in (PROBING, TEACHING, FIRST_STAGE) for trial in scheduler.unfinished(stage)]
    budget.reserve = max((outlook.ending(trial.params) for trial in resumed), default=0)
    scheduler.go_on_with(resumed)
    planner = Planner(outlook)
    while budget.seconds > state.budget_spent:
        pool.wait_for_room()
        scheduler.stop_if_due()
        look()
        if chosen := planner.next():
            step, settings = chosen
            scheduler.enter(step.stage, step.point, settings, None)
        elif not pool.wait_for_one():
            break
    pool.finish()
    outlook.look(pool.size, pool.homes)
    if outlook.leaders:  # Else the next command tries the probes again, and goes on.
        state.budget_spent = max(budget.seconds, state.budget_spent)
        folder.save(as_latest=False)
