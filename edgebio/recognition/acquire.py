"""Whether a frame holds a usable face, and what the networks make of it."""

from dataclasses import dataclass, field
from time import perf_counter
from typing import TYPE_CHECKING

import numpy as np

from edgebio.arrays import Floats
from edgebio.errors import AcquisitionError, InputError
from edgebio.recognition.quality import DOOR, ENROLMENT, Limits, check_picture, check_size
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.locate import WHOLE_FRAME, RegionOfInterest, Tracker
from edgebio.vision.orientation import turn_to_upright
from edgebio.vision.quality import is_dark
from edgebio.vision.synthetic import is_synthetic
from edgebio.vision.view import View

if TYPE_CHECKING:
    from edgebio.recognition.pipeline import Pipeline

MIN_FACE = 0.125
"""Of the frame's shorter side. A smaller face is that of a passer-by, or of the next in line."""


@dataclass(frozen=True)
class Requirements:
    """What a caller asks of a face, beyond what the model does."""

    region: RegionOfInterest = WHOLE_FRAME
    min_face: float = 0.0
    """The least height of a face in a live frame, as a fraction of the frame's shorter side."""
    enrolling: bool = False
    """A template serves for years, so its faces are held to stricter rules."""
    keep_poor: bool = False
    """Let through any face that is found, to measure what the rules prevent."""
    liveness: bool = False
    """Run the bundle's liveness networks, if it has any."""
    synthetic_only: bool = False
    keep_faces: bool = False
    """Keep a copy of each usable frame, for whoever looks at its pixels later."""

    def __post_init__(self) -> None:
        if not 0 <= self.min_face < 1:
            raise InputError("the least face is a fraction of the frame's height, such as 0.125")

    @property
    def limits(self) -> Limits:
        return ENROLMENT if self.enrolling else DOOR


@dataclass(frozen=True)
class Observation:
    """One frame's result: a face with its embedding and liveness, or a named failure."""

    face: Face | None = None
    """Whoever is in view, usable or not."""
    failure: AcquisitionError | None = None
    embedding: Floats | None = None
    liveness: float | None = None
    """The probability of a live face, if that was asked for."""
    stage_ms: dict[str, float] = field(default_factory=dict)
    """What each step before the embedder took."""

    def failed(self, error: AcquisitionError) -> "Observation":
        """Without the error's traceback, which would keep the frame alive."""
        return Observation(self.face, AcquisitionError(error.failure, error.detail))


class FaceFinder:
    """Follows the face of whoever is presenting, and judges its pixels. It runs no embedder."""

    def __init__(self, face_input: FaceInput, requirements: Requirements) -> None:
        self._least, self._requirements = face_input.min_eye_distance, requirements
        self._tracker = Tracker(self._least, requirements.region)

    def find(self, view: View, eyes: Eyes | None, *, live: bool) -> Observation:
        """With `eyes`, the face is the one at those points."""
        seen, start = Observation(), perf_counter()
        try:
            face = self._follow(view) if eyes is None else Face.at(view.frame, eyes)
            seen, found = Observation(face), perf_counter()
            self._check(view, face, self._requirements.min_face if live else 0.0)
        except AcquisitionError as error:
            return seen.failed(error)
        finding = {"find_eyes": (found - start) * 1e3} if eyes is None else {}
        return Observation(face, stage_ms=finding | {"quality": (perf_counter() - found) * 1e3})

    def _follow(self, view: View) -> Face:
        try:
            return self._tracker.update(view)
        except AcquisitionError as error:
            if error.failure == "no face" and is_dark(view.scene):
                raise AcquisitionError("too dark", "the whole picture is dark") from None
            raise

    def _check(self, view: View, face: Face, min_face: float) -> None:
        least_height = min_face * min(face.frame.height, face.frame.width)
        if face.box_or_usual[3] < least_height:
            raise AcquisitionError("too small", "too far from the reader")
        if not self._requirements.keep_poor:
            check_size(face.eyes, self._least)
            check_picture(face, view.look(face.eyes), self._requirements.limits)
        # Nothing says that the person who is meant is the one nearest to the camera.
        if self._requirements.enrolling and any(
            other.box[3] >= least_height and other.eyes.distance >= self._least
            for other in face.others
        ):
            raise AcquisitionError("several faces", "enrolment needs one person alone in view")


