"""Whether a mask seems to cover the cheeks of a face.

A mask lets no stranger in, so this is for advice and never for a refusal.
"""

import numpy as np

from edgebio.arrays import Array
from edgebio.vision.crop import align
from edgebio.vision.face import Face
from edgebio.vision.face_input import ARCFACE_POINTS, FaceInput

_HALF_SIZE = tuple((x / 2, y / 2) for x, y in ARCFACE_POINTS)
_CROP = FaceInput((), 56, 56, False, points=_HALF_SIZE, colour="bgr", mean=(0,) * 3, scale=(1,) * 3)
_FOREHEAD, _BETWEEN_BROWS = np.s_[10:18, 20:37], np.s_[20:26, 26:31]
_CHEEKS = np.s_[33:40, 17:40]
"""Above any beard."""

_LOWEST_EYE_ROW = 0.6
"""Eye distances below the eyes. A network that reads no further is not troubled by a mask."""


def wears_mask(face: Face, face_input: FaceInput) -> bool:
    """For a face in a host frame. False if this network does not read what a mask covers."""
    if not _reads_cheeks(face_input):
        return False
    crop = align(face, _CROP).transpose(1, 2, 0)
    cheeks, *skin = (
        np.log(np.median(crop[part], axis=(0, 1)) + 12)
        for part in (_CHEEKS, _FOREHEAD, _BETWEEN_BROWS)
    )
    return all(_is_cloth(cheeks - bare) for bare in skin)


def _is_cloth(log_ratio: Array) -> bool:
    """From the blue, green and red of the cheeks over the person's own skin, whose tone cancels.

    Bare cheeks are often brighter or redder than the forehead, but seldom darker or bluer.
    """
    darker, bluer = -log_ratio.mean(), log_ratio[0] - log_ratio[2]
    return bool(max(darker, 0) + max(bluer, 0) / 0.3 > 1)


def _reads_cheeks(face_input: FaceInput) -> bool:
    if face_input.points:
        rows = face_input.read_rows - face_input.points[0][1]
        return rows / face_input.eye_distance > _LOWEST_EYE_ROW
    return any(r.below_eyes + r.height / 2 > _LOWEST_EYE_ROW for r in face_input.regions)
