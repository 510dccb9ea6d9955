"""ONNX operators in PyTorch, for static graphs at opset 19 or 20.

Each takes the node's inputs, then its attributes by name. None reads a tensor's values on the host,
so all can be captured in a CUDA graph.
"""

import math
from collections.abc import Callable, Sequence
from functools import reduce
from typing import Any

import torch
from onnx import TensorProto
from torch import Tensor
from torch.nn import functional

Ints = Sequence[int]

HOST_INPUTS = {
    "Expand": (1,),
    "Pad": (1, 2, 3),
    "ReduceL2": (1,),
    "ReduceMax": (1,),
    "ReduceMean": (1,),
    "ReduceSum": (1,),
    "Reshape": (1,),
    "Resize": (1, 2, 3),
    "Slice": (1, 2, 3, 4),
    "Split": (1,),
    "Squeeze": (1,),
    "Unsqueeze": (1,),
}
"""Inputs that must be constants, and arrive as Python numbers or lists."""

_TYPES = {
    TensorProto.FLOAT: torch.float32,
    TensorProto.FLOAT16: torch.float16,
    TensorProto.DOUBLE: torch.float64,
    TensorProto.INT32: torch.int32,
    TensorProto.INT64: torch.int64,
    TensorProto.BOOL: torch.bool,
}

ATTRIBUTE_VALUES: dict[str, tuple[Any, ...]] = {
    "auto_pad": ("NOTSET",),
    "coordinate_transformation_mode": ("asymmetric",),
    "mode": ("constant", "nearest"),
    "nearest_mode": ("floor",),
    "noop_with_empty_axes": (0,),
    "ceil_mode": (0,),
    "axes": (),
    "to": tuple(_TYPES),
}
"""The only values of these attributes that are implemented."""


def _padded(x: Tensor, pads: Ints, value: float = 0) -> Tensor:
    """ONNX lists every start and then every end, for the last axes."""
    half = len(pads) // 2
    return functional.pad(x, [p for i in range(half)[::-1] for p in pads[i::half]], value=value)


def _window(x: Tensor, pads: Ints, value: float) -> tuple[Tensor, Ints]:
    """PyTorch's convolutions and pools pad only evenly."""
    half = x.ndim - 2
    if pads[:half] == pads[half:]:
        return x, pads[:half] or [0] * half
    return _padded(x, pads, value), [0] * half


def _conv(
    x: Tensor,
    weight: Tensor,
    bias: Tensor | None = None,
    *,
    strides: Ints = (1,),
    pads: Ints = (),
    dilations: Ints = (1,),
    group: int = 1,
    **_: Any,
) -> Tensor:
    x, padding = _window(x, pads, 0)
    return getattr(torch, f"conv{x.ndim - 2}d")(x, weight, bias, strides, padding, dilations, group)


def _max_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints = (1,),
    pads: Ints = (),
    dilations: Ints = (1,),
    **_: Any,
) -> Tensor:
    x, padding = _window(x, pads, -math.inf)
    return getattr(torch, f"max_pool{x.ndim - 2}d")(x, kernel_shape, strides, padding, dilations)


def _average_pool(
    x: Tensor,
    *,
    kernel_shape: Ints,
    strides: Ints = (1,),
    pads: Ints = (),
    count_include_pad: int = 0,
    **_: Any,
) -> Tensor:
    pool = getattr(functional, f"avg_pool{x.ndim - 2}d")
    return pool(x, kernel_shape, strides, pads[:1] or 0, False, bool(count_include_pad))


def _gemm(a: Tensor, b: Tensor, c: Tensor | None = None, **given: Any) -> Tensor:
    a, b = a.T if given.get("transA") else a, b.T if given.get("transB") else b
    alpha = given.get("alpha", 1)
    if c is None:
        return a @ b if alpha == 1 else a @ b * alpha
    return torch.addmm(c, a, b, alpha=alpha, beta=given.get("beta", 1))


def _along(value: Tensor, like: Tensor, axis: int) -> Tensor:
    """One value a channel, shaped to broadcast along `axis`."""
    return value.reshape([-1] + [1] * (like.ndim - axis % like.ndim - 1)) if value.ndim else value


def _quantize(x: Tensor, scale: Tensor, zero: Tensor, *, axis: int = 1, **_: Any) -> Tensor:
    levels = torch.round(x.float() / _along(scale, x, axis).float()) + _along(zero, x, axis)
    return levels.clamp(torch.iinfo(zero.dtype).min, torch.iinfo(zero.dtype).max).to(zero.dtype)


def _dequantize(x: Tensor, scale: Tensor, zero: Tensor, *, axis: int = 1, **_: Any) -> Tensor:
    return (x.to(scale.dtype) - _along(zero, x, axis)) * _along(scale, x, axis)


def _layer_norm(
    x: Tensor, scale: Tensor, bias: Tensor | None = None, *, axis: int = -1, **given: Any
) -> Tensor:
    shape = x.shape[axis:]
    scale, bias = scale.expand(shape), None if bias is None else bias.expand(shape)
    return functional.layer_norm(x, shape, scale, bias, given.get("epsilon", 1e-5))


