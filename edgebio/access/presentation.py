"""An attempt from a camera: when it has enough frames, and what to tell the person meanwhile."""

import math
from typing import Any, Literal

from edgebio.access.attempt import Attempt
from edgebio.access.decision import DeniedError
from edgebio.bundle.thresholds import SHORTEST_CLIP
from edgebio.recognition.motion import FacePatch
from edgebio.vision.mask import wears_mask

DECISION_FRAMES = SHORTEST_CLIP
"""The fewest that a video threshold holds for."""

ENROLMENT_FRAMES = 12

PATIENCE = 2.0
"""Seconds, after which an attempt is decided on the frames that it has."""

Hint = Literal[
    "none",
    "closer",
    "more light",
    "hold still",
    "uncover",
    "step back",
    "one at a time",
    "head upright",
    "face the camera",
    "less light",
]
"""The protocol numbers them in this order."""

_HINTS: dict[str, Hint] = {
    "too small": "closer",
    "too dark": "more light",
    "blurred": "hold still",
    "too close": "step back",
    "several faces": "one at a time",
    "not upright": "head upright",
    "turned away": "face the camera",
    "too bright": "less light",
    "covered": "uncover",
    # Of its causes, a cover is the one that the person can mend.
    "poor quality": "uncover",
}


def hint(attempt: Attempt) -> Hint:
    """What would help, from the newest frame alone: it tells nothing of any score."""
    if attempt.last_failure:
        return _HINTS.get(attempt.last_failure.failure, "none")
    face, bundle = attempt.in_view, attempt.bundle
    masked = face and not bundle.manifest.synthetic and wears_mask(face, bundle.face_input)
    return "uncover" if masked else "none"


class Presentation:
    """Complete once one person has given enough usable frames, and the picture has moved.

    The rule never looks at a template, so stopping early gives a stranger no extra chance.
    """

    def __init__(self, attempt: Attempt, frames: int = DECISION_FRAMES) -> None:
        self.attempt = attempt
        self.began = math.inf
        """When the first usable frame was taken."""
        self.has_moved = False
        self._frames = frames
        self._first: FacePatch | None = None
        self._newest = -math.inf

    @property
    def is_complete(self) -> bool:
        return self.has_moved and len(self.attempt) >= self._frames

    def add(self, frame: Any, seconds: float) -> None:
        """Take the next frame, with the time at which it was taken."""
        self._newest = seconds
        if self.attempt.add(frame):
            self.began = min(self.began, seconds)
        if not (face := self.attempt.in_view):
            self._first, self.has_moved = None, False
            self.began = math.inf
        elif self._first is None:
            self._first = FacePatch(self.attempt.pipeline, face)
        elif not self.has_moved:
            self.has_moved = self._first.differs_in(face.frame)

    def close(self) -> None:
        """No more frames will come. A face that never moved may be a stuck picture, and denies."""
        if self.has_moved or not len(self.attempt):
            return
        if self._newest - self.began < PATIENCE / 4:
            self.attempt.abort(DeniedError("no face", "it came into view too late"))
        else:
            self.attempt.abort(DeniedError("no camera", "its picture does not change"))
