"""An INT8 graph as the Q/DQ pairs that OpenVINO fuses into its fastest kernels."""

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.edit import (
    constant,
    initializer,
    key,
    new_node,
    operands,
    producer,
    serialise,
    sizes,
    source,
    with_shapes,
)
from edgebio.graph.precision.integer import activation_grid, weight_levels
from edgebio.graph.precision.rounding import widen

_FEW_CHANNELS = 4
"""An integer kernel sums four channels at a time. With fewer, as in a depthwise convolution or a
network's first one, float is both faster and more exact."""


def unsigned_pairs(model: onnx.ModelProto) -> onnx.ModelProto:
    """The result of `to_int8` with uint8 activations, 7-bit weights, and FP32 for the rest."""
    parsed = with_shapes(widen(model))
    for node in list(parsed.graph):
        if node.op_type == "QuantizeLinear" and constant(node.inputs[0]) is None:
            _to_unsigned(node)
        elif node.op_type in ("Conv", "Gemm", "MatMul") and (pair := _pair(node.inputs[1])):
            if node.op_type == "Conv" and sizes(operands(node)[1])[1] < _FEW_CHANNELS:
                for index in range(2):
                    unrounded = source(node.inputs[index], "DequantizeLinear", "QuantizeLinear")
                    node.replace_input_with(index, unrounded)
            else:
                _round_weight(node, pair)
    return serialise(parsed)


def _pair(value: ir.Value | None) -> ir.Node | None:
    """The `QuantizeLinear` of the pair that makes a value."""
    dequantise = producer(value, "DequantizeLinear")
    return producer(dequantise.inputs[0], "QuantizeLinear") if dequantise else None


def _to_unsigned(quantise: ir.Node) -> None:
    signed = not producer(source(quantise.inputs[0], "MaxPool"), "Relu")
    step, zero = activation_grid(float(_array(quantise, 1)), signed=signed)
    grid = initializer(f"{key(quantise)}/step", step), initializer(f"{key(quantise)}/origin", zero)
    for node in (quantise, *quantise.outputs[0].consumers()):
        for index, value in enumerate(grid, 1):
            node.replace_input_with(index, value)


def _round_weight(layer: ir.Node, quantise: ir.Node) -> None:
    axis, name = quantise.attributes.get_int("axis", 1), f"{key(layer)}/weight"
    levels, scales = weight_levels(_array(quantise, 0), _array(quantise, 1), axis)
    if axis == 0 and layer.op_type == "Gemm" and (features := _flattened(layer)):
        levels = levels.reshape(-1, *features)
        layer = _as_convolution(layer)
    parts = initializer(f"{name}/levels", levels), initializer(f"{name}/scales", scales)
    layer.prepend(weight := new_node("DequantizeLinear", parts, name, axis=axis))
    layer.replace_input_with(1, weight.outputs[0])


def _flattened(gemm: ir.Node) -> tuple[int, ...] | None:
    """The shape of the one feature map that a plain Gemm alone reads, through a Flatten."""
    quantise = _pair(gemm.inputs[0])
    flatten = producer(quantise.inputs[0], "Flatten") if quantise else None
    if flatten is None or gemm.attributes.get_int("transA"):
        return None
    shape, (rows, _, *bias) = sizes(operands(flatten)[0]), operands(gemm)
    alone = all(len(v.uses()) == 1 and not v.is_graph_output() for v in (rows, *flatten.outputs))
    fits = len(shape) == 4 and shape[0] == 1 and sizes(rows)[0] == 1
    by_output = all(sizes(value) == sizes(gemm.outputs[0])[1:] for value in bias)
    return shape[1:] if alone and fits and by_output else None


def _as_convolution(gemm: ir.Node) -> ir.Node:
    """Over the whole map, which OpenVINO runs several times faster than the same Gemm."""
    quantise = _pair(gemm.inputs[0])
    assert quantise
    quantise.replace_input_with(0, source(quantise.inputs[0], "Flatten"))
    convolution = new_node("Conv", gemm.inputs, f"{key(gemm)}/map")
    gemm.append([convolution, flatten := new_node("Flatten", convolution.outputs, key(gemm))])
    gemm.outputs[0].replace_all_uses_with(flatten.outputs[0], replace_graph_outputs=True)
    flatten.outputs[0].type, flatten.outputs[0].shape = gemm.outputs[0].type, gemm.outputs[0].shape
    return convolution


def _array(node: ir.Node, index: int) -> Array:
    return np.asarray(constant(node.inputs[index]))
