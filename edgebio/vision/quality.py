"""Whether a face is good enough to recognise."""

import math

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import AcquisitionError
from edgebio.vision.face import Face

MIN_PEAK_LEVEL = 24
"""The brightest part of the eye region, of 255. A mean would count dark skin as bad light."""

MIN_SHARPNESS = 0.36
"""Sharp faces score 0.41 to 1, and about 0.3 under a Gaussian of a tenth of the eye distance."""

_THUMBNAIL = (48, 24)
"""Columns and rows: the eyes are 24 pixels apart."""


def check_quality(face: Face, min_eye_distance: float) -> None:
    """Raise an `AcquisitionError` that names what is wrong with this face in a host frame."""
    eyes = face.eyes
    if eyes.distance < min_eye_distance:
        apart = math.floor(10 * eyes.distance) / 10
        detail = f"the eyes are {apart:g} pixels apart and need {min_eye_distance:g}"
        raise AcquisitionError("too small", detail)
    look = thumbnail(face)
    low, high = cv2.minMaxLoc(look)[:2]
    if high < MIN_PEAK_LEVEL:
        raise AcquisitionError("too dark")
    if high - low < 4:
        raise AcquisitionError("no face", "the eye region is blank")
    if sharpness(look) < MIN_SHARPNESS:
        raise AcquisitionError("blurred")


def sharpness(look: Array) -> float:
    """The typical frequency of the edges of lids and brows, in radians a pixel.

    Brightness and contrast cancel out, and light from one side changes nothing down a column.
    """
    slopes = cv2.Sobel(look, -1, 0, 1, ksize=5)[2:-2]
    return cv2.norm(slopes[1:], slopes[:-1]) / (cv2.norm(slopes) + 1e-6)


def thumbnail(face: Face) -> Array:
    """The eye region in grey, tiny and unrotated: cheap enough to judge every frame on the host."""
    frame, eyes = face.frame, face.eyes
    x, y = (eyes.left_x + eyes.right_x) / 2, (eyes.left_y + eyes.right_y) / 2
    reach = eyes.distance
    region = frame.image[
        max(0, round(y - reach / 2)) : round(y + reach / 2) + 1,
        max(0, round(x - reach)) : round(x + reach) + 1,
    ]
    doubled = cv2.resize(
        region, (2 * _THUMBNAIL[0], 2 * _THUMBNAIL[1]), interpolation=cv2.INTER_LINEAR
    )
    grey = doubled if doubled.ndim == 2 else cv2.cvtColor(doubled, cv2.COLOR_BGR2GRAY)
    return cv2.resize(grey, _THUMBNAIL, interpolation=cv2.INTER_AREA).astype(np.float32)
