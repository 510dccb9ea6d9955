"""Lower DFT and STFT, which a Jetson's TensorRT rejects, to matrix products."""

from math import prod

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.errors import InputError
from edgebio.graph.edit import Splice, operand, rewrite, static_shape
from edgebio.graph.lowering.complex_pairs import slice_pair
from edgebio.graph.lowering.fourier import Signal, resized, transform


def lower_dft(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs float32, static shapes and opset 20. Leaves no DFT or STFT, and names with `/dft/`."""
    return rewrite(model, "dft", _lower)


def _lower(splice: Splice) -> list[ir.Value] | None:
    lower = {"DFT": _dft, "STFT": _stft}.get(splice.node.op_type)
    return [lower(splice)] if lower else None


def _dft(splice: Splice) -> ir.Value:
    node = splice.node
    shape = splice.shape(node.inputs[0])
    inverse, onesided = (bool(node.attributes.get_int(name)) for name in ("inverse", "onesided"))
    axis = splice.setting(2, "axis", -2) % len(shape)
    usual = 2 * (shape[axis] - 1) if inverse and onesided else shape[axis]
    period = splice.setting(1, "dft_length", usual)
    return _along(splice, node.inputs[0], shape, axis, period, inverse, onesided)


def _stft(splice: Splice) -> ir.Value:
    node = splice.node
    batch, length, *last = splice.shape(node.inputs[0])
    # PyTorch leaves out the last axis of a real signal.
    parts, window = prod(last), operand(node, 2)
    period = splice.setting(3, "frame_length", (static_shape(window) or [length])[0])
    starts = np.arange(0, length - period + 1, splice.setting(1, "frame_step", 1))
    signal = splice.op("Reshape", node.inputs[0], [batch, length, parts])
    frames = splice.op("Gather", signal, starts[:, None] + np.arange(period), axis=1)
    if window is not None:
        frames = splice.op("Mul", frames, splice.op("Reshape", window, [period, 1]))
    onesided = bool(node.attributes.get_int("onesided", 1))
    return _along(splice, frames, (batch, len(starts), period, parts), 2, period, False, onesided)


def _along(
    splice: Splice,
    pairs: ir.Value | None,
    shape: tuple[int, ...],
    axis: int,
    period: int,
    inverse: bool,
    onesided: bool,
) -> ir.Value:
    """Transform a tensor whose last axis holds a real value, or a real and an imaginary one."""
    if shape[-1] not in (1, 2) or axis == len(shape) - 1 or period < 1:
        raise InputError(
            f"node {splice.node.name} is not a valid {splice.node.op_type}: length {period} on "
            f"axis {axis} of shape {shape}, whose last size must be 1 or 2. Export the model again"
        )
    assert pairs is not None
    parts = (pairs,) if shape[-1] == 1 else slice_pair(splice, pairs)
    x = Signal(parts, prod(shape[:axis]), shape[axis], prod(shape[axis + 1 : -1]))
    half, to_real = period // 2 + 1, inverse and onesided
    x = resized(splice, x, min(x.length, half if to_real else period))
    gain: Array | float = 1 / period if inverse else 1.0
    if to_real:
        # Each bin stands for its mirror image too, unless it is its own.
        gain = np.where(2 * np.arange(x.length) % period, 2, 1) / period
    keep = half if onesided and not inverse else period
    y = transform(splice, x, period, keep, 1 if inverse else -1, gain, to_real)
    lane = [*shape[:axis], keep, *shape[axis + 1 : -1], 1]
    lanes = [splice.op("Reshape", part, lane) for part in y.parts]
    return lanes[0] if to_real else splice.op("Concat", *lanes, axis=-1)
