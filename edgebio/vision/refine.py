"""Move rough eye points onto the pupils, with a small network that looks at each eye.

`tools/fit_pupils.py` fits `pupils.onnx` to the Face Research Lab London Set (DeBruine and Jones,
2017, CC BY 4.0).
"""

import threading
from functools import cache
from pathlib import Path

import cv2
import numpy as np

from edgebio.arrays import Array, Floats
from edgebio.vision.alignment import Grid
from edgebio.vision.crop import resample
from edgebio.vision.frame import Eyes

PATCH = 32
SPAN = 0.8
"""A patch's side, in eye distances."""

CELLS = PATCH // 2
"""The network gives a logit for each of CELLS x CELLS places; zero stands for no pupil at all."""

_SETTLED = 0.08
"""A move of fewer eye distances than this needs no second look."""

_running = threading.Lock()


def refine(image: Array, eyes: Eyes) -> tuple[Eyes, float]:
    """Better eye points, and the probability that the less certain of the two is a pupil.

    An eye that is shut or covered stays where it was.
    """
    points = np.reshape(eyes, (2, 2))
    start, distance, trust = points, eyes.distance, 1.0
    for _ in range(3):
        axes = patch_axes(points)
        with _running:
            _network().setInput(patches(image, points, axes))
            logits = _network().forward().reshape(2, CELLS, CELLS)
        offsets, certainty = _peaks(logits)
        moves = np.einsum("ea,eax->ex", offsets, axes) * (certainty > 0.5)[:, None]
        points = points + trust * moves
        # The next look fades in, or a hair's difference here would move the result by all of it.
        trust *= min(1, 3 * (np.abs(moves).max() / (_SETTLED * distance) - 1))
        if trust <= 0:
            break
    height, width = image.shape[:2]
    points = points.clip(0, (width - 1, height - 1))
    if np.abs(np.diff(points - start, axis=0)).max() > 0.4 * distance:
        return eyes, 0.0
    return Eyes(*points.ravel().tolist()), float(certainty.min())


def patch_axes(points: Array) -> Array:
    """Each eye's steps across and down its patch, which mirror the right eye into a left one."""
    dx, dy = (points[1] - points[0]) * SPAN / PATCH
    return np.array([[[dx, dy], [-dy, dx]], [[-dx, -dy], [-dy, dx]]])


def patches(image: Array, points: Array, axes: Array) -> Floats:
    """The network's input: a patch centred on each point, at zero mean and unit deviation."""
    origins = points - axes.sum(axis=1) * (PATCH - 1) / 2
    grids = [Grid(*origin, *steps.ravel()) for origin, steps in zip(origins, axes, strict=True)]
    return standardise(np.stack([resample(image, grid, PATCH, PATCH) for grid in grids])[:, None])


def standardise(grey: Floats) -> Floats:
    """Take out the brightness and contrast of each patch."""
    centred = grey - grey.mean(axis=(2, 3), keepdims=True)
    return centred / (centred.std(axis=(2, 3), keepdims=True) + 1)


def _peaks(logits: Array) -> tuple[Array, Array]:
    """Each map's strongest peak, in patch pixels from the centre, and that peak's probability."""
    weights = np.exp(logits.astype(np.float64).clip(-60, 60))
    rows, columns = np.divmod(weights.reshape(2, -1).argmax(axis=1), CELLS)
    cells = np.arange(CELLS)
    near_row, near_column = (np.abs(cells - peak[:, None]) <= 2 for peak in (rows, columns))
    near = weights * near_row[:, :, None] * near_column[:, None, :]
    mass = near.sum(axis=(1, 2))
    centres = np.stack([near.sum(axis=1) @ cells, near.sum(axis=2) @ cells], axis=1) / mass[:, None]
    return (centres - (CELLS - 1) / 2) * PATCH / CELLS, mass / (weights.sum(axis=(1, 2)) + 1)


@cache
def _network() -> "cv2.dnn.Net":
    return cv2.dnn.readNetFromONNX(np.fromfile(Path(__file__).with_name("pupils.onnx"), np.uint8))
