"""Whether a face's picture is of the kind on which thresholds are measured.

An embedder maps poor faces near each other, so strangers who are poor in the same way match. The
rules follow the quality components of ISO/IEC 29794-5, and `cohort` catches what they miss.
"""

import math
from dataclasses import dataclass

from edgebio.errors import AcquisitionError
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes
from edgebio.vision.pose import Pose
from edgebio.vision.quality import MIN_PEAK_LEVEL, Look

_MIN_SHARPNESS = 0.36
"""Sharp faces score 0.41 to 1, and about 0.3 under a Gaussian of a tenth of the eye distance."""


@dataclass(frozen=True)
class Limits:
    """Each is on the measure of the same name in `Pose`, `Look` or `Face`."""

    roll: float
    yaw: float
    pitch: float
    width: tuple[float, float]
    over_exposure: float
    uniformity: float
    sharpness_across: float
    flatness: float
    score: float
    pupils: float
    """Below this the pupils are not seen. A blink does that too, so it refuses nothing alone."""
    score_without_pupils: float
    """The least for a face whose pupils are not seen."""
    eye_brightness: float
    """Likewise."""
    lean: float
    length: float
    """For these two, see `Cohort`."""


DOOR = Limits(
    roll=25,
    yaw=55,
    pitch=25,
    width=(0.7, 1.4),
    over_exposure=0.5,
    uniformity=0.3,
    sharpness_across=0.35,
    flatness=0.27,
    score=0.0,
    pupils=0.1,
    score_without_pupils=0.85,
    eye_brightness=0.0,
    lean=6.5,
    length=0.68,
)
ENROLMENT = Limits(
    roll=20,
    yaw=40,
    pitch=18,
    width=(0.84, 1.22),
    over_exposure=0.15,
    uniformity=0.4,
    sharpness_across=0.39,
    flatness=0.19,
    score=0.88,
    pupils=0.2,
    score_without_pupils=0.9,
    eye_brightness=0.27,
    lean=5.2,
    length=0.96,
)
"""A template serves for years, and poor strangers match a good one no more than good ones do."""


def check_size(eyes: Eyes, min_eye_distance: float) -> None:
    """Raise an `AcquisitionError` if the face is too small."""
    if eyes.distance < min_eye_distance:
        apart = math.floor(10 * eyes.distance) / 10
        detail = f"the eyes are {apart:g} pixels apart and need {min_eye_distance:g}"
        raise AcquisitionError("too small", detail)


def check_picture(face: Face, look: Look, limits: Limits) -> None:
    """Raise an `AcquisitionError` that names what is wrong. A cause comes before its effects."""
    if look.high < MIN_PEAK_LEVEL:
        raise AcquisitionError("too dark")
    if look.high - look.low < 4:
        raise AcquisitionError("no face", "the eye region is blank")
    if look.over_exposure > limits.over_exposure:
        raise AcquisitionError("too bright", f"{look.over_exposure:.0%} of the eye region is white")
    if look.sharpness < _MIN_SHARPNESS:
        raise AcquisitionError("blurred")
    # A caller's own eye points come with no landmarks, and alignment undoes any roll of theirs.
    if face.landmarks is not None:
        _check_pose(Pose.of(face.eyes, face.landmarks), limits)
    if look.uniformity < limits.uniformity:
        raise AcquisitionError("too dark", "one side of the face is in shadow")
    if look.sharpness_across < limits.sharpness_across:
        raise AcquisitionError("blurred", "by motion from side to side")
    if face.score is not None and face.pupils < limits.pupils:
        if look.eye_brightness < limits.eye_brightness:
            raise AcquisitionError("covered", "dark glasses or a shadow hide the eyes")
        if face.score < limits.score_without_pupils:
            raise AcquisitionError("poor quality", "the eyes are hidden, or the camera is turned")
    if look.flatness > limits.flatness:
        raise AcquisitionError(
            "poor quality", "a cover or heavy compression leaves flat patches around the eyes"
        )
    if face.score is not None and face.score < limits.score:
        raise AcquisitionError("poor quality", "the detector is unsure of the face")


def _check_pose(pose: Pose, limits: Limits) -> None:
    if pose.yaw > limits.yaw:
        raise AcquisitionError("turned away", _past(pose.yaw, "to one side", limits.yaw))
    if pose.roll > limits.roll:
        raise AcquisitionError("not upright", _past(pose.roll, "from upright", limits.roll))
    if pose.pitch > limits.pitch:
        raise AcquisitionError("turned away", _past(pose.pitch, "up or down", limits.pitch))
    if not limits.width[0] <= pose.width <= limits.width[1]:
        raise AcquisitionError("poor quality", "the face is stretched, or partly hidden")


def _past(degrees: float, way: str, limit: float) -> str:
    return f"the head is {math.ceil(degrees)} degrees {way}, and the limit is {limit:g}"
