"""Keep real and imaginary parts in separate tensors.

ONNX holds a complex tensor with a last axis of two, so exporters join and slice that axis around
every operation. Those strided copies cost more than the transforms do. Here each join moves down
through its consumers until it meets a slice, and both disappear.
"""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.graph.edit import Builder, Splice, constant, operand, producer, rewrite, static_shape

POINTWISE = {"Add", "Sub", "Mul", "Div", "Neg", "Pow", "Identity"}
_REDUCTIONS = {"ReduceSum", "ReduceMean", "ReduceL2", "ReduceSumSquare"}
RESHAPES = {"Reshape", "Squeeze", "Unsqueeze"}

Pair = list[ir.Value]
"""The real and the imaginary part, each with a last axis of one."""


def split_pairs(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs static shapes and opset 20. Leaves slices and reshapes for `simplify` to merge."""
    return rewrite(model, "part", _rule)


def _rule(splice: Splice) -> list[ir.Value] | None:
    node = splice.node
    result = static_shape(node.outputs[0])
    if result is None or not any(map(_joined, node.inputs)):
        return None
    if node.op_type in POINTWISE or node.op_type == "Concat":
        return _each_part(splice, result)
    if not (pair := _joined(node.inputs[0])):
        return None
    last = len(splice.shape(node.inputs[0])) - 1
    axes = _axes(node, last + 1)
    if axes == {last}:
        return _across_pair(splice, pair, result)
    if result[-1:] != (2,):
        return None
    if node.op_type in RESHAPES or node.op_type == "Expand":
        kind = "Expand" if node.op_type == "Expand" else "Reshape"
        return _join(splice, [splice.op(kind, part, [*result[:-1], 1]) for part in pair])
    if axes is not None and last not in axes:
        return _join(splice, [splice.copy(node, part, *node.inputs[1:]) for part in pair])
    return None


def _each_part(splice: Splice, result: tuple[int, ...]) -> list[ir.Value] | None:
    """A node that treats all its inputs alike, and each part on its own."""
    node = splice.node
    shapes = [static_shape(value) for value in node.inputs]
    if None in shapes or result[-1] != 2:
        return None
    if node.op_type == "Concat" and _axes(node, len(result)) == {len(result) - 1}:
        return None
    columns: list[Sequence[ir.Value | None]] = [
        _joined(value) or (slice_pair(splice, value) if shape and shape[-1] == 2 else [value] * 2)
        for value, shape in zip(node.inputs, shapes, strict=True)
    ]
    return _join(splice, [splice.copy(node, *operands) for operands in zip(*columns, strict=True)])


def _across_pair(splice: Splice, pair: Pair, result: tuple[int, ...]) -> list[ir.Value] | None:
    """A node that works along the last axis alone."""
    node, kind = splice.node, splice.node.op_type
    if kind == "Split":
        return pair if len(node.outputs) == 2 and result[-1] == 1 else None
    if kind in _REDUCTIONS:
        if kind in ("ReduceL2", "ReduceSumSquare"):
            pair = [splice.op("Mul", part, part) for part in pair]
        value = splice.op("Mean" if kind == "ReduceMean" else "Add", *pair)
        value = splice.op("Sqrt", value) if kind == "ReduceL2" else value
    elif kind in ("Slice", "Gather") and np.prod(result) * 2 == np.prod(
        splice.shape(node.inputs[0])
    ):
        if (first := constant(node.inputs[1])) is None:
            return None
        value = pair[int(np.clip(first.item(), -2, 1))]
    else:
        return None
    return [splice.op("Reshape", value, result)]


def _axes(node: ir.Node, rank: int) -> set[int] | None:
    """The axes that a node works along, or None if that is unknown."""
    kind, every = node.op_type, np.arange(rank)
    if kind in ("Concat", "Gather", "Split"):
        axes = np.array([node.attributes.get_int("axis", 0)])
        if len(node.outputs) > 1 and axes[0] % rank != rank - 1:
            return None
    elif kind == "Transpose":
        axes = every[every != node.attributes.get_ints("perm", every[::-1])]
    elif kind == "Slice" or kind in _REDUCTIONS:
        if (
            given := constant(operand(node, 3 if kind == "Slice" else 1))
        ) is None or not given.size:
            return None
        axes = given
    elif (
        kind == "Pad"
        and operand(node, 3) is None
        and (pads := constant(node.inputs[1])) is not None
    ):
        axes = every[pads.reshape(2, rank).any(axis=0)]
    else:
        return None
    return set((axes % rank).ravel().tolist())


def _joined(value: ir.Value | None) -> Pair | None:
    """The parts that `value` was joined from."""
    node, shape = producer(value, "Concat"), static_shape(value)
    if node is None or not shape or shape[-1] != 2 or _axes(node, len(shape)) != {len(shape) - 1}:
        return None
    parts = [part for part in node.inputs if part is not None]
    empty = any((static_shape(part) or [1])[-1] == 0 for part in parts)
    return parts if len(parts) == 2 and not empty else None


def _join(splice: Splice, pair: Pair) -> list[ir.Value]:
    return [splice.op("Concat", *pair, axis=-1)]


def slice_pair(splice: Builder, value: ir.Value | None) -> tuple[ir.Value, ...]:
    """The real and the imaginary part of a tensor whose last axis is two."""
    return tuple(splice.op("Slice", value, [index], [index + 1], [-1]) for index in (0, 1))
