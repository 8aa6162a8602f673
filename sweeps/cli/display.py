"""What the terminal shows while work goes on. It all goes to standard error."""

import time
from collections.abc import Sequence
from typing import TYPE_CHECKING, Self

from rich.progress import (
    BarColumn,
    MofNCompleteColumn,
    Progress,
    TaskID,
    TextColumn,
    TimeElapsedColumn,
    TimeRemainingColumn,
)
from rich.table import Column

from sweeps.cli.console import one_line, plain_console

if TYPE_CHECKING:  # They take longer to import than `predict` takes with an ONNX file.
    from sweeps.search.plan import Plan
    from sweeps.store.folder import SweepFolder
    from sweeps.store.records import Trial
    from trainer.scoring.metrics import Metrics


def _counts(trial: Trial) -> bool:
    return trial.settings is not None and trial.state not in ("paused", "unfinished")


class Display:
    def __init__(self) -> None:
        self.console = plain_console(stderr=True)
        self._bars = Progress(
            TextColumn("{task.description}", markup=False, table_column=Column(min_width=38, no_wrap=True)),
            BarColumn(),
            MofNCompleteColumn(),
            TimeElapsedColumn(),
            TextColumn("gone,"),
            TimeRemainingColumn(),
            TextColumn("left"),
            console=self.console,
            transient=True,
            refresh_per_second=4,
            speed_estimate_period=3600,
            disable=not self.console.is_terminal,
        )
        self._sweep, self._trial, self._task = (self._bars.add_task("", visible=False) for _ in range(3))
        self._label, self._metric = "", "val_accuracy"
        self._seconds_so_far: float | None = None
        """Set if the sweep's bar counts seconds and not trials."""
        self._created = time.monotonic()

    def __enter__(self) -> Self:
        if self.console.is_terminal:
            self._bars.live.start()
        return self

    def __exit__(self, *_: object) -> None:
        self._bars.live.stop()

    def note(self, text: str) -> None:
        self.console.print(text, style="yellow")

    def _restart(self, bar: TaskID, description: str, total: int, completed: int = 0) -> None:
        self._bars.reset(bar, description=one_line(description), total=total, completed=completed, visible=True)

    def progress(self, label: str, done: int, total: int) -> None:
        if label != self._label or not done:
            self._label = label
            self._restart(self._task, label, total, done)
        self._bars.update(self._task, completed=done, total=total, visible=done < total)

    def begin(self, folder: SweepFolder, plan: Plan, earlier: Sequence[Trial]) -> None:
        from trainer.scoring.metrics import metric_name

        self._metric = metric_name(plan.config.objective[0])
        if folder.note:
            self.note(folder.note)
        done, total = sum(map(_counts, earlier)), plan.count_trials()
        resumed = f", {done} done before" if earlier else ""
        size = f"{total} trial{'s' * (total != 1)}"
        if plan.is_budgeted:
            size = f"{plan.config.sweep.timeout:g} seconds"
            self._seconds_so_far = folder.seconds_used(earlier)
            self._restart(self._sweep, "Seconds", round(plan.config.sweep.timeout or 0), round(self._seconds_so_far))
        else:
            self._restart(self._sweep, "Trials", total, done)
        self.console.print(f'Sweep "{folder.name}": {size}{resumed}', style="bold")

    def trial_started(self, trial: Trial, epochs: int) -> None:
        self._name = f"Trial {trial.number}"
        self._restart(self._trial, f"{self._name}, epochs", epochs, len(trial.curves))
        self.progress("Building the model", 0, 1)

    def epoch_ended(self, epoch: int, metrics: Metrics) -> None:
        description = f"{self._name}, {self._metric} {metrics[self._metric]:.3f}, epochs"
        self._bars.update(self._trial, completed=epoch, description=description)
        self._bars.update(self._task, visible=False)
        if self._seconds_so_far is not None:
            self._bars.update(self._sweep, completed=self._seconds_so_far + time.monotonic() - self._created)

    def trial_ended(self, trial: Trial) -> None:
        self._bars.update(self._trial, visible=False)
        if _counts(trial) and self._seconds_so_far is None:
            self._bars.advance(self._sweep)
        if trial.state == "skipped":
            return
        outcome = f"{self._metric} {trial.metrics[self._metric]:.3f}" if self._metric in trial.metrics else trial.reason
        if trial.state == "complete" and "loo_accuracy" in trial.metrics:
            outcome += f", loo_accuracy {trial.metrics['loo_accuracy']:.3f}"
        state: str = trial.state
        if trial.is_probe and state == "complete":
            state = "tried as a teacher" if trial.is_teacher else "probed"
        line = f"Trial {trial.number} {state} in {trial.seconds:.1f} s: {outcome}  {trial.label}"
        self.console.print(
            one_line(line.rstrip()), style="red" * (trial.state == "failed"), soft_wrap=not self.console.is_terminal
        )
