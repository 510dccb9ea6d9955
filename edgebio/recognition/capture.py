"""Which frames count.

Of a clip that is given whole, at most `CLIP_FRAMES` are read, spread evenly from first to last. Of
frames that come one at a time, the newest count. A poor frame is left out, and a second face voids
the frames before it.

One rule tells sources apart. A file is a *recording*, which may go on after its person has left.
All other frames are *live*: they end at the moment of the decision, so a lost face voids the
frames before it too, as does a run of poor frames, which may show anyone.
"""

from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Generic, TypeVar

from edgebio.arrays import evenly
from edgebio.errors import AcquisitionError, InputError
from edgebio.media.samples import Sample
from edgebio.recognition.acquire import Observation
from edgebio.vision.frame import Eyes, Frame

T = TypeVar("T")

CLIP_FRAMES = 32

POOR_RUN = 5
"""More frames than a blink or a jolt spoils."""


def thinned(frames: Sequence[T]) -> list[T]:
    """Those that are read of a whole clip in memory. A `Sample` thins itself as it decodes."""
    return [frames[index] for index in evenly(len(frames), CLIP_FRAMES)]


class Capture(Generic[T]):
    """Something kept of each frame that counts, oldest first."""

    def __init__(self, size: int = CLIP_FRAMES) -> None:
        self.size = size
        self.kept: deque[T] = deque(maxlen=size)
        self.failures: list[AcquisitionError] = []
        """One for each frame of the last recording that does not count."""
        self._poor_in_a_row = 0

    def add(
        self, observation: Observation, keep: Callable[[Observation], T], *, live: bool
    ) -> None:
        """Take the next frame's observation. `keep` is called only if it is usable."""
        failure = observation.failure
        self._poor_in_a_row = self._poor_in_a_row + 1 if failure else 0
        lost = observation.face is None or self._poor_in_a_row >= POOR_RUN
        if not failure:
            self.kept.append(keep(observation))
        elif failure.failure == "several faces" or (live and lost):
            self.kept.clear()

    def read(
        self,
        sample: Sample,
        observe: Callable[[Frame, Eyes | None], Observation],
        keep: Callable[[Observation], T],
    ) -> None:
        """Start afresh with a recording.

        Raises `InputError` if a file cannot be read, and the commonest failure if no frame counts.
        """
        self.kept.clear()
        self.failures = []
        for pixels, eyes in sample.frames(self.size):
            try:
                observation = observe(Frame.of(pixels), eyes)
            except InputError as error:
                raise InputError(f"{sample.path}: {error}") from None
            before = len(self.kept)
            self.add(observation, keep, live=False)
            if observation.failure:
                self.failures += [observation.failure] * (1 + before - len(self.kept))
        if not self.kept:
            counts = Counter(failure.failure for failure in self.failures)
            commonest = max(self.failures, key=lambda failure: counts[failure.failure])
            raise AcquisitionError(commonest.failure, commonest.detail)
