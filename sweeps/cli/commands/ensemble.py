"""`ensemble`: combines a sweep's best trials, if on the validation split that beats its winner."""

import shutil
from argparse import Namespace
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console

from sweeps.cli.answers import answer
from sweeps.cli.arguments import restricted_composer
from sweeps.cli.display import Display
from sweeps.cli.summary import print_warnings
from sweeps.config.keys import MOVABLE
from sweeps.config.settings import Places
from sweeps.executors.base import Worker
from sweeps.report.scores import SplitScore, leading_quality
from sweeps.report.warnings import SweepWarning, of_the_test_split
from sweeps.report.wording import sample, spelled, times_scored, within
from sweeps.run.export import checked
from sweeps.run.preparation import read_data
from sweeps.saved_models.derived import held, moved_keys, settings_now
from sweeps.saved_models.finding import ENSEMBLE
from sweeps.saved_models.scoring import score_items
from sweeps.saved_models.selection import Candidate, Team, choose
from sweeps.store.clusters import Clusters
from sweeps.store.folder import SweepFolder, find_sweep
from sweeps.store.records import Trial, ranked
from trainer.data.dataset import Dataset
from trainer.data.listing import TEST, VALIDATION
from trainer.durable import flush
from trainer.errors import InputError
from trainer.export.model_files import read_model, write_card
from trainer.scoring.metrics import metric_name, score
from trainer.scoring.predictions import Predictions
from trainer.worker.protocol import VALIDATION_LOGITS, Job, MetricJob


def _kept_trials(folder: SweepFolder) -> tuple[list[Trial], str]:
    """Those that have their weights, with the winner first, and the objective."""
    trials = folder.trials()
    if not (winner := next((trial for trial in trials if trial.number == folder.state.exported), None)):
        raise InputError(f"The sweep {folder.name} has no winner yet. Run it to its end first.")
    objective = winner.typed_settings().objective[0]
    kept = [trial for trial in ranked(trials, objective) if folder.weights(trial.number).exists()]
    if len(kept) < 2 or winner not in kept:
        raise InputError(
            f"An ensemble needs the weights of the winner and of another complete trial, and the sweep {folder.name} "
            f"has those of {len(kept)}. Run a sweep of several trials, with sweep.leaders=2 or more."
        )
    return sorted(kept, key=lambda trial: trial is not winner), objective


def _test(worker: Worker, staging: Path, dataset: Dataset, display: Display) -> dict[str, Any] | None:
    if not (items := dataset.items[TEST]):
        return None
    labels, batches = dataset.labels(TEST), score_items(worker, read_model(staging), items, display.progress)
    predictions = Predictions.joined([Predictions.of(batch.logits, labels[batch.places]) for batch in batches])
    tested = SplitScore(TEST, score(predictions), len(items), predictions, dataset.clusters(items))
    intervals = {f"{name}_interval": tested.interval(name) for name in ("accuracy", "balanced_accuracy")}
    return {"images": tested.images, "groups": tested.groups, **tested.metrics, **intervals}


def _assemble(staging: Path, team: Team, dataset: Dataset) -> None:
    """Leave only the team in the folder, under a card."""
    names = [candidate.member.file.parent.name for candidate in team.candidates]
    for path in list(staging.iterdir()):
        if path.name in names:
            (path / VALIDATION_LOGITS).unlink()
        else:
            shutil.rmtree(path)
    write_card(staging, {"classes": dataset.classes, "temperature": team.temperature, "members": names})
    for path in filter(Path.is_file, staging.rglob("*")):
        flush(path)


