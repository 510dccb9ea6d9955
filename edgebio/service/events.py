"""Tell subscribers what the door sees and decides, without ever waiting for one."""

import threading
from dataclasses import replace
from time import monotonic

import numpy as np

from edgebio.access.attempt import Attempt
from edgebio.access.decision import Decision
from edgebio.access.presentation import Hint, hint
from edgebio.service.listener import Peer
from edgebio.service.protocol import Event, EventKind, Reply, Status
from edgebio.vision.face import Face

MAX_SUBSCRIBERS = 8
"""They are never dropped to make room, so they must leave most places to requests."""


class Subscribers:
    """Each one's socket is its only queue. Safe to share between threads."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._peers: dict[Peer, int] = {}
        self._hint: Hint | None = None
        self._had_face = False

    def attend(self, peer: Peer, request_id: int) -> None:
        """Answer a request to subscribe, and return when the subscription ends."""
        with self._lock:
            if len(self._peers) >= MAX_SUBSCRIBERS:
                full = f"the service has {MAX_SUBSCRIBERS} subscribers already"
                peer.offer(Reply(Status.REFUSED, full).pack(request_id))
                return
            peer.offer(Reply(Status.DONE).pack(request_id))
            # Forgetting the hint makes the next frame repeat it for the newcomer.
            self._peers[peer], self._hint = request_id, None
        try:
            peer.wait_for_end()
        finally:
            with self._lock:
                del self._peers[peer]

    def show(self, attempt: Attempt | None) -> None:
        """Send the face in the attempt's newest frame, and the hint if that has changed."""
        if not self._peers:
            return
        face, advice = (attempt.in_view, hint(attempt)) if attempt is not None else (None, "none")
        with self._lock:
            if face or self._had_face:
                self._send(Event(EventKind.FACE, monotonic(), box=_box(face)))
            if advice != self._hint:
                self._send(Event(EventKind.HINT, monotonic(), advice))
            self._had_face, self._hint = face is not None, advice

    def tell(self, decision: Decision, *, watched: bool) -> None:
        if self._peers:
            event = Event(EventKind.DECISION, monotonic(), watched=watched)
            self._send(event, replace(Reply.of(decision), score=0.0))

    def _send(self, event: Event, reply: Reply | None = None) -> None:
        message = replace(reply or Reply(Status.DONE), event=event)
        with self._lock:
            for peer, request_id in self._peers.items():
                peer.offer(message.pack(request_id, wide=True))


def _box(face: Face | None) -> tuple[int, ...]:
    """See `Event.box`. It is cut to the frame."""
    if face is None:
        return (0,) * 6
    size, box = (face.frame.width, face.frame.height), face.box_or_usual
    start, end = np.clip([box[:2], box[:2] + box[2:]], 0, size).round().astype(int)
    return *start.tolist(), *(end - start).tolist(), *size