class Acquirer:
    """Turns one source's frames into observations, in order. For one thread at a time."""

    def __init__(self, pipeline: "Pipeline", requirements: Requirements) -> None:
        self._pipeline, self._requirements = pipeline, requirements
        self._finder = FaceFinder(pipeline.face_input, requirements)

    def observe(self, frame: Frame, eyes: Eyes | None, *, live: bool) -> Observation:
        """The observation's face shows the caller's own frame, unless faces are kept."""
        seen = self._observe(frame, eyes, live=live)
        if eyes is None and self._may_be_turned(frame, seen, live=live):
            degrees = turn_to_upright(frame, self._pipeline.detector, seen.face)
            if degrees:
                advice = f"the picture must be turned {degrees} degrees clockwise"
                return seen.failed(AcquisitionError("not upright", advice))
        return seen

    def observe_crops(self, crops: Floats) -> Observation:
        """Of a ready-cut sample, which has no frame to judge."""
        if self._requirements.synthetic_only:
            raise self._not_synthetic()
        embedding = self._pipeline.embed_crops(crops)
        if self._pipeline.cohort and not self._requirements.keep_poor:
            self._pipeline.cohort.check_lean(embedding, self._requirements.limits.lean)
        return Observation(embedding=embedding)

    def _observe(self, frame: Frame, eyes: Eyes | None, *, live: bool) -> Observation:
        pipeline, requirements = self._pipeline, self._requirements
        with pipeline.view(frame) as view:
            seen = self._finder.find(view, eyes, live=live)
            if seen.failure or not (face := seen.face):
                return seen
            if requirements.synthetic_only and not is_synthetic(view.scene):
                raise self._not_synthetic()
            stages, liveness, start = dict(seen.stage_ms), None, perf_counter()
            try:
                if requirements.liveness and pipeline.liveness:
                    liveness = pipeline.liveness.probability(face)
                    stages["liveness"] = (perf_counter() - start) * 1e3
                embedding = self._embed(face)
            except AcquisitionError as error:
                return seen.failed(error)
            if requirements.keep_faces:
                # A camera or a socket reuses its buffer.
                host = view.on_host()
                face = face._replace(frame=Frame.of(np.array(host.pixels), host.format))
        return Observation(face, None, embedding, liveness, stages)

    def _embed(self, face: Face) -> Floats:
        cohort, limits = self._pipeline.cohort, self._requirements.limits
        if self._requirements.keep_poor:
            return self._pipeline.embed_face(face)
        if cohort is None:
            # Only a cohort could tell this from a head so tilted that the detector misplaces it.
            if self._requirements.enrolling and face.pupils < limits.pupils:
                raise AcquisitionError("poor quality", "the pupils cannot be seen")
            return self._pipeline.embed_face(face)
        output = self._pipeline.backend.embed(face)
        embedding = self._pipeline.checked(output)
        cohort.check_lean(embedding, limits.lean, face.pupils)
        cohort.check_length(output, limits.length)
        return embedding

    def _may_be_turned(self, frame: Frame, seen: Observation, *, live: bool) -> bool:
        """Finding out takes three more detections, which a door's own frames cannot afford."""
        requirements = self._requirements
        if requirements.keep_poor or not frame.on_host or (live and not requirements.enrolling):
            return False
        if seen.face:
            return seen.face.pupils < 0.5
        return seen.failure is not None and seen.failure.failure == "no face"

    def _not_synthetic(self) -> InputError:
        return InputError(
            f"{self._pipeline.bundle.root} was trained on synthetic people and cannot tell real "
            "ones apart. Use a real model or, for a trial, --allow-demo (allow_demo=True in Python)"
        )
