"""What the terminal shows of a plan, and of a sweep once it has ended."""

from collections import Counter
from collections.abc import Sequence
from datetime import timedelta
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Any

from rich.console import Console
from rich.filesize import decimal
from rich.table import Table

from sweeps.report.advice.commands import Commands
from sweeps.report.advice.next_steps import NextStep
from sweeps.report.advice.shell import pasteable
from sweeps.report.contents import Contents
from sweeps.report.result import Result
from sweeps.report.verdict import Verdict
from sweeps.report.warnings import SweepWarning
from sweeps.report.wording import (
    baseline,
    delivery,
    epochs_legend,
    epochs_of,
    explanation,
    figure,
    heading,
    headline,
    running_cost,
    score_line,
    settings_of,
    small_beside,
    times_scored,
)
from sweeps.search.plan import Plan
from sweeps.store.records import Trial, left_out_metrics, measured_costs, ranked, short_names, shorten
from trainer.scoring.metrics import metric_name

MAX_ROWS = 30
MAX_POINTS = 1000
MAX_REMARKS = 3


def plan_as_json(plan: Plan) -> dict[str, Any]:
    stages = []
    for stage in plan.stages:
        grid = islice(plan.grid(stage), MAX_POINTS) if stage.sampler == "grid" else ()
        points = [{"params": point, "skipped": None if stage.from_best else plan.settle(point)[1]} for point in grid]
        space = [str(dimension) for dimension in stage.dimensions]
        stages.append({"name": stage.name, "sampler": stage.sampler, "space": space, "points": points})
    config = plan.config
    return {
        "sweep": plan.name,
        "data": config.data.path or "synthetic cards",
        "objective": config.objective,
        "pruner": config.sweep.pruner,
        "n_trials": None if plan.is_budgeted else plan.count_trials(),
        "stages": stages,
    }


def print_plan(shown: dict[str, Any], console: Console) -> None:
    console.print(f"Sweep {shown['sweep']} on {shown['data']}", style="bold")
    console.print(
        f"Trials: {shown['n_trials'] or 'as many as fit'}. "
        f"Objective: {', '.join(shown['objective'])}. Pruner: {shown['pruner']}."
    )
    for stage in (stage for stage in shown["stages"] if stage["sampler"] != "budget"):
        console.print(f"\n{stage['name']} ({stage['sampler']})", style="bold")
        for line in stage["space"]:
            console.print(f"  {line}")
        points = sorted(stage["points"], key=lambda point: bool(point["skipped"]))
        for point in points[:MAX_ROWS]:
            values = " ".join(f"{key}={shorten(value)}" for key, value in point["params"].items()) or "one run"
            console.print(f"    {values}" + (f"  skipped: {point['skipped']}" if point["skipped"] else ""))
        if len(points) > MAX_ROWS:
            console.print(f"    ... and {len(points) - MAX_ROWS:,}{' or' * (len(points) == MAX_POINTS)} more")
    estimate = shown["estimate"]
    basis = "measured in earlier sweeps" if estimate["speed"] == "measured" else "guessed; a first run measures it"
    console.print(
        f"\nEstimate for {estimate['images']:,} images: {timedelta(seconds=round(estimate['seconds']))}, "
        f"{decimal(estimate['cache_bytes'])} of cache and {decimal(estimate['output_bytes'])} of results.\n"
        f"It assumes an empty cache and that no trial stops early. This machine's speed is {basis}.\n"
        "Nothing was trained."
    )


def _print_ranking(result: Result, verdict: Verdict, console: Console) -> None:
    scored = ranked(result.trials, verdict.objective) + ranked(result.trials, verdict.objective, "pruned")
    scored.sort(key=lambda trial: trial is not verdict.best)
    marked = *result.front, verdict.cheapest
    rows = [trial for place, trial in enumerate(scored) if place < MAX_ROWS or trial in marked]
    console.print("", _ranking(result, verdict, rows, console.width), sep="\n", soft_wrap=False)
    cut = f"These are {len(rows)} of {len(scored):,} trials; the report has all." * (len(rows) < len(scored))
    for remark in filter(None, [epochs_legend(rows), cut]):
        console.print(remark, style="dim", soft_wrap=not console.is_terminal)
    console.print()


def _ranking(result: Result, verdict: Verdict, rows: Sequence[Trial], width: int) -> Table:
    objectives, front = result.plan.config.objective, result.front
    keys = [*dict.fromkeys(key for trial in rows for key in trial.params)]
    names = short_names(keys)
    metrics = [*dict.fromkeys([*map(metric_name, objectives), "val_accuracy", "val_loss"])]
    metrics += left_out_metrics(rows, objectives[0]) + [own for own in measured_costs(rows) if own not in metrics]
    if len(result.plan.stages) > 1 and "flops" not in metrics:
        metrics.append("flops")

    def note(trial: Trial) -> str:
        marks = [verdict.standings.get(trial.number, trial.state).replace("behind", "")]
        marks += ["cheapest"] * (trial is verdict.cheapest is not verdict.best) + ["Pareto"] * (trial in front)
        return ", ".join(filter(None, marks))

    def over_seeds(trial: Trial) -> str:
        seeds = verdict.seed_scores.get(trial.number)
        return f"{figure(metrics[0], fmean(seeds))} ({len(seeds)})" if seeds else ""

    number = {"trial": [str(trial.number) for trial in rows]}
    settings = {names[key]: [shorten(trial.params.get(key, "")) for trial in rows] for key in keys}
    scores = {"mean of seeds": [over_seeds(trial) for trial in rows]} if verdict.seed_scores else {}
    scores |= {
        heading(name): [figure(name, trial.metrics[name]) if name in trial.metrics else "" for trial in rows]
        for name in metrics
    } | {
        "epochs": [epochs_of(trial) for trial in rows],
        "wall time": [f"{trial.seconds:.1f} s" for trial in rows],
        "": [note(trial) for trial in rows],
    }
    if sum(max(map(len, [title, *cells])) + 2 for title, cells in (number | settings | scores).items()) > width + 2:
        settings = {"settings": [trial.label for trial in rows]}
    columns = number | settings | scores
    table = Table(box=None, pad_edge=False, header_style="bold")
    for title in columns:
        is_text = title in ("", "settings")
        table.add_column(title, justify="left" if is_text else "right", no_wrap=title != "settings", overflow="fold")
    for trial, *cells in zip(rows, *columns.values(), strict=True):
        table.add_row(*cells, style="green" if trial is result.best else "dim" if trial.state == "pruned" else "")
    return table


