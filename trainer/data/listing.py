"""What a layout finds: labelled images, before any of them is opened."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from functools import cached_property, lru_cache, wraps
from typing import Any, NamedTuple

from trainer.cache.store import Cache
from trainer.data.settings import DataSettings
from trainer.data.storage.files import Blob, Files, is_image
from trainer.progress import Progress

TRAIN, VALIDATION, TEST = SPLITS = ("train", "validation", "test")

_SPLIT_WORDS = {
    **dict.fromkeys(["train", "training", "trn"], TRAIN),
    **dict.fromkeys(["val", "valid", "validation", "validate", "validating", "dev", "eval", "evaluation"], VALIDATION),
    **dict.fromkeys(["test", "testing", "holdout"], TEST),
}
_FILLER_WORDS = {"set", "data", "dataset", "split", "image", "images", "img", "imgs", "seg"}
SPLIT_WORD = re.compile("|".join(sorted(_SPLIT_WORDS, key=len, reverse=True)), re.IGNORECASE)
_NUMBERED_IN_SPLIT = re.compile(rf"({SPLIT_WORD.pattern})[\W_]?[0-9]", re.IGNORECASE)
_JOINED = re.compile(rf"({SPLIT_WORD.pattern})(list|set|files|images|data|labels|split)")


@dataclass(frozen=True)
class Source:
    """The files that `data.path` leads to."""

    location: str
    files: Files
    settings: DataSettings
    cache: Cache
    progress: Progress
    chosen: str | None = None
    """The one file that `data.path` names, if it names one."""
    folder: str | None = None
    """The local folder that relative paths in a table start from."""
    has_foreign_names: bool = False
    """Whether a tar file has names that are not UTF-8."""
    as_first_release: bool = False
    """Keeps the leaks that that release kept, and spells names and classes as it did."""
    excluded: tuple[str, ...] = ()
    """The images that `data.exclude` took out of the files."""
    memory: dict[Callable, Any] = field(default_factory=dict, init=False, repr=False, compare=False)

    @cached_property
    def images(self) -> Files:
        return {name: blob for name, blob in self.files.items() if is_image(name, blob)}


def remembered[Result](work: Callable[[Source], Result]) -> Callable[[Source], Result]:
    """Once for each source, since a layout is first asked for its evidence and then read."""

    @wraps(work)
    def recall(source: Source) -> Result:
        if work not in source.memory:
            source.memory[work] = work(source)
        return source.memory[work]

    return recall


class Sample(NamedTuple):
    name: str
    blob: Blob
    label: str
    split: str | None = None
    group: str | None = None
    subjects: tuple[tuple[str, str], ...] = ()
    """Whom or what it shows, as pairs of a heading such as `patient_id` and a value."""
    origin: str = ""
    """The name of the file that an embedded image was."""


class Skipped(NamedTuple):
    path: str
    reason: str


class Correction(NamedTuple):
    path: str
    given: str
    label: str
    """Empty for an image that is left out."""


@dataclass
class Listing:
    samples: list[Sample] = field(default_factory=list)
    unreadable: list[Skipped] = field(default_factory=list)
    """Labelled images that are missing or damaged. Too many of them stop the run."""
    unlabelled: list[Skipped] = field(default_factory=list)
    notes: list[str] = field(default_factory=list)
    """Choices that were made for the user, and the settings that change them."""
    class_names: dict[str, str] = field(default_factory=dict)
    """For labels that are ids, the names that the data itself gives."""
    layout: str | None = None
    """The layout that gave the labels, if that is not the one that was read."""
    corrections: list[Correction] = field(default_factory=list)


@lru_cache(maxsize=4096)
def split_named(name: str) -> str | None:
    """The split that a name such as `Training` or `val_set` stands for. A `train station` is none."""
    words = [word for word in _words(name) if word not in _FILLER_WORDS]
    return _SPLIT_WORDS.get(words[0].removesuffix("set")) if len(words) == 1 else None


def splits_among(paths: Iterable[str]) -> dict[str, str]:
    """The splits of neighbours whose names differ only in the split, as `cars_train` and `cars_test` do."""
    families: dict[tuple[str, ...], dict[str, str]] = defaultdict(dict)
    for path in paths:
        parent, _, name = path.rpartition("/")
        words = _words(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", name))
        if len(named := [word for word in words if word in _SPLIT_WORDS]) == 1:
            families[parent, *("" if word in named else word for word in words)][path] = _SPLIT_WORDS[named[0]]
    whole = (family for family in families.values() if {*family.values()} > {TRAIN})
    return {path: split for family in whole for path, split in family.items()}


def folders_above(paths: Iterable[str]) -> set[str]:
    """These folders, and all that hold them."""
    return {"/".join(parts[: end + 1]) for parts in (path.split("/") for path in paths) for end in range(len(parts))}


def split_mentioned(path: str) -> str | None:
    """The split of a file such as `cifar_train-00001.tfrecord`, by its name or else by its nearest folder."""
    for part in reversed(path.split("/")):
        if splits := {_SPLIT_WORDS[word] for word in _words(part) if word in _SPLIT_WORDS}:
            return splits.pop() if len(splits) == 1 else None
    return None


def table_split(path: str) -> str | None:
    """The split of a table such as `TestImages.txt` or `trainlist01.txt`."""
    spaced = re.sub(r"(?<=[a-z])(?=[A-Z])", " ", path).casefold()
    spaced = re.sub(r"eval(?=.?partition)", "", spaced)  # CelebA's list of all three splits
    return split_mentioned(_JOINED.sub(r"\1 \2", spaced))


def with_folder_splits(samples: list[Sample], settings: DataSettings) -> list[Sample]:
    """Where nothing else gives splits, folders such as train and test do, or names such as test_07.jpg."""
    if settings.split_column or settings.split_folders is False or any(sample.split for sample in samples):
        return samples

    paired = splits_among(folders_above({sample.name.rpartition("/")[0] for sample in samples}))

    @lru_cache(maxsize=4096)
    def split_of(folder: str, label: str) -> str | None:
        parent, _, name = folder.rpartition("/")
        own = None if name == label else split_named(name) or paired.get(folder)
        return own or (split_of(parent, label) if parent else None)

    splits = [split_of(sample.name.rpartition("/")[0], sample.label) for sample in samples]
    if not any(splits):
        starts = ((_NUMBERED_IN_SPLIT.match(s.name.rpartition("/")[2]), s.label.casefold()) for s in samples)
        splits = [split_named(m[1]) if m and m[1].casefold() != label else None for m, label in starts]
    if None in splits or TRAIN not in splits or len(set(splits)) == 1:
        return samples
    return [sample._replace(split=split) for sample, split in zip(samples, splits, strict=True)]


def is_number(text: str) -> bool:
    return bool(re.fullmatch(r"-?[0-9]+(\.[0-9]+)?", text))


def argument(setting: str, value: str | list[str]) -> str:
    """A data setting as it can be pasted into a command."""

    def quoted(text: str) -> str:
        return text if re.fullmatch(r"[A-Za-z0-9_./*+-]+", text) else '"' + text.replace('"', '\\"') + '"'

    values = [value] if isinstance(value, str) else value
    text = quoted(values[0]) if len(values) == 1 else f"[{','.join(map(quoted, values))}]"
    return f"data.{setting}={shlex.quote(text)}"


def _words(name: str) -> list[str]:
    return re.findall(r"[^\W\d_]+", name.casefold())
