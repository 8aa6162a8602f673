"""Where the images are and how they are split."""

from pydantic import Field

from trainer.section import Section


class DataSettings(Section):
    path: str | None = None
    """The labelled images. Unset, a generated set of synthetic cards is used."""
    val_fraction: float = Field(0.15, gt=0, lt=1)
    """The share of images for validation, if the data brings no such split."""
    test_fraction: float = Field(0.15, ge=0, lt=1)
    """The share of images for the test, if the data brings no such split."""
    seed: int = Field(0, ge=0)
    """Seeds the splits that are made here. It is apart from `seed`, so that all seeds are judged on one split."""
