"""Tell a picture that lies on its side, or upside down, from one that holds no good face."""

import numpy as np

from edgebio.vision.crop import shrink
from edgebio.vision.detect import SIDE, Detector
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.view import View

_SURE = 0.85
"""The detector's score."""


def turn_to_upright(frame: Frame, detector: Detector, found: Face | None) -> int:
    """The degrees clockwise that show a host frame's face better than `found`, or else zero.

    The detector takes a turned face for an upright one, but then no pupils lie at its eye points.
    """
    zoom = min(1.0, 2 * SIDE / max(frame.height, frame.width))
    rows, columns = (max(1, round(side * zoom)) for side in (frame.height, frame.width))
    small = shrink(frame.image, rows, columns)
    best, best_score = 0, max(_SURE, (found and found.score) or 0)
    for degrees in (90, 180, 270):
        view = View(Frame.of(np.rot90(small, -degrees // 90)), detector)
        for face in view.detect()[:1]:
            if face.score > best_score and view.refine(face.eyes)[1] > 0.5:
                best, best_score = degrees, face.score
    return best
