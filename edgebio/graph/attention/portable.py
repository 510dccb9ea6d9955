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

_NUDGE = 2 * TINY**0.5
"""Added to the real part, it gives zero the angle zero, and is too small to turn anything else."""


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

    # A complex product is a real one whose summed axis holds both parts. Each bin of q has a row
    # for the real part of its cross-spectrum, and a row for the imaginary part.
    table = np.stack([of_q.real.T, -of_q.imag.T, of_q.imag.T, of_q.real.T], axis=1)
    queries = graph.op("MatMul", table.reshape(-1, bins), graph.op("Transpose", q, perm=[0, 2, 1]))
    keys = graph.op("MatMul", graph.op("Unsqueeze", k, [1]), np.stack([of_k.real, of_k.imag]))
    cross = graph.op(
        "MatMul",
        graph.reshape(queries, heads, 2 * half, 2 * channels),
        graph.reshape(keys, heads, 2 * channels, lags),
    )
    cross = graph.reshape(cross, heads * half, 2, lags)
    if scores.form == PhaseForm.ANGLE:
        cross = graph.op("Add", cross, [[_NUDGE], [0.0]])
    power = graph.op("ReduceSum", graph.op("Mul", cross, cross), [1])
    phase = graph.op("Div", cross, _divisor(graph, scores, power))
    phase = graph.reshape(phase, heads, half, 2 * lags)

    weights = graph.op("MatMul", phase, np.vstack([back.real, -back.imag]))
    if scores.absolute:
        imag = graph.op("MatMul", phase, np.vstack([back.imag, back.real]))
        weights = graph.op("Sqrt", _power(graph, weights, imag))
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
    if scores.form == PhaseForm.ANGLE:
        real = graph.op("Add", real, _NUDGE)
    divisor = _divisor(graph, scores, _power(graph, real, imag))
    pairs = graph.op("Concat", *(graph.op("Div", x, divisor) for x in (real, imag)), axis=-1)
    for axis in range(1, last + 1):
        pairs = transform(pairs, axis, inverse=1)
    result = graph.reshape(pairs, *shape)
    result = graph.op("Abs", result) if scores.absolute else result
    result = graph.op("Mul", result, scores.scale) if scores.scale != 1 else result
    return graph.op("Mul", result, *values) if values else result


def _divisor(graph: Builder, scores: Scores, power: ir.Value) -> ir.Value:
    if scores.form == PhaseForm.ROOT:
        return graph.op("Sqrt", graph.op("Add", power, max(scores.epsilon, TINY)))
    kind = "Add" if scores.form == PhaseForm.SUM else "Max"
    return graph.op(kind, graph.op("Sqrt", power), max(scores.epsilon, TINY**0.5))


def _power(graph: Builder, real: ir.Value, imag: ir.Value) -> ir.Value:
    return graph.op("Add", graph.op("Mul", real, real), graph.op("Mul", imag, imag))


def _basis(length: int) -> Array:
    return roots(np.outer(np.arange(length), np.arange(length)), length, -1)
