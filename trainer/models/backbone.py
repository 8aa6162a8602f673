"""Builds the backbone that the settings describe."""

import hashlib
import pkgutil
import re
from dataclasses import dataclass, replace
from pathlib import Path

import keras

from trainer.cache import digest
from trainer.models import weights
from trainer.models.hub import weights_file
from trainer.models.registry import BACKBONES, SCALED, Normalisation, Triple
from trainer.models.rewire import Tensor
from trainer.models.settings import KERAS_SUFFIX, BackboneSettings


@dataclass(frozen=True)
class Backbone:
    model: keras.Model
    """Flat and functional, of Keras's own layers. Takes float32 pixels in 0..255 at any size; gives a feature map."""
    block_ends: tuple[str, ...]
    """In order, the layers whose output is all that later layers depend on. The last is the model's output."""
    identity: str
    """A hash of all that decides the model's outputs, apart from the dtype policy."""


def build_backbone(settings: BackboneSettings, *, seed: int, pixel_mean: Triple | None = None) -> Backbone:
    """Build under the global dtype policy. `pixel_mean`, in 0..255, replaces the mean that is subtracted."""
    architecture = BACKBONES[settings.name]
    family = architecture.family
    options = dict(architecture.options)
    if settings.name == SCALED:
        options.update(width=settings.width_factor, depth=settings.depth_factor)
    normalisation = architecture.normalisation
    if pixel_mean is not None:
        normalisation = replace(normalisation, mean=pixel_mean)

    file = weights_file(settings)
    with weights.without_values():
        pixels = keras.Input((None, None, 3), dtype="float32", name="pixels")
        features = pkgutil.resolve_name(family.builder)(_normalise(pixels, normalisation), **options)
        model = keras.Model(pixels, features, name=settings.name)

    if file is None:
        weights.fill_at_random(model, seed)
    elif file.name.endswith(KERAS_SUFFIX) or family.timm_names is None:
        weights.fill_from_keras(model, file)
    else:
        weights.fill_from_timm(model, file, pkgutil.resolve_name(family.timm_names))

    ends = {block[0]: layer.name for layer in model.layers if (block := re.match(family.blocks, layer.name))}
    contents = seed if file is None else _file_hash(file)
    return Backbone(model, tuple(ends.values()), digest(settings.name, options, normalisation, contents))


def _normalise(pixels: Tensor, normalisation: Normalisation) -> Tensor:
    scale = [1 / std for std in normalisation.std]
    offset = [-float(mean) / std for mean, std in zip(normalisation.mean, normalisation.std, strict=True)]
    return keras.layers.Rescaling(scale, offset, dtype="float32", name="normalise")(pixels)


def _file_hash(file: Path) -> str:
    with file.open("rb") as stream:
        return hashlib.file_digest(stream, "sha256").hexdigest()
