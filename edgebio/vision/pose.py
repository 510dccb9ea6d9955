"""How a head is turned, from the detector's five landmarks and the pupils."""

import math
from typing import NamedTuple

from edgebio.arrays import Array
from edgebio.vision.frame import Eyes

_NOSE_DROP, _NOSE_DEPTH = 0.57, 0.5
"""How far the tip of the nose lies below the eyes, and before the face, in eye-to-mouth lengths."""


class Pose(NamedTuple):
    """Degrees from upright and frontal, to either side."""

    roll: float
    yaw: float
    pitch: float
    width: float
    """The eye distance as it would be from the front, in eye-to-mouth lengths: about 1."""

    @classmethod
    def of(cls, eyes: Eyes, landmarks: Array) -> "Pose":
        """Points are complex numbers, x + iy. Roll is the pupils': the detector's is short."""
        left, right, nose, *corners = (complex(x, y) for x, y in landmarks.tolist())
        middle = (left + right) / 2
        down = sum(corners) / 2 - middle or 1j
        tip = (nose - middle) / down
        # Turning moves the nose aside by the sine of the yaw, and narrows the eyes by its cosine.
        sine, cosine = tip.imag / _NOSE_DEPTH, abs((right - left) / down)
        angles = (
            math.atan2(eyes.right_y - eyes.left_y, eyes.right_x - eyes.left_x),
            math.atan2(sine, cosine),
            math.atan2(tip.real - _NOSE_DROP, _NOSE_DEPTH),
        )
        roll, yaw, pitch = (abs(math.degrees(angle)) for angle in angles)
        return cls(roll, yaw, pitch, math.hypot(sine, cosine))
