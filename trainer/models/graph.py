"""Runs a stretch of a flat Keras model, so that one model in memory serves every cut."""

from collections import Counter
from collections.abc import Callable, Sequence
from typing import Any

import keras
import numpy as np
from keras import layers, ops

from trainer.backend import backend
from trainer.backend.base import Tensor, Variable

Operation = Any
Call = Callable[..., Tensor]
"""Runs one operation: called with it and its arguments."""


def _node(operation: Operation) -> Any:
    return operation._inbound_nodes[0]


def run(operations: Sequence[Operation], source: keras.KerasTensor, value: Tensor, call: Call) -> Tensor:
    """Feed `value` in place of `source` through `operations`, which are in order and depend on nothing else."""
    values = {id(source): value}
    for operation in operations:
        node = _node(operation)
        arguments, keywords = node.arguments.fill_in(values)
        value = call(operation, *arguments, **keywords)
        values.update(zip(map(id, node.outputs), keras.tree.flatten(value), strict=True))
    return value


def variables(operations: Sequence[Operation]) -> list[Variable]:
    """Weights, statistics and the state of random generators."""
    return [variable for operation in operations for variable in getattr(operation, "variables", ())]


def as_built(*, training: bool, frozen_statistics: bool = False) -> Call:
    """Each layer runs with its variables, in the mode asked for, whatever the model's own graph says."""

    def call(operation: Operation, *arguments: Any, **keywords: Any) -> Tensor:
        # A GPU has no deterministic gradient for fused batch norm with fixed statistics, so that keeps Keras's form.
        is_fixed = training and frozen_statistics and isinstance(operation, layers.BatchNormalization)
        if arguments and not is_fixed and (output := backend.run_layer(operation, arguments[0], training)) is not None:
            return output
        if getattr(operation, "_call_has_training_arg", False):
            keywords["training"] = training and not is_fixed
        return operation(*arguments, **keywords)

    return call


def _is_plain_convolution(operation: Operation) -> bool:
    return type(operation) in (layers.Conv2D, layers.DepthwiseConv2D)


def _activate(activation: Callable, tensor: Tensor) -> Tensor:
    # Spelled out, the framework fuses it into the convolution; its own silu carries a custom gradient that bars this.
    return tensor * ops.sigmoid(tensor) if activation is keras.activations.silu else activation(tensor)


def _fold(convolution: Operation, norm: Operation | None) -> tuple[np.ndarray, np.ndarray]:
    """The kernel and bias of one convolution that does the work of both layers."""
    kernel = convolution.kernel.numpy()
    is_depthwise = isinstance(convolution, layers.DepthwiseConv2D)
    output_shape = kernel.shape[2:] if is_depthwise else kernel.shape[3:]
    bias = convolution.bias.numpy() if convolution.use_bias else np.zeros(np.prod(output_shape), np.float32)
    if norm is not None:
        scale = (norm.gamma.numpy() if norm.scale else 1) / np.sqrt(norm.moving_variance.numpy() + norm.epsilon)
        kernel = kernel * scale.reshape(output_shape)
        bias = (bias - norm.moving_mean.numpy()) * scale + (norm.beta.numpy() if norm.center else 0)
    return kernel.astype(convolution.compute_dtype), bias.astype(convolution.compute_dtype)


def folded(operations: Sequence[Operation]) -> Call:
    """Inference with today's weights as constants, and each batch norm folded into the convolution before it."""
    readers = Counter(id(tensor) for operation in operations for tensor in _node(operation).input_tensors)
    norms = {
        id(operation.input): operation
        for operation in operations
        if type(operation) is layers.BatchNormalization
        and operation.axis in (-1, 3)
        and readers[id(operation.input)] == 1
    }
    constants, absorbed = {}, set()
    for convolution in filter(_is_plain_convolution, operations):
        norm = norms.get(id(convolution.output)) if convolution.activation is keras.activations.linear else None
        constants[convolution] = _fold(convolution, norm)
        absorbed.add(norm)
    unchanged = as_built(training=False)

    def call(operation: Operation, *arguments: Any, **keywords: Any) -> Tensor:
        if operation in absorbed or isinstance(operation, layers.Dropout):
            return arguments[0]
        if operation not in constants:
            return unchanged(operation, *arguments, **keywords)
        kernel, bias = map(ops.convert_to_tensor, constants[operation])
        convolve = ops.depthwise_conv if isinstance(operation, layers.DepthwiseConv2D) else ops.conv
        tensor = convolve(
            ops.cast(arguments[0], operation.compute_dtype),
            kernel,
            strides=operation.strides,
            padding=operation.padding,
            dilation_rate=operation.dilation_rate,
        )
        return _activate(operation.activation, backend.add_bias(tensor, bias))

    return call
