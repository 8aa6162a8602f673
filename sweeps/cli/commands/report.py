"""`python -m trainer report [SWEEP]`: writes a sweep's report again from its folder, whatever state the sweep is in."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from rich.console import Console

from sweeps.cli.answers import answer
from sweeps.cli.arguments import composer_of
from sweeps.cli.display import Display
from sweeps.cli.summary import print_next_steps, print_verdict, print_warnings
from sweeps.config.composer import Composer
from sweeps.config.settings import Places
from sweeps.report.contents import Contents
from sweeps.report.mistakes import Images
from sweeps.report.publishing import save_plots, save_report
from sweeps.run.preparation import ensure_writable, read_data
from sweeps.store.clusters import Clusters
from sweeps.store.folder import SweepFolder, find_sweep
from sweeps.store.records import Trial
from sweeps.tracking.relocation import moved_along
from sweeps.tracking.store import KIND, SWEEP_ID, Store, tagged_runs
from trainer.data.settings import DataSettings
from trainer.errors import InputError


def _moved_data(composer: Composer) -> dict[str, Any]:
    for key in [*composer.overrides.pins, *composer.overrides.dimensions]:
        if key.partition(".")[0] not in (*Places.model_fields, "data"):
            raise InputError(
                f"A report shows a sweep as it ran, so {key} cannot be set. Name the sweep as in `report SWEEP`."
            )
    return {key.removeprefix("data."): value for key, value in composer.given().items() if key.startswith("data.")}


def _find_images(
    folder: SweepFolder, best: Trial, moved: dict[str, Any], places: Places, display: Display
) -> Images | None:
    try:
        stored = moved_along(best.typed_settings().data.model_dump(), places.output.dir)
        data = DataSettings.model_validate(stored | moved)
        dataset = folder.own_data(read_data(data, places.cache, display))
        if dataset.fingerprint == folder.state.data["fingerprint"]:
            return Images(dataset, places.cache.open())
        cause = f"The images in {dataset.location} are not those of the sweep."
    except (InputError, ValueError) as error:
        cause = str(error)
    display.note(f"{cause}\nThe report has no pictures. If the images have moved, set data.path.")
    return None


def _progress(folder: SweepFolder) -> list[str]:
    if folder.is_running():
        return ["This sweep is still running, so these are the results so far."]
    if folder.state.ending in ("interrupted", "stopped early"):
        return ["This sweep has not reached its end. The command that started it goes on from here."]
    return []


def _log(folder: SweepFolder, files: Sequence[Path], places: Places, display: Display) -> str | None:
    """The id of the sweep's run, if the files are now in it."""
    store = Store(places)
    try:
        if not store.is_default or store.database.exists():
            client = store.connect()
            experiments = [experiment.experiment_id for experiment in client.search_experiments()]
            for run in tagged_runs(client, experiments, SWEEP_ID, folder.state.id):
                if run.data.tags.get(KIND) == "sweep":
                    for file in files:
                        client.log_artifact(run.info.run_id, str(file))
                    return run.info.run_id
        display.note(f"MLflow at {store.shown} has no run of this sweep, so the report is only in its folder.")
    except Exception as error:  # Each kind of store fails with errors of its own.
        display.note(f"{store.unreachable(error)}\nThe report is only in the sweep's folder.")
    return None


def report(arguments: Namespace) -> int:
    composer = composer_of(arguments)
    moved, places = _moved_data(composer), composer.places()
    folder = find_sweep(places, next(iter(arguments.targets), None))
    ensure_writable("output.dir", folder.path)
    contents, notes = Contents.stored(folder), _progress(folder)
    with Display() as display:
        images = _find_images(folder, contents.verdict.best, moved, places, display) if contents.verdict else None
        if images and not contents.clusters:
            Clusters.of(images.dataset).save(folder)
            contents = Contents.stored(folder)
        found_at = {f"data.{key}": value for key, value in moved.items() if images}
        contents = replace(contents, images=images, notes=notes, moved=found_at)
        plots, (page, table, classes) = save_plots(contents), save_report(contents)
        run_id = _log(folder, [*plots, page, table, classes], places, display)

    def show(console: Console) -> None:
        for note in notes:
            console.print(note, style="yellow")
        if contents.verdict:
            print_verdict(contents.verdict, contents.can_confirm, console)
        print_warnings(contents.warnings, console)
        console.print(f"Report:  {page}\nTrials:  {table}\nClasses: {classes}")
        print_next_steps(contents.next_steps, console)

    files = {"report": str(page), "trials_csv": str(table), "classes_csv": str(classes)}
    shown = {"sweep": folder.name, **files, "run_id": run_id, **contents.as_json(), "notes": notes}
    answer(arguments, lambda: shown, show)
    return 0
