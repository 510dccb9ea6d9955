"""Whose frames they are: one person's are told from those of others by their embeddings."""

from dataclasses import dataclass
from itertools import compress

import numpy as np

from edgebio.arrays import Array, Floats, unit
from edgebio.bundle.thresholds import Threshold
from edgebio.vision.face import Face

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


def commonest_person(embeddings: Floats, still: Threshold | None) -> Array:
    """Which embeddings match the commonest face; none if most are plainly of other people.

    A stranger blended into a template would be let in, so only what the door itself would
    match is kept. Pose and light may differ, so the majority is counted more loosely.
    """
    if len(embeddings) < 2 or not still:
        return np.arange(len(embeddings)) == 0
    threshold = still.verify.threshold
    support = (embeddings @ embeddings.T > threshold).sum(axis=1)
    commonest = np.flatnonzero(support == support.max())
    anchor = commonest[most_typical(embeddings[commonest]) if len(commonest) > 2 else 0]
    kept = same_person(embeddings, anchor, threshold)
    loosest = min(point.threshold for point in still.points)
    alike = embeddings @ unit(embeddings[kept].sum(axis=0)) > loosest
    return kept & (2 * alike.sum() > len(embeddings))


def only_person(embeddings: Floats, still: Threshold | None) -> Array:
    """As `commonest_person`, and none if a second one holds much of a clip: either may be meant."""
    kept = commonest_person(embeddings, still)
    if still and not kept.all():
        rest = embeddings[~kept]
        second = (rest @ rest.T > still.verify.threshold).sum(axis=1).max()
        kept &= second < max(2, kept.sum() / 3)
    return kept
