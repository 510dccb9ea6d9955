"""One face in one frame."""

from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from edgebio.arrays import Array
from edgebio.errors import InputError
from edgebio.vision.frame import Eyes, Frame

if TYPE_CHECKING:
    from edgebio.vision.detect import Detection

_USUAL_BOX = np.array([-1.07, -1.15, 2.14, 2.85])
"""The detector's box about the midpoint of the eyes, in eye distances."""


class Face(NamedTuple):
    """What is known of a face, in pixels. Given only eye points, it has only those."""

    frame: Frame
    eyes: Eyes
    box: Array | None = None
    """Left, top, width and height."""
    score: float | None = None
    """The detector's, from 0 to 1."""
    landmarks: Array | None = None
    """The detector's 5 x 2 points: the eyes, the tip of the nose and the corners of the mouth."""
    others: tuple["Detection", ...] = ()
    """The smaller faces that the detector last found beside it."""
    pupils: float = 1.0
    """The probability that both pupils are seen at `eyes`. A caller's own points are trusted."""

    @classmethod
    def at(cls, frame: Frame, eyes: Eyes | tuple[float, ...]) -> "Face":
        """The face at a caller's eye points, which must lie in the frame."""
        if len(eyes) != 4:
            raise InputError("eyes are four numbers: left_x, left_y, right_x, right_y")
        points = Eyes(*map(float, eyes))
        if not frame.holds(points):
            raise InputError(
                f"eye points {tuple(points)} do not fit a {frame.width}x{frame.height} frame. "
                "They are in pixels, and the left eye is the one on the image's left"
            )
        return cls(frame, points)

    @property
    def box_or_usual(self) -> Array:
        """The box or, given only eye points, the one that a face with these eyes usually has."""
        if self.box is not None:
            return self.box
        middle = np.reshape(self.eyes, (2, 2)).mean(axis=0)
        return _USUAL_BOX * self.eyes.distance + np.append(middle, (0, 0))

    def moved(self, frame: Frame, eyes: Eyes, pupils: float) -> "Face":
        """This face in a later frame, with its box and landmarks shifted as the eyes were."""
        if self.box is None or self.landmarks is None:
            return Face(frame, eyes, pupils=pupils)
        x = (eyes.left_x + eyes.right_x - self.eyes.left_x - self.eyes.right_x) / 2
        y = (eyes.left_y + eyes.right_y - self.eyes.left_y - self.eyes.right_y) / 2
        shift = np.array([x, y, 0, 0])
        return Face(
            frame,
            eyes,
            self.box + shift,
            self.score,
            self.landmarks + shift[:2],
            self.others,
            pupils,
        )
