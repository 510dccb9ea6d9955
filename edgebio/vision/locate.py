"""Find the one face in a still, or follow it through a video."""

import math

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import AcquisitionError
from edgebio.vision.detect import Network, detect
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.quality import thumbnail
from edgebio.vision.refine import refine

DETECT_EVERY = 8
"""Frames. The detector also runs at once if the pupils are lost or the scene changes."""

_SCENE = 48
"""The side of the thumbnail that is watched for somebody else coming into view."""

_SAME_LOOK = 0.6
"""The correlation of the eye region from one frame to the next, below which the track breaks."""


def find_eyes(frame: Frame, network: Network) -> Eyes:
    """The pupils of the only face in a host frame."""
    faces = detect(frame.image, network)
    if len(faces) != 1:
        raise AcquisitionError("several faces" if faces else "no face")
    eyes = refine(frame.image, faces[0])[0]
    if not frame.holds(eyes):
        raise AcquisitionError("no face", "both eyes must be in view")
    return eyes


class Tracker:
    """Follows one face by its pupils, and calls the far slower detector only now and then."""

    def __init__(self, network: Network) -> None:
        self._network = network
        self._last: tuple[Eyes, Array] | None = None
        self._scene: Array = np.empty(0, np.uint8)
        self._age = 0
        self.continued = False
        """Whether the last update found the same face as the one before it."""

    def update(self, frame: Frame) -> Eyes:
        """The pupils in the next host frame. An `AcquisitionError` ends the track."""
        last, self._last, self.continued = self._last, None, False
        scene = cv2.resize(frame.image, (_SCENE, _SCENE), interpolation=cv2.INTER_LINEAR)
        self._age += 1
        if last and self._age < DETECT_EVERY and self._is_calm(scene, frame, last[0]):
            eyes, certainty = refine(frame.image, last[0])
            if certainty > 0.5 and frame.holds(eyes) and self._follow(frame, eyes, last):
                return eyes
        self._last = None
        eyes = find_eyes(frame, self._network)
        self._scene, self._age = scene, 0
        self._follow(frame, eyes, last)
        return eyes

    def _follow(self, frame: Frame, eyes: Eyes, last: tuple[Eyes, Array] | None) -> bool:
        """Remember this face, and tell whether it is the last one moved a little."""
        look = thumbnail(frame, eyes)
        self._last = eyes, look
        self.continued = last is not None and (
            math.dist(eyes[:2], last[0][:2]) < eyes.distance
            and cv2.matchTemplate(look, last[1], cv2.TM_CCOEFF_NORMED).item() > _SAME_LOOK
        )
        return self.continued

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
