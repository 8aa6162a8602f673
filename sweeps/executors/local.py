"""The coordinator's end of a warm worker process on this machine."""

from __future__ import annotations

import fcntl
import io
import os
import pickle
import resource
import signal
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Mapping
from contextlib import ExitStack, suppress
from dataclasses import replace
from typing import TYPE_CHECKING, Any, Self

from sweeps.executors.base import WorkerGone
from sweeps.executors.watchdog import WatchedSocket
from trainer.errors import WorkerError, is_out_of_memory

if TYPE_CHECKING:
    from trainer.progress import Progress
    from trainer.worker.protocol import Job, Report

MAX_LOG_BYTES = 2**20
WARM_UP_JOBS = 30
MOST_GROWTH = 1.04


def _tie_to_this_process(pid: int, lifeline: int) -> None:
    """Linux kills the worker when the other end of its pipe closes, even if it is stopped or stuck in a library."""
    if sys.platform == "linux":
        fcntl.fcntl(lifeline, fcntl.F_SETOWN, pid)
        fcntl.fcntl(lifeline, fcntl.F_SETSIG, signal.SIGKILL)
        fcntl.fcntl(lifeline, fcntl.F_SETFL, os.O_ASYNC)


def _allocations_are_capped() -> bool:
    """As by `ulimit`. Some kernels do not check what they are given, so a refused allocation may end as any crash."""
    return any(
        resource.getrlimit(kind)[0] != resource.RLIM_INFINITY for kind in (resource.RLIMIT_DATA, resource.RLIMIT_AS)
    )


class _Process:
    def __init__(self, environment: Mapping[str, str]) -> None:
        self.dataset: object = None
        self._warm_up_bytes: list[int] = []
        self._open = stack = ExitStack()
        self._log = stack.enter_context(tempfile.TemporaryFile("a+b"))  # noqa: SIM115
        self.socket, theirs = socket.socketpair()
        stack.enter_context(self.socket)
        lifeline, held = os.pipe()
        stack.callback(os.close, held)
        with theirs:
            self.child = subprocess.Popen(
                [sys.executable, "-m", "trainer.worker"],
                stdin=theirs.fileno(),
                stdout=self._log,
                stderr=self._log,
                pass_fds=[lifeline],
                env={**os.environ, "PYTHONFAULTHANDLER": "1", "PYTHONUNBUFFERED": "1", **environment},
                start_new_session=True,  # Ctrl-C is the coordinator's to handle.
            )
        _tie_to_this_process(self.child.pid, lifeline)
        os.close(lifeline)
        self.incoming = stack.enter_context(io.BufferedReader(WatchedSocket(self.socket, self.child.pid)))

    def send(self, message: object) -> None:
        # A worker that has ended may have sent its reason first.
        with suppress(ConnectionError):
            self.socket.sendall(pickle.dumps(message))

    def take_log(self) -> str:
        self._log.seek(max(self._log.seek(0, os.SEEK_END) - MAX_LOG_BYTES, 0))
        log = self._log.read().decode(errors="replace")
        self._log.truncate(0)
        return log

    def has_bloated(self) -> bool:
        """Asked after each job. The frameworks keep kernels for every shape that they have seen, and never let go."""
        import psutil

        resident = psutil.Process(self.child.pid).memory_info().rss
        if len(self._warm_up_bytes) < WARM_UP_JOBS:
            self._warm_up_bytes.append(resident)
        return resident > MOST_GROWTH * max(self._warm_up_bytes)

    def end(self) -> None:
        self.child.kill()
        self.child.wait()
        self._open.close()


class LocalWorker:
    """Starts at once unless it is lazy, and whenever a job finds it gone."""

    home = "this machine"

    def __init__(
        self, environment: Mapping[str, str] | None = None, hang_seconds: float | None = None, *, is_lazy: bool = False
    ) -> None:
        self.created = time.monotonic()
        """About when the command began, from which `sweep.timeout` counts."""
        self.on_device: Callable[[str, str], object] = lambda device, precision: None
        """Called as training begins, and again if the process or the precision changes."""
        self._environment, self._hang_seconds = dict(environment or {}), hang_seconds
        self._process: _Process | None = None if is_lazy else _Process(self._environment)
        self._is_closed, self._working, self._changing = False, threading.RLock(), threading.RLock()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def configure(self, environment: Mapping[str, str], hang_seconds: float) -> None:
        """For the worker that was started before the settings were read."""
        self._hang_seconds = hang_seconds
        if environment != self._environment:
            self._environment = dict(environment)
            self.restart()
            self._started()

    def _started(self) -> _Process:
        with self._changing:
            if self._is_closed:
                raise WorkerGone
            self._process = self._process or _Process(self._environment)
            return self._process

    def restart(self) -> None:
        with self._working, self._changing:
            if self._process:
                self._process.end()
            self._process = None

    def close(self) -> None:
        with self._changing:
            self._is_closed = True
            if self._process:
                self._process.child.kill()
        self.restart()

    def run(self, task: str, job: Job, progress: Progress, report: Report | None = None) -> Any:
        with self._working:
            process = self._started()
            try:
                result = self._converse(process, task, job, progress, report)
            except BaseException:
                self.restart()  # Its state is unknown.
                if self._is_closed:
                    raise WorkerGone from None
                raise
            if process.has_bloated():
                self.restart()
            return result

    def _converse(self, process: _Process, task: str, job: Job, progress: Progress, report: Report | None) -> Any:
        process.socket.settimeout(self._hang_seconds)
        # A large data set takes longer to send than a trial on cached features takes to train.
        request = replace(job, dataset=None) if job.dataset is process.dataset else job  # type: ignore[arg-type]
        process.dataset, outgoing = job.dataset, [(task, request)]
        while True:
            try:
                if outgoing:
                    process.send(outgoing.pop())
                kind, *content = pickle.load(process.incoming)
            except TimeoutError as error:
                raise self._hung(process, error) from None
            except EOFError, ConnectionError, pickle.UnpicklingError:
                raise self._died(process) from None
            match kind:
                case "device":
                    self.on_device(*content)
                case "progress":
                    progress(*content)
                case "epoch" if report:
                    outgoing.append(report(*content))  # type: ignore[arg-type]
                case "done":
                    log, has_failed = process.take_log(), getattr(content[0], "state", None) == "failed"
                    return replace(content[0], log=log) if has_failed else content[0]
                case "refused":
                    raise content[0]
                case _:
                    log = process.take_log()
                    raise WorkerError(content[0], log, is_out_of_memory(content[0] + log))

    def _hung(self, process: _Process, error: TimeoutError) -> WorkerError:
        process.child.send_signal(signal.SIGABRT)  # Python's fault handler logs where each thread stands.
        with suppress(subprocess.TimeoutExpired):
            process.child.wait(1)
        return WorkerError(f"the worker hung: {error}", process.take_log())

    def _died(self, process: _Process) -> WorkerError:
        status, log = process.child.wait(), process.take_log()
        cause = f"with status {status}" if status >= 0 else f"by {signal.Signals(-status).name}"
        # The system ends a process that takes too much memory with SIGKILL, and leaves no word of it.
        maybe_memory = status == -signal.SIGKILL or is_out_of_memory(log) or _allocations_are_capped()
        return WorkerError(f"the worker ended {cause}", log, maybe_memory)
