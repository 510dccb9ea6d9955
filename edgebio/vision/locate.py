"""Find the face in a still, or follow it through a video."""

import math
from collections.abc import Sequence
from itertools import product
from typing import NamedTuple

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import AcquisitionError, InputError
from edgebio.vision.detect import SIDE, Detection
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.quality import Look
from edgebio.vision.view import SCENE, View

DETECT_EVERY = 8
"""Frames. The detector also runs at once if the pupils are lost or the scene changes."""

_IDLE_FRAMES = 150
"""An empty scene in which nothing moves is searched again only this often."""

_SAME_LOOK = 0.6
"""The correlation of the eye region from one frame to the next, below which the pupils are lost."""

_RIVAL = 0.7
"""A second face that shows over this share of the largest one's size may be the one presenting."""

_JUST_SEEN, _WELL_SEEN = 8, 16
"""Eye distances in the detector's pixels: enough to find a face, and to place its landmarks."""


class RegionOfInterest(NamedTuple):
    """Where the centre of a face must lie for it to count, in fractions of the frame."""

    left: float
    top: float
    width: float
    height: float

    @classmethod
    def of(cls, given: str | Sequence[float]) -> "RegionOfInterest":
        """From four numbers, or from text that has commas between them."""
        try:
            left, top, width, height = map(
                float, given.split(",") if isinstance(given, str) else given
            )
        except (TypeError, ValueError):
            left = top = width = height = math.nan
        if not (0 <= left < left + width < 1.001 and 0 <= top < top + height < 1.001):
            raise InputError(
                f"the region {given} is not LEFT,TOP,WIDTH,HEIGHT in fractions of the frame. "
                "The middle half is 0.25,0,0.5,1"
            )
        return cls(left, top, width, height)

    def holds(self, frame: Frame, box: Array) -> bool:
        left, top, width, height = box.tolist()
        x = min(max((left + width / 2) / frame.width, 0), 1)
        y = min(max((top + height / 2) / frame.height, 0), 1)
        return 0 <= x - self.left <= self.width and 0 <= y - self.top <= self.height

    def cells(self, side: int) -> tuple[slice, slice]:
        """The rows and columns that it touches in a square thumbnail."""
        return (
            slice(int(self.top * side), math.ceil((self.top + self.height) * side)),
            slice(int(self.left * side), math.ceil((self.left + self.width) * side)),
        )


WHOLE_FRAME = RegionOfInterest(0, 0, 1, 1)


def find_face(
    view: View,
    min_eye_distance: float = 20,
    last: Face | None = None,
    region: RegionOfInterest = WHOLE_FRAME,
) -> Face:
    """The face of whoever is presenting, with its pupils.

    That is the largest in the region, unless another is nearly as large. `last` says where to look
    for one that is too small to be seen in the whole frame.
    """
    frame = view.frame

    def inside(found: list[Detection]) -> list[Detection]:
        return [face for face in found if region.holds(frame, face.box)]

    faces = inside(view.detect())
    if not faces and last and last.box is not None:
        faces = inside(_closer(view, last.box))
    if in_tiles := not faces:
        faces = inside(_in_tiles(view, min_eye_distance))
    if not faces:
        raise AcquisitionError("no face")
    face, *others = _largest_first(faces, np.array([0, 0, frame.width, frame.height]))
    if in_tiles or (face.eyes.distance * face.zoom < _WELL_SEEN and face.zoom < 1):
        face = max(_closer(view, face.box), key=lambda f: f.score, default=face)
    eyes, pupils = view.refine(face.eyes)
    if not frame.holds(eyes):
        raise AcquisitionError("no face", "both eyes must be in view")
    return Face(frame, eyes, face.box, face.score, face.landmarks, tuple(others), pupils)


def _largest_first(faces: list[Detection], frame: Array) -> list[Detection]:
    """By how much shows in the frame's box. It is a failure if the first has a rival."""
    if len(faces) == 1:
        return faces
    face, *others = sorted(faces, key=lambda f: _area(f.box, frame), reverse=True)
    showing = (_area(other.box, frame) - _area(other.box, frame, face.box) for other in others)
    if any(area > _RIVAL**2 * _area(face.box, frame) for area in showing):
        raise AcquisitionError("several faces")
    return [face, *others]


def _area(*boxes: Array) -> float:
    """Of what the boxes share."""
    starts, sizes = np.hsplit(np.array(boxes), 2)
    return float(((starts + sizes).min(axis=0) - starts.max(axis=0)).clip(0).prod())


