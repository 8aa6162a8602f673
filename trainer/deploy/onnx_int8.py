"""An ONNX file in int8."""

import tempfile
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import onnx
from onnx import helper, numpy_helper
from onnxruntime import quantization

from trainer.deploy.rounding import rounded, worth_rounding
from trainer.export.model_files import is_of_the_head

_CHANNEL_AXES = {"Conv": 0, "MatMul": -1}


def with_int8_weights(content: bytes, float_bytes: float) -> bytes:
    """A runtime folds Cast and Mul when it loads the file, where it would run DequantizeLinear for every image."""
    model = onnx.load_from_string(content)
    graph, stored = model.graph, {tensor.name: tensor for tensor in model.graph.initializer}
    layers = (node for node in graph.node if node.op_type in _CHANNEL_AXES and node.input[1] in stored)
    axes = {node.input[1]: _CHANNEL_AXES[node.op_type] for node in layers}
    nodes = []
    for number, name in enumerate(worth_rounding({name: len(stored[name].raw_data) for name in axes}, float_bytes)):
        values, scales = rounded(numpy_helper.to_array(stored[name]), axes[name])
        as_int8, as_float, scale = (f"{part}_{number}" for part in ("int8", "widened", "scale"))
        stored[name].CopyFrom(numpy_helper.from_array(values, as_int8))
        graph.initializer.append(numpy_helper.from_array(scales, scale))
        nodes.append(helper.make_node("Cast", [as_int8], [as_float], to=onnx.TensorProto.FLOAT))
        nodes.append(helper.make_node("Mul", [as_float, scale], [name]))
    for node in reversed(nodes):
        graph.node.insert(0, node)
    return model.SerializeToString()


def with_int8_activations(content: bytes, pixels: np.ndarray, first_share: float) -> bytes:
    """The head stays in float, and so does this share of the operations from the input on."""
    model = onnx.load_from_string(content)
    names = [node.name for node in model.graph.node]
    batches = ({model.graph.input[0].name: image[None].astype(np.float32)} for image in pixels)
    with tempfile.TemporaryDirectory() as scratch:
        source, target = Path(scratch, "float.onnx"), Path(scratch, "int8.onnx")
        source.write_bytes(content)
        quantization.quantize_static(
            source,
            target,
            SimpleNamespace(get_next=lambda: next(batches, None)),
            op_types_to_quantize=[*_CHANNEL_AXES],
            per_channel=True,
            # With signed weights, sums saturate on processors without VNNI, so the answers would depend on the device.
            activation_type=quantization.QuantType.QUInt8,
            weight_type=quantization.QuantType.QUInt8,
            nodes_to_exclude=[*names[: int(first_share * len(names))], *filter(is_of_the_head, names)],
            extra_options={"MatMulConstBOnly": True},
        )
        return target.read_bytes()
