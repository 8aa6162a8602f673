"""The files of a saved model. Apart from the rest, so that loading a model needs none of the trainer's libraries."""

import hashlib
import json
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from trainer.data.images.decode import PixelSpec
from trainer.errors import InputError
from trainer.scoring.familiarity import Reference

MODEL_FILE = "model.keras"
MODEL_CARD = "model.json"
SEEN_FILE = "seen.npz"
"""The `marks` of the training and of the validation images."""
REFERENCE_FILE = "familiar.npz"
"""By which unfamiliar images are told. The card has its hash, so that it never serves another model."""
GIVES_EXCESS = "familiar_output"
MODEL_FORMAT = 1
LOGITS = "head_logits"
"""The name of the layer that gives them."""
EXCESS = "excess"
"""That of the layer that tells unfamiliar images in a converted file."""
DELIVERED = "delivered"
"""In the card of a model that was made under a limit: the file that keeps it, and what it was measured at."""
CONVERSIONS = {"savedmodel": "saved_model", "onnx": "model.onnx", "litert": "model.tflite"}
"""The other formats, and their names beside the Keras file."""
RUNTIMES = {"keras": "Keras", "savedmodel": "TensorFlow", "onnx": "ONNX Runtime", "litert": "LiteRT"}
_SUFFIXES = {".keras": "keras", ".onnx": "onnx", ".tflite": "litert"}
_SAVED_MODEL_GRAPH = "saved_model.pb"


def format_of(path: Path) -> str:
    """Empty for what is no network's file."""
    if path.is_dir():
        return "savedmodel" if (path / _SAVED_MODEL_GRAPH).is_file() else ""
    return _SUFFIXES.get(path.suffix.lower(), "")


def is_of_the_head(operation: str) -> bool:
    """By the name that a converter has given it, which holds that of its layer."""
    return "/head_" in operation or f"/{EXCESS}" in operation


def unreadable(file: Path, error: Exception) -> InputError:
    cause = str(error).strip().partition("\n")[0][:200]
    return InputError(f"{file} is damaged, or no model that a sweep saved ({cause}). Restore it.")


class Member(NamedTuple):
    """One network."""

    file: Path
    view: PixelSpec
    temperature: float
    micro_batch_size: int | None
    reference: Reference | None = None
    gives_excess: bool = False
    """Whether its converted files have that as their second output."""


class Answer(NamedTuple):
    """What a model makes of some images."""

    logits: np.ndarray
    excess: np.ndarray | None
    """Above 0 for an unfamiliar image. None from a model that cannot tell."""

    @property
    def familiar(self) -> list[bool | None]:
        return [None] * len(self.logits) if self.excess is None else (self.excess <= 0).tolist()


class Guess(NamedTuple):
    label: str
    confidence: float


@dataclass(frozen=True)
class StoredModel:
    """One network, or an ensemble of several."""

    path: Path
    """What `read_model` finds it by."""
    card: dict[str, Any]
    classes: tuple[str, ...]
    temperature: float
    members: tuple[Member, ...]

    @property
    def runtime(self) -> str:
        return RUNTIMES[format_of(self.members[0].file)]

    @property
    def tells_familiar(self) -> bool:
        """As a Keras file."""
        return any(member.reference for member in self.members)

    def probabilities(self, logits: np.ndarray) -> np.ndarray:
        """Calibrated."""
        return softmax(logits, self.temperature)

    def top(self, logits: np.ndarray, k: int) -> list[list[Guess]]:
        """Each image's likeliest classes. Equal scores rank by class number, as in `Predictions`."""
        best = logits.argmax(1)[:, None] if k == 1 else np.argsort(-logits, 1, kind="stable")[:, :k]
        confidences = np.take_along_axis(self.probabilities(logits), best, 1)
        rows = zip(best.tolist(), confidences.tolist(), strict=True)
        return [[Guess(self.classes[label], share) for label, share in zip(*row, strict=True)] for row in rows]


def softmax(logits: np.ndarray, temperature: float) -> np.ndarray:
    odds = np.exp((logits.astype(np.float64) - logits.max(1, keepdims=True)) / temperature)
    return odds / odds.sum(1, keepdims=True)


