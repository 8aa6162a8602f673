"""The pictures of a sweep. Which are drawn follows from what it varied."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from sweeps.records import Trial, pareto_front, ranked, shorten
from trainer.metrics import is_minimised, metric_name

MAX_LEVELS = 16
_MAIN_AXES = ["input.resolution", "input.batch_size"]

Axes = Any


def _levels(trials: Sequence[Trial]) -> dict[str, list[Any]]:
    """The values of each key that varies."""
    found: dict[str, dict[Any, None]] = {}
    for trial in sorted(trials, key=lambda trial: trial.number):
        for key, value in trial.params.items():
            found.setdefault(key, {})[value] = None
    return {
        key: sorted(values) if _are_numbers(values) else [*values] for key, values in found.items() if len(values) > 1
    }


def _literal(value: Any) -> str:
    """Matplotlib would read text between dollar signs as a formula."""
    return shorten(value).replace("$", r"\$")


def _are_numbers(values: Any) -> bool:
    return all(isinstance(value, int | float) and not isinstance(value, bool) for value in values)


def _heatmap(axes: Axes, trials: Sequence[Trial], objective: str, levels: dict[str, list[Any]]) -> None:
    """`trials` come best first, and each cell shows its best."""
    (row_key, rows), (column_key, columns) = levels.items()
    cells: dict[tuple[int, int], Trial] = {}
    for trial in trials:
        if row_key in trial.params and column_key in trial.params:
            cells.setdefault((rows.index(trial.params[row_key]), columns.index(trial.params[column_key])), trial)
    values = np.full((len(rows), len(columns)), np.nan)
    for cell, trial in cells.items():
        values[cell] = trial.metrics[metric_name(objective)]
    image = axes.imshow(values, cmap="viridis_r" if is_minimised(objective) else "viridis", aspect="auto")
    for (row, column), trial in cells.items():
        is_light = sum(image.to_rgba(values[row, column])[:3]) > 1.4
        mark = "\nbest" if trial is trials[0] else "\npruned" if trial.state == "pruned" else ""
        text = f"{values[row, column]:.3f}{mark}"
        axes.text(column, row, text, ha="center", va="center", color="black" if is_light else "white")
    axes.set_xticks(range(len(columns)), map(_literal, columns))
    axes.set_yticks(range(len(rows)), map(_literal, rows))
    axes.set(xlabel=column_key, ylabel=row_key, title=metric_name(objective))


def _against(axes: Axes, trials: Sequence[Trial], key: str, values: list[Any], metric: str, alone: bool) -> None:
    is_numeric = _are_numbers(values)
    for state, marker in (("complete", "o"), ("pruned", "x")):
        shown = [trial for trial in trials if trial.state == state and key in trial.params]
        shown.sort(key=lambda trial: values.index(trial.params[key]))
        x = [trial.params[key] if is_numeric else values.index(trial.params[key]) for trial in shown]
        line = "-" if alone and is_numeric and len(trials) == len(values) <= MAX_LEVELS and state == "complete" else ""
        if shown:
            axes.plot(x, [trial.metrics[metric] for trial in shown], marker + line, label=state)
    if not is_numeric:
        axes.set_xticks(range(len(values)), map(_literal, values), rotation=30, ha="right")
    elif values[0] > 0 and values[-1] / values[0] > 15:
        axes.set_xscale("log")
    else:
        axes.locator_params("x", nbins=4)
    axes.set(xlabel=key, ylabel=metric)
    axes.grid(alpha=0.3)
    if any(trial.state == "pruned" for trial in trials):
        axes.legend()


def _trade_off(axes: Axes, trials: Sequence[Trial], objectives: Sequence[str]) -> None:
    y, x = map(metric_name, objectives[:2])

    def plot(shown: Sequence[Trial], style: str, label: str, **more: Any) -> None:
        points = sorted((trial.metrics[x], trial.metrics[y]) for trial in shown)
        axes.plot(*zip(*points, strict=True), style, label=label, **more)

    for stage in dict.fromkeys(trial.stage for trial in sorted(trials, key=lambda trial: trial.number)):
        plot([trial for trial in trials if trial.stage == stage], "o", _literal(stage))
    plot(pareto_front(trials, objectives[:2]), "k--", "Pareto front", linewidth=1, drawstyle="steps-post")
    axes.set(xlabel=x, ylabel=y, xscale="log" if x in ("flops", "parameters") else "linear")
    axes.grid(alpha=0.3)
    axes.legend()


def _figures(trials: Sequence[Trial], objectives: Sequence[str]) -> Iterator[tuple[str, Any]]:
    from matplotlib.figure import Figure

    objective, levels = objectives[0], _levels(trials)
    in_stages = len({trial.stage for trial in trials}) > 1
    pair = _MAIN_AXES if set(_MAIN_AXES) <= set(levels) else list(levels)
    has_heatmap = len(pair) == 2 and not in_stages and all(len(levels[key]) <= MAX_LEVELS for key in pair)
    if has_heatmap:
        figure = Figure(layout="constrained")
        _heatmap(figure.subplots(), trials, objective, {key: levels[key] for key in pair})
        yield "heatmap", figure
    if pair != _MAIN_AXES or not has_heatmap or len(levels) > 2:
        figure = Figure(figsize=(max(6.4, 3.6 * len(levels)), 6.4), layout="constrained")
        grid = figure.subplots(2, len(levels), sharex="col", sharey="row", squeeze=False)
        for row, metric in zip(grid, (metric_name(objective), "seconds"), strict=True):
            for axes, (key, values) in zip(row, levels.items(), strict=True):
                _against(axes, trials, key, values, metric, alone=len(levels) == 1)
                axes.label_outer()
        yield "quality_and_cost", figure
    if len(objectives) > 1 or in_stages:
        figure = Figure(layout="constrained")
        _trade_off(figure.subplots(), trials, [*objectives, "flops"])
        yield "pareto", figure


def draw(trials: Sequence[Trial], objectives: Sequence[str], title: str, folder: Path) -> list[Path]:
    complete = ranked(trials, objectives[0])
    scored = complete + ranked(trials, objectives[0], "pruned")
    if not complete or not _levels(scored):
        return []
    paths = []
    for name, figure in _figures(scored, objectives):
        figure.suptitle(_literal(title))
        paths.append(folder / f"{name}.png")
        with warnings.catch_warnings(action="ignore"):  # of letters that the font lacks
            figure.savefig(paths[-1], dpi=110)
    return paths
