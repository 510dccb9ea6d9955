"""The frames of one person, told from those of others by their embeddings."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from edgebio.arrays import Array, Floats, unit
from edgebio.vision.face import Face

CLIP_FRAMES = 32
"""The most frames of one clip that are used."""

_CONFIRMED = 3
"""Fewer frames than this that match none before them may be a blink, and not a newcomer."""


@dataclass(frozen=True)
class Track:
    """Usable frames, oldest first."""

    embeddings: Floats
    faces: tuple[Face, ...] = ()
    """One for each embedding, if they were kept."""
    liveness: tuple[float, ...] = ()
    """Each frame's probability of a live face, if that was asked for."""

    def __len__(self) -> int:
        return len(self.embeddings)

    @property
    def mean_liveness(self) -> float:
        """Zero if no frame was judged."""
        return sum(self.liveness) / max(1, len(self))

    def select(self, chosen: Array) -> "Track":
        """The frames where `chosen` is true."""
        faces, liveness = compress(self.faces, chosen), compress(self.liveness, chosen)
        return Track(self.embeddings[chosen], tuple(faces), tuple(liveness))


def most_typical(embeddings: Floats) -> int:
    """The frame nearest the mean: no blink, and chosen without a look at any template."""
    return int((embeddings @ embeddings.sum(axis=0)).argmax())


def same_person(embeddings: Floats, anchor: int, threshold: float | None) -> Array:
    """Which frames show the person in frame `anchor`. With no threshold, all are taken to."""
    if threshold is None or len(embeddings) < 2:
        return np.ones(len(embeddings), bool)
    near = embeddings @ embeddings[anchor] > threshold
    near[anchor] = True
    # Their mean is a better likeness than one frame, which may be half a blink.
    same = embeddings @ unit(embeddings[near].sum(axis=0)) > threshold
    same[anchor] = True
    return same


def last_person(embeddings: Floats, threshold: float | None) -> Array:
    """Which frames show the last person who was seen in more than a stray frame or two."""
    same = np.zeros(len(embeddings), bool)
    for end in range(len(embeddings), 0, -1):
        found = same_person(embeddings[:end], -1, threshold)
        if found.sum() >= _CONFIRMED or 2 * found.sum() > end:
            same[:end] = found
            break
    return same
