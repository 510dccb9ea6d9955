"""Whether a face is good enough to recognise."""

import math
from typing import NamedTuple

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import AcquisitionError
from edgebio.vision.enhance import moments
from edgebio.vision.frame import Eyes, Frame, Part

MIN_PEAK_LEVEL = 24
"""The brightest part of the eye region, of 255. A mean would count dark skin as bad light."""

MIN_SHARPNESS = 0.36
"""Sharp faces score 0.41 to 1, and about 0.3 under a Gaussian of a tenth of the eye distance."""

THUMBNAIL = (24, 48)
"""Rows and columns: the eyes are 24 pixels apart."""


class Look(NamedTuple):
    """A thumbnail of the eye region, in grey and unrotated, and what is measured on it."""

    pixels: Array
    low: float
    high: float
    sharpness: float

    def likeness(self, other: "Look") -> float:
        """The correlation of the two thumbnails; zero if either is flat."""
        (mean, spread), (their_mean, their_spread) = map(moments, (self.pixels, other.pixels))
        product = float(np.vdot(self.pixels, other.pixels)) / self.pixels.size - mean * their_mean
        return product / (spread * their_spread) if min(spread, their_spread) > 0.5 else 0.0


def check_eye_distance(eyes: Eyes, min_eye_distance: float) -> None:
    """Raise an `AcquisitionError` if the face is too small."""
    if eyes.distance < min_eye_distance:
        apart = math.floor(10 * eyes.distance) / 10
        detail = f"the eyes are {apart:g} pixels apart and need {min_eye_distance:g}"
        raise AcquisitionError("too small", detail)


def is_dark(scene: Array) -> bool:
    """Whether a whole frame is too dark for any face in it, but for a lamp or a burnt-in clock."""
    return int(np.count_nonzero(scene >= MIN_PEAK_LEVEL)) < 0.02 * scene.size


def check_look(look: Look) -> None:
    """Raise an `AcquisitionError` that names what is wrong with the eye region."""
    if look.high < MIN_PEAK_LEVEL:
        raise AcquisitionError("too dark")
    if look.high - look.low < 4:
        raise AcquisitionError("no face", "the eye region is blank")
    if look.sharpness < MIN_SHARPNESS:
        raise AcquisitionError("blurred")


def eye_region(frame: Frame, eyes: Eyes) -> Part:
    """The part of the frame that a `Look` shows."""
    x, y = (eyes.left_x + eyes.right_x) / 2, (eyes.left_y + eyes.right_y) / 2
    reach = eyes.distance
    return frame.clipped(
        slice(round(y - reach / 2), round(y + reach / 2) + 1),
        slice(round(x - reach), round(x + reach) + 1),
    )


def look_at(region: Array) -> Look:
    """Measure the eye region of a host frame. Each pixel of its thumbnail is 2 x 2 taps."""
    rows, columns = THUMBNAIL
    doubled = cv2.resize(region, (2 * columns, 2 * rows), interpolation=cv2.INTER_LINEAR)
    grey = doubled if doubled.ndim == 2 else cv2.cvtColor(doubled, cv2.COLOR_BGR2GRAY)
    pixels = cv2.resize(grey, (columns, rows), interpolation=cv2.INTER_AREA).astype(np.float32)
    return Look(pixels, *cv2.minMaxLoc(pixels)[:2], _sharpness(pixels))


def _sharpness(pixels: Array) -> float:
    """The typical frequency of the edges of lids and brows, in radians a pixel.

    Brightness and contrast cancel out, and light from one side changes nothing down a column.
    """
    slopes = cv2.Sobel(pixels, -1, 0, 1, ksize=5)[2:-2]
    return cv2.norm(slopes[1:], slopes[:-1]) / (cv2.norm(slopes) + 1e-6)
