"""What one timed frame does, and the loop that repeats it."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import cycle
from time import perf_counter, sleep
from typing import TypeVar

import numpy as np

from edgebio.bench.frames import InputFrame
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import load_cases
from edgebio.errors import AcquisitionError, InputError
from edgebio.recognition.capture import CLIP_FRAMES
from edgebio.recognition.liveness import UNJUDGED
from edgebio.recognition.pipeline import Pipeline

T = TypeVar("T")


class FaceWork:
    """Frames in turn, as the door treats a video."""

    def __init__(self, pipeline: Pipeline, frames: Sequence[InputFrame]) -> None:
        self._pipeline = pipeline
        self._inputs = cycle(frames)
        self._stream = pipeline.stream(liveness=True)
        self.notes: list[str] = []
        self.length = len(frames)
        self.first: InputFrame | None = None
        """The first frame that gave an embedding, which it does with no track to follow."""

    def frame(self) -> float:
        """Milliseconds for the next frame, or `AcquisitionError`."""
        given = next(self._inputs)
        start = perf_counter()
        try:
            self._face = self._stream.add(*given)
        except AcquisitionError as error:
            if self.first or error.failure not in UNJUDGED:
                raise
            self.notes = [f"Liveness cannot judge this input, and is not timed ({error.failure})."]
            self._stream, start = self._pipeline.stream(), perf_counter()
            self._face = self._stream.add(*given)
        self.first = self.first or given
        return _since(start)

    def stages(self) -> dict[str, float]:
        """Milliseconds for each step of the next frame."""
        self.frame()
        return self._stream.newest.stage_ms | self._pipeline.backend.stages(self._face)

    def decision(self) -> dict[str, float]:
        """Milliseconds for what follows a full window of frames."""
        if not self._pipeline.matcher.has_aggregator:
            return {}
        window = np.tile(self._pipeline.embed_face(self._face), (CLIP_FRAMES, 1))
        start = perf_counter()
        self._pipeline.matcher.score(window[:1], window, video=True)
        return {"aggregator": _since(start)}


class TensorWork:
    """A foreign model on its reference inputs, from host arrays to host arrays."""

    length = 1
    first = None
    notes: list[str] = []

    def __init__(self, pipeline: Pipeline) -> None:
        self._pipeline = pipeline
        self._feeds = cycle(inputs for inputs, _ in load_cases(pipeline.bundle, MODEL))

    def frame(self) -> float:
        inputs = next(self._feeds)
        start = perf_counter()
        self._pipeline.run(inputs)
        return _since(start)

    def stages(self) -> dict[str, float]:
        return {"inference": self.frame()}

    def decision(self) -> dict[str, float]:
        return {}


Work = FaceWork | TensorWork


def open_work(pipeline: Pipeline, frames: Sequence[InputFrame]) -> Work:
    """The work that suits this bundle; a foreign one has no frames."""
    return FaceWork(pipeline, frames) if frames else TensorWork(pipeline)


def repeat(
    step: Callable[[], T], length: int, idle_ms: float, failures: Counter[str]
) -> Iterator[T]:
    """Results of `step` without end. Frames with no usable face are counted in `failures`."""
    in_a_row = 0
    while in_a_row < length:
        if idle_ms:
            sleep(idle_ms / 1000)
        try:
            result = step()
        except AcquisitionError as error:
            failures[error.failure] += 1
            in_a_row += 1
        else:
            in_a_row = 0
            yield result
    cause = failures.most_common(1)[0][0]
    raise InputError(
        f"none of the {length} frames holds one usable face ({cause}). Try another --input"
    )


def _since(start: float) -> float:
    return (perf_counter() - start) * 1e3
