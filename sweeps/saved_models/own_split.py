"""A split of the data that a model was trained on, as its sweep made it."""

from typing import Any

from sweeps.cli.display import Display
from sweeps.config.settings import Config
from sweeps.run.preparation import read_data
from sweeps.saved_models.derived import data_of, sweep_of
from sweeps.saved_models.finding import seen_by
from sweeps.saved_models.labelled import ALL, match_classes
from sweeps.store.splits import recalling_splits
from trainer.data.listing import SPLITS, Sample
from trainer.errors import InputError
from trainer.export.model_files import StoredModel


class OwnSplit:
    """It stands in for `Labelled`. The data settings are those of the model's sweep, apart from the `typed` ones."""

    def __init__(self, model: StoredModel, split: str, config: Config, typed: dict[str, Any], display: Display) -> None:
        if (folder := sweep_of([model], config)) and folder.state.exported is not None:
            config = config.model_copy(update={"data": data_of(folder, config, typed)})
        elif config.data.path is None:
            raise InputError(f"The model is of no sweep in {config.output.dir}, so name its data with data.path.")
        dataset = read_data(config.data, config.cache, display, keeper=recalling_splits(config))
        dataset = folder.own_data(dataset) if folder else dataset
        items = {name: dataset.items[name] for name in SPLITS}
        seen = seen_by(model, config)
        if seen and not seen.holds([item.digest for own in items.values() for item in own]).any():
            if split == ALL:
                raise InputError(f"The model has seen none of the images in {dataset.location}. Name its own data.")
            raise InputError(
                f"{dataset.location} has no {split} split, and the model has seen none of its images. Leave --split "
                "out to score them all."
            )
        self.samples = [
            Sample(item.name, item.blob, dataset.classes[item.label], name, str(item.cluster))
            for name, own in items.items()
            for item in (own if split in (name, ALL) else ())
        ]
        self.digests = {item.name: item.digest for own in items.values() for item in own}
        if not self.samples:
            raise InputError(f"{dataset.location} has no {split} split, and data.test_fraction makes none.")
        self.location, self.split, self.skipped = dataset.location, split, list(dataset.skipped)
        self.labels, self.notes = match_classes(dataset.classes, model.classes), list(dataset.findings.notes)
        if folder and dataset.fingerprint != folder.state.data["fingerprint"]:
            self.notes.append(f"The data has changed since the sweep {folder.name}, so the scores differ from its own.")
