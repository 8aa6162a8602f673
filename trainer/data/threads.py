"""Decoding and downloading on every core, with few results in memory."""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TypeVar

from trainer.progress import Progress, silent

Item = TypeVar("Item")
Result = TypeVar("Result")

_USABLE_CORES = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
DECODE_THREADS = min(_USABLE_CORES, 12)
_BATCH = 8


def in_threads(
    work: Callable[[Item], Result],
    items: Sequence[Item],
    label: str = "",
    progress: Progress = silent,
    threads: int = DECODE_THREADS,
) -> Iterator[Result]:
    """`map`, in order, that runs only a little ahead of its reader."""

    def run(batch: Sequence[Item]) -> list[Result]:
        return [work(item) for item in batch]

    size = max(1, min(_BATCH, len(items) // threads))
    batches = deque(items[start : start + size] for start in range(0, len(items), size))
    running: deque[Future[list[Result]]] = deque()
    pool = ThreadPoolExecutor(threads)
    done = 0
    try:
        while batches or running:
            while batches and len(running) < 2 * threads:
                running.append(pool.submit(run, batches.popleft()))
            results = running.popleft().result()
            done += len(results)
            progress(label, done, len(items))
            yield from results
    finally:
        pool.shutdown(cancel_futures=True)
