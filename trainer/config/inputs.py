"""How images reach the network: their size, their batches and their augmentation."""

from typing import Literal

from pydantic import Field

from trainer.config.base import Section
from trainer.models.settings import MAX_RESOLUTION


class InputSettings(Section):
    resolution: int = Field(224, ge=16, le=MAX_RESOLUTION)
    """The side of the square that images are resized to, in pixels. Built-in backbones need 32 or more."""
    batch_size: int = Field(32, ge=1, le=65_536)
    """Images per optimiser update."""
    micro_batch_size: int | None = Field(None, ge=1)
    """The most images in memory at once; a larger batch accumulates gradients. It is set when memory runs out."""
    resize: Literal["stretch", "crop", "pad"] = "stretch"
    """How an image becomes square."""
    crop_fraction: float = Field(1, ge=0.25, le=1)
    """With `resize=crop`, the share of the short side that the crop covers."""
    early_epochs: int = Field(0, ge=0)
    """Run this many first epochs at a lower resolution, as a cheap first rung. None of them is kept as the best."""
    early_scale: float = Field(0.6, gt=0, le=1)
    """The resolution of those epochs, as a share of the one that the backbone sees later."""

    @property
    def images_at_once(self) -> int:
        return min(self.batch_size, self.micro_batch_size or self.batch_size)

    @property
    def accumulates(self) -> bool:
        return self.images_at_once < self.batch_size


class AugmentSettings(Section):
    rotation: float = Field(0, ge=0, le=0.5)
    """Rotate by up to this share of a full turn, either way. 0.5 is any rotation."""
    zoom: float = Field(0, ge=0, lt=1)
    """Zoom in or out by up to this share."""
    contrast: float = Field(0, ge=0, le=1)
    """Raise or lower the contrast by up to this share."""
    brightness: float = Field(0, ge=0, lt=1)
    """Raise or lower the brightness by up to this share."""
    saturation: float = Field(0, ge=0, le=1)
    """Raise or lower the saturation by up to this share."""
    hue: float = Field(0, ge=0, le=0.5)
    """Turn the hue by up to this share of the colour wheel, either way."""
    camera: float = Field(0, ge=0, le=1)
    """How far to make a clean scan look like a snapshot: skewed, off-centre, in poor light, blurred and noisy."""
    flip_horizontal: bool = False
    """Mirror half of the images left to right."""
    flip_vertical: bool = False
    """Mirror half of the images top to bottom."""
    random_crop: bool = False
    """Cut the square from anywhere in the image, at the size that `input.crop_fraction` gives."""
    fill: Literal["reflect", "nearest", "constant"] = "reflect"
    """What fills the corners that rotation and zoom uncover. `constant` is black."""
    mixup: float = Field(0, ge=0)
    """Blend pairs of images and their labels, with shares from Beta(mixup, mixup). 0 is off."""
    cutmix: float = Field(0, ge=0)
    """Paste in a square of another image, with an area from Beta(cutmix, cutmix), and mix the labels. 0 is off."""
    function: str | None = None
    """Your own augmentation: `file.py:function` or `package.module:function`, from an image and a generator."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """The share of each label that is spread over all classes."""

    @property
    def warps(self) -> bool:
        return any((self.rotation, self.zoom, self.camera, self.flip_horizontal, self.flip_vertical, self.random_crop))

    @property
    def jitter(self) -> tuple[float, float, float]:
        return self.brightness, self.saturation, self.hue

    @property
    def mixes(self) -> bool:
        return bool(self.mixup or self.cutmix)

    @property
    def changes_pixels(self) -> bool:
        return bool(self.warps or self.contrast or self.mixes or any(self.jitter) or self.function)
