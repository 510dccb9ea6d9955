"""Layouts as arrays that say where each element comes from."""

import math
from collections.abc import Iterator, Sequence

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.attention.formulas import operator
from edgebio.graph.edit import Builder, constant, operands, producer, sizes
from edgebio.graph.lowering.einsum import parse_equation

RESHAPES = ("Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze")
MOVES = frozenset((*RESHAPES, "Concat", "Expand", "Gather", "Slice", "Split", "Transpose"))

Run = tuple[int, int]
"""A size and a stride."""

View = tuple[ir.Value, Array]
"""A tensor, and some flat positions in it."""


def positions(value: ir.Value) -> Array:
    """Each element's flat position."""
    return np.arange(math.prod(sizes(value))).reshape(sizes(value))


def is_move(node: ir.Node) -> bool:
    """Whether a node only moves elements, and always in the same way."""
    settings = operands(node)[1:] if node.op_type != "Concat" else []
    return node.op_type in MOVES and all(constant(value) is not None for value in settings)


def moved(node: ir.Node, arrays: Sequence[Array]) -> list[Array]:
    """The outputs of such a node, with `arrays` in place of the tensors that it moves."""
    if node.op_type in RESHAPES:
        return [arrays[0].reshape(sizes(node.outputs[0]))]
    settings = [constant(value) for value in operands(node)[len(arrays) :]]
    results = operator(ir.serde.serialize_node(node))(*arrays, *settings)
    return list(results) if node.op_type == "Split" else [results]


def sources(view: View) -> Iterator[View]:
    """The view, and then the same elements in each earlier tensor that they were copied from."""
    value, index = view
    while True:
        yield value, index
        node = value.producer()
        if node is None or node.op_type == "Concat" or not is_move(node):
            return
        source = operands(node)[0]
        if not source.shape or not source.shape.is_static() or source.const_value is not None:
            return
        value, index = source, moved(node, [positions(source)])[value.index() or 0].ravel()[index]


def targets(view: View) -> Iterator[View]:
    """The view, and then the same elements in each later tensor that alone takes them over."""
    value, index = view
    while True:
        yield value, index
        if value.is_graph_output() or len(value.uses()) != 1:
            return
        ((node, _),) = value.uses()
        if node.op_type not in ("Transpose", *RESHAPES) or node.graph is not value.graph:
            return
        if not is_move(node):
            return
        places = np.argsort(moved(node, [positions(value)])[0].ravel())
        value, index = node.outputs[0], places[index]


def unscaled(value: ir.Value) -> tuple[ir.Value, float]:
    """The tensor whose elements, in the same order and times a number, are those of `value`."""
    gain = 1.0
    while node := producer(value, "Div", "Mul", *RESHAPES):
        first, *rest = operands(node)
        if node.op_type not in RESHAPES:
            second = rest[0]
            if node.op_type == "Mul" and constant(second) is None:
                first, second = second, first
            factor = constant(second)
            if factor is None or factor.size != 1 or not 0 < abs(factor.item()) < math.inf:
                break
            gain *= factor.item() if node.op_type == "Mul" else 1 / factor.item()
        value = first
    return value, gain


def as_matrices(
    node: ir.Node, arrays: Sequence[Array]
) -> tuple[Array, Array, tuple[Array, Array], Array] | None:
    """A product of two operands as dot products of their rows; None if it is no such thing.

    It gives each operand as rows x summed terms, the two rows of each dot product, and which dot
    product each element of the result is.
    """
    if len(arrays) != 2 or not (equation := _equation(node, arrays)):
        return None
    terms, wanted = parse_equation(equation, [array.shape for array in arrays])
    # An axis of one only broadcasts, so it is left out.
    left, right = (
        {axis: size for axis, size in zip(term, array.shape, strict=True) if size > 1}
        for term, array in zip(terms, arrays, strict=True)
    )
    size = left | right
    batch = [axis for axis in wanted if axis in left and axis in right]
    own = [[a for a in wanted if a in side and a not in batch] for side in (left, right)]
    summed = [axis for axis in size if axis not in wanted]
    diagonal = any(len(set(term)) < len(term) for term in terms)
    if diagonal or not all(axis in left and axis in right for axis in summed):
        return None
    rows = [
        array.reshape(list(side.values()))
        .transpose([list(side).index(axis) for axis in (*batch, *axes, *summed)])
        .reshape(-1, math.prod(size[axis] for axis in summed))
        for array, side, axes in zip(arrays, (left, right), own, strict=True)
    ]
    counts = [math.prod(size[axis] for axis in axes) for axes in (batch, *own)]
    group, first, second = np.indices(counts).reshape(3, -1)
    axes = [*batch, *own[0], *own[1]]
    order = np.arange(group.size).reshape([size[axis] for axis in axes])
    order = order.transpose([axes.index(axis) for axis in wanted if axis in size])
    return rows[0], rows[1], (group * counts[1] + first, group * counts[2] + second), order


def _equation(node: ir.Node, arrays: Sequence[Array]) -> str | None:
    attributes = node.attributes
    if node.op_type == "Einsum":
        return str(attributes.get_string("equation")).replace(" ", "")
    if node.op_type == "Gemm":
        left = "ji" if attributes.get_int("transA") else "ij"
        right = "kj" if attributes.get_int("transB") else "jk"
        return f"{left},{right}->ik" if attributes.get_float("alpha", 1) == 1 else None
    if node.op_type == "Mul":
        return "...,...->..."
    return "...ij,...jk->...ik" if min(array.ndim for array in arrays) > 1 else None


def strided(index: Array) -> list[Run] | None:
    """The fewest axes, outermost first, along which a flat index steps evenly; None if it can't."""
    axes: list[Run] = []
    while len(index) > 1:
        steps = np.diff(index)
        size = int(np.append(steps != steps[0], True).argmax()) + 1
        if len(index) % size or (np.diff(index.reshape(-1, size)) != steps[0]).any():
            return None
        axes.insert(0, (size, int(steps[0])))
        index = index[::size]
    return axes


def arranged(graph: Builder, value: ir.Value, total: int, index: Array) -> ir.Value:
    """`value.flat[index]` for a tensor of `total` elements, if it can by a slice and transpose."""
    if nested := as_slice(index, total):
        shape, starts, ends, order = nested
        value = graph.reshape(value, *shape)
        if index.size < total:
            value = graph.op("Slice", value, starts, ends)
        if order != sorted(order):
            value = graph.op("Transpose", value, perm=order)
        return graph.reshape(value, *index.shape)
    return graph.op("Gather", graph.reshape(value, total), index)


def as_slice(index: Array, total: int) -> tuple[list[int], list[int], list[int], list[int]] | None:
    """A shape for `total` elements, the slice of it that `index` takes, and its axes' order."""
    if not (axes := strided(index.ravel())):
        return None
    strides = sorted({1, *(stride for _, stride in axes)}, reverse=True)
    taken = {stride: size for size, stride in axes}
    spans = list(zip([total, *strides], strides, strict=False))
    if len(taken) < len(axes) or strides[-1] < 1 or any(span % stride for span, stride in spans):
        return None
    shape = [span // stride for span, stride in spans]
    starts = [int(start) for start in np.unravel_index(index.flat[0], shape)]
    ends = [start + taken.get(stride, 1) for start, stride in zip(starts, strides, strict=True)]
    order = [strides.index(stride) for stride in dict.fromkeys([*taken, 1])]
    return (shape, starts, ends, order) if all(np.less_equal(ends, shape)) else None
