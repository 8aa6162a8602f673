"""How long a converted file takes for one image on one thread."""

import time
from statistics import median

import numpy as np

from trainer.export.model_files import Member
from trainer.export.runtimes import open_file

WARM_UP_RUNS, LEAST_RUNS, LEAST_SECONDS = 3, 9, 0.5


def milliseconds(member: Member) -> float:
    """The median, from pixels to probabilities. Reading and resizing the image are left out."""
    run, size = open_file(member.file, threads=1), member.view.size
    pixels, seconds = np.random.default_rng(0).integers(0, 256, (1, size, size, 3)).astype(np.float32), list[float]()
    for _ in range(WARM_UP_RUNS):
        run(pixels)
    end = time.perf_counter() + LEAST_SECONDS
    while (started := time.perf_counter()) < end or len(seconds) < LEAST_RUNS:
        run(pixels)
        seconds.append(time.perf_counter() - started)
    return 1000 * median(seconds)


def measured(member: Member) -> dict[str, float]:
    """In milliseconds and in megabytes, under the names of the objectives."""
    return {"latency": milliseconds(member), "size": member.file.stat().st_size / 1e6}
