"""The comparisons that the gate makes, and how the decisions on them change."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice

import numpy as np

from edgebio.arrays import Array, Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import Budget, Comparison, Decisions
from edgebio.bundle.manifest import AGGREGATOR, RERANKER
from edgebio.bundle.selftest import Inference
from edgebio.bundle.thresholds import OperatingPoint
from edgebio.calibration.sufficiency import STAND_IN_RATE, pairs_needed
from edgebio.evaluation.metrics import Trials
from edgebio.evaluation.pooling import pool
from edgebio.recognition.matcher import NO_MATCH, Matcher

SCORERS: dict[Comparison, str] = {"video": AGGREGATOR, "shortlist": RERANKER}
"""The network that scores each kind of clip, in a bundle that has it."""

_NEAREST = 4


@dataclass(frozen=True)
class Scores:
    """Every pair of one kind of probe, in a fixed order."""

    genuine: Array
    impostor: Array
    eer: float | None


class Comparisons:
    """Every face against every other; and each person's other faces, as a clip, against first ones.

    The aggregator costs a pass for each pair, so a clip meets only its own still and the nearest
    strangers by FP32 cosine, where a decision can flip. The rest count as rejected.
    """

    def __init__(self, bundle: Bundle, people: Sequence[int], embeddings: Floats) -> None:
        self._bundle = bundle
        _, self._stills, self._people = np.unique(people, return_index=True, return_inverse=True)
        clips = (np.flatnonzero(self._people == person)[1:] for person in range(len(self._stills)))
        # Every other clip is cut short, so that masked slots vary as they do at a door.
        self._clips = {p: c[: 1 + p % 4] if p % 2 else c for p, c in enumerate(clips) if len(c)}
        nearness = self._pooled(embeddings)
        nearness[range(len(self._clips)), list(self._clips)] = np.inf
        self._nearest = np.argsort(-nearness, axis=1)
        self.probes: list[Comparison] = ["still"]
        if self._clips:
            self.probes.append("video")
            if RERANKER in bundle.manifest.networks:
                self.probes.append("shortlist")

    def score(self, probe: Comparison, embeddings: Floats, scorer: Inference | None) -> Scores:
        """`scorer` runs the probe's network in `SCORERS`, if the bundle has that."""
        if probe == "still":
            trials = Trials.of_embeddings(embeddings, self._people)
            pairs = np.tri(len(embeddings), k=-1, dtype=bool)
            scores = (embeddings @ embeddings.T)[pairs]
            same = (self._people[:, None] == self._people)[pairs]
        else:
            scores = (
                self._aggregated(probe, embeddings, scorer) if scorer else self._at_door(embeddings)
            )
            owners, everyone = np.array(list(self._clips)), np.arange(len(self._stills))
            trials, same = Trials.of_scores(scores, owners, everyone), owners[:, None] == everyone
        eer = trials.rates().eer
        return Scores(scores[same], scores[~same], None if math.isnan(eer) else eer)

    def _pooled(self, embeddings: Floats) -> Floats:
        means = pool("average", [embeddings[clip] for clip in self._clips.values()] or [embeddings])
        return means[: len(self._clips)] @ embeddings[self._stills].T

    def _at_door(self, embeddings: Floats) -> Floats:
        """With no aggregator, so the matcher runs no network."""
        matcher, stills = Matcher(self._bundle, lambda *_: {}), embeddings[self._stills]
        clips = self._clips.values()
        return np.stack([matcher.score_as_video(stills, embeddings[clip]) for clip in clips])

    def _aggregated(self, probe: Comparison, embeddings: Floats, scorer: Inference) -> Floats:
        matcher = Matcher(self._bundle, lambda _, inputs: scorer(inputs))
        scores = np.full(self._nearest.shape, NO_MATCH, np.float32)
        for row, clip, nearest in zip(scores, self._clips.values(), self._nearest, strict=True):
            batches = (
                nearest[:_NEAREST, None] if probe == "video" else [nearest[: matcher.shortlist]]
            )
            for batch in batches:
                row[batch] = matcher.score(
                    embeddings[self._stills[batch]], embeddings[clip], video=True
                )
        return scores


