"""A discrete Fourier transform as matrix products, on separate real and imaginary tensors."""

from dataclasses import dataclass, replace
from math import isqrt

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.edit import Splice

_DENSE_LENGTH = 256
"""No matrix has a longer side, so constants grow only in proportion to the length."""

_DENSE_WORK = 512
"""Multiply-adds a point, above which two stages and their twiddles beat one product."""

_NARROW = 4
"""A product with fewer columns than this wastes the vector units."""


@dataclass(frozen=True)
class Signal:
    """A real or complex tensor, seen as before x length x after whatever its shape in the graph."""

    parts: tuple[ir.Value, ...]
    """The real part, and the imaginary one unless it is zero."""
    before: int
    length: int
    after: int


def transform(
    splice: Splice,
    x: Signal,
    period: int,
    keep: int,
    sign: int,
    gain: Array | float = 1.0,
    real: bool = False,
) -> Signal:
    """`y[k] = sum(gain[j] * x[j] * exp(sign * 2 pi i j k / period))` for the first `keep` of k.

    A signal shorter than `period` counts as padded with zeros. With `real`, the caller promises to
    read only the real part, which halves the cost that the plan is chosen by.
    """
    outer = next(d for d in range(isqrt(period), 0, -1) if period % d == 0)
    work = x.length * keep * len(x.parts) * (1 if real else 2) / period
    if period <= _DENSE_LENGTH and (work <= _DENSE_WORK or outer < _NARROW):
        matrix = roots(np.outer(np.arange(x.length), np.arange(keep)), period, sign)
        return _product(splice, x, np.reshape(gain, (-1, 1)) * matrix)
    if outer == 1:
        return _bluestein(splice, x, period, keep, sign, gain)
    if np.ndim(gain):
        # A matrix takes the common factor, so that neither leaves the range of FP16.
        x, gain = _scale(splice, x, gain / np.max(gain)), float(np.max(gain))
    return _cooley_tukey(splice, x, outer, period // outer, keep, sign, float(gain), real)


def resized(splice: Splice, x: Signal, length: int) -> Signal:
    """The signal cut, or padded with zeros, at its end."""
    if length == x.length:
        return x
    rows = (splice.op("Reshape", part, [x.before, -1]) for part in x.parts)
    if length < x.length:
        parts = (splice.op("Slice", row, [0], [length * x.after], [1]) for row in rows)
    else:
        parts = (splice.op("Pad", row, [0, 0, 0, (length - x.length) * x.after]) for row in rows)
    return replace(x, parts=tuple(parts), length=length)


def _cooley_tukey(
    splice: Splice, x: Signal, outer: int, inner: int, keep: int, sign: int, gain: float, real: bool
) -> Signal:
    """With j = j1 inner + j2 and k = k1 + outer k2: over j1, then twiddles, then over j2."""
    rows, kept = -(-x.length // inner), -(-keep // outer)
    before, after, share = x.before, x.after, gain**0.5
    x = resized(splice, x, rows * inner)
    x = transform(splice, Signal(x.parts, before, rows, inner * after), outer, outer, sign, share)
    twiddles = roots(np.outer(np.arange(outer), np.arange(inner)), outer * inner, sign)
    x = _scale(splice, Signal(x.parts, before, outer * inner, after), twiddles)
    x = Signal(x.parts, before * outer, inner, after)
    x = transform(splice, x, inner, kept, sign, share, real)
    parts = tuple(_swap(splice, part, before, outer, kept, after) for part in x.parts)
    return resized(splice, Signal(parts, before, kept * outer, after), keep)


def _bluestein(
    splice: Splice, x: Signal, period: int, keep: int, sign: int, gain: Array | float
) -> Signal:
    """A prime length as a convolution, since 2 j k = j^2 + k^2 - (k - j)^2."""
    span = x.length + keep - 1
    side = 8 * (isqrt(span) // 8 + 1)
    size = side * 8 * -(-span // (8 * side))
    chirp = roots(np.arange(period) ** 2, 2 * period, sign)
    lags = np.arange(1 - x.length, keep)
    kernel = np.zeros(size, complex)
    kernel[lags] = chirp[np.abs(lags)].conj()
    # Every step keeps the signal's energy, and the common gain comes last, for the sake of FP16.
    peak, unitary = np.max(gain), size**-0.5
    x = _scale(splice, x, chirp[: x.length] * gain / peak)
    x = transform(splice, x, size, size, -1, unitary)
    x = _scale(splice, x, np.fft.fft(kernel) * unitary)
    x = transform(splice, x, size, keep, 1, unitary)
    return _scale(splice, x, chirp[:keep] * peak / unitary)


def _product(splice: Splice, x: Signal, matrix: Array) -> Signal:
    """Multiply along the signal's axis by a complex matrix, length x new length."""
    keep = matrix.shape[1]
    if x.after >= _NARROW:
        # Without a batch axis, a product and the sum after it can be one Gemm.
        shape = [x.before] * (x.before > 1) + [x.length, x.after]
        grids = [splice.op("Reshape", part, shape) for part in x.parts]
        parts = _mix(splice, grids, matrix.T, "MatMul", constant_first=True)
        return replace(x, parts=parts, length=keep)
    turned = (_swap(splice, part, x.before, x.length, x.after) for part in x.parts)
    rows = [splice.op("Reshape", part, [-1, x.length]) for part in turned]
    products = _mix(splice, rows, matrix, "MatMul")
    parts = tuple(_swap(splice, part, x.before, x.after, keep) for part in products)
    return replace(x, parts=parts, length=keep)


def _scale(splice: Splice, x: Signal, factors: Array) -> Signal:
    """Multiply each point by its own real or complex factor."""
    # ONNX Runtime broadcasts slowly along a last axis of one.
    factors = factors[..., None] if x.after > 1 else factors
    shape = [x.before] * (x.before > 1) + [*factors.shape[:-1], max(x.after, factors.shape[-1])]
    parts = [splice.op("Reshape", part, shape) for part in x.parts]
    return replace(x, parts=_mix(splice, parts, factors, "Mul"))


def _mix(
    splice: Splice, parts: list[ir.Value], factor: Array, kind: str, constant_first: bool = False
) -> tuple[ir.Value, ...]:
    """The product of a real or complex tensor and a real or complex constant."""

    def times(part: ir.Value, array: Array) -> ir.Value:
        return splice.op(kind, *((array, part) if constant_first else (part, array)))

    if not np.iscomplexobj(factor):
        return tuple(times(part, factor) for part in parts)
    real, imaginary = times(parts[0], factor.real), times(parts[0], factor.imag)
    if len(parts) == 1:
        return real, imaginary
    return (
        splice.op("Add", real, times(parts[1], -factor.imag)),
        splice.op("Add", imaginary, times(parts[1], factor.real)),
    )


def _swap(
    splice: Splice, part: ir.Value, before: int, rows: int, columns: int, after: int = 1
) -> ir.Value:
    """Exchange the middle axes of before x rows x columns x after."""
    if 1 in (rows, columns):
        return part
    shape = [before] * (before > 1) + [rows, columns] + [after] * (after > 1)
    order, first = list(range(len(shape))), int(before > 1)
    order[first : first + 2] = first + 1, first
    return splice.op("Transpose", splice.op("Reshape", part, shape), perm=order)


def roots(powers: Array, period: int, sign: int) -> Array:
    """Roots of unity with exact zeros, so that a real signal's mean gets no phase from rounding."""
    return np.exp(sign * 2j * np.pi * (powers % period) / period).round(14)