def _reduction(function: Callable[..., Tensor]) -> Callable[..., Tensor]:
    def operator(x: Tensor, axes: Ints | None = None, *, keepdims: int = 1, **_: Any) -> Tensor:
        return function(x, dim=axes or list(range(x.ndim)), keepdim=bool(keepdims))

    return operator


def _reshape(x: Tensor, shape: Ints, *, allowzero: int = 0) -> Tensor:
    return x.reshape([size or (0 if allowzero else x.shape[i]) for i, size in enumerate(shape)])


def _resize(x: Tensor, _: Any, scales: Any = None, sizes: Ints | None = None, **__: Any) -> Tensor:
    sizes = sizes or [int(size * scale) for size, scale in zip(x.shape, scales, strict=True)]
    return functional.interpolate(x, sizes[2:])


def _slice(
    x: Tensor, starts: Ints, ends: Ints, axes: Ints | None = None, steps: Ints | None = None
) -> Tensor:
    axes, steps = axes or range(len(starts)), steps or [1] * len(starts)
    for axis, *bounds in zip(axes, starts, ends, steps, strict=True):
        taken = range(x.shape[axis])[slice(*bounds)]
        forward = taken if taken.step > 0 else taken[::-1]
        x = x[(*[slice(None)] * (axis % x.ndim), slice(forward.start, forward.stop, forward.step))]
        x = x if taken.step > 0 else x.flip(axis)
    return x


def _split(x: Tensor, sizes: Ints | None = None, *, axis: int = 0, num_outputs: int = 1) -> Any:
    return x.split(sizes or -(-x.shape[axis] // num_outputs), axis)


def _unsqueeze(x: Tensor, axes: Ints) -> Tensor:
    return reduce(torch.unsqueeze, sorted(axis % (x.ndim + len(axes)) for axis in axes), x)


def _gather(x: Tensor, indexes: Tensor, *, axis: int = 0) -> Tensor:
    axis %= x.ndim
    taken = x.index_select(axis, indexes.flatten() % x.shape[axis])
    return taken.reshape((*x.shape[:axis], *indexes.shape, *x.shape[axis + 1 :]))


OPERATORS: dict[str, Callable[..., Any]] = {
    **{
        name: getattr(torch, name.lower())
        for name in (
            *("Abs", "Add", "Cos", "Div", "Erf", "Exp", "Greater", "Less", "Log", "MatMul", "Mul"),
            *("Neg", "Reciprocal", "Relu", "Sigmoid", "Sin", "Sqrt", "Sub", "Tanh", "Where"),
        )
    },
    "AveragePool": _average_pool,
    "Cast": lambda x, *, to, **_: x.to(_TYPES[to]),
    "Clip": lambda x, low=None, high=None: torch.clamp(x, low, high),
    "Concat": lambda *parts, axis: torch.cat(parts, axis),
    "Conv": _conv,
    "DequantizeLinear": _dequantize,
    "Equal": torch.eq,
    "Expand": lambda x, shape: x.expand(torch.broadcast_shapes(x.shape, shape)),
    "Flatten": lambda x, *, axis=1: x.reshape(math.prod(x.shape[:axis]), -1),
    "Gather": _gather,
    "Gelu": lambda x, *, approximate="none": functional.gelu(x, approximate=approximate),
    "Gemm": _gemm,
    "GlobalAveragePool": lambda x: x.mean(list(range(2, x.ndim)), keepdim=True),
    "Identity": lambda x: x,
    "LayerNormalization": _layer_norm,
    "LogSoftmax": lambda x, *, axis=-1: x.log_softmax(axis),
    "LpNormalization": lambda x, *, axis=-1, p=2: functional.normalize(x, p, axis),
    "Max": lambda *values: reduce(torch.maximum, values),
    "MaxPool": _max_pool,
    "Min": lambda *values: reduce(torch.minimum, values),
    "Not": torch.logical_not,
    "Pad": lambda x, pads, value=None, **_: _padded(x, pads, value or 0),
    "Pow": lambda x, power: torch.pow(x, power).to(x.dtype),
    "PRelu": lambda x, slope: torch.where(x < 0, x * slope, x),
    "QuantizeLinear": _quantize,
    "ReduceL2": _reduction(torch.linalg.vector_norm),
    "ReduceMax": _reduction(torch.amax),
    "ReduceMean": _reduction(torch.mean),
    "ReduceSum": _reduction(torch.sum),
    "Reshape": _reshape,
    "Resize": _resize,
    "Slice": _slice,
    "Softmax": lambda x, *, axis=-1: x.softmax(axis),
    "Split": _split,
    "Squeeze": lambda x, axes=None: x.squeeze(axes) if axes else x.squeeze(),
    "Transpose": lambda x, *, perm=None: x.permute(perm or list(range(x.ndim))[::-1]),
    "Unsqueeze": _unsqueeze,
}
