"""A block in standard operators. Its inputs are real, so half of the cross-spectrum is enough."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.edit import Builder
from edgebio.graph.lowering.complex_pairs import slice_pair
from edgebio.graph.lowering.fourier import roots
from edgebio.kernels.phase import TINY, PhaseForm
from edgebio.kernels.poc import Scores


def matrix_form(
    graph: Builder, scores: Scores, inputs: Sequence[ir.Value], shapes: Sequence[tuple[int, ...]]
) -> ir.Value:
    """Rows f and -f of the scores are equal, so only those up to the Nyquist bin are computed."""
    (q, k, v), ((heads, channels, bins), (_, _, lags), _) = inputs, shapes
    half = bins // 2 + 1
    of_q, of_k = _basis(bins)[:, :half].conj(), _basis(lags)
    back = of_k.conj() * scores.scale / lags
    if scores.reversed:
        back = back.conj()

    def spectrum(rows: ir.Value, real: Array, imag: Array) -> ir.Value:
        """Each channel's real and imaginary parts, as two rows."""
        both = graph.op("MatMul", rows, np.hstack([real, imag]))
        return graph.reshape(both, heads, 2 * channels, -1)

    keys = spectrum(k, of_k.real, of_k.imag)
    real, imag = (
        graph.op("MatMul", graph.op("Transpose", spectrum(q, *parts), perm=[0, 2, 1]), keys)
        for parts in ((of_q.real, -of_q.imag), (of_q.imag, of_q.real))
    )
    real, imag = _phase(graph, scores, real, imag)

    def inverse(table: Array) -> ir.Value:
        """The real part of the phases' product with a complex matrix."""
        products = graph.op("MatMul", real, table.real), graph.op("MatMul", imag, -table.imag)
        return graph.op("Add", *products)

    weights = inverse(back)
    if scores.absolute:
        weights = graph.op("Sqrt", _power(graph, weights, inverse(-1j * back)))
        weights = graph.op("Neg", weights) if scores.scale < 0 else weights
    fold = np.eye(half)[np.minimum(np.arange(bins), bins - np.arange(bins))]
    if scores.softmax == "bins":
        # A row that stands for two has twice the share, which each of the two then halves.
        copies = fold.sum(axis=0)
        weights, fold = graph.op("Add", weights, np.log(copies)[:, None]), fold / copies
    if scores.softmax:
        weights = graph.op("Softmax", weights, axis=1 if scores.softmax == "bins" else 2)
    if scores.summed == "bins":
        return graph.op("MatMul", graph.op("MatMul", v, fold * scores.gain), weights)
    summed = graph.op("MatMul", v, graph.op("Transpose", weights, perm=[0, 2, 1]))
    return graph.op("MatMul", summed, fold.T * scores.gain)


def element_form(
    graph: Builder, scores: Scores, inputs: Sequence[ir.Value], shapes: Sequence[tuple[int, ...]]
) -> ir.Value:
    """It leaves DFT nodes, whose general lowering suits any length."""
    (q, k, *values), shape = inputs, shapes[0]
    last = len(shape) - 1

    def transform(pairs: ir.Value, axis: int, inverse: int) -> ir.Value:
        return graph.op(
            "DFT", pairs, shape[axis], axis, inverse=inverse, onesided=int(axis == last)
        )

    def spectrum(signal: ir.Value) -> tuple[ir.Value, ...]:
        pairs = graph.reshape(signal, *shape, 1)
        for axis in range(last, 0, -1):
            pairs = transform(pairs, axis, inverse=0)
        return slice_pair(graph, pairs)

    (a, b), (c, d) = map(spectrum, (k, q) if scores.reversed else (q, k))
    real = graph.op("Add", graph.op("Mul", a, c), graph.op("Mul", b, d))
    imag = graph.op("Sub", graph.op("Mul", a, d), graph.op("Mul", b, c))
    pairs = graph.op("Concat", *_phase(graph, scores, real, imag), axis=-1)
    for axis in range(1, last + 1):
        pairs = transform(pairs, axis, inverse=1)
    result = graph.reshape(pairs, *shape)
    result = graph.op("Abs", result) if scores.absolute else result
    result = graph.op("Mul", result, scores.scale) if scores.scale != 1 else result
    return graph.op("Mul", result, *values) if values else result


def _phase(
    graph: Builder, scores: Scores, real: ir.Value, imag: ir.Value
) -> tuple[ir.Value, ir.Value]:
    form, epsilon = scores.form, scores.epsilon
    if form == PhaseForm.ANGLE:
        # Too little to change any other number, and it gives zero the angle zero.
        real = graph.op("Add", real, TINY**0.5 * 2)
    power = _power(graph, real, imag)
    if form == PhaseForm.ROOT:
        magnitude = graph.op("Sqrt", graph.op("Add", power, max(epsilon, TINY)))
    else:
        kind = "Add" if form == PhaseForm.SUM else "Max"
        magnitude = graph.op(kind, graph.op("Sqrt", power), max(epsilon, TINY**0.5))
    return graph.op("Div", real, magnitude), graph.op("Div", imag, magnitude)


def _power(graph: Builder, real: ir.Value, imag: ir.Value) -> ir.Value:
    return graph.op("Add", graph.op("Mul", real, real), graph.op("Mul", imag, imag))


def _basis(length: int) -> Array:
    return roots(np.outer(np.arange(length), np.arange(length)), length, -1)
