"""A LiteRT file in int8. By the parts of TensorFlow's converter, which as a whole would trace anew for each try."""

import numpy as np
from tensorflow.lite.python import convert, schema_util
from tensorflow.lite.python import schema_py_generated as schema
from tensorflow.lite.python.optimize.calibrator import Calibrator, add_intermediate_tensors
from tensorflow.lite.tools import flatbuffer_utils

from trainer.deploy.rounding import rounded, worth_rounding
from trainer.export.model_files import is_of_the_head

_OPERATORS = schema.BuiltinOperator
_CHANNEL_AXES = {_OPERATORS.CONV_2D: 0, _OPERATORS.FULLY_CONNECTED: 0, _OPERATORS.DEPTHWISE_CONV_2D: 3}
_PER_CHANNEL_DEQUANTIZE = 5
"""The version of the operator."""


def _code(model: schema.ModelT, operator: schema.OperatorT) -> int:
    return schema_util.get_builtin_code_from_operator_code(model.operatorCodes[operator.opcodeIndex])


def with_int8_weights(content: bytes, float_bytes: float) -> bytes:
    """The converter's own form of this also rounds the activations and the smallest kernels, which costs accuracy."""
    model = flatbuffer_utils.read_model_from_bytearray(bytearray(content))
    graph = model.subgraphs[0]
    layers = (own for own in graph.operators if _code(model, own) in _CHANNEL_AXES)
    axes = {int(own.inputs[1]): _CHANNEL_AXES[_code(model, own)] for own in layers}
    floats = (index for index in axes if graph.tensors[index].type == schema.TensorType.FLOAT32)
    stored = {index: data for index in floats if (data := model.buffers[graph.tensors[index].buffer].data) is not None}
    code = schema.OperatorCodeT()
    code.builtinCode = code.deprecatedBuiltinCode = _OPERATORS.DEQUANTIZE
    code.version = _PER_CHANNEL_DEQUANTIZE
    model.operatorCodes.append(code)
    for index in worth_rounding({index: len(data) for index, data in stored.items()}, float_bytes):
        kernel, narrow, widening = graph.tensors[index], schema.TensorT(), schema.OperatorT()
        values, scales = rounded(np.frombuffer(stored[index], np.float32).reshape(kernel.shape), axes[index])
        model.buffers[kernel.buffer].data = values.view(np.uint8).ravel()
        narrow.name, narrow.shape, narrow.type = f"int8_{index}", kernel.shape, schema.TensorType.INT8
        narrow.buffer, kernel.buffer, narrow.quantization = kernel.buffer, 0, schema.QuantizationParametersT()
        narrow.quantization.scale, narrow.quantization.zeroPoint = scales.ravel(), np.zeros(scales.size, np.int64)
        narrow.quantization.quantizedDimension = axes[index]
        widening.opcodeIndex, widening.inputs = len(model.operatorCodes) - 1, [len(graph.tensors)]
        widening.outputs = [index]
        graph.tensors.append(narrow)
        graph.operators.insert(0, widening)
    for tensor in graph.tensors:  # The converter joins the names of all that it has fused, which makes them long.
        tensor.name = tensor.name and tensor.name[:64]
    return bytes(flatbuffer_utils.convert_object_to_bytearray(model))


def with_int8_activations(content: bytes, pixels: np.ndarray, first_share: float) -> bytes:
    """The head stays in float, and so does this share of the operations from the input on."""
    graph = flatbuffer_utils.read_model_from_bytearray(bytearray(content)).subgraphs[0]
    names = [graph.tensors[operator.outputs[0]].name.decode() for operator in graph.operators]
    head = next((place for place, name in enumerate(names) if "head_logits" in name), len(names))
    kept = [*names[: int(first_share * len(names))], *filter(is_of_the_head, names), *names[head:]]
    calibrated = Calibrator(add_intermediate_tensors(content)).calibrate(
        lambda: ([image[None].astype(np.float32)] for image in pixels)
    )
    return convert.mlir_quantize(calibrated, denylisted_nodes=kept)
