"""`backbone.weights=` of a model that a sweep saved: from what users call it to its file, and to what it is made of."""

from pathlib import Path
from typing import Any, NamedTuple

from sweeps.config.settings import OutputSettings, Places
from sweeps.saved_models.finding import find_model, original_of
from sweeps.store.folder import sweeps_root
from sweeps.store.references import find_trial, split_reference
from sweeps.tracking.relocation import moved_along
from trainer.errors import InputError
from trainer.export.model_files import MODEL_CARD, StoredModel
from trainer.export.seen import Seen
from trainer.models.settings import ARCHITECTURE_FIELDS, MODEL_SUFFIX
from trainer.progress import silent


class Ancestor(NamedTuple):
    file: Path
    backbone: dict[str, Any]
    """The settings that build its first one. Empty for a model of the first release that has left its sweep."""
    head: dict[str, Any]
    """Likewise, and also empty if it reads several backbones."""


def find_ancestor(given: str, output_dir: str) -> Ancestor | None:
    """None for what names no saved model."""
    places, path = Places(output=OutputSettings(dir=output_dir)), Path(given).expanduser()
    sweeps = [folder.name for folder in sweeps_root(places).glob("*")]
    name = split_reference(given, places)[0]
    is_file = path.suffix == MODEL_SUFFIX or path.name == MODEL_CARD
    if not (path.is_dir() or (is_file and path.exists()) or (name.partition("/")[0] in sweeps and not path.is_file())):
        return None
    with find_model(given, places, silent) as found:
        model = found.model
    if len(model.members) > 1:
        member = model.members[0].file.parent
        raise InputError(f"backbone.weights={given} is an ensemble. Name one of its members, such as {member}")
    if not Seen.by(model):
        model = original_of(model, places) or model
    return _described(model)


def _described(model: StoredModel) -> Ancestor:
    """The card names no file of the user's, and that of the first release no settings. The sweep knows both."""
    file, card = model.members[0].file.absolute(), model.card
    backbone, head = card.get("backbone", {}), {} if card.get("joined") else card.get("head", {})
    if (sweep := file.parent.parent).joinpath("sweep.json").exists() and sweep.parent.name == "sweeps":
        places = Places(output=OutputSettings(dir=str(sweep.parents[1])))
        number = card.get("trial", card.get("refit", {}).get("trial"))
        settings = find_trial(places, sweep.name + ("" if number is None else f":{number}")).trial.typed_settings()
        backbone = moved_along(
            settings.backbone.model_dump(include={"factory", *ARCHITECTURE_FIELDS}), places.output.dir
        )
        head = {} if settings.backbone.joined else settings.built_head.model_dump()
    return Ancestor(file, backbone, head)
