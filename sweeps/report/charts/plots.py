"""The charts of a sweep's trials, for its page and its PNG files alike. Which there are follows from what it varied."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from itertools import cycle
from pathlib import Path
from typing import Any

from matplotlib.artist import Artist

from sweeps.report.charts.chart import Chart, clipped, printable, save_png
from sweeps.report.charts.curves import learning_curves
from sweeps.report.charts.heatmap import heatmap
from sweeps.report.charts.scales import numeric, of_setting
from sweeps.report.charts.style import MUTED, PALETTE, PAPER, styled
from sweeps.report.importance import are_numbers, levels_of
from sweeps.report.verdict import Verdict
from sweeps.report.wording import figure
from sweeps.store.records import Trial, measured_costs, pareto_front, shorten
from trainer.scoring.metrics import metric_name

MAX_LEVELS = 16
_MAIN_AXES = ["input.resolution", "input.batch_size"]

Point = tuple[Any, Any, Trial]
Marker = dict[str, Any]


def _marker(fill: str, diameter: float, edge: str = PAPER) -> Marker:
    return {"facecolors": fill, "edgecolors": edge, "s": diameter**2, "linewidths": 1}


_MARKERS = {
    "best": _marker(PALETTE[0], 12),
    "tied": _marker(PALETTE[1], 8),
    "behind": _marker("#939dab", 7),
    "pruned": _marker(PAPER, 5, "#aab2bd"),
}


class Plots:
    def __init__(self, trials: Sequence[Trial], objectives: Sequence[str], verdict: Verdict) -> None:
        """`trials` are those with a score, the best first."""
        self._trials, self._objectives, self._standings = trials, objectives, verdict.standings
        self._metric, self._levels = metric_name(objectives[0]), levels_of(trials)
        self._stages = [*dict.fromkeys(trial.stage for trial in sorted(trials, key=lambda trial: trial.number))]
        self._tips = {
            trial.number: f"Trial {trial.number}: {figure(self._metric, trial.metrics[self._metric])}\n"
            + " ".join(f"{key}={shorten(value)}" for key, value in trial.params.items())
            for trial in trials
        }
        costs = dict.fromkeys(["seconds", "flops", *objectives[1:], *measured_costs(trials)]) if len(trials) > 1 else {}
        with styled():
            self._heatmap = self._grid()
            self._trade_offs = {cost: self._trade_off(cost) for cost in costs}
            self._settings = [self._against(key, self._metric) for key in self._levels]
            self._curves = learning_curves(trials, objectives[0])

    def _standing(self, trial: Trial) -> str:
        return self._standings.get(trial.number, "pruned")

    def _grid(self) -> Chart | None:
        pair = _MAIN_AXES if set(_MAIN_AXES) <= set(self._levels) else list(self._levels)
        if len(pair) != 2 or len(self._stages) > 1 or any(len(self._levels[key]) > MAX_LEVELS for key in pair):
            return None
        levels = {key: self._levels[key] for key in pair}
        return heatmap(self._trials, levels, self._objectives[0], self._standing, self._tips)

    def _scatter(
        self, chart: Chart, points: Sequence[Point], markers: Mapping[str, Marker], group_of: Callable[[Trial], str]
    ) -> list[tuple[str, Artist]]:
        """Returns the legend. The first group lies on top, and in each group the best trial."""
        legend: list[tuple[str, Artist]] = []
        for name, marker in reversed([*markers.items()]):
            if group := [point for point in reversed(points) if group_of(point[2]) == name]:
                xs, ys, trials = zip(*group, strict=True)
                urls = [chart.tip(self._tips[trial.number]) for trial in trials]
                legend.insert(0, (name, chart.axes.scatter(xs, ys, urls=urls, clip_on=False, zorder=3, **marker)))
        return legend

    def _against(self, key: str, metric: str) -> Chart:
        values = self._levels[key]
        points = [(trial.params[key], trial.metrics[metric], trial) for trial in self._trials if key in trial.params]
        chart, scores = Chart(f"{metric} against {key}"), [score for _, score, _ in points]
        axes = chart.axes
        if are_numbers(values):
            title = numeric(axes.yaxis, metric, scores)
            axes.set_xlabel(of_setting(axes.xaxis, key, values))
            if len(self._levels) == 1 and len(points) == len(values) <= MAX_LEVELS:
                line = sorted((x, y) for x, y, trial in points if trial.state == "complete")
                axes.plot(*zip(*line, strict=True), color=MUTED, linewidth=1)
        else:  # Long names have room beside the upright axis.
            title, points = printable(key), [(score, values.index(value), trial) for value, score, trial in points]
            axes.set(xlabel=numeric(axes.xaxis, metric, scores), ylim=(len(values) - 0.5, -0.5))
            axes.set_yticks(range(len(values)), [clipped(value) for value in values])
        return chart.finish(title, self._scatter(chart, points, _MARKERS, self._standing))

    def _trade_off(self, other: str) -> Chart:
        """The objective against another, with the Pareto front as a line."""
        x, y = metric_name(other), self._metric
        points = [(trial.metrics[x], trial.metrics[y], trial) for trial in self._trials]
        chart = Chart(f"{y} against {x}")
        axes = chart.axes
        axes.set_xlabel(numeric(axes.xaxis, x, [point[0] for point in points]))
        title = numeric(axes.yaxis, y, [point[1] for point in points])
        front = [trial.metrics for trial in pareto_front(self._trials, [other, self._objectives[0]])]
        axes.step([own[x] for own in front], [own[y] for own in front], where="post", color=MUTED, linewidth=1)
        if len(self._stages) == 1:
            return chart.finish(title, self._scatter(chart, points, _MARKERS, self._standing))
        stages = {clipped(name): _marker(fill, 8) for name, fill in zip(self._stages, cycle(PALETTE[1:]))}

        def group_of(trial: Trial) -> str:
            return "best" if trial is self._trials[0] else clipped(trial.stage)

        return chart.finish(title, self._scatter(chart, points, {"best": _MARKERS["best"]} | stages, group_of))

    def svgs(self) -> dict[str, list[str]]:
        """For each section of the page."""
        overview = [*filter(None, [self._heatmap]), *self._trade_offs.values()]
        sections = {"overview": overview, "settings": self._settings, "curves": self._curves}
        with styled():
            return {name: [chart.svg() for chart in charts] for name, charts in sections.items()}

    def _sheets(self) -> Iterator[tuple[str, Sequence[Sequence[Chart]]]]:
        if self._heatmap:
            yield "heatmap", [[self._heatmap]]
        if not self._heatmap or set(self._levels) != set(_MAIN_AXES):
            yield "quality_and_cost", [self._settings, [self._against(key, "seconds") for key in self._levels]]
        if len(self._objectives) > 1 or len(self._stages) > 1:
            yield "pareto", [[self._trade_offs[[*self._objectives, "flops"][1]]]]

    def save(self, title: str, folder: Path) -> list[Path]:
        paths = []
        with styled():
            for name, rows in self._sheets() if self._levels else ():
                paths.append(folder / f"{name}.png")
                save_png(rows, title, paths[-1])
        return paths
