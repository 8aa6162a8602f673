"""A level of folders above the classes: batches of one set, or several renderings of it."""

from collections import defaultdict

from trainer.data.listing import Source, argument
from trainer.data.naming.folder_names import are_batches, names_original, names_rendering
from trainer.data.storage.files import stem
from trainer.errors import InputError
from trainer.text import some

Folder = tuple[str, ...]


def without_second_copy(folders: dict[str, Folder], source: Source, notes: list[str]) -> dict[str, Folder]:
    """Hubs often ship a set once more in a folder of its own, which would else be a class."""
    least: dict[str, int] = {}
    for path in filter(None, folders.values()):
        least[path[0]] = min(least.get(path[0], len(path)), len(path))
    shallowest = min(least.values(), default=0)
    deeper = {top for top in least if least[top] > shallowest}
    if source.settings.keeps_all or not deeper:
        return folders
    files = defaultdict(set)
    for name, blob in source.images.items():
        folder, _, file = name.rpartition("/")
        if parts := folders.get(folder):
            files[parts[0] if parts[0] in deeper else ""].add((parts[-1], file, blob.length))
    if copies := sorted(top for top in deeper if files[top] <= files[""] and len({own[0] for own in files[top]}) > 1):
        notes.append(f"{some(copies)} holds the class folders once more and is left out; data.exclude=none keeps it.")
    return {name: parts for name, parts in folders.items() if not parts or parts[0] not in copies}


def below_top_level(folders: dict[str, Folder], source: Source, notes: list[str]) -> dict[str, Folder] | None:
    """The folders that remain and their paths without the top level, or None if that level is the classes."""
    children = defaultdict(set)
    for parts in folders.values():
        if parts:
            children[parts[0]].add(parts[1] if parts[1:] else "")
    tops = sorted(children)
    if source.settings.keeps_all or source.settings.class_depth > 1 or len(tops) < 2:
        return None
    shared = set.intersection(*children.values()) - {""}
    if len(shared) < 2 or 2 * len(shared) <= max(map(len, children.values())) or are_batches(shared):
        return None
    if all(map(names_rendering, shared)):
        return None
    are_cases = shared == {"0", "1"} and len(tops) >= 10 and all(top.isdigit() and len(top) > 3 for top in tops)
    if are_batches(tops) or are_cases:
        notes.append(
            f"{some(tops, 3)} are taken as batches of the classes in them; data.exclude=none makes them classes."
        )
        return {name: parts[1:] for name, parts in folders.items()}
    originals = [top for top in tops if names_original(top)]
    are_named = all(names_rendering(top) or top in originals for top in tops)
    if not are_named and not _hold_the_same_files(folders, tops, source):
        return None
    kept = (originals or tops)[0]
    others = [top for top in tops if top != kept]
    if len(originals) != 1:
        raise InputError(
            f"In {source.location}, {some(tops)} each hold the folders {some(sorted(shared), 3)}, and seem to be "
            f"renderings of one set. Keep one, as {argument('exclude', others)} does, or set data.exclude=none if "
            "they are the classes."
        )
    notes.append(
        f"{some(others)} show the classes of {kept} again and are left out. To read another, leave the rest out with "
        "data.exclude; data.exclude=none makes them the classes."
    )
    return {name: parts[1:] for name, parts in folders.items() if parts[:1] == (kept,)}


def _hold_the_same_files(folders: dict[str, Folder], tops: list[str], source: Source) -> bool:
    """Files that are merely counted, from 1 in each folder, do not show it."""
    files = defaultdict(set)
    for name in source.images:
        if parts := folders.get(name.rpartition("/")[0]):
            files[parts[0]].add((parts[1:], stem(name)))
    first = files[tops[0]]
    are_distinct = len({own for _, own in first}) > 0.9 * len(first)
    return are_distinct and any(len(first & files[top]) > 0.8 * len(first | files[top]) for top in tops[1:])
