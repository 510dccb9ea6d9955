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
    parts = initializer(f"{name}/levels", levels), initializer(f"{name}/scales", scales)
    layer.prepend(weight := new_node("DequantizeLinear", parts, name, axis=axis))
    layer.replace_input_with(1, weight.outputs[0])


def _array(node: ir.Node, index: int) -> Array:
    return np.asarray(constant(node.inputs[index]))
