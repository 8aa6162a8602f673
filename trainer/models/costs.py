"""What a model costs per image, found from shapes alone."""

import math
from dataclasses import astuple, dataclass
from typing import Any

import keras
from keras import layers

from trainer.models.rewire import replay

_STATISTICS = {"moving_mean", "moving_variance", "mean", "variance", "count"}


@dataclass(frozen=True)
class Costs:
    parameters: int
    """Weights that training can change, frozen or not. Normalisation statistics are not among them."""
    flops: int
    """Multiply-adds of convolutions and matrix products, as the EfficientNet paper counts them."""
    activations: int
    """The elements of every layer's output, summed."""


def measure_operations(model: keras.Model, resolution: int) -> dict[keras.Operation, Costs]:
    """The costs of each of a functional model's operations, for one square image."""
    costs: dict[keras.Operation, Costs] = {}

    def infer(operation: keras.Operation, *args: Any, **kwargs: Any) -> Any:
        if isinstance(operation, keras.Sequential | keras.Function):
            return replay(operation, args[0], infer)
        if isinstance(operation, layers.EinsumDense):
            # The layer's own inference leaves open every length that was open when it was built.
            outputs = keras.ops.einsum(operation.equation, args[0], keras.KerasTensor(operation.kernel.shape))
        else:
            outputs = operation.compute_output_spec(*args, **kwargs)
        inputs = [value.shape for value in keras.tree.flatten((args, kwargs)) if isinstance(value, keras.KerasTensor)]
        sizes = [_size(output.shape) for output in keras.tree.flatten(outputs)]
        weights = [weight for weight in getattr(operation, "weights", ()) if weight.name not in _STATISTICS]
        earlier = costs.get(operation, Costs(0, 0, 0))
        costs[operation] = Costs(
            sum(_size(weight.shape) for weight in weights),
            earlier.flops + _multiply_adds(operation, inputs, sizes[0]),
            earlier.activations + sum(sizes),
        )
        return outputs

    image = model.inputs[0]
    replay(model, keras.KerasTensor((1, resolution, resolution, image.shape[-1]), image.dtype), infer)
    return costs


def measure(model: keras.Model, resolution: int) -> Costs:
    return Costs(*map(sum, zip(*map(astuple, measure_operations(model, resolution).values()), strict=True)))


def _multiply_adds(operation: keras.Operation, inputs: list[tuple[int, ...]], output_size: int) -> int:
    match operation:
        case layers.DepthwiseConv2D():
            return output_size * _size(operation.kernel_size)
        case layers.Conv1D() | layers.Conv2D() | layers.Dense():
            return output_size * _size(operation.kernel.shape[:-1])
        case layers.SeparableConv2D():
            per_position = _size(operation.depthwise_kernel.shape) + _size(operation.pointwise_kernel.shape)
            return output_size // operation.filters * per_position
        case layers.Conv2DTranspose():
            return _size(inputs[0]) * _size(operation.kernel.shape[:-1])
        case layers.EinsumDense():
            return output_size * _contracted(operation.equation, [inputs[0], operation.kernel.shape])
        case layers.Dot():
            axis = operation.axes if isinstance(operation.axes, int) else operation.axes[0]
            return output_size * inputs[0][axis]
        case layers.MultiHeadAttention():
            return _attention(operation, query=inputs[0], value=inputs[1])
    # Keras does not export the classes behind keras.ops.
    match type(operation).__name__:
        case "Matmul":
            return output_size * inputs[0][-1]
        case "Einsum":
            return output_size * _contracted(operation.subscripts, inputs)
    return 0


def _contracted(equation: str, shapes: list[tuple[int, ...]]) -> int:
    """How many products an einsum adds up for each element of its result."""
    operands, _, result = equation.replace(" ", "").partition("->")
    lengths: dict[str, int] = {}
    for letters, shape in zip(operands.split(","), shapes, strict=False):
        leading, _, trailing = letters.partition("...")
        lengths.update(zip(leading, shape, strict=False))
        lengths.update(zip(reversed(trailing), reversed(shape), strict=False))
    return math.prod(length for letter, length in lengths.items() if letter not in result)


def _attention(layer: keras.Layer, query: tuple[int, ...], value: tuple[int, ...]) -> int:
    queries, values = _size(query[:-1]), _size(value[:-1])
    per_query = _size(layer.query_dense.kernel.shape) + _size(layer.output_dense.kernel.shape)
    per_value = _size(layer.key_dense.kernel.shape) + _size(layer.value_dense.kernel.shape)
    per_pair = layer.num_heads * (layer.key_dim + layer.value_dim)
    return queries * per_query + values * per_value + queries * values * per_pair


def _size(shape: tuple[int | None, ...]) -> int:
    """A length that shape inference leaves open, such as the batch's, counts as one."""
    return math.prod(length or 1 for length in shape)
