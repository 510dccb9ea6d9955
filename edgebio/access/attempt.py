"""One presentation at the door, however many frames it takes."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.access.decision import DeniedError
from edgebio.arrays import Array, Floats
from edgebio.errors import AcquisitionError, EdgebioError, InputError
from edgebio.runtime.pipeline import Pipeline
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes, Frame, Part
from edgebio.vision.locate import WHOLE_FRAME, RegionOfInterest
from edgebio.vision.samples import Sample, open_sample
from edgebio.vision.synthetic import is_synthetic
from edgebio.vision.track import CLIP_FRAMES, Track, last_person

__all__ = ["Attempt", "Face", "Liveness", "model_fault"]

Liveness = Callable[[Sequence[Face]], bool]
"""Sees the faces that are matched, oldest first. Anything but True, or an exception, denies."""


class Attempt:
    """Collects the frames for one decision. For one thread at a time."""

    def __init__(
        self,
        pipeline: Pipeline,
        liveness: Liveness | bool | None = None,
        *,
        allow_demo: bool = False,
        raised_by: float = 0.0,
        region: RegionOfInterest = WHOLE_FRAME,
        min_face: float = 0.0,
    ) -> None:
        """The bundle's liveness networks apply beside a `liveness` function, unless it is False.

        A face is too small if its height is under `min_face` of the frame's shorter side.
        """
        self.bundle = pipeline.bundle
        self._view = pipeline.view
        self._last_face: Face | None = None
        self.last_failure: AcquisitionError | None = None
        """Why the newest frame was not usable."""
        self._min_face = min_face
        self._hook = liveness if callable(liveness) else None
        self._networks = pipeline.liveness if liveness is not False else None
        self._synthetic_only = pipeline.bundle.manifest.synthetic and not allow_demo
        self._stream = pipeline.stream(
            keep_faces=self._hook is not None,
            liveness=self._networks.probability if self._networks else None,
            check=self._check_face,
            region=region,
        )
        if self._stream.threshold is not None:
            self._stream.threshold += raised_by
        self._recorded = False
        self._failure = AcquisitionError("no face")
        self._fault: DeniedError | None = None

    def __len__(self) -> int:
        """The usable frames so far of the person who is in view."""
        return len(self._stream)

    @property
    def in_view(self) -> Face | None:
        """The face in the newest frame, usable or not."""
        return self._stream.in_view

    @property
    def last_face(self) -> Face | None:
        """The newest usable one, on the host. A host frame is the caller's, and not a copy."""
        if self._last_face is None:
            return None
        with self._view(self._last_face.frame) as view:
            return self._last_face._replace(frame=view.on_host())

    @property
    def embeddings(self) -> Floats:
        """Of the person who is in view."""
        return self._stream.newest_person().embeddings

    @property
    def same_person_threshold(self) -> float | None:
        return self._stream.threshold

    def thumbnail(self, frame: Frame, part: Part, side: int) -> Array:
        """See `View.thumbnail`."""
        with self._view(frame) as view:
            return view.thumbnail(part, side)

    def add(self, frame: Any, eyes: Eyes | None = None) -> bool:
        """Take the next frame, and say whether it was usable. Losing the face starts afresh."""
        frame, self._recorded = Frame.of(frame), False
        return self._guarded(lambda: self._stream.push(frame, eyes))

    def load(self, source: Any, eyes: Eyes | None = None) -> "Attempt":
        """Take a file, a folder of frames, a frame, or a list of one clip's frames."""
        if isinstance(source, str | PathLike):
            source = open_sample(Path(source))
        if isinstance(source, Sample):
            listed = source.eyes if eyes is None else dict.fromkeys(source.files, Eyes(*eyes))
            self._recorded = self._guarded(lambda: self._stream.read(replace(source, eyes=listed)))
        else:
            frames = list(map(Frame.of, source if isinstance(source, list | tuple) else [source]))
            if not self._filled_by_last(frames, eyes):
                for frame in frames:
                    self.add(frame, eyes)
        return self

    def _filled_by_last(self, frames: list[Frame], eyes: Eyes | None) -> bool:
        """Take a long clip's last frames, if all are usable: they would push out the others."""
        if len(frames) < 1.5 * CLIP_FRAMES or len(self._stream.window):
            return False
        if not (filled := all(self.add(frame, eyes) for frame in frames[-CLIP_FRAMES:])):
            self._stream.clear()
        return filled

    def abort(self, denial: DeniedError) -> None:
        """Make the attempt deny, whatever its frames show."""
        self._fault = denial

    def restart(self) -> None:
        """Forget the frames and any fault, but not where the face is."""
        self._stream.clear()
        self._fault = None

    def finish(
        self, choose: Callable[[Floats], Array] | None = None, *, liveness: bool = True
    ) -> Track:
        """Use up the attempt: one person's frames, or `DeniedError`.

        `choose` says which frames those are; by default, those of the last person in view.
        """
        window, fault = self._stream.window, self._fault
        self.restart()
        if fault:
            raise fault
        if not len(window):
            raise DeniedError(self._failure.failure, self._failure.detail)
        track = window.select((choose or self._last_person)(window.embeddings))
        if liveness and len(track):
            self.require_live(track)
        return track

    def require_live(self, track: Track) -> None:
        if self._networks and not self._networks.accepts(track):
            raise DeniedError("not live", "for a stored photograph, use --no-liveness")
        if self._hook:
            _check_live(self._hook, track.faces)

    def _last_person(self, embeddings: Floats) -> Array:
        chosen = last_person(embeddings, self._stream.threshold)
        if not (chosen[-1] or self._recorded):
            raise DeniedError("no match", "the last frames do not match those before them")
        return chosen

    def _check_face(self, face: Face | None) -> None:
        if self._synthetic_only and not (face and self._is_synthetic(face.frame)):
            raise InputError(
                f"{self.bundle.root} was trained on synthetic people and cannot tell real ones "
                "apart. Use a real model or, for a trial, --allow-demo (allow_demo=True in Python)"
            )
        if face and face.box_or_usual[3] < self._min_face * min(
            face.frame.height, face.frame.width
        ):
            raise AcquisitionError("too small", "too far from the reader")
        self._last_face = face

    def _is_synthetic(self, frame: Frame) -> bool:
        with self._view(frame) as view:
            return is_synthetic(view.scene)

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
    return DeniedError(
        "model fault", error if isinstance(error, EdgebioError) else type(error).__name__
    )


def _check_live(liveness: Liveness, faces: Sequence[Face]) -> None:
    if not faces:
        raise DeniedError("not live", "ready-cut crops cannot be checked")
    try:
        answer = liveness(list(faces))
    except Exception as error:
        raise DeniedError("not live", f"the check raised {type(error).__name__}") from None
    if not (isinstance(answer, bool | np.bool_) and answer):
        raise DeniedError("not live")
