"""Whether a hat, dark glasses or a mask seems to cover a face.

Parts of the face are compared with each other, so the colour of the skin cancels out. Harsh light,
a fringe or a beard can look the same, so this is fit for a warning and not for a refusal.
"""

import numpy as np

from edgebio.arrays import Array
from edgebio.vision.crop import align
from edgebio.vision.face import Face
from edgebio.vision.face_input import ARCFACE_POINTS, FaceInput
from edgebio.vision.view import View

_HALF_SIZE = tuple((x / 2, y / 2) for x, y in ARCFACE_POINTS)
_LOOK = FaceInput((), 56, 56, False, points=_HALF_SIZE, colour="bgr", mean=(0,) * 3, scale=(1,) * 3)
_FOREHEAD, _BETWEEN_BROWS = np.s_[10:18, 20:37], np.s_[20:26, 26:31]
_CHEEKS, _LENSES = np.s_[33:40, 17:40], np.s_[25:31, np.r_[14:24, 32:42]]
_LOWEST_EYE_ROW = 0.6
"""Eye distances below the eyes. A network that reads no further is not troubled by a mask."""


def cover(face: Face, face_input: FaceInput) -> str | None:
    """What hides a part of a face in a host frame that this network reads, if anything does."""
    look = align(face, _LOOK).transpose(1, 2, 0)
    forehead, between, cheeks, lenses = (
        np.log(np.median(look[part], axis=(0, 1)) + 12)
        for part in (_FOREHEAD, _BETWEEN_BROWS, _CHEEKS, _LENSES)
    )
    darker = min(forehead.mean(), cheeks.mean()) - lenses.mean()
    if darker > 0.6 and View(face.frame).refine(face.eyes)[1] < 0.5:
        return "dark glasses"
    if _unlike(forehead, between, cheeks):
        return "a hat or a fringe"
    return "a mask" if _reads_cheeks(face_input) and _unlike(cheeks, between, forehead) else None


def _unlike(colour: Array, *others: Array) -> bool:
    """For logarithms of blue, green and red. Light changes brightness more than it does hue."""
    steps = (colour - other for other in others)
    return all(abs(s.mean()) / 0.8 + np.linalg.norm(s - s.mean()) / 0.35 > 1 for s in steps)


def _reads_cheeks(face_input: FaceInput) -> bool:
    if face_input.points:
        rows = face_input.read_rows - face_input.points[0][1]
        return rows / face_input.eye_distance > _LOWEST_EYE_ROW
    return any(r.below_eyes + r.height / 2 > _LOWEST_EYE_ROW for r in face_input.regions)
