"""What the trainer needs of a framework, beyond the Keras API."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any, NamedTuple, Protocol

Tensor = Any
Variable = Any
Update = tuple[Tensor, Variable, Tensor]
"""A gradient, its variable and its learning rate."""


class Spec(NamedTuple):
    """An argument of a compiled function. Open dimensions let one trace serve every batch size and resolution."""

    shape: tuple[int | None, ...]
    dtype: str


class Backend(Protocol):
    gpu: str | None
    """The name of the GPU in use."""
    gpu_has_bfloat16: bool

    def compile(
        self, function: Callable, specs: Sequence[Spec], variables: Sequence[Variable] = (), *, xla: bool = False
    ) -> Callable:
        """A fast form of `function`, which reads and assigns no variables but these."""

    def gradients(
        self, function: Callable[[], tuple[Tensor, Any]], trained: Sequence[Variable], others: Sequence[Variable]
    ) -> tuple[list[Tensor], Any]:
        """The gradients of `function`'s first result by `trained`, and its second. It may assign `others`."""

    def apply(self, optimizer: Any, gradients: Sequence[Tensor], trained: Sequence[Variable]) -> None:
        """One update by a Keras optimiser."""

    def run_layer(self, layer: Any, inputs: Any, training: bool) -> Tensor | None:
        """A layer's output by faster kernels than its own, or None if there are none."""

    def update(self, optimizer: Any, updates: Sequence[Update]) -> None:
        """The arithmetic inside `apply`."""

    def add_bias(self, tensor: Tensor, bias: Tensor) -> Tensor:
        """In the form that the framework fuses into the convolution before it."""

    def profile(self, folder: Path) -> AbstractContextManager:
        """Record a profiler trace."""

    def take_peak_gpu_bytes(self) -> int:
        """The most GPU memory in use, since the last call where the framework can tell."""
