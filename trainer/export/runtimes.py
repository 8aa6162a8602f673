"""Runs a converted model in the runtime of its format, which is imported only then."""

import pkgutil
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path

import numpy as np

from trainer.errors import InputError
from trainer.export.model_files import RUNTIMES, Answer, Member, format_of, unreadable
from trainer.scoring.familiarity import Reference

_OPENERS = {
    "onnx": "trainer.export.onnx_file:open_onnx",
    "litert": "trainer.backend.tensorflow_formats:open_litert",
    "savedmodel": "trainer.backend.tensorflow_formats:open_saved_model",
}
CHUNK = 8
_MOST_ROUNDING_OF_A_SUM = 0.5
"""Quantised probabilities are coarse."""


def open_file(file: Path, threads: int | None = None) -> Callable[[np.ndarray], list[np.ndarray]]:
    return pkgutil.resolve_name(_OPENERS[format_of(file)])(file, threads)


class Converted:
    """It answers like `Logits`, though the file holds its calibration and gives probabilities."""

    def __init__(self, member: Member) -> None:
        self._member, self._format = member, format_of(member.file)
        self.chunk = min(CHUNK, member.micro_batch_size or CHUNK)
        with self._explained():
            self._run = open_file(member.file)
        self.classes: int = self.outputs(np.zeros((1, member.view.size, member.view.size, 3)))[0].shape[-1]

    @contextmanager
    def _explained(self) -> Iterator[None]:
        file, runtime = self._member.file, RUNTIMES[self._format]
        try:
            yield
        except (InputError, MemoryError):
            raise
        except ImportError as error:
            raise InputError(f"Running {file} needs {runtime}. Install {error.name}.") from error
        except Exception as error:  # Each runtime fails with types of its own.
            raise unreadable(file, error) from error

    def outputs(self, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray | None]:
        """The probabilities, and the excess if the file has it. Runtimes order them as they like."""
        starts = range(0, len(pixels), self.chunk)
        with self._explained():
            chunks = [self._run(pixels[at : at + self.chunk].astype(np.float32)) for at in starts]
            outputs = (np.concatenate(parts) for parts in zip(*chunks, strict=True) if np.ndim(parts[0]))
            by_rank = {own.ndim: own for own in reversed(list(outputs))}
        found = by_rank.get(2)
        if found is None or (found < 0).any() or (abs(found.sum(1) - 1) > _MOST_ROUNDING_OF_A_SUM).any():
            raise InputError(f"{self._member.file} gives no probabilities of classes. Export the model again.")
        return found, by_rank.get(1) if self._member.gives_excess else None

    def answer(self, pixels: np.ndarray, reference: Reference | None) -> Answer:
        """The reference is inside the file, or of no use to it."""
        probabilities, excess = self.outputs(pixels)
        logits = np.log(np.maximum(probabilities, np.finfo(np.float32).tiny)) * np.float32(self._member.temperature)
        return Answer(logits, excess)
