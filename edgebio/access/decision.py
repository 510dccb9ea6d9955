"""What the door answers, and the rules that set its threshold."""

import math
from dataclasses import dataclass
from typing import Literal

from edgebio.bundle.thresholds import FALSE_POSITIVE_RATE, Threshold
from edgebio.errors import EdgebioError, Failure, InputError
from edgebio.gallery.card import Card

Reason = (
    Failure
    | Literal[
        "match",
        "no match",
        "not enrolled",
        "locked out",
        "not live",
        "gallery too large",
        "gallery fault",
        "model fault",
        "no camera",
        "panel fault",
        "cancelled",
    ]
)


@dataclass(frozen=True)
class Decision:
    """The one answer to one attempt. It is true only if accepted."""

    accepted: bool
    score: float | None
    """None if no comparison was made."""
    subject: str | None
    """Who was accepted; a denial names nobody."""
    reason: Reason
    detail: str = ""
    card: Card | None = None
    threshold: float | None = None
    """What the score had to be above."""

    def __bool__(self) -> bool:
        return self.accepted

    @classmethod
    def denied(cls, reason: Reason, detail: object = "", score: float | None = None) -> "Decision":
        return cls(False, score, None, reason, str(detail))


class DeniedError(EdgebioError):
    """Ends an attempt early. `Door` turns it into a `Decision`."""

    def __init__(self, reason: Reason, detail: object = "") -> None:
        super().__init__(f"{reason}: {detail}" if detail else reason)
        self.decision = Decision.denied(reason, detail)


@dataclass(frozen=True)
class Policy:
    """How many chances a stranger gets."""

    false_positive_rate: float = FALSE_POSITIVE_RATE
    """The chance, for each attempt or arrival, that `identify` takes a stranger for anyone."""
    attempts: int = 5
    """Failures in a row, under one claim or by one face, that start a lockout."""
    lockout_seconds: float = 60.0
    """The first lockout. Each further failure doubles it, up to 16 times."""

    def __post_init__(self) -> None:
        if not 0 < self.false_positive_rate < 1:
            raise InputError("the false-positive rate is a fraction between 0 and 1, such as 0.01")
        if self.attempts < 1 or not 0 < self.lockout_seconds < math.inf:
            raise InputError("a lockout needs at least one attempt and more than zero seconds")

    def search_threshold(self, stored: Threshold, people: int) -> float | None:
        """The 1:N threshold, never below the 1:1 one; None if the stored curve cannot tell.

        Dividing the rate among the people holds even though their scores are not independent.
        """
        rate = self.false_positive_rate / people
        if stored.verify.false_match_rate <= rate:
            return stored.verify.threshold
        threshold = stored.for_rate(rate)
        return None if threshold is None else max(threshold, stored.verify.threshold)


DEFAULT_POLICY = Policy()
