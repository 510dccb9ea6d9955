"""Follow a model from its DFT nodes on, and write what it does as a graph of stages.

Each element of a followed tensor has a code: a formula's number, and below it a point's. An
operator that only moves elements is run on the codes, so that every layout comes to the same.
"""

import math
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.attention.formulas import (
    POINTWISE,
    Formula,
    applied,
    constant_formula,
    is_zero,
    operator,
)
from edgebio.graph.attention.layout import as_matrices, is_move, moved, positions, unscaled
from edgebio.graph.attention.stages import Fourier, Product, Softmax, Stage, Tensor, Weighting
from edgebio.graph.edit import constant, operand, operands, sizes, static_shape

MAX_VALUES = 1 << 24
"""In a tensor that is followed. Each takes eight bytes."""

_POINT_BITS = 32
_MAX_DEPTH = 100
"""Of a formula, which is evaluated by recursion."""

_ACROSS_PARTS: dict[str, Callable[..., Array]] = {
    "ReduceL2": lambda *parts: np.sqrt(sum(part**2 for part in parts)),
    "ReduceSum": lambda *parts: np.asarray(sum(parts)),
    "ReduceSumSquare": lambda *parts: np.asarray(sum(part**2 for part in parts)),
}

Term = tuple[Formula, Array]
"""Some elements that share a formula, and their points."""


class _Lost(Exception):
    """The node has no canonical form, so its result is a tensor like any other."""


def canonical_stages(graph: ir.Graph) -> list[Stage]:
    """The stages, each after its inputs. Needs static shapes and folded constants."""
    follower = _Follower()
    readers = Counter(value for node in graph for value in operands(node))
    for node in graph:
        follower.visit(node)
        for value in operands(node):
            readers[value] -= 1
            if not readers[value]:
                follower.codes.pop(value, None)
    return follower.stages


