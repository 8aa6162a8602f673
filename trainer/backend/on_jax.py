"""The seam, on JAX. Variables pass through its pure functions by way of Keras's stateless scope."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

import jax
import keras

from trainer.backend.base import Spec, Tensor, Update, Variable


def _values(variables: Sequence[Variable]) -> list[Tensor]:
    return [variable.value for variable in variables]


def _run_with(variables: Sequence[Variable], values: Sequence[Tensor], function: Callable[[], Any]) -> Any:
    """The function's result and the variables' values after it, had they held `values`."""
    with keras.StatelessScope(list(zip(variables, values, strict=True))) as scope:
        result = function()
    return result, [scope.get_current_value(variable) for variable in variables]


def _assign(variables: Sequence[Variable], values: Sequence[Tensor]) -> None:
    for variable, value in zip(variables, values, strict=True):
        variable.assign(value)


class JaxBackend:
    def __init__(self) -> None:
        self._device = jax.devices()[0]
        self.gpu: str | None = self._device.device_kind if self._device.platform == "gpu" else None
        self.gpu_has_bfloat16 = float(getattr(self._device, "compute_capability", 0)) >= 8 if self.gpu else False

    def compile(
        self, function: Callable, specs: Sequence[Spec], variables: Sequence[Variable] = (), *, xla: bool = False
    ) -> Callable:
        pure = jax.jit(lambda values, *arguments: _run_with(variables, values, lambda: function(*arguments)))

        def call(*arguments: Tensor) -> Any:
            result, values = pure(_values(variables), *arguments)
            _assign(variables, values)
            return result

        return call

    def gradients(
        self, function: Callable[[], tuple[Tensor, Any]], trained: Sequence[Variable], others: Sequence[Variable]
    ) -> tuple[list[Tensor], Any]:
        def pure(values: list[Tensor]) -> tuple[Tensor, Any]:
            (loss, extra), after = _run_with([*trained, *others], [*values, *_values(others)], function)
            return loss, (extra, after[len(trained) :])

        gradients, (extra, after) = jax.grad(pure, has_aux=True)(_values(trained))
        _assign(others, after)
        return gradients, extra

    def apply(self, optimizer: Any, gradients: Sequence[Tensor], trained: Sequence[Variable]) -> None:
        weights, state = optimizer.stateless_apply(_values(optimizer.variables), gradients, _values(trained))
        _assign([*trained, *optimizer.variables], [*weights, *state])

    def run_layer(self, layer: Any, inputs: Any, training: bool) -> Tensor | None:
        return None

    def update(self, optimizer: Any, updates: Sequence[Update]) -> None:
        for update in updates:
            optimizer.update_step(*update)

    def add_bias(self, tensor: Tensor, bias: Tensor) -> Tensor:
        return tensor + bias

    def profile(self, folder: Path) -> AbstractContextManager:
        return jax.profiler.trace(folder)

    def take_peak_gpu_bytes(self) -> int:
        return self._device.memory_stats()["peak_bytes_in_use"]
