"""One presentation at the door, however many frames it takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.access.decision import DeniedError
from edgebio.arrays import Floats
from edgebio.errors import (
    OUT_OF_MEMORY,
    AcquisitionError,
    EdgebioError,
    InputError,
    is_out_of_memory,
)
from edgebio.media.samples import Sample, open_sample
from edgebio.recognition.acquire import Requirements
from edgebio.recognition.capture import CLIP_FRAMES, thinned
from edgebio.recognition.identity import Track, last_person, only_person
from edgebio.recognition.matcher import Matcher
from edgebio.recognition.pipeline import Pipeline
from edgebio.recognition.stream import Stream
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes, Frame

__all__ = ["Attempt", "Face", "LivenessHook", "model_fault"]

LivenessHook = Callable[[Sequence[Face]], bool]
"""Sees the faces that are matched, oldest first. Anything but True, or an exception, denies."""


class Attempt:
    """Collects the frames for one decision. For one thread at a time."""

    def __init__(
        self,
        pipeline: Pipeline,
        matcher: Matcher,
        requirements: Requirements,
        hook: LivenessHook | None = None,
    ) -> None:
        """`hook` is a liveness check beside the networks that `requirements` may ask for."""
        self.bundle, self.requirements = pipeline.bundle, requirements
        self.last_failure: AcquisitionError | None = None
        """Why the newest frame was not usable."""
        self.pipeline, self._hook, self._still = pipeline, hook, matcher.thresholds.still
        needs = replace(requirements, keep_faces=hook is not None)
        self._stream = Stream(pipeline, CLIP_FRAMES, matcher.same_person_threshold, needs)
        self._recorded = False
        self._failure = AcquisitionError("no face")
        self._fault: DeniedError | None = None

    def __len__(self) -> int:
        """The usable frames so far of the person who is in view."""
        return len(self._stream)

    @property
    def in_view(self) -> Face | None:
        """The face in the newest frame, usable or not."""
        return self._stream.newest.face

    @property
    def last_face(self) -> Face | None:
        """The newest usable one, on the host. A host frame is the caller's, and not a copy."""
        if (face := self._stream.last_usable) is None:
            return None
        with self.pipeline.view(face.frame) as view:
            return face._replace(frame=view.on_host())

    @property
    def embeddings(self) -> Floats:
        """Of the person who is in view."""
        return self._stream.newest_person().embeddings

    @property
    def same_person_threshold(self) -> float | None:
        return self._stream.threshold

    def add(self, frame: Any, eyes: Eyes | None = None) -> bool:
        """Take the next frame, and say whether it was usable. Losing the face starts afresh."""
        return self._add(Frame.of(frame), eyes, forgive_gaps=False)

    def load(self, source: Any, eyes: Eyes | None = None) -> "Attempt":
        """Take a file, a folder of frames, a frame, or a list of one clip's frames."""
        if isinstance(source, str | PathLike):
            source = open_sample(Path(source))
        if isinstance(source, Sample):
            listed = source.eyes if eyes is None else dict.fromkeys(source.files, Eyes(*eyes))
            self._recorded = self._guarded(lambda: self._stream.read(replace(source, eyes=listed)))
        else:
            frames = list(map(Frame.of, source if isinstance(source, list | tuple) else [source]))
            for frame in thinned(frames):
                # Enrolment must see everyone in the clip, to tell whether it shows one person.
                self._add(frame, eyes, forgive_gaps=self.requirements.enrolling)
        return self

    def _add(self, frame: Frame, eyes: Eyes | None, *, forgive_gaps: bool) -> bool:
        self._recorded = False
        return self._guarded(lambda: self._stream.add(frame, eyes, forgive_gaps=forgive_gaps))

    def abort(self, denial: DeniedError) -> None:
        """Make the attempt deny, whatever its frames show."""
        self._fault = denial

    def restart(self) -> None:
        """Forget the frames and any fault, but not where the face is."""
        self._stream.clear()
        self._fault = None

    def finish(self) -> Track:
        """Use up the attempt: one person's frames, or `DeniedError`. Liveness is not yet judged.

        They are the last person's or, for enrolment, the only person's. None means several people.
        """
        window, fault = self._stream.window, self._fault
        self.restart()
        if fault:
            raise fault
        if not len(window):
            raise DeniedError(self._failure.failure, self._failure.detail)
        if self.requirements.enrolling:
            return window.select(only_person(window.embeddings, self._still))
        chosen = last_person(window.embeddings, self._stream.threshold)
        if not (chosen[-1] or self._recorded):
            raise DeniedError("no match", "the last frames do not match those before them")
        return window.select(chosen)

    def require_live(self, track: Track) -> None:
        """Raise `DeniedError` unless every liveness check passes these frames."""
        networks = self.pipeline.liveness
        if self.requirements.liveness and networks and not networks.accepts(track):
            raise DeniedError("not live", "for a stored photograph, use --no-liveness")
        if self._hook:
            _check_live(self._hook, track.faces)

    def _guarded(self, step: Callable[[], object]) -> bool:
        self.last_failure = None
        try:
            step()
        except AcquisitionError as failure:
            self.last_failure = self._failure = AcquisitionError(failure.failure, failure.detail)
        except InputError:
            raise
        except Exception as error:
            self.abort(model_fault(error))
        else:
            return True
        return False


def model_fault(error: Exception) -> DeniedError:
    """Runtimes raise types of their own, whose messages may quote tensors: give only the type."""
    if is_out_of_memory(error):
        return DeniedError("model fault", OUT_OF_MEMORY)
    return DeniedError(
        "model fault", error if isinstance(error, EdgebioError) else type(error).__name__
    )


def _check_live(liveness: LivenessHook, faces: Sequence[Face]) -> None:
    if not faces:
        raise DeniedError("not live", "ready-cut crops cannot be checked")
    try:
        answer = liveness(list(faces))
    except Exception as error:
        raise DeniedError("not live", f"the check raised {type(error).__name__}") from None
    if not (isinstance(answer, bool | np.bool_) and answer):
        raise DeniedError("not live")
