"""The least data on which a budget can be judged.

A limit on decisions rounds up to one pair. With so few pairs that one of them is more than the
budget allows, meeting the rounded limit says nothing about the budget.
"""

import math
from collections import Counter
from collections.abc import Sequence

from edgebio.bundle.gates import Budget
from edgebio.bundle.thresholds import Threshold

STAND_IN_RATE = 1e-3
"""The false match rate that the gate assumes until a threshold is set, and beside one
that is too strict for the data to resolve."""

_PICTURES_EACH = 8


def pairs_needed(budget: Budget, rate: float = STAND_IN_RATE) -> tuple[int, int]:
    """Genuine and impostor pairs. A limit of zero needs as many as the default limit does."""
    rejects = budget.false_rejects or Budget().false_rejects
    accepts = budget.false_accepts or Budget().false_accepts
    return _ceil(1 / rejects), _ceil(1 / (accepts * rate))


def faces_needed(budget: Budget, threshold: Threshold | None) -> int:
    """Faces whose impostor pairs resolve this threshold, with room for the genuine ones."""
    rate = min(threshold.verify.false_match_rate if threshold else 1, STAND_IN_RATE)
    return _ceil((2 * pairs_needed(budget, rate)[1]) ** 0.5) + 2 * _PICTURES_EACH


def face_shortfall(budget: Budget, people: Sequence[int]) -> str:
    """What faces of these people lack, in words; empty if they are enough."""
    genuine = sum(math.comb(count, 2) for count in Counter(people).values())
    impostor = math.comb(len(people), 2) - genuine
    needed = pairs_needed(budget)
    if genuine >= needed[0] and impostor >= needed[1]:
        return ""
    many, few = (_with_scales(_people_needed(*needed, each)) for each in (_PICTURES_EACH, 2))
    return (
        f"the gate needs {needed[0]:,} genuine and {needed[1]:,} impostor pairs, and has "
        f"{genuine:,} and {impostor:,}. Bring {many:,} people with {_PICTURES_EACH} usable "
        f"pictures each, or {few:,} with 2"
    )


def clip_shortfall(budget: Budget, people: Sequence[int]) -> str:
    """The same for a network that scores clips, of which each person gives one."""
    counts = Counter(people).values()
    clips = sum(count > 1 for count in counts)
    genuine, impostor = pairs_needed(budget)
    if clips >= genuine and clips * (len(counts) - 1) >= impostor:
        return ""
    needed = _with_scales(max(genuine, _ceil(0.5 + (0.25 + impostor) ** 0.5)))
    return f"its gate needs {needed:,} people with two or more usable pictures each"


def sample_shortfall(budget: Budget, samples: int) -> str:
    """The same for a foreign model. With fewer, the mean's limit would hide the lowest one's."""
    needed = _ceil((1 - budget.min_cosine) / (1 - budget.mean_cosine or 1))
    if samples >= needed:
        return ""
    return (
        f"the gate needs {needed:,} samples that did not set the scales, and has {samples}. "
        f"Bring {_with_scales(needed):,} different samples or more"
    )


def _people_needed(genuine: int, impostor: int, each: int) -> int:
    for_impostors = _ceil(0.5 + (0.25 + 2 * impostor / each**2) ** 0.5)
    return max(for_impostors, _ceil(genuine / math.comb(each, 2)))


def _with_scales(judged: int) -> int:
    """The least total that leaves this many for the gate once a third have set the scales."""
    return max(3, judged + (judged - 1) // 2)


def _ceil(value: float) -> int:
    return math.ceil(round(value, 6))
