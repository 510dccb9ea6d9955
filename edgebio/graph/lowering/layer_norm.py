"""Fuse a LayerNorm that was written out, whose squares overflow in FP16, into one node.

onnxsim and onnxscript each match one spelling: axes as `[-1]`, with a scale. This also takes
positive and several axes, channels-first, no scale, and the variance as E[x^2] - E[x]^2.
"""

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.edit import Splice, constant, operand, producer, rewrite, static_shape

Value = ir.Value | None
Axes = tuple[int, ...]


def fuse_layer_norm(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs static shapes and opset 20."""
    return rewrite(model, "norm", lambda splice: _fuse(splice) or _absorb(splice))


def _fuse(splice: Splice) -> list[ir.Value] | None:
    """`(x - mean) / sqrt(variance + epsilon)`."""
    node = splice.node
    if node.op_type not in ("Div", "Mul"):
        return None
    for centred, spread in _orders(node):
        radicand = _root_of(spread) if node.op_type == "Div" else _inverse_root_of(spread)
        if not (found := _centred(centred)) or radicand is None:
            continue
        x, axes = found
        variance, epsilon = _split_scalar(radicand, "Add", 0.0)
        factor = _variance_factor(variance, x, axes)
        if factor is not None and factor > 0:
            return [_normalise(splice, x, axes, epsilon / factor, factor**-0.5)]
    return None


def _normalise(splice: Splice, x: ir.Value, axes: Axes, epsilon: float, gain: float) -> ir.Value:
    shape = splice.shape(x)
    order = [axis for axis in range(len(shape)) if axis not in axes] + list(axes)
    moved = order != sorted(order)
    scale = np.full([shape[axis] for axis in axes], gain)
    y = splice.op("Transpose", x, perm=order) if moved else x
    # TensorRT 10.3 needs the bias, which ONNX lets one leave out.
    y = splice.op("LayerNormalization", y, scale, scale * 0, axis=-len(axes), epsilon=epsilon)
    return splice.op("Transpose", y, perm=np.argsort(order).tolist()) if moved else y


def _absorb(splice: Splice) -> list[ir.Value] | None:
    """A constant Mul or Add straight after a LayerNormalization."""
    node = splice.node
    if node.op_type not in ("Mul", "Add"):
        return None
    for normed, other in _orders(node):
        norm, array = producer(normed, "LayerNormalization"), constant(other)
        if normed is None or norm is None or array is None or len(normed.uses()) > 1:
            continue
        scale = constant(norm.inputs[1])
        bias: Array | None = np.zeros(()) if operand(norm, 2) is None else constant(norm.inputs[2])
        same = static_shape(normed) is not None and normed.shape == node.outputs[0].shape
        if scale is None or bias is None or not same or normed is not norm.outputs[0]:
            continue
        if np.prod(np.broadcast_shapes(array.shape, scale.shape)) != scale.size:
            continue
        array = (array + np.zeros_like(scale)).reshape(scale.shape)
        affine = (scale * array, bias * array) if node.op_type == "Mul" else (scale, bias + array)
        return [splice.copy(norm, norm.inputs[0], *affine)]
    return None


def _variance_factor(value: Value, x: ir.Value, axes: Axes, keepdims: int = 1) -> float | None:
    """The constant c, such as Bessel's correction, if `value` is c times the variance of `x`."""
    for kind, power in (("Mul", 1), ("Div", -1)):
        inner, scalar = _split_scalar(value, kind, 1.0)
        if inner is not value and scalar:
            factor = _variance_factor(inner, x, axes, keepdims)
            return None if factor is None else factor * scalar**power
    kept = tuple(1 if axis in axes else size for axis, size in enumerate(static_shape(x) or ()))
    if (node := producer(value, "Reshape", "Unsqueeze")) and static_shape(value) == kept:
        # `torch.var` drops the axes and then puts them back.
        return _variance_factor(node.inputs[0], x, axes, keepdims=0)
    if (mean := _mean_of(value, keepdims)) and mean[1] == axes:
        return 1.0 if _centred(_squared(mean[0])) == (x, axes) else None
    if (difference := producer(value, "Sub")) and (mean := _mean_of(difference.inputs[0])):
        moments = (_squared(mean[0]), mean[1]), _mean_of(_squared(difference.inputs[1]))
        return 1.0 if moments == ((x, axes), (x, axes)) else None
    return None


def _centred(value: Value) -> tuple[ir.Value, Axes] | None:
    """From `x - mean(x)`, the x and the axes."""
    node = producer(value, "Sub")
    mean = _mean_of(node.inputs[1]) if node else None
    return mean if node and mean and mean[0] is node.inputs[0] else None


def _mean_of(value: Value, keepdims: int = 1) -> tuple[ir.Value, Axes] | None:
    node = producer(value, "ReduceMean")
    if node is None or node.attributes.get_int("keepdims", 1) != keepdims:
        return None
    x, axes = node.inputs[0], constant(operand(node, 1))
    if x is None or axes is None or not axes.size or not (shape := static_shape(x)):
        return None
    return x, tuple(sorted((axes % len(shape)).tolist()))


def _squared(value: Value) -> Value:
    node = producer(value, "Mul")
    return node.inputs[0] if node and node.inputs[0] is node.inputs[1] else _base_of(value, 2)


def _root_of(value: Value) -> Value:
    node = producer(value, "Sqrt")
    return node.inputs[0] if node else _base_of(value, 0.5)


def _inverse_root_of(value: Value) -> Value:
    if node := producer(value, "Reciprocal"):
        return _root_of(node.inputs[0])
    if (node := producer(value, "Div")) and _scalar(node.inputs[0]) == 1:
        return _root_of(node.inputs[1])
    return _base_of(value, -0.5)


def _base_of(value: Value, exponent: float) -> Value:
    node = producer(value, "Pow")
    return node.inputs[0] if node and _scalar(node.inputs[1]) == exponent else None


def _split_scalar(value: Value, kind: str, neutral: float) -> tuple[Value, float]:
    """From `tensor (kind) number`, the tensor and the number."""
    if node := producer(value, kind):
        for tensor, number in _orders(node):
            if (scalar := _scalar(number)) is not None:
                return tensor, scalar
    return value, neutral


def _scalar(value: Value) -> float | None:
    array = constant(value)
    return float(array.item()) if array is not None and array.size == 1 and array.ndim < 2 else None


def _orders(node: ir.Node) -> list[tuple[Value, Value]]:
    first, second = node.inputs
    return [(first, second)] if node.op_type == "Div" else [(first, second), (second, first)]
