"""The one path from frames to a track, for the door, enrolment, `evaluate` and `bench`."""

from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from edgebio.arrays import Floats
from edgebio.errors import AcquisitionError
from edgebio.media.samples import Sample
from edgebio.recognition.acquire import Acquirer, Observation, Requirements
from edgebio.recognition.capture import Capture
from edgebio.recognition.identity import Track, same_person
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes, Frame

if TYPE_CHECKING:
    from edgebio.recognition.pipeline import Pipeline


class Stream:
    """A window on the frames of a video that count. For one thread at a time."""

    def __init__(
        self, pipeline: "Pipeline", size: int, threshold: float | None, requirements: Requirements
    ) -> None:
        """`threshold` tells people apart."""
        self.threshold = threshold
        self.newest = Observation()
        """Of the last frame. Its pixels are the caller's, and may have changed since."""
        self.last_usable: Face | None = None
        self._pipeline, self._keep_faces = pipeline, requirements.keep_faces
        self._acquirer = Acquirer(pipeline, requirements)
        self._capture = Capture[Observation](size)

    def __len__(self) -> int:
        return len(self.newest_person())

    @property
    def failures(self) -> list[AcquisitionError]:
        """One for each frame that `read` left out."""
        return self._capture.failures

    @property
    def window(self) -> Track:
        """Every frame in the window, whoever it shows."""
        kept = self._capture.kept
        embeddings = np.array([each.embedding for each in kept], np.float32)
        return Track(
            embeddings.reshape(-1, self._pipeline.dimensions),
            tuple(each.face for each in kept if each.face),
            tuple(each.liveness for each in kept if each.liveness is not None),
        )

    def push(self, frame: Any, eyes: Eyes | None = None) -> Eyes:
        """Add a live frame and return its eye points, or raise `AcquisitionError`.

        A lost face, a second one, or a run of poor frames empties the window.
        """
        return self.add(frame, eyes).eyes

    def add(self, pixels: Any, eyes: Eyes | None = None, *, forgive_gaps: bool = False) -> Face:
        """As `push`, with the whole face. With `forgive_gaps`, a lost face empties nothing."""
        self.newest = Observation()
        self.newest = seen = self._acquirer.observe(Frame.of(pixels), eyes, live=True)
        self._capture.add(seen, self._kept_of, live=not forgive_gaps)
        if seen.failure:
            raise AcquisitionError(seen.failure.failure, seen.failure.detail)
        assert seen.face
        return seen.face

    def read(self, sample: Sample) -> Track:
        """The window on a whole recording. It raises as `Capture.read` does."""
        if sample.kind == "cut":
            self.clear()
            crops = sample.read_crops(self._pipeline.face_input)
            self._capture.add(self._acquirer.observe_crops(crops), self._kept_of, live=False)
        else:
            self._capture.read(sample, partial(self._acquirer.observe, live=False), self._kept_of)
        return self.window

    def take(self) -> Floats:
        """Empty the window, and return the embeddings of the newest person in it, oldest first."""
        track = self.newest_person()
        self.clear()
        return track.embeddings

    def clear(self) -> None:
        self._capture.kept.clear()

    def newest_person(self) -> Track:
        """The frames in the window that show whoever is in the last one."""
        window = self.window
        return window.select(same_person(window.embeddings, -1, self.threshold))

    def _kept_of(self, observation: Observation) -> Observation:
        """A face holds its whole frame."""
        self.last_usable = observation.face
        return observation if self._keep_faces else replace(observation, face=None)
