"""Raise the thresholds where the enrolled people, each other's impostors, show them too low."""

import hashlib
import math

import msgspec
import numpy as np

from edgebio.arrays import Floats, evenly
from edgebio.bundle.folder import Bundle
from edgebio.bundle.thresholds import Threshold
from edgebio.gallery.header import SiteThreshold
from edgebio.gallery.records import Records

_MOST_PEOPLE = 400
_LEAST_PAIRS = 10
_CLEAR_EXCESS = 2
"""Times the promised rate. Two templates are both averages, and so score above a picture."""


def raised_by(bundle: Bundle, records: Records) -> float:
    """What this gallery adds to the bundle's thresholds. Setting those anew ends it."""
    site = records.site_threshold(bundle.manifest.model_id)
    return site.raised_by if site and site.basis == _basis(bundle) else 0.0


def review(bundle: Bundle, records: Records, known: Floats, new: Floats) -> float | None:
    """Store and return a larger raise, if these templates call for one."""
    if not (stored := bundle.manifest.thresholds.still):
        return None
    before = raised_by(bundle, records)
    templates = np.concatenate([known[evenly(len(known), _MOST_PEOPLE)], new])
    if not (more := shortfall(stored.raised(before), templates)):
        return None
    site = SiteThreshold(_basis(bundle), round(before + more, 3))
    records.set_site_threshold(bundle.manifest.model_id, site)
    return site.raised_by


def shortfall(stored: Threshold, templates: Floats) -> float:
    """How far strangers' scores lie above the curve; zero unless they clearly do.

    The rate that `verify` promises is too low to see among a site's people. So the scores are
    compared with the curve where many pairs show, and the whole curve is taken to have moved.
    """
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
    return gap


def _basis(bundle: Bundle) -> str:
    return hashlib.sha256(msgspec.json.encode(bundle.manifest.thresholds.still)).hexdigest()[:16]
