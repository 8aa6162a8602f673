"""Shares this machine's GPUs and cores out among its workers."""

from collections.abc import Sequence

from sweeps.executors.base import Worker
from sweeps.executors.device_notice import DeviceNotice
from sweeps.executors.local import LocalWorker
from sweeps.executors.settings import ExecutorSettings
from trainer.worker.gpus import DEVICE, GPUS, visible_gpus
from trainer.worker.startup import thread_variables, worker_threads

FOR_CONVERTING = {GPUS: "", "KERAS_BACKEND": "tensorflow"}
"""A GPU rounds too coarsely to check a converted file against, and would leave its own kernels in it."""


def device_variables(settings: ExecutorSettings) -> dict[str, str]:
    return {"auto": {}, "gpu": {DEVICE: "gpu"}, "cpu": {DEVICE: "cpu", GPUS: ""}}[settings.device]


def thread_limit(threads: int) -> dict[str, str]:
    """Nothing where it is the default, so that the worker which has started already can stay."""
    return {} if threads == worker_threads() else thread_variables(threads)


def environments(settings: ExecutorSettings, most_trials: int) -> list[dict[str, str]]:
    """Each worker's. The threads do not depend on `most_trials`, so a larger sweep rounds as a smaller one does."""
    gpus = [] if settings.device == "cpu" else visible_gpus()
    count = settings.workers or len(gpus) * settings.workers_per_gpu or 1
    common = device_variables(settings) | thread_limit(settings.threads or max(worker_threads() // count, 1))
    own_gpu = [{GPUS: gpu} for gpu in gpus] if len(gpus) > 1 else [{}]
    return [common | own_gpu[index % len(own_gpu)] for index in range(min(count, max(most_trials, 1)))]


class LocalExecutor:
    def __init__(self, first: LocalWorker, settings: ExecutorSettings, most_trials: int) -> None:
        own, *others = environments(settings, most_trials)
        first.configure(own, settings.hang_seconds)
        self._workers = [first, *(LocalWorker(environment, settings.hang_seconds) for environment in others)]
        notice = DeviceNotice()
        for worker in self._workers:
            worker.on_device = notice

    def workers(self) -> Sequence[Worker]:
        return self._workers

    def close(self) -> None:
        for worker in self._workers:
            worker.close()
