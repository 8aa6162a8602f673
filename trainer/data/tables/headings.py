"""The usual headings of columns, and what cells look like."""

import re
from collections.abc import Collection, Sequence

from trainer.errors import InputError
from trainer.text import some

# As `plain` spells them.
IMAGE_HEADINGS = frozenset({
    "image", "images", "img", "file", "filename", "filenames", "fname", "path", "filepath", "filepaths", "photo",
    "imagename", "imagepath", "imagefile", "imagefilename", "imgname", "imgpath", "imageid", "imgid", "picture",
    "imageencoded", "imageraw", "imagebytes", "imagedata", "encoded", "jpeg", "png",
})  # fmt: skip
LABEL_HEADINGS = frozenset({
    "label", "labels", "labelid", "class", "classes", "classid", "classindex", "classlabel", "category", "categoryid",
    "target", "y", "imagelabel", "imageclasslabel",
})  # fmt: skip
NAME_HEADINGS = frozenset({
    "labelname", "labeltext", "classname", "categoryname", "imageclasstext", "species", "breed", "disease", "diagnosis",
})  # fmt: skip
SPLIT_HEADINGS = frozenset({"split", "set", "subset", "dataset", "datasplit", "partition", "phase", "usage", "stage"})
GROUP_HEADINGS = frozenset({"group", "groupid"})
KNOWN_HEADINGS = IMAGE_HEADINGS | LABEL_HEADINGS | NAME_HEADINGS | SPLIT_HEADINGS | GROUP_HEADINGS | {"id"}

YES = frozenset({"1", "1.0", "1,0", "1.00", "true", "yes", "y", "t", "x", "wahr", "vrai", "verdadero"})
NO = frozenset({"0", "0.0", "0,0", "0.00", "false", "no", "n", "f", "", "falsch", "faux", "falso"})


def plain(heading: str) -> str:
    return re.sub(r"[\W_]", "", heading.casefold())


def lookup(wanted: str, headings: Collection[str]) -> str | None:
    """The column of this name, in any letter case."""
    matches = [wanted] if wanted in headings else [heading for heading in headings if plain(heading) == plain(wanted)]
    return matches[0] if len(matches) == 1 else None


def absent(setting: str, wanted: str, headings: Collection[str], where: str) -> InputError:
    return InputError(f"data.{setting}={wanted} is not in {where}, which has: {some(headings, 30)}.")


def undecided(setting: str, candidates: Collection[str], headings: Collection[str], where: str) -> InputError:
    what = setting.removesuffix("_column")
    if candidates:
        return InputError(f"In {where}, {some(candidates, 30)} could each be the {what}. Choose with data.{setting}.")
    return InputError(f"Found no {what} in {where}, which has: {some(headings, 30)}. Name it with data.{setting}.")


def whole_numbers(labels: Sequence[str]) -> list[str]:
    """A column of integers that has a gap is often saved as 1.0, 2.0. With three zeros, 1.000 may be a thousand."""
    if all(re.fullmatch(r"(-?[0-9]+([.,]00?)?)?", label) for label in set(labels)):
        return [label.partition(".")[0].partition(",")[0] for label in labels]
    return list(labels)


def are_numbers(cells: Collection[str]) -> bool:
    return all(re.fullmatch(r"[-0-9.,]*", cell) for cell in set(cells))


def are_flags(cells: Collection[str]) -> bool:
    values = {cell.casefold() for cell in set(cells)}
    return values <= YES | NO and values != {""} and len(values & YES) < 2 + ("1" in values)


def tell_the_same(first: Sequence[str], second: Sequence[str]) -> bool:
    """Whether values correspond one to one."""
    pairs = {pair for pair in zip(first, second, strict=True) if any(pair)}
    return len(pairs) == len({one for one, _ in pairs}) == len({other for _, other in pairs})
