"""Measures of the eye region, on which `recognition.quality` judges a face.

All but over-exposure compare the region with itself, so that the tone of the skin cancels out.
"""

from typing import NamedTuple

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.vision.enhance import moments
from edgebio.vision.frame import Eyes, Frame, Part

MIN_PEAK_LEVEL = 24
"""The brightest part of the eye region, of 255. A mean would count dark skin as bad light."""

THUMBNAIL = (24, 48)
"""Rows and columns: the eyes are 24 pixels apart."""

_WHITE = 247
"""ISO/IEC 29794-5's least level of an over-exposed pixel."""

_ABOVE_MASK = 17
"""Rows of the thumbnail."""

_LEFT_SIDE, _RIGHT_SIDE = np.s_[:, 4:22], np.s_[:, 26:44]
_LENSES = np.s_[9:18, np.r_[5:19, 29:43]]


class Look(NamedTuple):
    """A thumbnail of the eye region, in grey and unrotated, and what is measured on it."""

    pixels: Array
    low: float
    high: float
    sharpness: float
    """Down the columns."""

    @property
    def sharpness_across(self) -> float:
        """Along the rows, which is what motion from side to side takes away."""
        return _sharpness(cv2.transpose(self.pixels))

    @property
    def over_exposure(self) -> float:
        """The share of pixels that are white."""
        return int(np.count_nonzero(self.pixels >= _WHITE)) / self.pixels.size

    @property
    def uniformity(self) -> float:
        """The darker side's mean level over the brighter side's."""
        darker, brighter = sorted(float(self.pixels[s].sum()) for s in (_LEFT_SIDE, _RIGHT_SIDE))
        return darker / max(brighter, 1)

    @property
    def eye_brightness(self) -> float:
        """The median level of where lenses would be, over that of the skin."""
        return (_quantile(self.pixels[_LENSES], 0.5) + 4) / (self._skin_level + 4)

    @property
    def flatness(self) -> float:
        """The share of neighbouring pixels that are equal, as in blocks, bands and painted covers.

        Few levels make many equal by rounding alone, so a dark or faint face is excused for those.
        """
        pixels = np.rint(self.pixels[:_ABOVE_MASK])
        down, across = pixels[1:] == pixels[:-1], pixels[:, 1:] == pixels[:, :-1]
        equal = int(np.count_nonzero(down) + np.count_nonzero(across)) / (down.size + across.size)
        return equal * min(self._skin_level, self.high - self.low, 100) / 100

    @property
    def _skin_level(self) -> float:
        return _quantile(self.pixels, 0.9)

    def likeness(self, other: "Look") -> float:
        """The correlation of the two thumbnails; zero if either is flat."""
        (mean, spread), (their_mean, their_spread) = map(moments, (self.pixels, other.pixels))
        product = float(np.vdot(self.pixels, other.pixels)) / self.pixels.size - mean * their_mean
        return product / (spread * their_spread) if min(spread, their_spread) > 0.5 else 0.0


def is_dark(scene: Array) -> bool:
    """Whether a whole frame is too dark for any face in it, but for a lamp or a burnt-in clock."""
    return int(np.count_nonzero(scene >= MIN_PEAK_LEVEL)) < 0.02 * scene.size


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


def _quantile(pixels: Array, share: float) -> float:
    """Several times faster than NumPy's, which interpolates."""
    rank = int(share * pixels.size)
    return float(np.partition(pixels, rank, axis=None)[rank])


def _sharpness(pixels: Array) -> float:
    """The typical frequency of the edges of lids and brows, in radians a pixel.

    Brightness and contrast cancel out, and light from one side changes nothing down a column.
    """
    slopes = cv2.Sobel(pixels, -1, 0, 1, ksize=5)[2:-2]
    return cv2.norm(slopes[1:], slopes[:-1]) / (cv2.norm(slopes) + 1e-6)
