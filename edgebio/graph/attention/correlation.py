"""Check that some stages are a phase-only correlation, and find which axis is which."""

import math
from dataclasses import dataclass, replace
from itertools import permutations
from typing import NamedTuple

import numpy as np

from edgebio.arrays import Array
from edgebio.graph.attention.identify import Phase, identify_phase, linear_gain
from edgebio.graph.attention.stages import (
    Fourier,
    Mismatch,
    Product,
    Stage,
    Tensor,
    coordinates,
    counts_along,
    same_along,
)

_SHUFFLED = "the bins of the two spectra do not reach the inverse transform whole and in order"
_MANY_AXES = "a transform runs along more than two axes"


@dataclass(eq=False)
class Correlation(Stage):
    """`phase.gain * ifft(phase)`, with the points of the inverse transform."""

    product: Product
    inverse: Fourier
    matrix: bool
    """Equation 9 as a matrix product, and not element by element."""
    q: Array
    """Points of the first input: heads x channels x length, or signals x the axes."""
    k: Array
    grid: Array
    """Its own points: heads x bins of q x lags, or signals x the axes."""
    phase: Phase


class _Read(NamedTuple):
    """What each input of the inverse transform takes from one of the two spectra."""

    spectrum: Fourier
    channels: Array
    """Heads x the signals that a head sums over. Element by element, each signal is a head."""
    head: Array
    bins: list[Array]
    """One for each axis of the spectrum. These and `head` have the shape of the inverse's input."""


def two_dimensional(outer: Fourier, inner: Fourier) -> Fourier:
    """Two transforms as one, if the second runs along another axis of the first's result."""
    signal, step = coordinates(inner.grid, outer.signals)[:2]
    gain = linear_gain(*outer.parts, of_real=False)
    if len(inner.periods) > 1:
        raise Mismatch(_MANY_AXES)
    if gain is None or outer.sign != inner.sign or inner.to_real or not same_along(step, 1):
        raise Mismatch("two transforms follow each other, and are not one in two dimensions")
    order = grouped(signal[:, 0], step[:, 0], inner.grid.shape[1])
    if not same_along(signal[order], 1):
        raise Mismatch(_SHUFFLED)
    merged = replace(
        inner,
        signals=inner.signals[signal[order[:, 0]]],
        grid=outer.grid[order].swapaxes(1, 2),
        periods=(*outer.periods, *inner.periods),
        gain=gain * inner.gain * outer.gain,
        to_real=outer.to_real,
    )
    merged.ends, merged.lost_at = outer.ends, outer.lost_at
    return merged


def correlation(inverse: Fourier, product: Product, spectra: list[Fourier]) -> Correlation:
    """The stage that these make together. `spectra` are the product's inputs."""
    gains = list(map(_signal_gain, spectra))
    if any(len(spectrum.periods) != len(inverse.periods) for spectrum in spectra):
        raise Mismatch("the inverse transform runs along other axes than the forward ones")
    reads = [
        _read(spectrum, rows, pairs[inverse.signals])
        for spectrum, rows, pairs in zip(spectra, product.rows, product.pairs, strict=True)
    ]
    fixed = [all(same_along(array, 1) for array in (read.head, *read.bins)) for read in reads]
    matrix = len(inverse.periods) == 1 and any(fixed)
    sides = (1, 0) if matrix and fixed[1] else (0, 1)
    q, k, grid = (_as_matrix if matrix else _by_element)(inverse, [reads[side] for side in sides])

    def step(*probes: Array) -> Array:
        seen = [probes[sides.index(side)] * gains[side] for side in (0, 1)]
        left, right = (x.conj() if s.sign > 0 else x for x, s in zip(seen, spectra, strict=True))
        real, imag = (part((left, right)) for part in inverse.parts)
        # Seen through `.real` or `abs`, a forward transform is the inverse one of the conjugate.
        return (real + 1j * inverse.sign * imag) * inverse.gain * math.prod(inverse.periods)

    phase = identify_phase(step, product.rows[0].shape[1])
    inputs = tuple(spectra[side].inputs[0] for side in sides)
    return Correlation(product.node, inputs, product, inverse, matrix, q, k, grid, phase)


