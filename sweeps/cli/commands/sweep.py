"""A run or a sweep, and `--dry-run`."""

from argparse import Namespace

from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of
from sweeps.cli.display import Display
from sweeps.executors.local import LocalWorker
from sweeps.search.plan import Plan
from trainer.config.released import AUTO


def _plan(arguments: Namespace, display: Display) -> Plan:
    plan = Plan(composer_of(arguments), arguments.multirun)
    for note in plan.notes:
        display.note(note)
    return plan


def dry_run(arguments: Namespace) -> int:
    with Display() as display:
        plan = _plan(arguments, display)
        from sweeps.budget.forecast import forecast
        from sweeps.cli.summary import plan_as_json, print_plan
        from sweeps.run.preparation import ensure_writable

        ensure_writable("cache.dir", plan.config.cache.open().root)
        shown = plan_as_json(plan) | {"estimate": forecast(plan, display.progress)}
        shown["objective"] = objectives = plan.as_written()["objective"]
        if objectives[0] == AUTO:
            display.note(
                "objective=auto is settled once the images are read: balanced_accuracy if one class has about 80% "
                "of them, and else accuracy."
            )
    answer(arguments, lambda: shown, lambda console: print_plan(shown, console))
    return 0


def sweep(arguments: Namespace, worker: LocalWorker) -> int:
    with Display() as display:
        plan = _plan(arguments, display)
        from sweeps.cli.summary import print_result
        from sweeps.run.coordinator import run_sweep

        result = run_sweep(plan, worker, display)
    answer(arguments, result.as_json, lambda console: print_result(result, console))
    return 0 if result.best else 1
