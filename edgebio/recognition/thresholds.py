"""The thresholds in force: a bundle's, raised where a site's own people show them too low."""

import math

import numpy as np

from edgebio.arrays import Floats
from edgebio.bundle.thresholds import Threshold, Thresholds

MOST_PEOPLE = 400
"""Enough to show a raise that matters, and few enough to compare at every change."""

_LEAST_PAIRS = 10
_CLEAR_EXCESS = 2
"""Times the promised rate. Two templates are both averages, and so score above a picture."""


def largest_raise(stored: Threshold) -> float:
    """A third of the way to a perfect score. Data that calls for more has a mistake in it."""
    return (1 - stored.verify.threshold) / 3


def in_force(stored: Thresholds, raised_by: float) -> Thresholds:
    """Stills and videos are raised alike."""
    still, video = stored.still, stored.video
    return Thresholds(still and still.raised(raised_by), video and video.raised(raised_by))


def site_raise(stored: Threshold, templates: Floats) -> float:
    """How far strangers' scores lie above the curve; zero unless they clearly do.

    The rate that `verify` promises is too low to see among a site's people. So the scores are
    compared with the curve where many pairs show, and the whole curve is taken to have moved.
    """
    most = largest_raise(stored)
    templates = templates[_distinct(templates, stored.verify.threshold + most)]
    if len(templates) < 2:
        return 0.0
    people = np.arange(len(templates))
    scores, counted = templates @ templates.T, np.tri(len(people), k=-1, dtype=bool)
    # A twin, or one person under two names, says nothing about the site.
    nearest = (scores - 2 * np.eye(len(people), dtype=np.float32)).argmax(axis=1)
    counted[people, nearest] = counted[nearest, people] = False
    ranked, gap = np.sort(scores[counted])[::-1], 0.0
    for point in stored.points:
        rank = math.ceil(point.false_match_rate * len(ranked))
        shown = max(_LEAST_PAIRS, len(people) / 2) <= rank < len(ranked) / _CLEAR_EXCESS
        if shown and ranked[_CLEAR_EXCESS * rank] > point.threshold:
            gap = max(gap, float(ranked[rank]) - point.threshold)
    return round(min(gap, most), 3)


def _distinct(templates: Floats, threshold: float) -> list[int]:
    """One template of each person. Two that no raise could part are taken for the same one.

    The most typical come first, so that the result does not depend on their order.
    """
    alike, kept = templates @ templates.T > threshold, list[int]()
    covered = np.zeros(len(templates), bool)
    for row in np.argsort(-(templates @ templates.sum(axis=0))).tolist():
        if not covered[row]:
            kept.append(row)
            covered |= alike[row]
    return kept