def _build(folder: SweepFolder, places: Places, moved: dict[str, Any], worker: Worker, display: Display) -> dict:
    with held(folder, ENSEMBLE) as staging:
        trials, objective = _kept_trials(folder)
        settings = [settings_now(trial, moved, places) for trial in trials]
        dataset = folder.own_data(read_data(settings[0].data, places.cache, display, settings))
        if dataset.fingerprint != folder.state.data["fingerprint"]:
            raise InputError(
                f"{dataset.location} no longer holds the images that the sweep {folder.name} ran on. "
                "Set data.path to where they are now, or run a new sweep."
            )
        cache, candidates = places.cache.open() if places.cache.share else None, []
        for trial, own in zip(trials, settings, strict=True):
            where = " on the first fold" * bool(trial.folds)
            display.console.print(f"Scoring trial {trial.number}{where} {trial.label}".rstrip())
            files, temperature = staging / f"trial-{trial.number}", trial.metrics["temperature"]
            job = Job(own, dataset, cache, files, folder.weights(trial.number), temperature=temperature)
            worker.run("candidate", checked(job, folder, trial), display.progress)
            logits = np.load(files / VALIDATION_LOGITS, mmap_mode="r")
            candidates.append(Candidate(trial.number, read_model(files).members[0], logits))

        def add_own(predictions: Predictions, logits: np.ndarray) -> Predictions:
            job = MetricJob(settings[0], dataset, cache, staging, predictions=predictions, logits=logits)
            return worker.run("metrics", job, display.progress)

        labels = dataset.labels(VALIDATION)
        alone, team = choose(candidates, labels, objective, add_own if settings[0].train.metrics else None)
        is_kept, target, test = len(team.candidates) > 1, folder.path / ENSEMBLE, None
        if is_kept:
            _assemble(staging, team, dataset)
            if test := _test(worker, staging, dataset, display):
                folder.state.count_test_scoring()
                folder.save(as_latest=False)
            shutil.rmtree(target, ignore_errors=True)
            staging.rename(target)
        elif target.exists():
            display.note(f"The earlier ensemble in {target} stays as it is.")
    scorings = folder.state.scorings_so_far
    warnings = of_the_test_split(scorings, int(Clusters.of(dataset).seen.sum())) if test else []
    return {
        "sweep": folder.name,
        "objective": objective,
        "kept": is_kept,
        "candidates": [trial.number for trial in trials],
        "members": [candidate.number for candidate in team.candidates],
        "model": str(target) if is_kept else None,
        "metrics": team.metrics,
        "test": test,
        "test_scorings": scorings,
        "warnings": [*map(asdict, warnings)],
        "winner": {"number": trials[0].number, "metrics": alone.metrics, "test": folder.state.test},
    }


def _listed(numbers: Sequence[int]) -> str:
    return ", ".join(map(str, numbers))


def _print(result: dict[str, Any], console: Console) -> None:
    winner, metric = result["winner"], metric_name(result["objective"])
    if not result["kept"]:
        console.print(
            f"No ensemble of the trials {_listed(result['candidates'])} beats trial {winner['number']} alone "
            f"({metric} {winner['metrics'][metric]:.3f}), so none is kept."
        )
        return
    console.print(f"Ensemble:   trials {_listed(result['members'])}", style="bold")
    console.print(
        f"Validation: {result['objective']} {result['metrics'][metric]:.3f}, against {winner['metrics'][metric]:.3f} "
        "for the winner alone. It was chosen by this score, so the gain is overstated."
    )
    if test := result["test"]:
        quality = leading_quality(result["objective"])
        console.print(
            f"Test:       {spelled(quality)} {test[quality]:.3f}{within(test[f'{quality}_interval'])} on "
            f"{sample(test['images'], test['groups'])}, against {winner['test'][quality]:.3f}. "
            f"The test split has been {times_scored(result['test_scorings'])}."
        )
    print_warnings([SweepWarning(**warning) for warning in result["warnings"]], console)
    console.print(f"Use it with --model {result['model']}")


def ensemble(arguments: Namespace, worker: Worker) -> int:
    composer = restricted_composer(arguments, *MOVABLE)
    moved = moved_keys(composer)
    places = composer.places()
    with Display() as display:
        result = _build(find_sweep(places, next(iter(arguments.targets), None)), places, moved, worker, display)
    answer(arguments, lambda: result, lambda console: _print(result, console))
    return 0