class _Follower:
    def __init__(self) -> None:
        self.stages: list[Stage] = []
        self.codes: dict[ir.Value, Array] = {}
        self._formulas: list[Formula] = []
        self._products: list[Product] = []

    def visit(self, node: ir.Node) -> None:
        followed = [self.codes[value] for value in operands(node) if value in self.codes]
        if not followed and node.op_type != "DFT" and not _joins_zeros(node):
            return
        try:
            shapes = [static_shape(value) for value in (*operands(node), *node.outputs)]
            if any(shape is None or not 0 < math.prod(shape) <= MAX_VALUES for shape in shapes):
                raise _Lost
            for value, codes in zip(node.outputs, self._results(node), strict=True):
                if codes is not None:
                    self.codes[value] = codes.reshape(sizes(value))
                    self._note_end(value)
        except _Lost:
            for codes in followed:
                for formula in self._used(codes):
                    if formula.stage:
                        formula.stage.lost_at = formula.stage.lost_at or node

    def _results(self, node: ir.Node) -> Sequence[Array | None]:
        kind, inputs = node.op_type, operands(node)
        if kind == "DFT":
            return [self._fourier(node)]
        if _joins_zeros(node) and inputs[0] not in self.codes:
            return moved(node, [self._opaque(inputs[0]), self._read(inputs[1])])
        if is_move(node):
            return moved(node, list(map(self._read, inputs if kind == "Concat" else inputs[:1])))
        if kind in ("MatMul", "Einsum", "Gemm", "Mul") and self._weighs(node):
            return [None]
        if kind in ("MatMul", "Einsum", "Gemm"):
            return [self._matrix_product(node)]
        if kind == "Softmax":
            return [self._softmax(node)]
        if kind in _ACROSS_PARTS:
            axes = constant(operand(node, 1))
            if axes is None or axes.size != 1 or sizes(inputs[0])[axes.item()] > 2:
                raise _Lost
            parts = np.moveaxis(self._read(inputs[0]), axes.item(), 0)
            return [self._pointwise(node, _ACROSS_PARTS[kind], list(parts))]
        if kind == "Cast" and node.outputs[0].dtype in (ir.DataType.FLOAT, ir.DataType.BOOL):
            dtype = bool if node.outputs[0].dtype == ir.DataType.BOOL else float
            return [self._pointwise(node, lambda x: x.astype(dtype), [self._read(inputs[0])])]
        if kind in POINTWISE:
            function = operator(ir.serde.serialize_node(node))
            return [self._pointwise(node, function, list(map(self._read, inputs)))]
        raise _Lost

    def _fourier(self, node: ir.Node) -> Array:
        signal, settings = operands(node)[0], [operand(node, index) for index in (1, 2)]
        length, axis = map(constant, settings)
        varies = any(value is not None and constant(value) is None for value in settings)
        if varies or constant(signal) is not None:
            raise _Lost
        shape = sizes(signal)
        along = (-2 if axis is None else axis.item()) % len(shape)
        is_real = shape[-1] == 1
        codes = self._opaque(signal) if is_real else self._read(signal)
        lanes = np.moveaxis(codes, along, -2).reshape(-1, shape[along], shape[-1])
        real, points = self._term(lanes[..., 0])
        imag, others = (_zero(), points) if is_real else self._term(lanes[..., 1])
        if not real.stage or not (
            is_zero(imag) or (imag.stage is real.stage and np.array_equal(points, others))
        ):
            raise _Lost
        inverse, onesided = (bool(node.attributes.get_int(n)) for n in ("inverse", "onesided"))
        to_real, result = inverse and onesided, sizes(node.outputs[0])
        usual = 2 * (shape[along] - 1) if to_real else shape[along]
        period = usual if length is None else length.item()
        own = np.arange(math.prod(result[:-1])).reshape(result[:-1])
        grid = np.moveaxis(own, along, -1).reshape(len(points), -1)
        sign, gain = (1, 1 / period) if inverse else (-1, 1.0)
        stage = Fourier(
            node, (real.stage,), points, (real, imag), grid, (period,), sign, gain, to_real
        )
        self.stages.append(stage)
        parts = [self._code(Formula(stage, part), own) for part in (np.real, np.imag)]
        return np.stack(parts[: result[-1]], axis=-1)

    def _matrix_product(self, node: ir.Node) -> Array:
        """A complex product may be written with both parts side by side along the summed axis."""
        if not (matrices := as_matrices(node, list(map(self._read, operands(node))))):
            raise _Lost
        left, right, pairs, order = matrices
        terms = [
            (self._term(left[:, run]), self._term(right[:, run]))
            for run in _groups([left[0], right[0]])
        ]
        (first, left_rows), (second, right_rows) = terms[0]
        for (a, a_rows), (b, b_rows) in terms:
            aligned = np.array_equal(a_rows, left_rows) and np.array_equal(b_rows, right_rows)
            if not aligned or a.stage is not first.stage or b.stage is not second.stage:
                raise _Lost
        product = self._product(node, (first.stage, second.stage), (left_rows, right_rows), pairs)

        def summed(probe: tuple[Array, Array]) -> Array:
            products = (a(probe[0]) * b(probe[1]) for (a, _), (b, _) in terms)
            return np.sum(sum(products), axis=-1, keepdims=True)

        return self._code(Formula(product, summed), order)

    def _weighs(self, node: ir.Node) -> bool:
        """Add the stage, if one operand holds scores and the other is no constant."""
        inputs = operands(node)
        if len(inputs) != 2 or any(constant(value) is not None for value in inputs):
            return False
        formulas = [self._used(self.codes[v]) if v in self.codes else [] for v in inputs]
        scored = [len(f) == 1 and bool(f[0].stage and f[0].stage.holds_scores) for f in formulas]
        if scored.count(True) != 1:
            return False
        own, other = scored.index(True), scored.index(False)
        (scores,) = formulas[own]
        if node.op_type == "Mul" and any(f.stage is scores.stage for f in formulas[other]):
            return False
        codes = {own: self.codes[inputs[own]], other: self._opaque(inputs[other])}
        if not (matrices := as_matrices(node, [_points(codes[index]) for index in (0, 1)])):
            raise _Lost
        *rows, pairs, order = matrices
        read = pairs[own][order.ravel()], pairs[other][order.ravel()]
        sources = scores.stage, self.stages[-1]
        self.stages.append(Weighting(node, sources, (rows[own], rows[other]), read, scores))
        return True

    def _softmax(self, node: ir.Node) -> Array:
        scores, points = self._term(self._read(operands(node)[0]))
        if not scores.stage or not scores.stage.holds_scores:
            raise _Lost
        rows = np.moveaxis(points, node.attributes.get_int("axis", -1), -1)
        self.stages.append(Softmax(node, (scores.stage,), rows.reshape(-1, rows.shape[-1]), scores))
        return self._code(Formula(self.stages[-1], np.real), points)

    def _pointwise(
        self, node: ir.Node, function: Callable[..., Array], codes: list[Array]
    ) -> Array:
        flat = [array.ravel() for array in np.broadcast_arrays(*codes)]
        result = np.empty_like(flat[0])
        for chosen in _groups(flat):
            formulas, points = self._together(node, [self._term(array[chosen]) for array in flat])
            if (formula := applied(function, formulas)).depth > _MAX_DEPTH:
                raise _Lost
            result[chosen] = self._code(formula, points)
        self._note_mask(node, flat, result)
        return result

    def _note_mask(self, node: ir.Node, inputs: list[Array], result: Array) -> None:
        """A mask splits the scores into several formulas, though only a later node fails on it."""
        if len(self._used(result)) > 1:
            for formula, *others in map(self._used, inputs):
                if not others and formula.stage and formula.stage.holds_scores:
                    formula.stage.lost_at = formula.stage.lost_at or node

    def _together(self, node: ir.Node, terms: list[Term]) -> tuple[list[Formula], Array]:
        """The terms as formulas of one stage, and their points in it."""
        varying = [term for term in terms if term[0].stage] or terms[:1]
        first, points = next((t for t in varying if isinstance(t[0].stage, Product)), varying[0])
        stage = first.stage

        def agrees(term: Term, source: Stage | None, expected: Array) -> bool:
            return term[0].stage is source and np.array_equal(term[1], expected)

        if all(agrees(term, stage, points) for term in varying):
            return [formula for formula, _ in terms], points
        if node.op_type in ("Mul", "Div") and not isinstance(stage, Product):
            stage, points = self._paired(node, terms)
        if not isinstance(stage, Product) or stage.rows[0].shape[1] > 1:
            raise _Lost
        formulas = []
        for term in terms:
            if not term[0].stage or agrees(term, stage, points):
                formulas.append(term[0])
                continue
            for side in (0, 1):
                if agrees(term, stage.inputs[side], stage.rows[side][stage.pairs[side][points], 0]):
                    formulas.append(_of_side(stage, side, term[0]))
                    break
            else:
                raise _Lost
        return formulas, points

    def _paired(self, node: ir.Node, terms: list[Term]) -> tuple[Product, Array]:
        """The product of two spectra element by element, in whichever order they are written."""
        ordered = sorted(terms, key=lambda t: (self.stages.index(t[0].stage), t[1].min()))
        (left, left_points), (right, right_points) = ordered
        both, points = np.unique(left_points << _POINT_BITS | right_points, return_inverse=True)
        rows, every = (both[:, None] >> _POINT_BITS, _points(both)[:, None]), np.arange(both.size)
        return self._product(node, (left.stage, right.stage), rows, (every, every)), points

    def _product(
        self, node: ir.Node, inputs: tuple[Any, Any], rows: tuple[Array, Array], pairs: Any
    ) -> Product:
        """The four real products of a complex one share a stage."""
        if not all(isinstance(side, Fourier) and not side.holds_scores for side in inputs):
            raise _Lost
        for known in self._products:
            arrays = map(np.array_equal, (*known.rows, *known.pairs), (*rows, *pairs))
            if known.inputs == inputs and all(arrays):
                return known
        self._products.append(product := Product(node, inputs, rows, pairs))
        self.stages.append(product)
        return product

    def _note_end(self, value: ir.Value) -> None:
        formula, *others = self._used(self.codes[value])
        stage = formula.stage
        if not others and stage and stage.holds_scores:  # noqa: SIM102
            if all(formula is not known for _, known, _ in stage.ends):
                stage.ends.append((value, formula, _points(self.codes[value])))

    def _opaque(self, value: ir.Value) -> Array:
        """The codes of a tensor that is taken as it comes."""
        self.stages.append(Tensor(None, (), *unscaled(value)))
        return self._code(Formula(self.stages[-1], np.real), positions(value))

    def _read(self, value: ir.Value) -> Array:
        """The codes of a followed tensor, or of a constant that is one real or complex number."""
        if value in self.codes:
            return self.codes[value]
        if (array := constant(value)) is None:
            raise _Lost
        numbers, which = np.unique(array, return_inverse=True)
        if len(numbers) > 2:
            raise _Lost
        codes = [self._code(constant_formula(number), np.array(0)) for number in numbers]
        return np.array(codes)[which].reshape(array.shape)

    def _code(self, formula: Formula, points: Array) -> Array:
        self._formulas.append(formula)
        return (len(self._formulas) - 1) << _POINT_BITS | points

    def _term(self, codes: Array) -> Term:
        formula, *others = self._used(codes)
        if others:
            raise _Lost
        return formula, _points(codes)

    def _used(self, codes: Array) -> list[Formula]:
        counts = np.bincount(codes.ravel() >> _POINT_BITS)
        return [self._formulas[number] for number in np.flatnonzero(counts)]


def _points(codes: Array) -> Array:
    return codes & (1 << _POINT_BITS) - 1


def _groups(codes: Sequence[Array]) -> Iterator[Array]:
    """Masks of the elements at which each of these flat arrays has one formula."""
    numbers, left = [array >> _POINT_BITS for array in codes], np.ones(len(codes[0]), bool)
    while left.any():
        first = left.argmax()
        chosen = np.logical_and.reduce([array == array[first] for array in numbers])
        left &= ~chosen
        yield chosen


def _of_side(product: Product, side: int, formula: Formula) -> Formula:
    return Formula(product, lambda probe: formula(probe[side]))


def _zero() -> Formula:
    return constant_formula(np.array(0.0))


def _joins_zeros(node: ir.Node) -> bool:
    """Whether it is how an exporter makes a real tensor complex."""
    if node.op_type != "Concat" or len(node.inputs) != 2 or sizes(node.outputs[0])[-1:] != (2,):
        return False
    zeros = constant(node.inputs[1])
    return zeros is not None and zeros.shape[-1] == 1 and not zeros.any()
