"""What an attempt leaves in the audit log: its event, and a likeness if the face was refused."""

from collections.abc import Mapping

import numpy as np

from edgebio.access.decision import Decision
from edgebio.arrays import Floats, unit
from edgebio.gallery.audit import LogEntry
from edgebio.gallery.card import Card


def event_of(
    decision: Decision, claim: str | Card | None, serial: bytes | None, reader: str | None
) -> LogEntry:
    """`serial` is that of the person claimed or identified. An unknown claim is spelled out."""
    action = "identify" if claim is None else "verify"
    outcome = decision.reason, decision.score, decision.threshold
    event = LogEntry(action, serial, *outcome, reader, decision.detail)
    if serial or claim is None:
        return event
    if isinstance(claim, Card):
        return event._replace(detail=f"card {claim} {decision.detail}".strip())
    return event._replace(name=claim)


def refused_before(
    known: Mapping[bytes, bytes], frames: Floats, threshold: float
) -> tuple[bytes | None, Floats | None]:
    """The serial of the refused face that the door would take this one for, and their sum.

    The sum of a stranger's tries is a better likeness of them than any one try.
    """
    if not len(frames):
        return None, None
    look = unit(frames.sum(axis=0))
    sums = np.frombuffer(b"".join(known.values()), np.float32).reshape(-1, len(look))
    scores = unit(sums) @ look
    if not (scores > threshold).any():
        return None, look
    return list(known)[scores.argmax()], sums[scores.argmax()] + look
