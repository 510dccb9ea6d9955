"""FP16 graphs on a CPU, which computes in FP32 and so would hide an overflow.

This runs whenever a CPU loads such a graph, so it avoids onnx-ir, which is slow to import.
"""

import numpy as np
import onnx
from onnx import TensorProto, helper, numpy_helper

_FLOAT, _HALF = TensorProto.FLOAT, TensorProto.FLOAT16

_EXACT = frozenset(
    """Concat DequantizeLinear Expand Flatten Gather MaxPool Relu Reshape Slice Split Squeeze
    Transpose Unsqueeze""".split()  # noqa: SIM905
)
"""These only move values; TensorRT fuses a `DequantizeLinear` and never stores its result."""


def force_rounding(model: onnx.ModelProto) -> onnx.ModelProto:
    """An FP32 model that rounds the result of every FP16 node to FP16, as a GPU does."""
    typed = onnx.shape_inference.infer_shapes(model).graph
    values = (*typed.value_info, *typed.output)
    halves = {value.name for value in values if value.type.tensor_type.elem_type == _HALF}
    wide, nodes = widen(model), []
    for node in wide.graph.node:
        nodes.append(node)
        for index, name in enumerate(node.output):
            if name in halves and node.op_type not in _EXACT:
                node.output[index] = f"{name}/exact"
                nodes.append(
                    helper.make_node("Cast", [f"{name}/exact"], [f"{name}/half"], to=_HALF)
                )
                nodes.append(helper.make_node("Cast", [f"{name}/half"], [name], to=_FLOAT))
    wide.graph.ClearField("node")
    wide.graph.node.extend(nodes)
    return wide


def widen(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model with every FP16 tensor in FP32, under the same name."""
    wide = onnx.ModelProto()
    wide.CopyFrom(model)
    graph = wide.graph
    graph.ClearField("value_info")
    attributes = [item for node in graph.node for item in node.attribute]
    for item in attributes:
        if item.name in ("to", "dtype") and item.i == _HALF:
            item.i = _FLOAT
    for tensor in (*graph.initializer, *(item.t for item in attributes)):
        if tensor.data_type == _HALF:
            array = numpy_helper.to_array(tensor).astype(np.float32)
            tensor.data_type, tensor.raw_data = _FLOAT, array.tobytes()
            tensor.ClearField("int32_data")
    for end in (*graph.input, *graph.output):
        if end.type.tensor_type.elem_type == _HALF:
            end.type.tensor_type.elem_type = _FLOAT
    return wide
