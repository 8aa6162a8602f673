"""Turns the recorded runs into test errors, and those into ratios over the sets."""

import math
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from statistics import fmean, geometric_mean
from typing import NamedTuple

from comparison.ways import OURS, RELEASE

from equal_time.sets import TUNED_ON
from equal_time.ways import LIMITED, MOBILENET, PEERS

CONTESTS = ((OURS, "the release", [RELEASE]), (OURS, "the best peer", [*PEERS]), (LIMITED, "MobileNetV3", [MOBILENET]))


class Run(NamedTuple):
    data: str
    way: str
    budget: float
    seed: int
    seconds: float
    error: float
    images: int
    winner: str


class Score(NamedTuple):
    """The mean over the seeds."""

    error: float
    images: int
    seconds: float

    @property
    def counted(self) -> float:
        """No error at all counts as half of one, so that ratios exist."""
        return max(self.error, 0.5 / self.images)

    @property
    def standard_error(self) -> float:
        return math.sqrt(self.counted * (1 - self.counted) / self.images)


Scores = Mapping[tuple[str, str, float], Score]
"""By set, way and budget."""


def scores_of(runs: Sequence[Run]) -> Scores:
    """Of two runs with one seed the first counts: there are no second tries."""
    seeds: dict[tuple[str, str, float], dict[int, Run]] = defaultdict(dict)
    for run in runs:
        seeds[run.data, run.way, run.budget].setdefault(run.seed, run)
    return {
        key: Score(fmean(r.error for r in own), min(r.images for r in own), fmean(r.seconds for r in own))
        for key, own in sorted((key, [*found.values()]) for key, found in seeds.items())
    }


def _against(scores: Scores, own: str, budget: float, rivals: Sequence[str], their_budget: float) -> Iterator[str]:
    """The best of the rivals that ran counts for each set."""
    pairs = {
        data: (ours, min(found))
        for (data, way, seconds), ours in scores.items()
        if (way, seconds) == (own, budget)
        and (found := [scores[key] for rival in rivals if (key := (data, rival, their_budget)) in scores])
    }
    for title, names in (("all sets", [*pairs]), ("untuned sets", [name for name in pairs if name not in TUNED_ON])):
        if names:
            ratio = geometric_mean(pairs[name][0].counted / pairs[name][1].counted for name in names)
            yield f"    {ratio:.2f} times the errors on {title} ({', '.join(names)})"
    if worse := [name for name, (ours, rival) in pairs.items() if ours.error > rival.error + rival.standard_error]:
        yield f"    worse by over one standard error on {', '.join(worse)}"


def table(runs: Sequence[Run]) -> str:
    scores = scores_of(runs)
    lines = [f"{'set':12}{'way':12}{'budget':>8}{'seconds':>9}{'test error':>12}{'±':>7}"]
    for (data, way, budget), score in scores.items():
        lines.append(f"{data:12}{way:12}{budget:8g}{score.seconds:9.0f}{score.error:12.3f}{score.standard_error:7.3f}")
    budgets = sorted({budget for _, _, budget in scores})
    for budget in budgets:
        for own, title, rivals in CONTESTS:
            for theirs in budgets[budgets.index(budget) :]:
                if found := [*_against(scores, own, budget, rivals, theirs)]:
                    lines += ["", f"{own.capitalize()} with {budget:g} s, against {title} with {theirs:g} s:", *found]
    return "\n".join(lines)
