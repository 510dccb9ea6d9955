"""Find the one face in a still, or follow it through a video."""

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import AcquisitionError
from edgebio.vision.detect import Detector, detect
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.quality import thumbnail
from edgebio.vision.refine import refine

DETECT_EVERY = 8
"""Frames. The detector also runs at once if the pupils are lost or the scene changes."""

_SCENE = 48
"""The side of the thumbnail that is watched for somebody else coming into view."""

_SAME_LOOK = 0.6
"""The correlation of the eye region from one frame to the next, below which the pupils are lost."""


def find_face(frame: Frame, detector: Detector) -> Face:
    """The only face in a host frame, with its pupils."""
    faces = detect(frame, detector)
    if len(faces) != 1:
        raise AcquisitionError("several faces" if faces else "no face")
    eyes = refine(frame.image, faces[0].eyes)[0]
    if not frame.holds(eyes):
        raise AcquisitionError("no face", "both eyes must be in view")
    return faces[0]._replace(eyes=eyes)


class Tracker:
    """Follows a face by its pupils, and calls the far slower detector only now and then.

    It says where a face is, and not whose: see `vision.track`.
    """

    def __init__(self, detector: Detector) -> None:
        self._detector = detector
        self._last: Face | None = None
        self._look: Array = np.empty(0, np.float32)
        self._scene: Array = np.empty(0, np.uint8)
        self._age = 0

    def update(self, frame: Frame) -> Face:
        """The face in the next host frame, or `AcquisitionError`."""
        last, self._last = self._last, None
        scene = cv2.resize(frame.image, (_SCENE, _SCENE), interpolation=cv2.INTER_LINEAR)
        self._age += 1
        if last and self._age < DETECT_EVERY and self._is_calm(scene, frame, last.eyes):
            self._last = self._follow(frame, last)
        if self._last is None:
            self._last = find_face(frame, self._detector)
            self._scene, self._age, self._look = scene, 0, thumbnail(self._last)
        return self._last

    def _follow(self, frame: Frame, last: Face) -> Face | None:
        """The last face moved a little, unless it is lost."""
        eyes, certainty = refine(frame.image, last.eyes)
        if certainty <= 0.5 or not frame.holds(eyes):
            return None
        face = last.moved(frame, eyes)
        before, self._look = self._look, thumbnail(face)
        alike = cv2.matchTemplate(self._look, before, cv2.TM_CCOEFF_NORMED).item() > _SAME_LOOK
        return face if alike else None

    def _is_calm(self, scene: Array, frame: Frame, eyes: Eyes) -> bool:
        """Whether all but this head looks as it did at the last detection."""
        if scene.shape != self._scene.shape or not frame.holds(eyes):
            return False
        changed = cv2.absdiff(scene, self._scene) > 32
        rows, columns = (
            np.abs((np.arange(_SCENE) + 0.5) * size / _SCENE - centre) < reach * eyes.distance
            for size, centre, reach in (
                (frame.height, (eyes.left_y + eyes.right_y) / 2, 2.5),
                (frame.width, (eyes.left_x + eyes.right_x) / 2, 1.5),
            )
        )
        changed[np.ix_(rows, columns)] = False
        return bool(changed.mean() < 0.004)
