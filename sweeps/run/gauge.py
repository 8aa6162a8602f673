"""Has models converted, sized and timed on this machine, by a worker of its own."""

import tempfile
from collections.abc import Hashable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

from sweeps.budget.limits import least_megabytes, needs_measuring
from sweeps.cli.display import Display
from sweeps.config.settings import Config
from sweeps.executors.local import LocalWorker
from sweeps.executors.machine import FOR_CONVERTING
from sweeps.run.worker_pool import WorkerPool
from sweeps.saved_models.scoring import run_task
from sweeps.store.records import Trial
from trainer.config.settings import Settings
from trainer.config.sharing import shape
from trainer.cores import cpu_name
from trainer.errors import WorkerError
from trainer.scoring.metrics import Metrics
from trainer.worker.protocol import LimitedJob, ModelJob, ShapeJob


@cache
def this_machine() -> str:
    return f"one thread of {cpu_name()}, ONNX Runtime {version('onnxruntime')}"


class Gauge:
    def __init__(
        self, config: Config, classes: int, trials: Sequence[Trial], pool: WorkerPool, display: Display
    ) -> None:
        self._config, self._classes, self._pool, self._display = config, classes, pool, display
        self._most_bytes = 1e6 * (config.sweep.max_model_mb or float("inf"))
        self._worker: LocalWorker | None = None
        timed = [trial for trial in trials if trial.costs]
        self._known: dict[Hashable, Metrics | str] = {
            shape(trial.typed_settings()): trial.costs for trial in timed if trial.timed_on == this_machine()
        }
        if others := [trial.timed_on for trial in timed if trial.timed_on != this_machine()]:
            display.note(f"Earlier trials were timed on {others[0]}, so their latency does not compare with new ones.")

    def close(self) -> None:
        if self._worker:
            self._worker.close()

    def _run(self, task: str, job: ModelJob) -> Any:
        self._worker = self._worker or LocalWorker(FOR_CONVERTING, self._config.executor.hang_seconds)
        with self._pool.away():
            return run_task(self._worker, task, job, self._display.progress)

    def costs(self, settings: Settings) -> Metrics | str:
        """Or why the settings are ruled out without. For a new shape, it waits until no trial trains."""
        limit = self._config.sweep.max_model_mb
        if limit and (least := least_megabytes(settings)) > limit:
            return f"{least:.3g} MB or more, even in int8, exceed sweep.max_model_mb={limit:g}"
        if not needs_measuring(self._config, settings, self._classes):
            return {}
        if (key := shape(settings)) not in self._known:
            self._pool.finish()
            self._display.progress("Measuring the model's latency and size", 0, 1)
            with tempfile.TemporaryDirectory() as scratch:
                job = ShapeJob(Path(scratch), most_bytes=self._most_bytes, settings=settings, classes=self._classes)
                try:
                    self._known[key] = self._run("measure_shape", job)
                except WorkerError as error:
                    self._known[key] = f"it cannot be measured as an ONNX file: {error}"
        return self._known[key]

    def deliver(self, model: Path) -> dict[str, Any]:
        """Adds the file that keeps the limits to a saved model, and tells of it."""
        return self._run("deliver", LimitedJob(model, most_bytes=self._most_bytes)) | {"timed_on": this_machine()}
