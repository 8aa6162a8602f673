"""Finds a backbone's weights file, downloading it if need be. Loads no deep-learning framework."""

from pathlib import Path

import huggingface_hub
import huggingface_hub.constants

from trainer.errors import InputError
from trainer.models.registry import BACKBONES
from trainer.models.settings import BackboneSettings

_FILE = "model.safetensors"


def weights_file(settings: BackboneSettings) -> Path | None:
    """The file to load, or None if the weights are random or come from a factory."""
    source = None if settings.factory else BACKBONES[settings.name].weights
    if settings.weights != "imagenet" or source is None:
        return settings.weights_path

    cached = huggingface_hub.try_to_load_from_cache(source.repository, _FILE, revision=source.revision)
    if isinstance(cached, str):
        return Path(cached)
    # The environment variable of this name is read on import, which Keras may have done already.
    huggingface_hub.constants.HF_HUB_DISABLE_TELEMETRY = True
    try:
        return Path(huggingface_hub.hf_hub_download(source.repository, _FILE, revision=source.revision))
    except Exception as error:  # the library lets its HTTP client's and its storage client's errors through
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise InputError(
            f"The ImageNet weights of {settings.name} could not be downloaded: {cause}\n"
            f"Check the connection, or fetch {_FILE} from https://huggingface.co/{source.repository} elsewhere and "
            "set backbone.weights to its path. To train from scratch, set backbone.weights=random."
        ) from error
