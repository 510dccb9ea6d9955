"""Symmetric INT8 as Q/DQ pairs: a scale for each activation, and for each weight's channel."""

import json
from collections.abc import Collection, Mapping

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.cpu_runtime import int8_runtime
from edgebio.graph.edit import initializer, key, new_node, operands, serialise
from edgebio.graph.precision.integer import CPU_RUNTIME, LEVELS, OUTPUT_LIMITS
from edgebio.graph.precision.layers import Layer


def measured_tensors(layers: Collection[Layer]) -> list[str]:
    """The tensors whose limits `to_int8` takes."""
    names = [layer.input for layer in layers] + [layer.skip[1] for layer in layers if layer.skip]
    return list(dict.fromkeys(names + [layer.name for layer in layers if layer.convolution]))


def to_int8(
    model: onnx.ModelProto, layers: Collection[Layer], limits: Mapping[str, float]
) -> onnx.ModelProto:
    """The graph with Q/DQ on both inputs of `layers`, and on the skip side of their residuals.

    Needs the types in `value_info`, as `to_fp16` leaves them.
    Every tensor keeps its name and type, and a scale has the type of the tensor that it scales.
    """
    parsed = ir.from_proto(model)
    by_name = {layer.name: layer for layer in layers}
    skips = dict(layer.skip for layer in layers if layer.skip)
    pairs: dict[str, ir.Value] = {}

    def quantise(node: ir.Node, index: int, axis: int | None = None) -> None:
        value = operands(node)[index]
        name = str(value.name)
        stem, options = (name, {}) if axis is None else (f"{name}/{axis}", {"axis": axis})
        if stem not in pairs:
            assert value.dtype is not None
            limit = np.array(limits[name]) if axis is None else _channel_peaks(value, axis)
            scale = _scale(limit, value.dtype.numpy())
            zero = np.zeros(scale.shape, np.int8)
            grid = initializer(f"{stem}/scale", scale), initializer(f"{stem}/zero", zero)
            q = new_node("QuantizeLinear", [value, *grid], f"{stem}/q", **options)
            dq = new_node("DequantizeLinear", [*q.outputs, *grid], f"{stem}/dq", **options)
            node.prepend([q, dq])
            pairs[stem] = dq.outputs[0]
        node.replace_input_with(index, pairs[stem])

    for node in list(parsed.graph):
        if layer := by_name.get(key(node)):
            quantise(node, 0)
            quantise(node, 1, layer.axis)
        elif skip := skips.get(key(node)):
            quantise(node, [value.name for value in operands(node)].index(skip))
    outputs = {layer.name: limits[layer.name] for layer in layers if layer.convolution}
    parsed.metadata_props[OUTPUT_LIMITS] = json.dumps(outputs)
    parsed.metadata_props[CPU_RUNTIME] = int8_runtime(model)
    return serialise(parsed)


def _channel_peaks(value: ir.Value, axis: int) -> Array:
    weight = np.asarray(value.const_value)
    others = tuple(index for index in range(weight.ndim) if index != axis)
    return np.abs(weight.astype(np.float32)).max(axis=others)


def _scale(limit: Array, dtype: np.dtype[np.generic]) -> Array:
    """Rounded up, so that the limit never passes `LEVELS`.

    It is never subnormal either: a GPU may flush that to zero, or overflow on its reciprocal.
    """
    least = 2.0**-14 if dtype == np.float16 else 1e-20
    exact = np.maximum(limit / LEVELS, least)
    scale = np.asarray(exact, dtype)
    return np.where(scale < exact, np.nextafter(scale, np.asarray(np.inf, dtype)), scale)
