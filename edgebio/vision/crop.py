"""The one resampler that training, the CPU and the GPU kernel all follow.

An output pixel is the mean of a grid of bilinear taps, no more than one source pixel apart, so
shrinking does not alias. Taps outside the frame take the nearest edge. All of it is float32:
OpenCV 4 rounds coordinates to 1/32 pixel, which the enhancement's clip would magnify.
"""

import math

import cv2
import numpy as np

from edgebio.arrays import Array, Floats
from edgebio.vision.alignment import Grid, face_grids, whole_grid, window
from edgebio.vision.face import Face
from edgebio.vision.face_input import BLANK_LEVEL, FaceInput
from edgebio.vision.frame import Frame

LUMA_BGR = (0.114, 0.587, 0.299)
_TAPS_AT_ONCE = 1 << 14
"""Keeps the temporaries in cache, and memory flat however large the face."""


def align(face: Face, settings: FaceInput) -> Floats:
    """The crops of a face in a host frame, in 0..255 and of `settings.crops_shape`."""
    grids = face_grids(face, settings)
    if settings.scale:
        return np.concatenate([_resample_plain(face.frame, grid, settings) for grid in grids])
    size = settings.height, settings.width
    return np.stack([resample(face.frame.image, grid, *size) for grid in grids])


def _resample_plain(frame: Frame, grid: Grid, settings: FaceInput) -> Floats:
    rows = settings.read_rows
    part = window(frame, [grid], rows, settings.width)
    frame, grid = frame.part(*part), grid.within(part[0].start, part[1].start)
    image = frame.image
    if frame.format == "nv12" and settings.colour != "grey":
        image = cv2.cvtColor(frame.pixels, cv2.COLOR_YUV2BGR_NV12)
    small = warp(image, grid, rows, settings.width)
    crops: Floats = np.full(
        (settings.channels, settings.height, settings.width), BLANK_LEVEL, np.float32
    )
    if settings.colour == "grey" or small.ndim == 2:
        crops[:, :rows] = to_grey(small)
    else:
        crops[:, :rows] = small.transpose(2, 0, 1)[:3][:: -1 if settings.colour == "rgb" else 1]
    return crops


def warp(image: Array, grid: Grid, height: int, width: int) -> Array:
    """The taps of `resample` in OpenCV, many times faster, and in the image's channels and type.

    With no enhancement its rounding is harmless.
    """
    (x, y, across_x, across_y, down_x, down_y, _), (down, across) = grid, grid.taps
    row, column = 0.5 / down - 0.5, 0.5 / across - 0.5
    matrix = [
        [across_x / across, down_x / down, x + column * across_x + row * down_x],
        [across_y / across, down_y / down, y + column * across_y + row * down_y],
    ]
    taps = cv2.warpAffine(
        image,
        np.array(matrix),
        (width * across, height * down),
        flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
        borderMode=cv2.BORDER_REPLICATE,
    )
    return shrink(taps, height, width)


def shrink(image: Array, height: int, width: int) -> Array:
    """Each pixel is the mean of the area that it covers, to within a level."""
    # OpenCV halves an image several times faster than it divides one by anything else.
    while image.shape[0] % (2 * height) == 0 == image.shape[1] % (2 * width):
        image = cv2.resize(image, None, fx=0.5, fy=0.5, interpolation=cv2.INTER_AREA)
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_AREA)


def resize(image: Array, height: int, width: int) -> Floats:
    """A whole image as a grey crop."""
    return resample(image, whole_grid(image.shape[:2], height, width), height, width)


def resample(image: Array, grid: Grid, height: int, width: int) -> Floats:
    """Sample a grey, BGR or BGRx image on `grid`, as grey."""
    taps_down, taps_across = grid.taps
    rows: Array = (np.arange(height * taps_down) + 0.5) / taps_down - 0.5
    columns: Array = (np.arange(width * taps_across) + 0.5) / taps_across - 0.5
    row_x, row_y = grid.origin_x + rows * grid.down_x, grid.origin_y + rows * grid.down_y
    column_x, column_y = columns * grid.across_x, columns * grid.across_y
    left, right = _span(row_x, column_x, image.shape[1])
    top, bottom = _span(row_y, column_y, image.shape[0])
    # One more row and column, so that every tap has a neighbour below and to the right.
    grey = cv2.copyMakeBorder(
        to_grey(image[top : bottom + 1, left : right + 1]), 0, 1, 0, 1, cv2.BORDER_REPLICATE
    )
    by_row = np.array([row_x - left, row_y - top], np.float32)
    by_column = np.array([column_x, column_y], np.float32)
    strip = max(1, _TAPS_AT_ONCE // (columns.size * taps_down))
    crop: Floats = np.empty((height, width), np.float32)
    for row in range(0, height, strip):
        part = slice(row * taps_down, (row + strip) * taps_down)
        taps = _bilinear(grey, *(by_row[:, part, None] + by_column[:, None]))
        taps = sum((taps[i::taps_down] for i in range(1, taps_down)), taps[::taps_down])
        taps = sum((taps[:, i::taps_across] for i in range(1, taps_across)), taps[:, ::taps_across])
        crop[row : row + strip] = taps
    crop /= taps_down * taps_across
    return crop


def _span(by_row: Array, by_column: Array, size: int) -> tuple[int, int]:
    """First and last source pixel that the taps touch along one axis."""
    corners = [
        row + column for row in (by_row[0], by_row[-1]) for column in (by_column[0], by_column[-1])
    ]
    first, last = math.floor(min(corners)), math.ceil(max(corners))
    return min(max(first, 0), size - 1), min(max(last, 0), size - 1)


def to_grey(image: Array) -> Array:
    """A grey, BGR or BGRx image as float32 luma."""
    values = image.astype(np.float32)
    if values.ndim == 2:
        return values
    return cv2.transform(values, np.array([[*LUMA_BGR, 0][: values.shape[2]]], np.float32))


def _bilinear(grey: Array, x: Array, y: Array) -> Array:
    """Interpolate in a border-extended image. Overwrites `x` and `y`."""
    height, width = grey.shape
    x.clip(0, width - 2, out=x)
    y.clip(0, height - 2, out=y)
    column, row = np.floor(x), np.floor(y)
    x -= column
    y -= row
    index = row.astype(np.intp)
    index *= width
    index += column.astype(np.intp)
    flat = grey.ravel()
    upper, upper_right, lower, lower_right = (
        flat[offset:].take(index, mode="clip") for offset in (0, 1, width, width + 1)
    )
    upper += (upper_right - upper) * x
    lower += (lower_right - lower) * x
    upper += (lower - upper) * y
    return upper
