"""The bytes on the service's socket. `firmware/src/edgebio.c` speaks the other side."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum
from typing import get_args

import numpy as np

from edgebio.access.decision import Decision
from edgebio.access.presentation import Hint
from edgebio.errors import InputError
from edgebio.gallery.card import MAX_RAW_BYTES, Card
from edgebio.limits import MAX_NAME_LENGTH
from edgebio.media.camera import CameraState
from edgebio.recognition.capture import CLIP_FRAMES
from edgebio.service.health import Health, PanelState
from edgebio.vision.frame import Eyes, Frame

MAGIC = b"EBIO"
VERSION = 1
MAX_NAME_BYTES = 4 * MAX_NAME_LENGTH
MAX_DETAIL_BYTES = 255
MAX_FRAME_BYTES = 16 << 20
MAX_REQUEST_BYTES = 128 << 20

HAS_CARD, REPLACE, ALLOW_LOOKALIKE = 1, 2, 4
WIDE, HAS_HEALTH, HAS_EVENT = 8, 16, 32
"""A client that sets none of these, and asks for neither status nor events, meets none of them."""

_REQUEST = struct.Struct("<4sBBBBIHHH")
_FRAME = struct.Struct("<HHBB4f")
_REPLY = struct.Struct("<4sBBBBIHHHf")
_WIDE_CARD = struct.Struct(f"<IIB{MAX_RAW_BYTES}s")
_HEALTH = struct.Struct("<BB???IIIff12s")
_EVENT = struct.Struct("<BB?Q6H")

Read = Callable[[int], memoryview]
"""Gives exactly that many bytes, valid until the next call, or raises `OSError`."""


class Operation(IntEnum):
    PING = 1
    VERIFY = 2
    IDENTIFY = 3
    ENROLL = 4
    REMOVE = 5
    STATUS = 6
    SUBSCRIBE = 7


class EventKind(IntEnum):
    FACE = 1
    HINT = 2
    DECISION = 3


class Status(IntEnum):
    """Each `Reason` has the status of the same name. Only `MATCH` opens a door."""

    NO_MATCH = 1
    NOT_ENROLLED = 2
    LOCKED_OUT = 3
    NOT_LIVE = 4
    NO_FACE = 5
    SEVERAL_FACES = 6
    TOO_SMALL = 7
    TOO_DARK = 8
    BLURRED = 9
    UNREADABLE = 10
    GALLERY_TOO_LARGE = 11
    GALLERY_FAULT = 12
    MODEL_FAULT = 13
    NO_CAMERA = 14
    PANEL_FAULT = 15
    NO_COLOUR = 16
    TOO_CLOSE = 17
    CANCELLED = 18
    NOT_UPRIGHT = 19
    TURNED_AWAY = 20
    TOO_BRIGHT = 21
    COVERED = 22
    POOR_QUALITY = 23
    BAD_REQUEST = 32
    FORBIDDEN = 33
    REFUSED = 34
    DONE = 64
    MATCH = 165

    @classmethod
    def of(cls, reason: str) -> "Status":
        return cls[reason.upper().replace(" ", "_")]

    @property
    def words(self) -> str:
        return self.name.lower().replace("_", " ")


class ProtocolError(InputError):
    """The stream makes no sense from here on, so the connection ends."""


@dataclass(frozen=True)
class Request:
    operation: Operation
    id: int
    flags: int
    frames: int
    """How many follow. With none, the service's own camera supplies them."""
    card: Card | None
    name: str


@dataclass(frozen=True)
class Event:
    kind: EventKind
    seconds: float
    """On `CLOCK_MONOTONIC`, which the client shares."""
    hint: Hint = "none"
    watched: bool = False
    """The decision came from `--watch`, and not from a request."""
    box: tuple[int, ...] = (0,) * 6
    """The face's left, top, width and height, and the frame's width and height."""

    def pack(self) -> bytes:
        hint, box = get_args(Hint).index(self.hint), (min(n, 0xFFFF) for n in self.box)
        return _EVENT.pack(self.kind, hint, self.watched, int(self.seconds * 1000), *box)


@dataclass(frozen=True)
class Reply:
    status: Status
    detail: str = ""
    name: str = ""
    card: Card | None = None
    score: float = 0.0
    health: Health | None = None
    event: Event | None = None

    @classmethod
    def of(cls, decision: Decision) -> "Reply":
        """A denial carries no score, with which a client could climb towards a match."""
        status = Status.of(decision.reason)
        if not decision:
            return cls(status, decision.detail)
        return cls(status, "", decision.subject or "", decision.card, decision.score or 0.0)

    def pack(self, request_id: int, *, wide: bool = False) -> bytes:
        """A card that is too wide for the client is left out, and never cut into another's."""
        card, text, flags, blocks, numbers = self.card, self.detail, 0, b"", (0, 0)
        if card and card.fits(34):
            flags, numbers = HAS_CARD, (card.facility, card.number)
        elif card and not wide:
            text = f"card {card} does not fit protocol {VERSION}; {text}".rstrip("; ")
        if card and wide:
            raw = card.raw or b""
            flags, blocks = flags | WIDE, _WIDE_CARD.pack(card.facility, card.number, len(raw), raw)
        if self.health:
            flags, blocks = flags | HAS_HEALTH, blocks + _pack_health(self.health)
        if self.event:
            flags, blocks = flags | HAS_EVENT, blocks + self.event.pack()
        clipped = text.encode(errors="replace")[:MAX_DETAIL_BYTES]
        name, detail = self.name.encode(), clipped.decode(errors="ignore").encode()
        head = MAGIC, VERSION, self.status, flags, len(detail), request_id
        return _REPLY.pack(*head, *numbers, len(name), self.score) + blocks + name + detail


