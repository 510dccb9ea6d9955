"""`edgebio serve`: answer firmware on a socket, and tell the panel who was accepted."""

import os
from collections import deque
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field, replace
from functools import partial
from time import monotonic
from typing import TYPE_CHECKING, NoReturn

from edgebio.access.arrivals import Arrivals
from edgebio.access.attempt import Attempt
from edgebio.access.decision import Decision, DeniedError
from edgebio.access.door import Door
from edgebio.access.presentation import DECISION_FRAMES, ENROLMENT_FRAMES, PATIENCE, Presentation
from edgebio.arrays import Array
from edgebio.errors import EdgebioError, InputError, MissingError
from edgebio.gallery.database import DamageError
from edgebio.media.camera import Camera
from edgebio.progress import log
from edgebio.service import protocol
from edgebio.service.events import Subscribers
from edgebio.service.health import Health, Monitor
from edgebio.service.listener import Peer
from edgebio.service.loop import InferenceLoop, ModelCheck
from edgebio.service.protocol import Operation, ProtocolError, Reply, Request, Status
from edgebio.service.reload import CurrentDoor, require_no_looser
from edgebio.vision.frame import Eyes, Frame

if TYPE_CHECKING:
    from edgebio.service.panel import Panel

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
    watching: bool = False
    subscribers: Subscribers = field(default_factory=Subscribers)
    monitor: Monitor = field(default_factory=Monitor)

    def converse(self, peer: Peer) -> None:
        """Answer one client until it hangs up or talks nonsense."""
        while True:
            peer.wait()
            request = None
            try:
                request = protocol.read_request(peer.read)
                if request.operation is Operation.SUBSCRIBE:
                    self.subscribers.attend(peer, request.id)
                    return
                reply = self._answer(peer, request)
            except ProtocolError as error:
                peer.write(Reply(Status.BAD_REQUEST, str(error)).pack(request.id if request else 0))
                return
            peer.write(reply.pack(request.id, wide=bool(request.flags & protocol.WIDE)))

    def watch(self) -> NoReturn:
        """Identify each person who steps before the camera."""
        assert self.camera
        arrivals, seen = None, monotonic()
        while True:
            if not (newest := self.camera.newest(seen, monotonic() + PATIENCE)):
                self.subscribers.show(None)
                continue
            seen = newest[0]
            with self.doors.lease() as door:
                if not (arrivals and arrivals.door is door):
                    arrivals = Arrivals(door, deliver=self._deliver)
                try:
                    self.loop.call(partial(self._watch_frame, arrivals, *newest))
                except InputError as error:
                    log.warning("a camera frame was refused: %s", error)

    def status(self) -> Reply:
        """`DONE` if someone could be admitted now, and otherwise the denial that all would get."""
        with self.doors.lease() as door:
            health, denial = self._check(door, self.monitor)
            verdict = Reply(Status.DONE) if denial is None else Reply.of(denial)
            return replace(verdict, name=door.reader or "", health=health)

    def replace_door(self, new: Door) -> None:
        """Serve with `new` from now on, unless it is looser, or would shut a door that is open."""
        check = ModelCheck(new.pipeline)
        with self.doors.lease() as old:
            require_no_looser(old, new)
            before, after = (self._check(door, Monitor())[1] for door in (old, new))
        if after is not None and (before is None or after.reason != before.reason):
            raise InputError(f"it would admit nobody ({after.reason}): {after.detail}")
        self.loop.call(lambda: setattr(self.loop, "check", check))
        self.doors.replace(new)

    def _check(self, door: Door, monitor: Monitor) -> tuple[Health, Decision | None]:
        """As `Monitor.check`, for any door behind this service's camera and panel."""
        online = self.panel.online if self.panel else None
        settings = self.camera, online, self.face_only, self.watching
        # On the loop, so that a model that hangs gives no answer.
        return self.loop.call(lambda: monitor.check(door, *settings))

    def _ping(self) -> Reply:
        """An empty gallery is no fault here: firmware waits for a ping before it first enrols."""
        reply = self.status()
        return Reply(
            Status.DONE if reply.status is Status.NOT_ENROLLED else reply.status, reply.detail
        )

    def _watch_frame(self, arrivals: Arrivals, taken: float, pixels: Array) -> None:
        decision = arrivals.add(pixels, taken)
        self.subscribers.show(arrivals.attempt)
        if decision is not None:
            self._announce(decision, arrivals.began, watched=True)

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
            return self._ping()
        if request.operation is Operation.STATUS:
            return self.status()
        if request.operation is Operation.REMOVE:
            self.loop.call(lambda: door.remove(request.name))
            return Reply(Status.DONE)
        try:
            if request.operation is Operation.ENROLL:
                return self._enroll(door, peer, request, frames)
            return Reply.of(self._decide(door, peer, request, frames))
        finally:
            if not self.watching:
                self.subscribers.show(None)

    def _decide(self, door: Door, peer: Peer, request: Request, frames: Frames) -> Decision:
        if request.frames:
            attempt, began = door.attempt(), monotonic()
        else:
            attempt, began = self._film(door.attempt(), peer, DECISION_FRAMES)
        for frame, eyes in frames:
            self.loop.call(partial(self._show, attempt, partial(attempt.add, frame, eyes)))

        def deliver(decision: Decision) -> Decision:
            if peer.gone():
                return Decision.denied("cancelled", "the client hung up", decision.score)
            return self._deliver(decision)

        def finish() -> Decision:
            decision = door.decide(request.card, attempt, deliver)
            self._announce(decision, began, watched=False)
            return decision

        return self.loop.call(finish)

    def _enroll(self, door: Door, peer: Peer, request: Request, frames: Frames) -> Reply:
        """A client's frames are separate stills, and not one track."""
        samples = []
        if not request.frames:
            samples.append(self._film(door.attempt(enrolling=True), peer, ENROLMENT_FRAMES)[0])
        for frame, eyes in frames:
            samples.append(door.attempt(enrolling=True))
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

    def _film(self, attempt: Attempt, peer: Peer, frames: int) -> tuple[Attempt, float]:
        """The attempt with the camera's frames, and when its first usable frame was taken.

        Only frames taken from now on count: an older one may show the person before.
        """
        seen = monotonic()
        if not self.camera:
            attempt.abort(DeniedError("no camera", "send frames, or serve with --camera"))
            return attempt, seen
        presentation, end = Presentation(attempt, frames), seen + PATIENCE
        deadline = end + self.camera.delay
        while not presentation.is_complete and monotonic() < deadline and not peer.gone():
            if newest := self.camera.newest(seen, min(deadline, monotonic() + 0.1)):
                seen, pixels = newest
                self.loop.call(
                    partial(self._show, attempt, partial(presentation.add, pixels, seen))
                )
        presentation.close()
        if peer.gone():
            attempt.abort(DeniedError("cancelled", "the client hung up"))
        elif not presentation.is_complete and self.camera.last_taken < end - PATIENCE / 2:
            attempt.abort(DeniedError("no camera", "it gives no frames, or repeats one"))
        return attempt, min(presentation.began, monotonic())

    def _show(self, attempt: Attempt, add_frame: Callable[[], object]) -> None:
        add_frame()
        self.subscribers.show(attempt)

    def _deliver(self, decision: Decision) -> Decision:
        return self.panel.deliver(decision) if self.panel else decision

    def _announce(self, decision: Decision, began: float, *, watched: bool) -> None:
        self.subscribers.tell(decision, watched=watched)
        if decision.score is not None:
            self.monitor.record(monotonic() - began)
        if decision.reason.endswith("fault"):
            log.warning("denied, %s: %s", decision.reason, decision.detail)