def print_verdict(verdict: Verdict, can_confirm: bool, console: Console) -> None:
    console.print(headline(verdict), style="bold", soft_wrap=not console.is_terminal)
    for sentence in explanation(verdict, can_confirm):
        console.print(sentence, soft_wrap=not console.is_terminal)
    console.print()


def _print_remarks(result: Result, console: Console) -> None:
    """A few of each kind, and all that befell the best trial."""

    def kind(trial: Trial) -> str:
        if trial.repeats is not None:
            return "more with other seeds"
        if trial.is_probe and trial.state == "complete":
            return "tried as a teacher" if trial.is_teacher else "probed on a sample"
        return trial.state

    states = Counter(map(kind, result.trials))
    console.print("Trials: " + ", ".join(f"{count} {state}" for state, count in states.items()) + ".")
    for state in ("failed", "skipped"):
        for trial in islice((trial for trial in result.trials if trial.state == state), MAX_REMARKS):
            console.print(f"  Trial {trial.number} {state} ({trial.label}): {trial.reason}".replace(" ()", ""))
        if (more := sum(trial.state == state for trial in result.trials) - MAX_REMARKS) > 0:
            console.print(f"  The report lists {more:,} more that {'failed' if state == 'failed' else 'were skipped'}.")
    troubled = sorted((trial for trial in result.trials if trial.incidents), key=lambda trial: trial is not result.best)
    for trial in troubled[:MAX_REMARKS]:
        console.print(f"  Trial {trial.number}: {'. Then '.join(trial.incidents)}.")
    if len(troubled) > MAX_REMARKS:
        console.print(f"  The report lists such incidents for {len(troubled) - MAX_REMARKS} more.")
    if result.stopped:
        console.print(result.stopped, style="yellow")


def print_warnings(warnings: Sequence[SweepWarning], console: Console) -> None:
    for warning in warnings:
        console.print(f"Warning: {warning.text}", style="yellow", soft_wrap=not console.is_terminal)
    if warnings:
        console.print()


def print_next_steps(steps: Sequence[NextStep], console: Console) -> None:
    if steps:
        console.print("\nWhat to try next", style="bold")
    for step in steps:
        console.print(step.reason, soft_wrap=not console.is_terminal)
        console.print(f"  {pasteable(step.words, console.encoding)}", style="cyan")


def _print_scores(contents: Contents, folds: int, console: Console) -> None:
    if not (scores := contents.scores):
        return
    console.print(
        f"Validation: {score_line(scores.validation, scores.quality)}" + f", over {folds} folds" * bool(folds)
    )
    if scores.test:
        console.print(f"Test:       {score_line(scores.test, scores.quality)}, {times_scored(scores.test_scorings)}")
    if text := baseline(scores):
        console.print(f"Baseline:   {text}")


def print_result(result: Result, console: Console) -> None:
    verdict = result.verdict
    if verdict:
        _print_ranking(result, verdict, console)
    _print_remarks(result, console)
    if not verdict:
        console.print("No trial succeeded.", style="bold red")
        console.print(f"Report:     {result.report}")
        return
    console.print()
    if len(result.trials) > 1:
        print_verdict(verdict, not result.plan.is_budgeted, console)
    print_warnings(result.contents.warnings, console)
    best, model = verdict.best, result.contents.model_file
    console.print(f"Best:       trial {best.number}{', on synthetic data' * result.dataset.synthetic}", style="bold")
    if best.params:
        console.print(f"Settings:   {settings_of(best)}")
    _print_scores(result.contents, len(best.folds), console)
    if result.plan.is_budgeted or best.typed_settings().backbone.joined:
        console.print(f"To run:     {running_cost(best, result.contents.model_bytes)}")
    if delivered := result.contents.delivered:
        console.print(f"Delivered:  {delivery(delivered)}")
    elif timed_on := result.contents.timed_on:
        console.print(f"Timed on:   {timed_on}")
    if small := result.contents.small_model:
        console.print(f"Small:      {small_beside(small, verdict)}")
    if (cheapest := verdict.cheapest) is not best and result.folder.weights(cheapest.number).exists():
        console.print(
            f"Cheapest:   {pasteable(['--model', f'{result.folder.name}:{cheapest.number}'], console.encoding)}"
        )
    console.print(f"Model:      {model}")
    if result.runs.model_uri:
        console.print(f"In MLflow:  {result.runs.model_uri}")
    for picture in sorted(result.folder.path.glob("*.png")):
        console.print(f"Plot:       {picture}")
    console.print(f"Report:     {result.report}")
    commands = Commands(result.folder, {}, Path.cwd())
    uses = {
        "View": commands.ui,
        "Reproduce": commands.reproduce,
        "Predict": commands.predict,
        "Export": commands.export,
    }
    for title, words in uses.items():
        console.print(f"{title + ':':<12}{pasteable(words(), console.encoding)}")
    print_next_steps(result.contents.next_steps, console)
