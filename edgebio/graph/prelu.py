"""PRelu as ONNX Runtime's CPU kernels like it."""

import math

import onnx
import onnx_ir as ir

from edgebio.graph.edit import Splice, constant, producer, rewrite, static_shape


def prelu_as_convolutions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Write each per-channel PRelu as `a x + (1 - a) relu(x)`, with depthwise 1 x 1 convolutions.

    PRelu has no kernel in the blocked layout that convolutions use, so every layer would leave
    that layout and come back, which takes as long as the convolutions. A model with no such
    PRelu is returned itself.
    """
    if not any(node.op_type == "PRelu" for node in model.graph.node):
        return model
    return rewrite(model, "prelu", _as_convolutions)


def _as_convolutions(splice: Splice) -> list[ir.Value] | None:
    if splice.node.op_type != "PRelu":
        return None
    x, slope = splice.node.inputs[0], constant(splice.node.inputs[1])
    if slope is None or not producer(x, "Conv") or len(static_shape(x) or ()) != 4:
        return None
    if slope.ndim < 3 or not 1 < math.prod(slope.shape) == slope.shape[-3]:
        return None
    a = slope.reshape(-1, 1, 1, 1)
    rest = splice.op("Conv", splice.op("Relu", x), 1 - a, group=len(a))
    return [splice.op("Add", rest, splice.op("Conv", x, a, group=len(a)))]
