"""The one path from frames to a track: find the face, judge its quality, and embed it."""

from collections import deque
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import dataclass
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from edgebio.arrays import Floats
from edgebio.errors import AcquisitionError, InputError
from edgebio.vision.crop import align
from edgebio.vision.detect import Detector
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.locate import WHOLE_FRAME, RegionOfInterest, Tracker
from edgebio.vision.samples import Sample
from edgebio.vision.track import CLIP_FRAMES, Track, same_person
from edgebio.vision.view import View


class Embedder(Protocol):
    """What a stream needs of a `Pipeline`."""

    @property
    def face_input(self) -> FaceInput: ...

    @property
    def shape(self) -> tuple[int, ...]:
        """Of what it makes of one face."""

    def view(self, frame: Frame) -> AbstractContextManager[View]: ...

    def embed_face(self, face: Face) -> Floats: ...

    def embed_crops(self, crops: Floats) -> Floats: ...


@dataclass
class Cropper:
    """An `Embedder` that stops at the aligned crops, for training and calibration."""

    face_input: FaceInput
    detector: Detector

    @property
    def shape(self) -> tuple[int, ...]:
        return self.face_input.crops_shape

    def view(self, frame: Frame) -> AbstractContextManager[View]:
        return nullcontext(View(frame, self.detector))

    def embed_face(self, face: Face) -> Floats:
        return align(face, self.face_input)

    def embed_crops(self, crops: Floats) -> Floats:
        return crops


class Stream:
    """A window on the newest usable frames of a video. For one thread at a time."""

    def __init__(
        self,
        embedder: Embedder,
        size: int = CLIP_FRAMES,
        *,
        threshold: float | None = None,
        keep_poor: bool = False,
        keep_faces: bool = False,
        liveness: Callable[[Face], float] | None = None,
        check: Callable[[Face | None], None] = lambda face: None,
        region: RegionOfInterest = WHOLE_FRAME,
    ) -> None:
        """`threshold` tells people apart. `check` may refuse a face (None if ready-cut)."""
        self.threshold = threshold
        self.failures: list[AcquisitionError] = []
        """One for each frame that `read` left out."""
        self.in_view: Face | None = None
        """The face in the last frame, usable or not. Its frame is the caller's."""
        self.stage_ms: dict[str, float] = {}
        """What the last frame's steps before the networks took."""
        self._embedder, self._size, self._check = embedder, size, check
        self._keep_poor, self._keep_faces = keep_poor, keep_faces
        self._least = embedder.face_input.min_eye_distance
        self._tracker = Tracker(self._least, region)
        self._embeddings: deque[Floats] = deque(maxlen=size)
        self._judge = liveness
        self._liveness: deque[float] = deque(maxlen=size)
        self._faces: deque[Face] = deque(maxlen=size)

    def __len__(self) -> int:
        return len(self.newest_person())

    @property
    def window(self) -> Track:
        """Every frame in the window, whoever it shows."""
        embeddings = np.array(self._embeddings, np.float32)
        return Track(
            embeddings.reshape(-1, *self._embedder.shape), tuple(self._faces), tuple(self._liveness)
        )

    def push(self, frame: Any, eyes: Eyes | None = None) -> Eyes:
        """Add a live frame and return its eye points, or raise `AcquisitionError`.

        A lost face or a second one empties the window. A poor frame is only left out.
        """
        return self.add(frame, eyes).eyes

    def add(self, pixels: Any, eyes: Eyes | None = None, *, live: bool = True) -> Face:
        """As `push`. A recording may go on after its person has left, so a gap loses nothing."""
        with self._embedder.view(Frame.of(pixels)) as view:
            face = self._usable_face(view, eyes, live)
            liveness = [self._judge(face)] if self._judge else []
            self._embeddings.append(self._embedder.embed_face(face))
            self._liveness.extend(liveness)
            if self._keep_faces:
                # A camera or a socket reuses its buffer.
                host = view.on_host()
                self._faces.append(face._replace(frame=Frame.of(host.pixels.copy(), host.format)))
        return face

    def _usable_face(self, view: View, eyes: Eyes | None, live: bool) -> Face:
        self.in_view, start = None, perf_counter()
        try:
            face = self._tracker.update(view) if eyes is None else Face.at(view.frame, eyes)
        except AcquisitionError as error:
            if live or error.failure == "several faces":
                self.clear()
            raise
        self.in_view, found = face, perf_counter()
        if not self._keep_poor:
            view.check_quality(face.eyes, self._least)
        self.stage_ms = {"find_eyes": (found - start) * 1e3} if eyes is None else {}
        self.stage_ms["quality"] = (perf_counter() - found) * 1e3
        self._check(face)
        return face

    def read(self, sample: Sample) -> Track:
        """The window on a whole sample, thinned evenly to fit.

        Raises `InputError` if a file cannot be read, and the commonest `AcquisitionError` if no
        frame is usable.
        """
        self.clear()
        if sample.kind == "cut":
            self._check(None)
            crops = sample.read_crops(self._embedder.face_input)
            self._embeddings.append(self._embedder.embed_crops(crops))
            return self.window
        for pixels, eyes in sample.frames(self._size):
            before = len(self._embeddings)
            try:
                self.add(pixels, eyes, live=False)
            except AcquisitionError as failure:
                lost = 1 + before - len(self._embeddings)
                self.failures += [AcquisitionError(failure.failure, failure.detail)] * lost
            except InputError as error:
                raise InputError(f"{sample.path}: {error}") from None
        if not self._embeddings:
            names = [failure.failure for failure in self.failures]
            raise max(self.failures, key=lambda failure: names.count(failure.failure))
        return self.window

    def take(self) -> Floats:
        """Empty the window, and return the embeddings of the newest person in it, oldest first."""
        track = self.newest_person()
        self.clear()
        return track.embeddings

    def clear(self) -> None:
        self._embeddings.clear()
        self._faces.clear()
        self._liveness.clear()

    def newest_person(self) -> Track:
        """The frames in the window that show whoever is in the last one."""
        window = self.window
        return window.select(same_person(window.embeddings, -1, self.threshold))
