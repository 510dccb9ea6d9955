"""Start the service's parts in the order that keeps the door shut until all of them work."""

import pkgutil
import pwd
import signal
from collections.abc import Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from time import sleep
from typing import TYPE_CHECKING, NoReturn

import numpy as np

from edgebio.access.attempt import LivenessHook
from edgebio.access.decision import Policy
from edgebio.access.door import Door
from edgebio.access.poor_templates import warn_of_poor_faces
from edgebio.arrays import Array
from edgebio.bundle.folder import Bundle
from edgebio.errors import InputError, MissingError
from edgebio.media.camera import Camera
from edgebio.progress import log
from edgebio.recognition.acquire import MIN_FACE
from edgebio.recognition.pipeline import Pipeline
from edgebio.service.listener import listening
from edgebio.service.loop import InferenceLoop, notify
from edgebio.service.protocol import Status
from edgebio.service.reload import CurrentDoor, Reloader
from edgebio.service.requests import Service
from edgebio.vision.detect import detector_input

if TYPE_CHECKING:
    from edgebio.service.panel import Bus


def serve(
    bundle: Path,
    gallery: Path,
    socket: Path,
    *,
    key: Path | None,
    policy: Policy,
    camera: str | None,
    bus: "Bus | None",
    liveness: str | None,
    admins: Sequence[str],
    face_only: bool,
    watch: bool,
    allow_demo: bool,
    reader: str | None = None,
    no_liveness: bool = False,
    region: str | None = None,
    min_face: float | None = None,
    camera_delay: float | None = None,
    rotate: int = 0,
) -> None:
    """Run on the main thread until SIGTERM or Ctrl-C. SIGHUP loads the bundle again."""

    def checked_bundle() -> Bundle:
        # Resolved, so that moving a link to the next bundle does not disturb this one.
        opened = Bundle.open(bundle.resolve() if bundle.is_symlink() else bundle)
        if opened.manifest.synthetic and not allow_demo:
            raise InputError(
                f"{bundle} was trained on synthetic people and cannot guard a real door. "
                "For a trial, use --allow-demo"
            )
        opened.require_faces()
        opened.require_threshold()
        has_networks = any(net.role == "liveness" for net in opened.manifest.networks.values())
        if face_only and not (has_networks or liveness or no_liveness):
            raise InputError(
                f"{bundle} has no liveness network, so with --face-only a photograph would open "
                "the door. Export it with --liveness minifasnet, or accept that with --no-liveness"
            )
        return opened

    def open_door(opened: Bundle, stack: ExitStack, *, create: bool) -> Door:
        door = Door.open(
            opened,
            gallery,
            key=key,
            policy=policy,
            liveness=False if no_liveness else hook,
            allow_demo=allow_demo,
            create=create,
            reader=reader,
            region=region,
            min_face=MIN_FACE if min_face is None else min_face,
        )
        stack.enter_context(door)
        door.gallery.require_model()
        _settle_detector(door.pipeline, needed=bool(camera))
        warn_of_poor_faces(door, door.index if face_only else None)
        if face_only:
            with door.gallery.read() as records:
                door.index.templates(records)
        return door

    def reload() -> None:
        with ExitStack() as unless_ready:
            door = open_door(checked_bundle(), unless_ready, create=False)
            service.replace_door(door)
            unless_ready.pop_all()

    reloader = Reloader()
    signal.signal(signal.SIGHUP, lambda *_: reloader.ask())
    opened = checked_bundle()
    if watch and not (camera and face_only):
        raise InputError("--watch admits by face alone. It needs --camera and --face-only")
    if liveness and no_liveness:
        raise InputError("give --liveness or --no-liveness, and not both")
    if (camera_delay is not None or rotate) and not camera:
        raise InputError(f"{'--rotate' if rotate else '--camera-delay'} is for --camera")
    uids, hook = tuple(map(_uid, admins)), _load_liveness(liveness) if liveness else None
    with ExitStack() as stack:
        source = Camera(camera, camera_delay, rotate) if camera else None
        if source:
            stack.callback(source.close)
        with ExitStack() as unless_ready:
            doors = CurrentDoor(open_door(opened, unless_ready, create=True))
            unless_ready.pop_all()
        stack.callback(doors.close)
        loop, panel = InferenceLoop(doors.door.pipeline), None
        if bus:
            from edgebio.service.panel import Panel

            panel = stack.enter_context(closing(Panel(bus, reader)))
        service = Service(doors, loop, source, panel, face_only, uids, watch)
        for number in (signal.SIGTERM, signal.SIGINT):
            signal.signal(number, lambda *_: loop.stop())
        stack.enter_context(listening(socket, service.converse))
        loop.start_worker(partial(reloader.run, doors, reload))
        if watch:
            loop.start_worker(service.watch)
        log.info("listening on %s", socket)
        loop.start_worker(partial(announce, service, socket))
        loop.run()


def announce(service: Service, socket: Path) -> NoReturn:
    """Tell systemd and the log whether anyone could be admitted, each time that changes."""
    said = ""
    while True:
        status = service.status()
        ready = status.status is Status.DONE
        line = (
            f"ready on {socket}" if ready else f"not ready: {status.status.words}: {status.detail}"
        )
        if line != said:
            said = line
            log.info("%s", line)
            # No restart brings light or colour, so systemd is not left to wait for those.
            if ready or status.status in (Status.TOO_DARK, Status.NO_COLOUR):
                notify("READY=1")
            notify(f"STATUS={' '.join(line.split())}")
        sleep(2 if ready else 0.25)


def _settle_detector(pipeline: Pipeline, *, needed: bool) -> None:
    """A detector outside the bundle may need downloading, which must never stall the loop."""
    try:
        pipeline.detector(detector_input(np.zeros((8, 8), np.uint8)))
    except (InputError, MissingError) as error:
        if needed:
            raise
        cause = f"frames must come with eye points: {error}"
        log.warning("%s", cause)

        def absent(blob: Array) -> NoReturn:
            raise MissingError(cause)

        pipeline.detector = absent


def _uid(user: str) -> int:
    try:
        return int(user) if user.isdecimal() else pwd.getpwnam(user).pw_uid
    except KeyError:
        raise InputError(f"--admin {user}: no such user") from None


def _load_liveness(name: str) -> LivenessHook:
    try:
        hook = pkgutil.resolve_name(name)
    except (ImportError, AttributeError, ValueError) as error:
        raise InputError(f"--liveness {name}: {error}. Is its folder in PYTHONPATH?") from None
    if not callable(hook):
        raise InputError(f"--liveness {name}: not a function. Write MODULE:FUNCTION")
    return hook
