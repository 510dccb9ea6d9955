"""Even out the channels between two convolutions, so that one INT8 scale suits them all.

This is cross-layer equalisation (Nagel et al., 2019). A rectifier commutes with a positive factor,
so the first layer can multiply a channel by what the second divides it by.
"""

from collections.abc import Iterator, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.bundle.selftest import Tensors
from edgebio.graph.edit import operands, producer, sizes
from edgebio.graph.precision.activations import channel_peaks
from edgebio.graph.precision.rounding import widen

_MOST_GAIN = 32
"""A channel that is all but silent on the samples may not be so on other inputs."""


def equalise(model: onnx.ModelProto, samples: Sequence[Tensors]) -> onnx.ModelProto:
    """The same function, with the same names and types. No tensor's peak on `samples` rises."""
    parsed = ir.from_proto(model)
    if not (pairs := list(_pairs(parsed.graph))):
        return model
    ranks = {str(operands(second)[0].name): len(sizes(operands(second)[1])) for _, second in pairs}
    for (first, second), peaks in zip(
        pairs, channel_peaks(widen(model), samples, ranks), strict=True
    ):
        weight = operands(second)[1]
        depthwise = sizes(weight)[0] == second.attributes.get_int("group", 1) == len(peaks)
        gains = _gains(peaks, None if depthwise else _values(weight))
        for parameter in operands(first)[1:]:
            _multiply(parameter, gains, 0)
        _multiply(weight, 1 / gains, 0 if depthwise else 1)
    return ir.to_proto(parsed)


def _pairs(graph: ir.Graph) -> Iterator[tuple[ir.Node, ir.Node]]:
    """Convolutions where only the second reads the first, and each has weights of its own."""
    for second in (node for node in graph if node.op_type == "Conv"):
        between = operands(second)[:1]
        if rectifier := producer(between[0], "Relu", "PRelu", "LeakyRelu"):
            between.append(operands(rectifier)[0])
        if not (first := producer(between[-1], "Conv")):
            continue
        parameters = [*operands(first)[1:], operands(second)[1]]
        private = all(len(v.uses()) == 1 and not v.is_graph_output() for v in between + parameters)
        if private and all(value.is_initializer() for value in parameters):
            groups, (outputs, inputs, *_) = (
                second.attributes.get_int("group", 1),
                sizes(parameters[-1]),
            )
            if groups == 1 or (groups, inputs) == (outputs, 1):
                yield first, second


def _gains(peaks: Array, weight: Array | None) -> Array:
    """Each channel's factor. A `weight` that mixes the channels takes on half of their spread.

    That half is SmoothQuant's (Xiao et al., 2023). A depthwise weight has a scale for each channel,
    and so takes all of it at no cost.
    """
    peaks = np.maximum(peaks, 1e-12)
    gains = 1 / peaks
    if weight is not None:
        taps = np.abs(weight).reshape(*weight.shape[:2], -1).max(axis=2)
        shares = taps / taps.max(axis=1, keepdims=True).clip(1e-12)
        gains = np.sqrt(gains * shares.max(axis=0).clip(1e-3))
    gains *= peaks.max() / (peaks * gains).max()
    return gains.clip(1 / _MOST_GAIN, _MOST_GAIN)


def _values(parameter: ir.Value) -> Array:
    return np.asarray(parameter.const_value).astype(np.float32)


def _multiply(parameter: ir.Value, factors: Array, axis: int) -> None:
    values, dtype = _values(parameter), np.asarray(parameter.const_value).dtype
    scaled = values * factors.reshape(-1, *[1] * (values.ndim - axis - 1))
    parameter.const_value = ir.tensor(scaled.astype(dtype), name=parameter.name)
