"""The ways in which files say which class an image has. To add one, add a module here that is a `Layout`."""

import pkgutil
from collections import Counter
from importlib import import_module
from typing import Protocol, cast

from trainer.data.formats.corrections import correct
from trainer.data.listing import Listing, Skipped, Source
from trainer.data.naming.extras import extras
from trainer.data.naming.patterns import pattern_advice
from trainer.data.storage.files import suffix
from trainer.data.tables.discovery import find_tables, likely_tables
from trainer.errors import InputError, unknown_choice
from trainer.text import some


class Layout(Protocol):
    """One that takes other layouts' evidence into account itself names them in `OVERRULES`."""

    def evidence(self, source: Source) -> str | None:
        """What speaks for this layout, in a few words, or None. It is asked of all data, so it must be quick."""

    def read(self, source: Source) -> Listing: ...


def read_layout(source: Source) -> tuple[str, Listing]:
    """The name of the data's layout, and the labelled images that it finds."""
    layouts = {
        module.name: cast(Layout, import_module(f"{__name__}.{module.name}"))
        for module in pkgutil.iter_modules(__path__)
    }
    name = source.settings.layout
    if name == "auto":
        name = _detect(source, layouts)
    if name not in layouts:
        raise InputError(unknown_choice("data.layout", name, ["auto", *layouts]))
    listing = layouts[name].read(source)
    listing.unlabelled += [Skipped(image, "data.exclude names it") for image in source.excluded]
    if name == "table" or (source.settings.layout == "auto" and name == "folders"):
        listing.notes += find_tables(source).notes
    elif not source.chosen and (tables := likely_tables(source)):
        listing.notes.append(f"With data.layout={name}, no table is read: {some(tables, 3)}.")
    correct(listing, source)
    return listing.layout or name, listing


def _detect(source: Source, layouts: dict[str, Layout]) -> str:
    found = {name: evidence for name, layout in layouts.items() if (evidence := layout.evidence(source))}
    overruled = {other for name in found for other in getattr(layouts[name], "OVERRULES", ())}
    found = {name: evidence for name, evidence in found.items() if name not in overruled}
    if len(found) > 1:
        choices = "; ".join(f"data.layout={name} for {evidence}" for name, evidence in found.items())
        raise InputError(f"{source.location} can be read in more than one way. Choose {choices}.")
    if found:
        return next(iter(found))
    names = [source.chosen] if source.chosen else source.files
    endings = Counter(f".{suffix(name)}" if suffix(name) else "without extension" for name in names)
    held = some(f"{count:,} {ending}" for ending, count in endings.most_common()) or "none"
    advice = pattern_advice(source.images)
    if left_out := extras(source):
        advice += f" {min(left_out)} is left out ({left_out[min(left_out)]}); data.exclude=none keeps such images."
    raise InputError(
        f"Found no labelled images in {source.location} (files: {held}). Point data.path at a folder that holds a "
        f"folder of images for each of two or more classes, at a label table, or at TFRecord files. {advice}".strip()
    )