def ensemble_logits(logits: Sequence[np.ndarray], members: Sequence[Member]) -> np.ndarray:
    """The mean of the members' calibrated logits, so that one which is too sure of itself has no greater say."""
    return np.mean([own / np.float32(member.temperature) for own, member in zip(logits, members, strict=True)], 0)


def ensemble_answer(answers: Sequence[Answer], members: Sequence[Member]) -> Answer:
    excesses = [answer.excess for answer in answers if answer.excess is not None]
    logits = ensemble_logits([answer.logits for answer in answers], members)
    return Answer(logits, np.mean(excesses, 0) if excesses else None)


def write_reference(folder: Path, reference: Reference | None) -> dict[str, str]:
    """Returns what the card has to say of it."""
    if reference is None:
        return {}
    (folder / REFERENCE_FILE).write_bytes(data := reference.as_bytes())
    return {"familiar": hashlib.sha256(data).hexdigest()}


def _read_reference(file: Path, card: dict[str, Any]) -> Reference | None:
    """The Keras file and its card are a whole model, and may have been copied without it."""
    path = file.absolute().with_name(REFERENCE_FILE)
    is_own = path.is_file() and hashlib.sha256(data := path.read_bytes()).hexdigest() == card.get("familiar")
    return Reference.from_bytes(data) if is_own else None


def marks(digests: Sequence[bytes]) -> np.ndarray:
    """Enough of each image's hash to know it again."""
    return np.frombuffer(b"".join(digest[:8] for digest in digests), "<u8")


def write_card(folder: Path, card: dict[str, Any]) -> None:
    text = json.dumps({"format": MODEL_FORMAT} | card, ensure_ascii=False, indent=1)
    (folder / MODEL_CARD).write_text(text, encoding="utf-8")


def read_model(path: Path) -> StoredModel:
    """The network that is named, in any format. A model's folder or its card stands for the Keras file."""
    if not path.exists():
        raise InputError(f"There is no model at {path}.")
    if path.name in (MODEL_CARD, _SAVED_MODEL_GRAPH) and path.is_file():
        path = path.parent
    if format_of(path):
        file, cards = path, [path.absolute().with_suffix(".json"), path.absolute().with_name(MODEL_CARD)]
    elif path.is_dir():
        file, cards = path / MODEL_FILE, [path / MODEL_CARD]
    else:
        raise InputError(f"{path} is no model. Give a model's folder, a SavedModel, or a {', '.join(_SUFFIXES)} file.")
    if not (found := next(filter(Path.is_file, cards), None)):
        raise InputError(
            f"{path} comes without a {MODEL_CARD}, which holds a model's class names and resize rule. "
            "Give a model that a sweep saved or that `export` wrote, and keep that file beside it."
        )
    try:
        return _from_card(path, file, json.loads(found.read_bytes()))
    except (OSError, ValueError, KeyError, TypeError) as error:
        raise InputError(f"{found} is no model's card, or it is damaged ({error!r}). Restore it.") from None


def _from_card(path: Path, file: Path, card: dict[str, Any]) -> StoredModel:
    if card["format"] > MODEL_FORMAT:
        raise InputError(f"{path} was written by a newer vision-sweeps. Upgrade to use it.")
    temperature = float(card["temperature"])
    if not temperature > 0:
        raise ValueError("the temperature must be positive")
    if "members" in card:
        if file.exists():
            raise InputError(f"The card beside {file} is an ensemble's. Put the file's own card there.")
        folders = [file.parent / name for name in card["members"]]
        if len(folders) < 2 or any(folder.parent != file.parent or folder.name == ".." for folder in folders):
            raise ValueError("the members must be two or more folders beside the card")
        members = tuple(read_model(folder).members[0] for folder in folders)
    elif format_of(file):
        view, reference = PixelSpec(**card["input"]), _read_reference(file, card)
        members = (Member(file, view, temperature, card["micro_batch_size"], reference, bool(card.get(GIVES_EXCESS))),)
    else:
        raise InputError(f"{file} is missing. Restore it, or export the model again.")
    return StoredModel(path, card, tuple(card["classes"]), temperature, members)
