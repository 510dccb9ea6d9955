"""Write products with weights as `MatMul(activation, weight)`, the form that INT8 takes."""

from collections import Counter
from math import prod
from typing import NamedTuple

import onnx
import onnx_ir as ir

from edgebio.graph.edit import Splice, constant, operands, rewrite, static_shape


class _Operand(NamedTuple):
    value: ir.Value
    axes: list[str]
    weight: bool


def lower_einsum(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs folded constants and static shapes. Leaves the weights' transposes for `simplify`.

    An `Einsum` with an ellipsis or over two operands, which TensorRT can refuse, goes too.
    """
    return rewrite(model, "einsum", _lower)


def _lower(splice: Splice) -> list[ir.Value] | None:
    node = splice.node
    if node.op_type not in ("Einsum", "MatMul"):
        return None
    values, result = operands(node), static_shape(node.outputs[0])
    if result is None or None in map(static_shape, values):
        return None
    weights = [constant(value) is not None for value in values]
    shapes = [splice.shape(value) for value in values]
    if node.op_type == "Einsum":
        equation = str(node.attributes.get_string("equation")).replace(" ", "")
        if not any(weights) and len(values) <= 2 and "..." not in equation:
            return None
    elif weights == [True, False] and min(map(len, shapes)) >= 2:
        equation = "...ij,...jk->...ik"
    else:
        return None
    terms, wanted = parse_equation(equation, shapes)
    if any(len(set(term)) < len(term) for term in terms):  # A diagonal.
        return None
    size, pending = dict[str, int](), list[_Operand]()
    for value, term, shape, weight in zip(values, terms, shapes, weights, strict=True):
        # An axis of one only broadcasts, so it is left out.
        long = {axis: length for axis, length in zip(term, shape, strict=True) if length != 1}
        size |= long
        pending.append(_Operand(splice.reshape(value, *long.values()), list(long), weight))
    wanted = [axis for axis in wanted if axis in size]
    first, *rest = sorted(pending, key=lambda operand: operand.weight)
    while rest:
        # The next one shares the most axes, so that no needless outer product is formed.
        shared = [len(set(first.axes) & set(other.axes)) for other in rest]
        second = rest.pop(shared.index(max(shared)))
        needed = {*wanted, *(axis for other in rest for axis in other.axes)}
        first = _product(splice, first, second, needed, size)
    return [splice.reshape(_grouped(splice, first, [wanted], size), *result)]


def parse_equation(
    equation: str, shapes: list[tuple[int, ...]]
) -> tuple[list[list[str]], list[str]]:
    """The axes of each operand and of the result. An ellipsis's are numbered from the right."""
    left, arrow, right = equation.partition("->")

    def axes(term: str, hidden: int) -> list[str]:
        before, dots, after = term.partition("...")
        return [*before, *(str(n) for n in range(hidden if dots else 0, 0, -1)), *after]

    terms = left.split(",")
    hidden = [len(s) - len(t.replace("...", "")) for t, s in zip(terms, shapes, strict=True)]
    if not arrow:
        counts = Counter(filter(str.isalpha, left))
        right = "..." + "".join(sorted(axis for axis in counts if counts[axis] == 1))
    return list(map(axes, terms, hidden)), axes(right, max(hidden))


def _product(
    splice: Splice, a: _Operand, b: _Operand, needed: set[str], size: dict[str, int]
) -> _Operand:
    batch = [axis for axis in a.axes if axis in b.axes and axis in needed]
    inner = [axis for axis in a.axes if axis in b.axes and axis not in needed]
    rows = [axis for axis in a.axes if axis not in b.axes and axis in needed]
    columns = [axis for axis in b.axes if axis not in a.axes and axis in needed]
    leading = [batch] if batch else []
    left = _grouped(splice, a, [*leading, rows, inner], size)
    right = _grouped(splice, b, [*leading, inner, columns], size)
    product = splice.op("MatMul" if inner else "Mul", left, right)
    axes = [*batch, *rows, *columns]
    return _Operand(splice.reshape(product, *(size[axis] for axis in axes)), axes, False)


def _grouped(
    splice: Splice, operand: _Operand, groups: list[list[str]], size: dict[str, int]
) -> ir.Value:
    """The operand with each group of axes as one, and summed over those that are in no group."""
    value, order = operand.value, [axis for group in groups for axis in group]
    if summed := [index for index, axis in enumerate(operand.axes) if axis not in order]:
        value = splice.op("ReduceSum", value, summed, keepdims=0)
    if (left := [axis for axis in operand.axes if axis in order]) != order:
        value = splice.op("Transpose", value, perm=[left.index(axis) for axis in order])
    return splice.reshape(value, *(prod(size[axis] for axis in group) for group in groups))