_ALLOWED = {
    # Operation: the flags that it may have beside WIDE, and whether it takes a name and frames.
    Operation.PING: (0, False, False),
    Operation.VERIFY: (HAS_CARD, False, True),
    Operation.IDENTIFY: (0, False, True),
    Operation.ENROLL: (HAS_CARD | REPLACE | ALLOW_LOOKALIKE, True, True),
    Operation.REMOVE: (0, True, False),
    Operation.STATUS: (0, False, False),
    Operation.SUBSCRIBE: (0, False, False),
}

STATUS_REQUEST = _REQUEST.pack(MAGIC, VERSION, Operation.STATUS, 0, 0, 0, 0, 0, 0)


def read_request(read: Read) -> Request:
    """A request up to its frames. Every length is checked before it is used."""
    magic, version, code, flags, frames, request_id, facility, number, size = _REQUEST.unpack(
        read(_REQUEST.size)
    )
    if (magic, version) != (MAGIC, VERSION):
        raise ProtocolError(f"this service speaks version {VERSION} of the edgebio protocol")
    if code not in _ALLOWED:
        raise ProtocolError(f"unknown operation {code}")
    operation = Operation(code)
    allowed, named, framed = _ALLOWED[operation]
    if flags & ~(allowed | WIDE) or bool(size) != named or (frames and not framed):
        raise ProtocolError(f"wrong flags, name or frames for {operation.name.lower()}")
    if operation is Operation.VERIFY and not flags & HAS_CARD:
        raise ProtocolError("verify needs the card that was read")
    if size > MAX_NAME_BYTES or frames > CLIP_FRAMES:
        raise ProtocolError(f"a request holds {MAX_NAME_BYTES} name bytes and {CLIP_FRAMES} frames")
    card = None
    if flags & HAS_CARD:
        card = _read_wide_card(read) if flags & WIDE else Card(facility, number)
    name = str(read(size), "utf-8", "surrogateescape")
    return Request(operation, request_id, flags, frames, card, name)


def _read_wide_card(read: Read) -> Card:
    facility, number, size, raw = _WIDE_CARD.unpack(read(_WIDE_CARD.size))
    if size > MAX_RAW_BYTES:
        raise ProtocolError(f"a raw card is 1 to {MAX_RAW_BYTES} bytes")
    try:
        return Card(facility, number, raw[:size] or None)
    except InputError as error:
        raise ProtocolError(str(error)) from None


def _pack_health(health: Health) -> bytes:
    states = get_args(CameraState).index(health.camera), get_args(PanelState).index(health.panel)
    return _HEALTH.pack(
        *states,
        health.face_only,
        health.watching,
        health.liveness,
        health.people,
        min(health.capacity, 0xFFFFFFFF),
        health.decisions,
        health.median_ms,
        health.slowest_ms,
        health.model.encode(),
    )


def read_status(read: Read) -> Reply:
    """The answer to `STATUS_REQUEST`."""
    magic, version, status, flags, detail, *_, name, _ = _REPLY.unpack(read(_REPLY.size))
    try:
        if (magic, version, flags) != (MAGIC, VERSION, HAS_HEALTH):
            raise ValueError
        camera, panel, *figures, model = _HEALTH.unpack(read(_HEALTH.size))
        states = get_args(CameraState)[camera], get_args(PanelState)[panel]
        fields = *states, *figures, model.decode()
        reader, text = (str(read(size), "utf-8") for size in (name, detail))
        return Reply(Status(status), text, reader, health=Health(*fields))
    except (ValueError, IndexError):
        raise ProtocolError("that is not the status of this version of edgebio serve") from None


def read_frames(read: Read, count: int) -> Iterator[tuple[Frame, Eyes | None]]:
    """Each frame in turn, in memory that the next one reuses."""
    total = 0
    for _ in range(count):
        width, height, channels, has_eyes, *eyes = _FRAME.unpack(read(_FRAME.size))
        size = width * height * channels
        total += size
        if not size or channels not in (1, 3, 4) or has_eyes > 1:
            raise ProtocolError("a frame has a width, a height and 1, 3 or 4 channels")
        if size > MAX_FRAME_BYTES or total > MAX_REQUEST_BYTES:
            raise ProtocolError(
                f"a frame is at most {MAX_FRAME_BYTES >> 20} MiB "
                f"and a request {MAX_REQUEST_BYTES >> 20} MiB"
            )
        pixels = np.frombuffer(read(size), np.uint8).reshape(height, width, channels)
        yield Frame.of(pixels), Eyes(*eyes) if has_eyes else None