def compare(
    bundle: Bundle, probe: Comparison, exact: Scores, found: Scores, budget: Budget
) -> tuple[Decisions, list[str]]:
    """The 1:1 decisions that changed, and each limit that is broken there or in a 1:N search."""
    thresholds, higher = bundle.manifest.thresholds, set[OperatingPoint]()
    networks = bundle.manifest.networks
    quantile = np.quantile(exact.impostor, 1 - STAND_IN_RATE, method="midpoint")
    verify = stand_in = OperatingPoint(float(quantile), STAND_IN_RATE)
    # With no video threshold a door holds a clip to the still one, and leaves any aggregator out.
    for_clips = thresholds.video or (None if SCORERS["video"] in networks else thresholds.still)
    if deployed := (thresholds.still if probe == "still" else for_clips):
        verify = deployed.verify
        higher = {point for point in deployed.curve if point.threshold > verify.threshold}
    strangers, known = _changes(exact, found, verify.threshold)
    decisions = Decisions(
        genuine_pairs=len(known),
        impostor_pairs=len(strangers),
        eer_fp32=exact.eer,
        eer=found.eer,
        threshold=verify.threshold,
        deployed=deployed is not None,
        flipped=int(np.count_nonzero(strangers) + np.count_nonzero(known)),
        false_accepts=int((strangers > 0).sum()),
        false_rejects=int((known < 0).sum()),
        higher_thresholds=len({point.threshold for point in higher}),
    )
    misses = [*_misses(exact, found, verify, budget), *_eer_miss(exact, found, budget)]
    # Where hardly a stranger comes near the threshold, their drift shows only at a lower one.
    if pairs_needed(budget)[1] <= len(strangers) < pairs_needed(budget, verify.false_match_rate)[1]:
        drift = _misses(exact, found, stand_in, budget)
        misses += [f"at the stand-in threshold {stand_in.threshold:.4f}, {miss}" for miss in drift]
    searching = (
        f"at the 1:N threshold {point.threshold:.4f}, {miss}"
        for point in sorted(higher, key=lambda point: (point.threshold, point.false_match_rate))
        for miss in _misses(exact, found, point, budget)
    )
    return decisions, [f"{probe}: {miss}" for miss in (*misses, *islice(searching, 1))]


def _changes(exact: Scores, found: Scores, threshold: float) -> tuple[Array, Array]:
    """For impostor and for genuine pairs: 1 where newly accepted, and -1 where newly rejected."""
    strangers, known = (
        (after > threshold).astype(np.int8) - (before > threshold)
        for before, after in ((exact.impostor, found.impostor), (exact.genuine, found.genuine))
    )
    return strangers, known


def _misses(exact: Scores, found: Scores, point: OperatingPoint, budget: Budget) -> Iterator[str]:
    """Limits round up to one pair, since any rounding can flip a score that is on the threshold."""
    strangers, known = _changes(exact, found, point.threshold)
    for kind, flipped, share in (
        ("accepts", strangers > 0, budget.false_accepts * point.false_match_rate),
        ("rejects", known < 0, budget.false_rejects),
    ):
        if flipped.sum() > (allowed := math.ceil(share * len(flipped))):
            yield f"{flipped.sum()} new false {kind}, and {allowed} allowed"


def _eer_miss(exact: Scores, found: Scores, budget: Budget) -> Iterator[str]:
    if found.eer is not None and exact.eer is not None:
        limit = max(budget.eer_rise, (budget.eer_rise > 0) / len(exact.genuine))
        if (rise := found.eer - exact.eer) > limit + 1e-9:
            yield f"EER rises by {100 * rise:.2f} points, and {100 * limit:.2f} allowed"
