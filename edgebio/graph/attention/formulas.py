"""What one element of a tensor is, as a function of its stage's value at one point."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cache
from typing import Any, TypeAlias

import numpy as np
import onnx
from onnx.reference import ReferenceEvaluator

from edgebio.arrays import Array
from edgebio.graph.edit import OPSET

POINTWISE = frozenset(
    """Abs Acos Add And Asin Atan Clip Cos Div Equal Exp Greater GreaterOrEqual IsInf IsNaN Less
    LessOrEqual Log Max Min Mul Neg Not Or Pow Reciprocal Relu Sigmoid Sign Sin Sqrt Sub Sum Tan
    Tanh Where""".split()  # noqa: SIM905
)

Probe: TypeAlias = "Array | tuple[Array, Array]"
"""Complex values of a stage. For a product, those of its two sides, as probes x summed terms."""


@dataclass(frozen=True, eq=False)
class Formula:
    """A real function of a probe. It has no `stage` if it is a constant."""

    stage: Any
    function: Callable[..., Array]
    """Of the operands' values, or of the probe if there are no operands."""
    operands: tuple["Formula", ...] = ()
    depth: int = field(default=0, repr=False)

    def __call__(self, probe: Probe) -> Array:
        """Its value for each probe, in float64."""

        @cache
        def value(formula: Formula) -> Array:
            arguments: list[Any] = [value(operand) for operand in formula.operands] or [probe]
            return formula.function(*arguments)

        with np.errstate(all="ignore"):
            return value(self)


def constant_formula(value: Array) -> Formula:
    """A number or a truth value."""
    array = np.array([value], bool if value.dtype == bool else np.float64)
    return Formula(None, lambda _: array)


def applied(function: Callable[..., Array], operands: Sequence[Formula]) -> Formula:
    """A function of formulas that are constants or of one stage."""
    stage = next((operand.stage for operand in operands if operand.stage), None)
    return Formula(stage, function, tuple(operands), 1 + max(each.depth for each in operands))


def operator(node: onnx.NodeProto) -> Callable[..., Array]:
    """A node with one output as a function of the inputs that it has, in ONNX's own NumPy."""
    names = [f"input{index}" if name else "" for index, name in enumerate(node.input)]
    alone = onnx.helper.make_node(node.op_type, names, [f"o{i}" for i in range(len(node.output))])
    alone.attribute.extend(node.attribute)

    def run(*arrays: Array) -> Any:
        feeds = dict(zip(filter(None, names), arrays, strict=True))
        results: Any = ReferenceEvaluator(alone, opsets={"": OPSET}).run(None, feeds)
        return results if node.op_type == "Split" else results[0]

    return run


def is_zero(formula: Formula) -> bool:
    """Whether it is the constant zero."""
    return formula.stage is None and not formula(np.zeros(1)).any()
