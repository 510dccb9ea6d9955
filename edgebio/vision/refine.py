"""Move rough eye points onto the pupils, with a small network that looks at each eye.

`tools/fit_pupils.py` fits `pupils.onnx` to the Face Research Lab London Set (DeBruine and Jones,
2017, CC BY 4.0).
"""

import threading
from collections.abc import Callable, Sequence
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from edgebio.arrays import Array, Floats, require_numbers
from edgebio.vision.alignment import Grid, window
from edgebio.vision.crop import to_grey, warp
from edgebio.vision.frame import Eyes, Frame

PATCH = 32
SPAN = 0.8
"""A patch's side, in eye distances."""

CELLS = PATCH // 2
"""The network gives a logit for each of CELLS x CELLS places; zero stands for no pupil at all."""

NETWORK_FILE = Path(__file__).with_name("pupils.onnx")

PEAK_REACH = 2
"""Cells on each side of the strongest one that belong to its peak."""

LOGIT_LIMIT = 60.0

_SETTLED = 0.08
"""A move of fewer eye distances than this needs no second look."""

Peaks = Sequence[Sequence[float]]
"""For each patch, the pupil's pixels across and down from its centre, and its probability."""

PupilNetwork = Callable[[Floats], Array]
"""From 2 x 1 x PATCH x PATCH standardised patches to their logits."""

_running = threading.Lock()


def refine(frame: Frame, eyes: Eyes, find: Callable[[list[Grid]], Peaks]) -> tuple[Eyes, float]:
    """Better eye points, and the probability that the less certain of the two is a pupil.

    An eye that is shut or covered stays where it was. Points are complex numbers, x + iy.
    """
    start = points = [complex(*eyes[:2]), complex(*eyes[2:])]
    distance, trust = eyes.distance, 1.0
    for _ in range(3):
        step = (points[1] - points[0]) * SPAN / PATCH
        # The right eye is mirrored into a left one.
        sides, down = (step, -step), step * 1j
        peaks = find([_patch(*each, down) for each in zip(points, sides, strict=True)])
        require_numbers(sum(map(sum, peaks)), "the pupil network")
        moves = [
            (x * across + y * down) * (certainty > 0.5)
            for (x, y, certainty), across in zip(peaks, sides, strict=True)
        ]
        points = [point + trust * move for point, move in zip(points, moves, strict=True)]
        # The next look fades in, or a hair's difference here would move the result by all of it.
        trust *= min(1, 3 * (max(map(_longer_side, moves)) / (_SETTLED * distance) - 1))
        if trust <= 0:
            break
    left, right = (
        complex(min(max(p.real, 0), frame.width - 1), min(max(p.imag, 0), frame.height - 1))
        for p in points
    )
    if _longer_side((right - start[1]) - (left - start[0])) > 0.4 * distance:
        return eyes, 0.0
    return Eyes(left.real, left.imag, right.real, right.imag), min(peak[2] for peak in peaks)


def _patch(centre: complex, across: complex, down: complex) -> Grid:
    origin = centre - (across + down) * (PATCH - 1) / 2
    return Grid(origin.real, origin.imag, across.real, across.imag, down.real, down.imag)


def _longer_side(move: complex) -> float:
    return max(abs(move.real), abs(move.imag))


def find_pupils(frame: Frame, grids: Sequence[Grid], network: PupilNetwork) -> Peaks:
    """The network's answer for two patches of a host frame."""
    rows, columns = window(frame, grids, PATCH, PATCH)
    grey = to_grey(frame.image[rows, columns])
    patches = [warp(grey, grid.within(rows.start, columns.start), PATCH, PATCH) for grid in grids]
    logits = network(standardise(np.array(patches)[:, None])).reshape(2, CELLS, CELLS)
    return [
        _peak(each) for each in np.exp(logits.astype(np.float64).clip(-LOGIT_LIMIT, LOGIT_LIMIT))
    ]


def standardise(grey: Floats) -> Floats:
    """Take out the brightness and contrast of each patch."""
    centred = grey - grey.mean(axis=(2, 3), keepdims=True)
    return centred / (np.sqrt((centred * centred).mean(axis=(2, 3), keepdims=True)) + 1)


def _peak(weights: Array) -> tuple[float, float, float]:
    """The centre of a map's strongest peak, and that peak's probability; see `Peaks`."""
    rows, columns = (
        slice(max(0, cell - PEAK_REACH), cell + PEAK_REACH + 1)
        for cell in divmod(int(weights.argmax()), CELLS)
    )
    near, places = weights[rows, columns], (np.arange(CELLS) - (CELLS - 1) / 2) * PATCH / CELLS
    mass = float(near.sum())
    across, down = near.sum(axis=0) @ places[columns], near.sum(axis=1) @ places[rows]
    return float(across) / mass, float(down) / mass, mass / (float(weights.sum()) + 1)


def opencv_pupils(patches: Floats) -> Array:
    """A `PupilNetwork` that needs no runtime but OpenCV."""
    with _running:
        _network().setInput(patches)
        return _network().forward()


@cache
def _network() -> "cv2.dnn.Net":
    return cv2.dnn.readNetFromONNX(np.fromfile(NETWORK_FILE, np.uint8))
