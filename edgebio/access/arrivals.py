"""Watch a camera, and give each person who steps up to it a decision."""

import math
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from edgebio.access.decision import Decision
from edgebio.access.door import Door
from edgebio.access.presentation import PATIENCE, Presentation
from edgebio.arrays import Floats, unit
from edgebio.errors import EdgebioError

MAX_TRIES = 3

_GAP = 0.5
"""Seconds with nobody at the reader that end a visit."""

_PAUSE, _LONG_PAUSE = 1.0, 3.0
"""Seconds before another try, for someone whose look has changed and for someone whose has not."""


@dataclass
class _Visit:
    """One person's stay. A look is the mean embedding of a few frames."""

    tries: int
    look: Floats
    tried: list[Floats] = field(default_factory=list)
    tried_at: float = -math.inf
    admitted: bool = False

    def is_due(self, seconds: float, same_person: float) -> bool:
        """Whether to try now. It depends on the person's own frames, and on no score."""
        left, waited = self.tries - len(self.tried), seconds - self.tried_at
        if self.admitted or not left or waited < _PAUSE:
            return False
        changed = all(self.look @ before < (1 + same_person) / 2 for before in self.tried)
        # The last try is kept for a change, such as a cap taken off, however long that takes.
        return changed or (left > 1 and waited >= _LONG_PAUSE)


class Arrivals:
    """Feed it every frame. For one thread at a time.

    One attempt lives throughout, so that its tracker can skip an empty scene that does not change.
    """

    def __init__(
        self,
        door: Door,
        *,
        deliver: Callable[[Decision], Decision] | None = None,
        min_face: float | None = None,
    ) -> None:
        """`deliver` is as for `Door.decide`. `min_face` takes the place of the door's own."""
        self.door, self._deliver = door, deliver
        self.attempt = door.attempt(min_face=min_face)
        self.began = math.inf
        """When the first usable frame of the last decision was taken."""
        self._last_frame = self._empty_since = self._present_since = math.inf
        self._presentation = Presentation(self.attempt)
        self._visit: _Visit | None = None
        self._answered = False

    def add(self, frame: Any, seconds: float) -> Decision | None:
        """Take a frame with its time, on any steady clock, and give the decision that it brings.

        A denial is false too, so compare the result with None.
        """
        if seconds - self._empty_since >= _GAP or seconds - self._last_frame > PATIENCE:
            self._end_visit()
        self._last_frame, presentation = seconds, self._presentation
        presentation.add(frame, seconds)
        if self._is_nobody_there():
            self._empty_since = min(self._empty_since, seconds)
            return None
        self._empty_since, self._present_since = math.inf, min(self._present_since, seconds)
        since = presentation.began if len(self.attempt) else self._present_since
        if not presentation.is_complete and seconds - since < PATIENCE:
            return None
        presentation.close()
        self.began = presentation.began
        comparable = presentation.has_moved and len(self.attempt)
        decision = self._try(seconds) if comparable else self._explain()
        self._start_again()
        return decision

    def _is_nobody_there(self) -> bool:
        if not (failure := self.attempt.last_failure):
            return False
        if self.attempt.in_view is None:
            return failure.failure != "several faces"
        return failure.failure in ("no face", "too small")

    def _try(self, seconds: float) -> Decision | None:
        look = unit(self.attempt.embeddings.sum(axis=0))
        same_person = self.attempt.same_person_threshold or 0.0
        if not (self._visit and look @ self._visit.look > same_person):
            self._visit = _Visit(self._affordable_tries(), look)
        visit, self._answered = self._visit, True
        visit.look = look
        if not visit.is_due(seconds, same_person):
            return None
        decision = self.door.decide(None, self.attempt, self._deliver, visit.tries)
        visit.tried.append(look)
        visit.tried_at, visit.admitted = seconds, decision.accepted
        return decision

    def _explain(self) -> Decision | None:
        """Someone who gives no usable frame is told why, once. That uses up no try."""
        if self._answered:
            return None
        self._answered = True
        return self.door.decide(None, self.attempt)

    def _affordable_tries(self) -> int:
        """The tries share one false-positive rate, so a gallery near its limit gets fewer."""
        try:
            with self.door.gallery.read() as records:
                people = len(self.door.index.templates(records))
        except (EdgebioError, OSError):
            return 1
        return max(1, min(MAX_TRIES, self.door.capacity // max(1, people)))

    def _start_again(self) -> None:
        self.attempt.restart()
        self._presentation, self._present_since = Presentation(self.attempt), math.inf

    def _end_visit(self) -> None:
        self._visit, self._answered = None, False
        self._start_again()
