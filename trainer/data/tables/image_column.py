"""Which column names or holds the images."""

from trainer.data.formats.table import SAMPLE_ROWS, Table
from trainer.data.listing import argument
from trainer.data.settings import DataSettings
from trainer.data.storage.files import has_image_suffix
from trainer.data.tables.headings import IMAGE_HEADINGS, absent, are_numbers, lookup, plain, undecided
from trainer.data.tables.image_finder import ImageFinder
from trainer.errors import InputError
from trainer.text import some


def image_column(table: Table, finder: ImageFinder, settings: DataSettings) -> str:
    columns = table.columns
    if wanted := settings.image_column:
        if heading := lookup(wanted, columns):
            return heading
        raise absent("image_column", wanted, columns, table.name)
    if table.embedded:
        held = [heading for heading in table.embedded if plain(heading) in IMAGE_HEADINGS] or list(table.embedded)
        if len(held) > 1:
            raise undecided("image_column", held, columns, table.name)
        return held[0]
    step = len(table.lines) // SAMPLE_ROWS + 1
    found = {heading: [tuple(finder.find(cell)) for cell in cells[::step]] for heading, cells in columns.items()}
    reach = {heading: len(set(names) - {()}) for heading, names in found.items()}
    able = [heading for heading in found if 2 * reach[heading] > max(reach.values())]
    usual = [heading for heading in found if reach[heading] and plain(heading) in IMAGE_HEADINGS]
    spelled_out = [heading for heading in able if not all(cell.isdigit() for cell in columns[heading] if cell)]
    best = usual or spelled_out or [heading for heading in able if plain(heading) == "id"] or able
    if best and not usual and are_numbers(columns[best[0]]):
        _refuse_numbers_beside_names(table, best[0], finder, step)
    # Of a path and a bare name that mean the same images, the path is the surer.
    best.sort(key=lambda heading: sum(len(names) != 1 for names in found[heading]))
    pairs = [pair for other in best[1:] for pair in zip(found[best[0]], found[other], strict=True)]
    if not best or any(one and other and set(one).isdisjoint(other) for one, other in pairs):
        raise undecided("image_column", best, columns, table.name)
    return best[0]


def _refuse_numbers_beside_names(table: Table, numbers: str, finder: ImageFinder, step: int) -> None:
    """Where images are named by number, any column of numbers finds some."""
    for heading, cells in table.columns.items():
        named = [cell for cell in cells[::step] if cell]
        if named and (plain(heading) in IMAGE_HEADINGS or 2 * sum(map(has_image_suffix, named)) > len(named)):
            raise InputError(
                f"The column {heading} of {table.name} names files such as {named[0]}, but the images are "
                f"{some(sorted(finder.images), 2)}. Correct the names, or set data.images to their folder. Only if "
                f"each file is named by its row's {numbers}, set {argument('image_column', numbers)} instead."
            )