def _signal_gain(spectrum: Fourier) -> float:
    """The factor from the plain transform of a `Tensor`'s value to this stage."""
    source = spectrum.inputs[0]
    if isinstance(source, Fourier) and isinstance(source.inputs[0], Fourier):
        raise Mismatch(_MANY_AXES)
    gain = linear_gain(*spectrum.parts, of_real=True)
    if not isinstance(source, Tensor) or gain is None or spectrum.to_real:
        raise Mismatch("a spectrum is not that of a real tensor")
    if spectrum.signals.shape[1:] != spectrum.periods:
        raise Mismatch("a transform pads or cuts its signal")
    return source.gain * gain * spectrum.gain


def _read(spectrum: Fourier, rows: Array, taken: Array) -> _Read:
    signals, *bins = coordinates(spectrum.grid, rows)
    if not all(same_along(axis, 1) for axis in bins):
        raise Mismatch("the product sums over frequencies, and not over channels")
    channels, head = np.unique(signals, axis=0, return_inverse=True)
    return _Read(spectrum, channels, head.ravel()[taken], [axis[:, 0][taken] for axis in bins])


def _as_matrix(inverse: Fourier, reads: list[_Read]) -> tuple[Array, Array, Array]:
    q, k = reads
    if inverse.to_real or any(r.spectrum.grid.shape[1:] != r.spectrum.periods for r in reads):
        raise Mismatch("the matrix product is of half spectra")
    lengths = {*k.spectrum.periods, *inverse.periods, inverse.signals.shape[1]}
    if len(lengths) > 1 or not counts_along(k.bins[0], 1) or not same_along(k.head, 1):
        raise Mismatch(_SHUFFLED)
    head = q.head[:, 0] * len(k.channels) + k.head[:, 0]
    order = grouped(head, q.bins[0][:, 0], q.spectrum.periods[0])
    first, second = (r.spectrum.signals[r.channels[r.head[order[:, 0], 0]]] for r in reads)
    return first, second, inverse.grid[order]


def _by_element(inverse: Fourier, reads: list[_Read]) -> tuple[Array, Array, Array]:
    axes = range(1, len(inverse.periods) + 1)
    if reads[0].channels.shape[1] > 1:
        raise Mismatch("the spectra are multiplied bin by bin, and then summed over channels")
    # A transform to real values takes half of the bins along the axis that it does last.
    first, *rest = inverse.periods
    if inverse.signals.shape[1:] != (first // 2 + 1 if inverse.to_real else first, *rest):
        raise Mismatch("a transform pads or cuts its signal")
    signals = []
    for spectrum, channels, head, bins in reads:
        for order in permutations(axes):
            periods = tuple(spectrum.periods[own - 1] for own in order)
            in_order = all(counts_along(bins[own - 1], axis) for axis, own in enumerate(order, 1))
            if in_order and periods == inverse.periods and same_along(head, *axes):
                chosen = channels[head.reshape(len(head), -1)[:, 0], 0]
                signals.append(spectrum.signals[chosen].transpose(0, *order))
                break
        else:
            raise Mismatch(_SHUFFLED)
    # Signals and axes go in the order that q has in memory, which saves transposing it.
    q = signals[0]
    order = (0, *sorted(axes, key=lambda axis: -np.diff(q[:1], axis=axis).max(initial=0)))
    rank = np.argsort(q.reshape(len(q), -1)[:, 0], kind="stable")
    q, k, grid = (array[rank].transpose(order) for array in (*signals, inverse.grid))
    return q, k, grid


def grouped(group: Array, place: Array, size: int) -> Array:
    """Indexes as groups x `size`, where each group has every place once."""
    order = np.lexsort((place, group))
    if len(order) % size == 0:
        order = order.reshape(-1, size)
        if same_along(group[order], 1) and counts_along(place[order], 1):
            return order
    raise Mismatch(_SHUFFLED)
