"""One presentation at the door, however many frames it takes."""

from collections import deque
from collections.abc import Callable, Sequence
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from edgebio.access.decision import DeniedError
from edgebio.arrays import Floats
from edgebio.errors import AcquisitionError, EdgebioError, InputError
from edgebio.runtime.pipeline import Pipeline
from edgebio.vision.acquire import CLIP_FRAMES, acquire
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.samples import Sample, open_sample


class Face(NamedTuple):
    """A frame in host memory, and where the eyes are in it."""

    frame: Frame
    eyes: Eyes


Liveness = Callable[[Sequence[Face]], bool]
"""Sees every face of an attempt, oldest first. Anything but True, or an exception, denies."""


class Attempt:
    """Collects the embeddings of one person for one decision. For one thread at a time."""

    def __init__(self, pipeline: Pipeline, liveness: Liveness | None = None) -> None:
        self._pipeline = pipeline
        self._liveness = liveness
        self._stream = pipeline.stream()
        self._from_file: Floats | None = None
        self._faces: deque[Face] = deque(maxlen=CLIP_FRAMES)
        self._failure = AcquisitionError("no face")
        self._fault: DeniedError | None = None

    def __len__(self) -> int:
        """The usable frames so far."""
        return len(self._stream if self._from_file is None else self._from_file)

    def add(self, frame: Any, eyes: Eyes | None = None) -> bool:
        """Take the next frame, and say whether it was usable. Losing the face starts afresh."""
        frame = Frame.of(frame)
        return self._guarded(lambda: self._keep(frame, self._stream.push(frame, eyes)))

    def load(self, source: Any, eyes: Eyes | None = None) -> "Attempt":
        """Take a file, a folder of frames, a frame, or a list of one clip's frames."""
        if isinstance(source, str | PathLike):
            source = open_sample(Path(source))
        if isinstance(source, Sample):
            listed = source.eyes if eyes is None else dict.fromkeys(source.files, Eyes(*eyes))
            self._guarded(lambda: self._read(replace(source, eyes=listed)))
        else:
            for frame in source if isinstance(source, list | tuple) else [source]:
                self.add(frame, eyes)
        return self

    def abort(self, denial: DeniedError) -> None:
        """Make the attempt deny, whatever its frames show."""
        self._fault = denial

    def finish(self) -> Floats:
        """Use up the attempt: frames x dimensions, or `DeniedError`."""
        from_file, self._from_file = self._from_file, None
        streamed = self._stream.take()
        embeddings = streamed if from_file is None else from_file
        faces = list(self._faces)[-len(embeddings) :]
        self._faces.clear()
        if self._fault:
            raise self._fault
        if not len(embeddings):
            raise DeniedError(self._failure.failure, self._failure.detail)
        if self._liveness:
            _check_live(self._liveness, faces)
        return embeddings

    def _guarded(self, step: Callable[[], None]) -> bool:
        try:
            step()
        except AcquisitionError as failure:
            self._failure = AcquisitionError(failure.failure, failure.detail)
        except InputError:
            raise
        except Exception as error:
            self.abort(model_fault(error))
        else:
            return True
        return False

    def _keep(self, frame: Frame, eyes: Eyes) -> None:
        if self._liveness:
            # A camera or a socket reuses its buffer.
            host = self._pipeline.backend.to_host(frame)
            self._faces.append(Face(Frame.of(host.pixels.copy(), host.format), eyes))

    def _read(self, sample: Sample) -> None:
        def embed(frame: Frame, eyes: Eyes) -> Floats:
            embedding = pipeline.embed_face(frame, eyes)
            self._keep(frame, eyes)
            return embedding

        pipeline = self._pipeline
        self._from_file = acquire(
            sample,
            pipeline.bundle.face_input,
            pipeline.detector,
            from_face=embed,
            from_crops=pipeline.embed_crops,
        ).values


def model_fault(error: Exception) -> DeniedError:
    """Runtimes raise types of their own, whose messages may quote tensors: give only the type."""
    return DeniedError(
        "model fault", error if isinstance(error, EdgebioError) else type(error).__name__
    )


def _check_live(liveness: Liveness, faces: list[Face]) -> None:
    if not faces:
        raise DeniedError("not live", "ready-cut crops cannot be checked")
    try:
        answer = liveness(faces)
    except Exception as error:
        raise DeniedError("not live", f"the check raised {type(error).__name__}") from None
    if not (isinstance(answer, bool | np.bool_) and answer):
        raise DeniedError("not live")
