"""`edgebio serve`: answer firmware on a socket, and tell the panel who was accepted."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING

from edgebio.access.attempt import Attempt
from edgebio.access.decision import Decision, DeniedError
from edgebio.access.door import Door
from edgebio.errors import EdgebioError, InputError, MissingError
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError
from edgebio.progress import log
from edgebio.service import protocol
from edgebio.service.camera import Camera
from edgebio.service.listener import Peer
from edgebio.service.loop import InferenceLoop
from edgebio.service.protocol import Operation, ProtocolError, Reply, Request, Status
from edgebio.service.reload import CurrentDoor
from edgebio.vision.frame import Eyes, Frame

if TYPE_CHECKING:
    from edgebio.service.panel import Panel

CAMERA_FRAMES = 12
CAMERA_SECONDS = 2.0
"""An attempt from the camera ends with that many usable frames, or after this long."""

Frames = Iterator[tuple[Frame, Eyes | None]]


@dataclass(frozen=True)
class Service:
    """What each request does. Runs on clients' threads, and hands the model's work to the loop."""

    doors: CurrentDoor
    loop: InferenceLoop
    camera: Camera | None = None
    panel: "Panel | None" = None
    face_only: bool = False
    admins: tuple[int, ...] = ()
    """Users who may enrol and remove, besides root and the service's own."""

    def converse(self, peer: Peer) -> None:
        """Answer one client until it hangs up or talks nonsense."""
        while True:
            peer.wait()
            request = None
            try:
                request = protocol.read_request(peer.read)
                reply = self._answer(peer, request)
            except ProtocolError as error:
                peer.write(Reply(Status.BAD_REQUEST, str(error)).pack(request.id if request else 0))
                return
            peer.write(reply.pack(request.id))

    def watch(self) -> None:
        """Identify whoever steps before the camera: once, until they have left."""
        while True:
            try:
                while not self._sees_a_face():
                    pass
                with self.doors.lease() as door:
                    attempt = self._film(door, CAMERA_FRAMES)
                    self.loop.call(partial(self._decide, door, None, attempt))
                while self._sees_a_face():
                    pass
            except InputError as error:
                log.warning("a camera frame was refused: %s", error)

    def _sees_a_face(self) -> bool:
        with self.doors.lease() as door:
            return bool(self._film(door, 1))

    def _answer(self, peer: Peer, request: Request) -> Reply:
        frames = protocol.read_frames(peer.read, request.frames)
        try:
            with self.doors.lease() as door:
                reply = self._forbid(peer, request) or self._act(door, peer, request, frames)
        except ProtocolError:
            raise
        except DeniedError as denial:
            reply = Reply.of(denial.decision)
        except (DamageError, MissingError) as error:
            reply = Reply(Status.GALLERY_FAULT, str(error))
        except EdgebioError as error:
            changes = request.operation in (Operation.ENROLL, Operation.REMOVE)
            reply = Reply(Status.REFUSED if changes else Status.BAD_REQUEST, str(error))
        # Frames left unread would be taken for the next request.
        deque(frames, maxlen=0)
        return reply

    def _forbid(self, peer: Peer, request: Request) -> Reply | None:
        if request.operation is Operation.IDENTIFY and not self.face_only:
            return Reply(Status.FORBIDDEN, "a card is needed, unless the service has --face-only")
        is_admin = peer.uid in (0, os.geteuid(), *self.admins)
        if request.operation in (Operation.ENROLL, Operation.REMOVE) and not is_admin:
            return Reply(Status.FORBIDDEN, f"user {peer.uid} may not enrol or remove (--admin)")
        return None

    def _act(self, door: Door, peer: Peer, request: Request, frames: Frames) -> Reply:
        if request.operation is Operation.PING:
            return self.loop.call(lambda: Reply(Status.DONE))
        if request.operation is Operation.REMOVE:
            self.loop.call(lambda: door.remove(request.name))
            return Reply(Status.DONE)
        if request.operation is Operation.ENROLL:
            return self._enroll(door, request, frames)
        attempt = door.attempt() if request.frames else self._film(door, CAMERA_FRAMES)
        for _ in range(request.frames - 1):
            self.loop.call(partial(attempt.add, *next(frames)))
        last = next(frames, None)

        # One job, because each hand-over to the loop costs two thread switches.
        def finish() -> Decision:
            if last:
                attempt.add(*last)
            return self._decide(door, request.card, attempt, peer.gone)

        return Reply.of(self.loop.call(finish))

    def _enroll(self, door: Door, request: Request, frames: Frames) -> Reply:
        """A client's frames are separate stills, and not one track."""
        samples = [] if request.frames else [self._film(door, CAMERA_FRAMES)]
        for frame, eyes in frames:
            samples.append(door.attempt())
            self.loop.call(partial(samples[-1].add, frame, eyes))
        enrolled = self.loop.call(
            lambda: door.enroll(
                request.name,
                *samples,
                card=request.card,
                replace=bool(request.flags & protocol.REPLACE),
                allow_lookalike=bool(request.flags & protocol.ALLOW_LOOKALIKE),
            )
        )
        return Reply(Status.DONE, "; ".join(enrolled.skipped), enrolled.name, enrolled.card)

    def _film(self, door: Door, frames: int) -> Attempt:
        """Only frames that arrive from now on: an older one may show the person before."""
        attempt, start = door.attempt(), monotonic()
        seen, deadline = start, start + CAMERA_SECONDS
        while self.camera and len(attempt) < frames and monotonic() < deadline:
            if newest := self.camera.newest(seen, deadline):
                seen = newest[0]
                self.loop.call(partial(attempt.add, newest[1]))
        if seen == start:
            cause = "it gives no frames" if self.camera else "send frames, or serve with --camera"
            attempt.abort(DeniedError("no camera", cause))
        return attempt

    def _decide(
        self,
        door: Door,
        card: Card | None,
        attempt: Attempt,
        gone: Callable[[], bool] = lambda: False,
    ) -> Decision:
        def deliver(decision: Decision) -> Decision:
            if self.panel and gone():
                return Decision.denied("panel fault", "the client gave up", decision.score)
            return self.panel.deliver(decision) if self.panel else decision

        decision = door.decide(card, attempt, deliver)
        if decision.reason.endswith("fault"):
            log.warning("denied, %s: %s", decision.reason, decision.detail)
        return decision
