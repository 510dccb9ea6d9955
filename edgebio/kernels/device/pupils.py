"""The pupil network and its peaks, in FP16 with FP32 sums. `vision.refine` is the reference.

A program does one eye. Each layer goes through a plane of the workspace, as positions x channels,
and `bar.sync` makes it visible to the program's other threads.
"""

import triton
import triton.language as tl

from edgebio.kernels import view as layout
from edgebio.vision import refine

PATCH, CELLS = tl.constexpr(refine.PATCH), tl.constexpr(refine.CELLS)
PEAK_REACH, LOGIT_LIMIT = tl.constexpr(refine.PEAK_REACH), tl.constexpr(refine.LOGIT_LIMIT)
CHANNELS = tl.constexpr(layout.PUPIL_CHANNELS)


@triton.jit
def _tap(
    position: tl.tensor, tap: tl.tensor, OUT: tl.constexpr, IN: tl.constexpr, dilation: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """Where a 3 x 3 window's tap lies in a square plane of side `IN`, and whether it is inside."""
    row = position // OUT * (IN // OUT) + (tap // 3 - 1) * dilation
    column = position % OUT * (IN // OUT) + (tap % 3 - 1) * dilation
    return row * IN + column, (row >= 0) & (row < IN) & (column >= 0) & (column < IN)


@triton.jit
def _rectify(values: tl.tensor) -> tl.tensor:
    """A GPU's plain maximum would turn NaN into zero."""
    return tl.maximum(values, 0.0, propagate_nan=tl.PropagateNan.ALL)


@triton.jit
def _convolve(
    plane: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    IN: tl.constexpr,
    DEPTH: tl.constexpr,
    dilation: tl.tensor,
) -> tl.tensor:
    """A rectified layer of CELLS x CELLS positions, from a plane of `DEPTH` channels."""
    position, given = tl.arange(0, CELLS * CELLS)[:, None], tl.arange(0, DEPTH)
    made = tl.arange(0, CHANNELS)[None, :]
    total = tl.zeros((CELLS * CELLS, CHANNELS), tl.float32)
    for tap in range(9):
        source, inside = _tap(position, tap, CELLS, IN, dilation)
        x = tl.load(plane + source * DEPTH + given[None, :], inside, other=0.0)
        weight = tl.load(weights + (tap * CHANNELS + given[:, None]) * CHANNELS + made)
        total = tl.dot(x, weight, total)
    return _rectify(total + tl.load(bias + made))


@triton.jit
def peaks(
    patches: tl.tensor,
    weights: tl.tensor,
    vectors: tl.tensor,
    found: tl.tensor,
    workspace: tl.tensor,
) -> None:
    """`kernels.view.pupil_weights` gives the layout of `weights` and `vectors`."""
    AREA: tl.constexpr = CELLS * CELLS
    LAYER: tl.constexpr = 9 * CHANNELS * CHANNELS
    patch = patches + tl.program_id(0) * PATCH * PATCH
    plane = workspace + tl.program_id(0) * 5 * AREA * CHANNELS
    grey = tl.load(patch + tl.arange(0, PATCH * PATCH))
    mean = tl.sum(grey) / (PATCH * PATCH)
    gain = 1 / (tl.sqrt(tl.sum((grey - mean) * (grey - mean)) / (PATCH * PATCH)) + 1)

    # The first layer has one input channel, so its nine taps are the product's depth.
    position, half = tl.arange(0, AREA)[:, None], tl.arange(0, CHANNELS // 2)
    first = tl.load(weights + half[:, None] * CHANNELS + half[None, :])
    for start in range(0, PATCH * PATCH, AREA):
        source, inside = _tap(start + position, half[None, :], PATCH, PATCH, 1)
        inside &= half[None, :] < 9
        x = tl.where(inside, (tl.load(patch + source, inside, other=0.0) - mean) * gain, 0.0)
        wide = tl.dot(x.to(tl.float16), first) + tl.load(vectors + half[None, :])
        tl.store(plane + (start + position) * (CHANNELS // 2) + half[None, :], _rectify(wide))
    tl.debug_barrier()

    channel = tl.arange(0, CHANNELS)[None, :]
    features = _convolve(plane, weights + LAYER, vectors + CHANNELS, PATCH, CHANNELS // 2, 1)
    for layer in range(2, 5):
        own = plane + layer * AREA * CHANNELS
        tl.store(own + position * CHANNELS + channel, features)
        tl.debug_barrier()
        bias = vectors + layer * CHANNELS
        features = _convolve(own, weights + layer * LAYER, bias, CELLS, CHANNELS, layer - 1)
    logits = tl.sum(features * tl.load(vectors + 5 * CHANNELS + channel), 1)
    logits += tl.load(vectors + 6 * CHANNELS)
    logits = tl.clamp(logits, -LOGIT_LIMIT, LOGIT_LIMIT, propagate_nan=tl.PropagateNan.ALL)

    cell = tl.arange(0, AREA)
    row, column = cell // CELLS, cell % CELLS
    peak = tl.min(tl.where(logits == tl.max(logits), cell, AREA))
    near = (tl.abs(row - peak // CELLS) <= PEAK_REACH) & (
        tl.abs(column - peak % CELLS) <= PEAK_REACH
    )
    everywhere = tl.exp(logits)
    weight = tl.where(near, everywhere, 0.0)
    mass, result = tl.sum(weight), found + 3 * tl.program_id(0)
    tl.store(result, (tl.sum(weight * column) / mass - (CELLS - 1) / 2) * (PATCH / CELLS))
    tl.store(result + 1, (tl.sum(weight * row) / mass - (CELLS - 1) / 2) * (PATCH / CELLS))
    tl.store(result + 2, mass / (tl.sum(everywhere) + 1))
