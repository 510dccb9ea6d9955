"""EER, TAR at FAR and rank-N, in NumPy alone and without holding every pair.

NaN marks a failure to acquire. It is a false reject in each genuine pair and a miss in
identification, and it is no impostor trial, since that would flatter the FAR.
"""

from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from typing import Any

import numpy as np

from edgebio.arrays import Array, unit
from edgebio.evaluation.pairs import Collector, Roc
from edgebio.recipes import Record

FARS = (0.1, 0.01, 0.001)
_SCORES_AT_ONCE = 1 << 20

Labels = Sequence[Any] | Array
Rows = Callable[[slice], Array]
"""Some rows of a score matrix, which need never exist whole."""


class Rates(Record, frozen=True):
    """Fractions. One that the data cannot give, for want of a genuine or impostor pair, is NaN."""

    eer: float
    tar_at_far: dict[str, float]
    """By each of `FARS`, as text."""
    rank1: float
    rank5: float


class Trials:
    """Every comparison of one protocol. People are numbered in the sorted order of their labels."""

    def __init__(self, roc: Roc, rows: Rows, probes: Array, gallery: Array, names: Array) -> None:
        self.roc = roc
        self.probes = probes
        """The person of each identification probe."""
        self.gallery = gallery
        """The person of each gallery entry."""
        self.names = names
        self.people = len(names)
        self._rows = rows

    @classmethod
    def of_embeddings(cls, embeddings: Array, labels: Labels) -> "Trials":
        """Cosines of all distinct pairs; each person's first usable row is their gallery entry."""
        names, persons = np.unique(labels, return_inverse=True)
        vectors = unit(np.asarray(embeddings))
        usable = np.flatnonzero(np.isfinite(vectors).all(axis=1))
        enrolled = usable[np.unique(persons[usable], return_index=True)[1]]
        probes = np.setdiff1d(np.arange(len(vectors)), enrolled)
        gallery = vectors[enrolled]
        roc = collect(
            lambda part: vectors[part] @ vectors[: part.stop].T, persons, persons, triangle=True
        )
        return cls(
            roc,
            lambda part: vectors[probes[part]] @ gallery.T,
            persons[probes],
            persons[enrolled],
            names,
        )

    @classmethod
    def of_scores(cls, scores: Array | Rows, probes: Labels, gallery: Labels) -> "Trials":
        """A probes x gallery matrix, higher for more alike. A person may have several columns."""
        names, persons = np.unique(np.concatenate([probes, gallery]), return_inverse=True)
        rows = scores if callable(scores) else np.asarray(scores).__getitem__
        first, second = persons[: len(probes)], persons[len(probes) :]
        return cls(collect(rows, first, second), rows, first, second, names)

    @cached_property
    def ranks(self) -> Array:
        """The rank of each probe's own person. A tie counts against it; a failure is infinite."""
        return self.ranks_among(np.ones((1, self.people), bool))[0]

    def ranks_among(self, members: Array) -> Array:
        """`ranks` in each of several smaller galleries, given as galleries x people."""
        ranks = np.full((len(members), len(self.probes)), np.inf)
        if not len(self.gallery):
            return ranks
        order = np.argsort(self.gallery, kind="stable")
        persons, starts = np.unique(self.gallery[order], return_index=True)
        inside = members[:, persons].astype(np.float32)
        for part in _parts(len(self.probes), len(order)):
            best = self._rows(part)[:, order]
            if len(persons) < len(order):
                best = np.fmax.reduceat(best, starts, axis=1)
            own = np.where(self.probes[part, None] == persons, best, -np.inf).max(axis=1)
            ahead = inside @ (best >= own[:, None]).T
            ranks[:, part] = np.where(np.isfinite(own), ahead, np.inf)
        return ranks

    def rates(self) -> Rates:
        """The figures for everyone."""
        return as_rates(self.figures().tolist())

    def figures(self, weights: Array | None = None, ranks: Array | None = None) -> Array:
        """`Rates` as a vector, with each person counted `weights` times."""
        curve = self.roc.curve(weights)
        verified = [curve.eer, *map(curve.tar_at, FARS)]
        if np.isnan(curve.far[-1] + curve.tar[-1]):
            verified = [np.nan] * len(verified)
        counts = np.ones(len(self.probes)) if weights is None else weights.take(self.probes)
        ranks = self.ranks if ranks is None else ranks
        found = [counts @ (ranks <= n) / (counts.sum() or np.nan) for n in (1, 5)]
        return np.array([*verified, *found])


def as_rates(figures: Sequence[float]) -> Rates:
    """Name the entries of `Trials.figures`."""
    eer, *tars, rank1, rank5 = figures
    return Rates(eer, dict(zip(map(str, FARS), tars, strict=True)), rank1, rank5)


def collect(rows: Rows, first: Array, second: Array, *, triangle: bool = False) -> Roc:
    """Read a matrix whose rows and columns belong to these numbered people.

    With `triangle` only what lies below the diagonal counts, and `rows` may stop there.
    """
    genuine, impostor = Collector(-1), Collector(1)
    first, second = first.astype(np.int32), second.astype(np.int32)
    for part in _parts(len(first), len(second)):
        scores = rows(part)
        a, b = np.broadcast_arrays(first[part, None], second[: scores.shape[1]])
        counted = np.tri(len(a), a.shape[1], part.start - 1, bool) if triangle else np.True_
        finite = np.isfinite(scores)
        same, other = (a == b) & counted, (a != b) & counted & finite
        genuine.add(np.where(finite[same], scores[same], -np.inf), a[same], b[same])
        impostor.add(scores[other], a[other], b[other])
    return Roc(genuine.pairs(), impostor.pairs())


def _parts(rows: int, columns: int) -> Iterator[slice]:
    step = max(1, _SCORES_AT_ONCE // max(1, columns))
    return (slice(start, min(start + step, rows)) for start in range(0, rows, step))
