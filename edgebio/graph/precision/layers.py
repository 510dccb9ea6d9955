"""The INT8 allow list: the layers that may be quantised."""

import math
from dataclasses import dataclass

import onnx
import onnx_ir as ir

from edgebio.graph.edit import is_scaled_gemm, key, operands, sizes, with_shapes

_TRANSFORMS = ("/poc/", "/dft/")
"""In the names of nodes whose constant is a Fourier matrix, and not a weight."""


@dataclass(frozen=True)
class Layer:
    """A convolution or matrix product of an activation with a constant weight."""

    name: str
    """Its output."""
    input: str
    axis: int
    """The weight's axis of output channels."""
    multiply_adds: int
    convolution: bool
    skip: tuple[str, str] | None
    """A residual `Add` that follows a convolution, and its other input."""


def quantisable_layers(model: onnx.ModelProto) -> list[Layer]:
    """The layers of a graph, in order."""
    graph, layers = with_shapes(model).graph, []
    depth: dict[ir.Value, int] = {}
    for node in graph:
        deepest = max((depth.get(value, 0) for value in operands(node)), default=0)
        depth.update(dict.fromkeys(node.outputs, deepest + (node.op_type == "Conv")))
    for node in graph:
        axis = _channel_axis(node)
        if axis is None or any(part in (node.name or "") for part in _TRANSFORMS):
            continue
        (source, weight, *_), output = operands(node), node.outputs[0]
        convolution = node.op_type == "Conv"
        # A stack of matrices has one for each group of the activation.
        summed = math.prod(sizes(weight)[0 if convolution else -2 :]) // sizes(weight)[axis]
        work = math.prod(sizes(output)) * summed
        skip = _skip(output, depth) if convolution else None
        layers.append(Layer(key(node), str(source.name), axis, work, convolution, skip))
    return layers


def _channel_axis(node: ir.Node) -> int | None:
    if node.op_type not in ("Conv", "Gemm", "MatMul"):
        return None
    source, *parameters = operands(node)
    if (
        source.is_initializer()
        or not all(value.is_initializer() for value in parameters)
        or source.dtype not in (ir.DataType.FLOAT, ir.DataType.FLOAT16)
    ):
        return None
    if node.op_type == "Conv":
        return 0 if _has_int8_groups(node) else None
    plain = not is_scaled_gemm(node)
    rank = len(sizes(parameters[0]))
    matrices = min(rank, len(sizes(source))) >= 2
    return rank - 1 - node.attributes.get_int("transB", 0) if plain and matrices else None


def _has_int8_groups(convolution: ir.Node) -> bool:
    """TensorRT needs a multiple of four channels in each group (`setNbGroups` in NvInfer.h).

    Depthwise convolutions have INT8 kernels of their own.
    """
    groups = convolution.attributes.get_int("group", 1)
    outputs, inputs = sizes(operands(convolution)[1])[:2]
    each = inputs, outputs // groups
    return groups == 1 or each == (1, 1) or not any(channels % 4 for channels in each)


def _skip(output: ir.Value, depth: dict[ir.Value, int]) -> tuple[str, str] | None:
    """Of the two sides of a residual, the skip is the one with fewer convolutions behind it."""
    if len(output.uses()) != 1 or output.is_graph_output():
        return None
    ((add, index),) = output.uses()
    if add.op_type != "Add" or add.graph is not output.graph:
        return None
    other = operands(add)[1 - index]
    residual = not other.is_initializer() and sizes(other) == sizes(output)
    return (key(add), str(other.name)) if residual and depth.get(other, 0) < depth[output] else None
