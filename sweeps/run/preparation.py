"""Gets what a sweep needs before any training, so that what is missing is found at once: folders, data and weights."""

import tempfile
from collections.abc import Sequence
from functools import partial, reduce
from operator import or_
from pathlib import Path

from sweeps.cli.display import Display
from sweeps.cli.inspect_view import print_short
from sweeps.config.settings import CacheSettings, Config
from sweeps.search.plan import Plan
from sweeps.store import splits
from trainer.config.class_weights import class_weights
from trainer.config.settings import Settings
from trainer.data.dataset import Dataset
from trainer.data.listing import TRAIN
from trainer.data.load import Keeper, afresh, load_dataset
from trainer.data.settings import DataSettings
from trainer.data.splitting.inherited import beyond
from trainer.data.storage.files import NOT_DATA
from trainer.errors import InputError
from trainer.export.model_files import SEEN_FILE
from trainer.export.seen import Seen
from trainer.inputs.views import evaluation_view
from trainer.models.settings import BackboneSettings


def ensure_writable(key: str, folder: Path) -> None:
    try:
        folder.mkdir(parents=True, exist_ok=True)
        tempfile.TemporaryFile(dir=folder).close()
    except OSError as error:
        raise InputError(f"Cannot write to {folder}: {error.strerror}. Set {key} to another folder.") from None


def own_folder(config: Config, name: str) -> Path:
    """A folder in `output.dir` that is never read as data, even if it lies among the data."""
    folder = Path(config.output.dir, name).absolute()
    is_among_data = config.data.path and folder.resolve().is_relative_to(Path(config.data.path).resolve())
    if is_among_data and folder.exists() and not (folder / NOT_DATA).exists():
        raise InputError(f"{folder} is part of the data, and results would go there. Set output.dir to another folder.")
    ensure_writable("output.dir", folder)
    (folder / NOT_DATA).touch()
    return folder


def read_data(
    data: DataSettings, cache: CacheSettings, display: Display, trials: Sequence[Settings] = (), keeper: Keeper = afresh
) -> Dataset:
    """One decode of each image serves the resolutions of all these trials."""
    ensure_writable("cache.dir", cache.open().root)
    views = list(dict.fromkeys(map(evaluation_view, trials))) if cache.share else []
    return load_dataset(data, cache.open(), display.progress, views, keeper)


def read_and_keep_splits(config: Config, display: Display, trials: Sequence[Settings] = ()) -> Dataset:
    """As a sweep has it: an image that `output.dir` has seen keeps its split, and the others are entered there."""
    keeper = partial(splits.keeping_splits, config, partial(own_folder, config, splits.FOLDER))
    return read_data(config.data, config.cache, display, trials, keeper)


def _seen_by_ancestor(backbone: BackboneSettings) -> Seen | None:
    if not (file := backbone.saved_model):
        return None
    if not (seen := Seen.read(file.parent)) and not backbone.assume_unseen:
        raise InputError(
            f"{file} has no record of the images that it has seen, on which scores would run high. Give its sweep's "
            f"model, or copy {SEEN_FILE} from there. If it has seen none of this data, add backbone.assume_unseen=true."
        )
    return seen


def prepare(plan: Plan, display: Display) -> Dataset:
    config = plan.config
    trials = [settings for point in plan.probes if (settings := plan.settle(point)[0])]
    records = [
        seen for backbone in {own.backbone for own in (config, *trials)} if (seen := _seen_by_ancestor(backbone))
    ]
    dataset = read_and_keep_splits(config, display, () if plan.is_budgeted else trials)
    if records:
        dataset = beyond(dataset, reduce(or_, records))
    print_short(dataset, display.console)
    if "top5_accuracy" in config.objective and len(dataset.classes) <= 5:
        raise InputError(f"With {len(dataset.classes)} classes, top5_accuracy is always 1. Choose another objective.")
    for weights in {settings.train.class_weights for settings in trials}:
        class_weights(weights, dataset.labels(TRAIN), dataset.classes)
    from trainer.models.weights.conventions import architecture_of
    from trainer.models.weights.hub import weights_file

    for backbone in dict.fromkeys(own.backbone for settings in trials for own in settings.members_and_teachers):
        weights_file(backbone)
        if not backbone.factory:
            architecture_of(backbone)
    for name in ("sweeps", "artifacts"):
        own_folder(config, name)
    return dataset
