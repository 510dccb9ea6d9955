"""The bytes on the service's socket. `firmware/src/edgebio.c` speaks the other side."""

import struct
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from enum import IntEnum

import numpy as np

from edgebio.access.decision import Decision
from edgebio.errors import InputError
from edgebio.gallery.card import Card
from edgebio.limits import MAX_NAME_LENGTH
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.track import CLIP_FRAMES

MAGIC = b"EBIO"
VERSION = 1
MAX_NAME_BYTES = 4 * MAX_NAME_LENGTH
MAX_DETAIL_BYTES = 255
MAX_FRAME_BYTES = 16 << 20
MAX_REQUEST_BYTES = 128 << 20

HAS_CARD, REPLACE, ALLOW_LOOKALIKE = 1, 2, 4

_REQUEST = struct.Struct("<4sBBBBIHHH")
_FRAME = struct.Struct("<HHBB4f")
_REPLY = struct.Struct("<4sBBBBIHHHf")

Read = Callable[[int], memoryview]
"""Gives exactly that many bytes, valid until the next call, or raises `OSError`."""


class Operation(IntEnum):
    PING = 1
    VERIFY = 2
    IDENTIFY = 3
    ENROLL = 4
    REMOVE = 5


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
    BAD_REQUEST = 32
    FORBIDDEN = 33
    REFUSED = 34
    DONE = 64
    MATCH = 165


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
class Reply:
    status: Status
    detail: str = ""
    name: str = ""
    card: Card | None = None
    score: float = 0.0

    @classmethod
    def of(cls, decision: Decision) -> "Reply":
        """A denial carries no score, with which a client could climb towards a match."""
        status = Status[decision.reason.upper().replace(" ", "_")]
        if not decision:
            return cls(status, decision.detail)
        return cls(status, "", decision.subject or "", decision.card, decision.score or 0.0)

    def pack(self, request_id: int) -> bytes:
        """A card that is too wide for the fields is left out, and never cut into another's."""
        card, text = self.card, self.detail
        if card and not card.fits(34):
            card, text = None, f"card {card} does not fit protocol {VERSION}; {text}".rstrip("; ")
        name, numbers = self.name.encode(), (card.facility, card.number) if card else (0, 0)
        clipped = text.encode(errors="replace")[:MAX_DETAIL_BYTES]
        detail = clipped.decode(errors="ignore").encode()
        head = MAGIC, VERSION, self.status, HAS_CARD if card else 0, len(detail), request_id
        return _REPLY.pack(*head, *numbers, len(name), self.score) + name + detail


_ALLOWED = {
    # Operation: the flags that it may have, and whether it takes a name and frames.
    Operation.PING: (0, False, False),
    Operation.VERIFY: (HAS_CARD, False, True),
    Operation.IDENTIFY: (0, False, True),
    Operation.ENROLL: (HAS_CARD | REPLACE | ALLOW_LOOKALIKE, True, True),
    Operation.REMOVE: (0, True, False),
}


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
    if flags & ~allowed or bool(size) != named or (frames and not framed):
        raise ProtocolError(f"wrong flags, name or frames for {operation.name.lower()}")
    if operation is Operation.VERIFY and not flags & HAS_CARD:
        raise ProtocolError("verify needs the card that was read")
    if size > MAX_NAME_BYTES or frames > CLIP_FRAMES:
        raise ProtocolError(f"a request holds {MAX_NAME_BYTES} name bytes and {CLIP_FRAMES} frames")
    name = str(read(size), "utf-8", "surrogateescape")
    card = Card(facility, number) if flags & HAS_CARD else None
    return Request(operation, request_id, flags, frames, card, name)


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