def _closer(view: View, box: Array) -> list[Detection]:
    """The face in this box, from a closer look."""
    side, centre = max(SIDE, round(3 * box[2:].max())), box[:2] + box[2:] / 2
    left, top = (centre - side / 2).clip(0).astype(int).tolist()
    faces = view.detect((slice(top, top + side), slice(left, left + side)))
    return [f for f in faces if math.dist(f.box[:2] + f.box[2:] / 2, centre) < box[2]]


def _in_tiles(view: View, min_eye_distance: float) -> list[Detection]:
    """Faces that shrinking the whole frame loses, from ever finer overlapping tiles."""
    frame, finest = view.frame, max(SIDE, round(SIDE * min_eye_distance / _JUST_SEEN))
    side, faces = max(frame.height, frame.width), list[Detection]()
    while side > finest and not faces:
        side = max(finest, side // 4)
        for top, left in product(_starts(frame.height, side), _starts(frame.width, side)):
            faces += view.detect((slice(top, top + side), slice(left, left + side)))
    boxes, scores = [f.box.tolist() for f in faces], [f.score for f in faces]
    return [faces[index] for index in cv2.dnn.NMSBoxes(boxes, scores, 0.0, 0.1)]


def _starts(size: int, side: int) -> list[int]:
    """Tiles overlap by a sixth, so that one of them shows most of a small face."""
    count = 1 + max(0, math.ceil((size - side) / (side * 5 / 6)))
    return np.linspace(0, max(0, size - side), count).astype(int).tolist()


class Tracker:
    """Follows a face by its pupils, and calls the far slower detector only now and then.

    It says where a face is, and not whose: see `recognition.identity`.
    """

    def __init__(
        self, min_eye_distance: float = 20, region: RegionOfInterest = WHOLE_FRAME
    ) -> None:
        self._min_eye_distance, self._region = min_eye_distance, region
        self._last: tuple[Face, Look] | None = None
        self._scene: Array = np.empty(0, np.uint8)
        self._age = 0
        self._empty = False

    def update(self, view: View) -> Face:
        """The face in the next frame, or `AcquisitionError`."""
        last, self._last = self._last, None
        self._age += 1
        watched = self._region.cells(SCENE)
        if self._empty and self._age < _IDLE_FRAMES and not self._changed(view)[watched].any():
            raise AcquisitionError("no face")
        if last and self._age < DETECT_EVERY and self._is_calm(view, last[0].eyes):
            self._last = self._follow(view, *last)
        if self._last is None:
            self._scene, self._age, self._empty = view.scene, 0, False
            try:
                before = last[0] if last else None
                face = find_face(view, self._min_eye_distance, before, self._region)
            except AcquisitionError as error:
                self._empty = error.failure == "no face" and not error.detail
                raise
            self._last = face, view.look(face.eyes)
        return self._last[0]

    def _changed(self, view: View) -> Array:
        """Which values of the scene differ from those at the last detection."""
        return cv2.absdiff(view.scene, self._scene) > 32

    def _follow(self, view: View, last: Face, before: Look) -> tuple[Face, Look] | None:
        """The last face moved a little, unless it is lost."""
        frame, (eyes, certainty) = view.frame, view.refine(last.eyes)
        if certainty <= 0.5 or not frame.holds(eyes):
            return None
        face, look = last.moved(frame, eyes, certainty), view.look(eyes)
        alike = look.likeness(before) > _SAME_LOOK
        return (face, look) if alike and self._region.holds(frame, face.box_or_usual) else None

    def _is_calm(self, view: View, eyes: Eyes) -> bool:
        """Whether all but this head looks as it did at the last detection."""
        if not (frame := view.frame).holds(eyes):
            return False
        changed = self._changed(view)
        rows = _cells((eyes.left_y + eyes.right_y) / 2, 2.5 * eyes.distance, frame.height)
        columns = _cells((eyes.left_x + eyes.right_x) / 2, 1.5 * eyes.distance, frame.width)
        changed[rows, columns] = False
        return int(np.count_nonzero(changed)) < 0.004 * changed.size


def _cells(centre: float, reach: float, size: int) -> slice:
    """The scene's pixels along one axis whose centres lie within reach, in a frame of this size."""
    first, last = ((centre + side * reach) * SCENE / size - 0.5 for side in (-1, 1))
    return slice(max(0, math.floor(first) + 1), max(0, math.ceil(last)))
