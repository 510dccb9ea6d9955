"""The serial line to an OSDP panel, which repeats a reply that the panel did not hear."""

import math
import re
from contextlib import suppress
from time import monotonic

import osdp
import serial

from edgebio.errors import MissingError

STALE_SECONDS = 2.0
"""A card read that the panel has not fetched by then would open the door for whoever is next."""

_START, _CARD_READ = 0x53, 0x50
_SEQUENCE, _SECURE = 0x03, 0x08
_SHORTEST, _LONGEST = 7, 2048
_QUIET_SECONDS = 0.05


class Line(osdp.Channel):
    """A panel that misses a reply sends the same bytes again, and must get the same reply.

    libosdp 3 would take them for a new command, and so lose the card and the secure channel.
    """

    def __init__(self, port: str, baud: int, address: int) -> None:
        super().__init__()
        self.answered = -math.inf
        """When we last replied. Other readers' polls on the bus get no reply."""
        self._opening = re.compile(re.escape(bytes([_START, address])))
        self._heard = self._held = self._command = self._reply = b""
        self._heard_at = self._reply_expires = 0.0
        try:
            self.port = serial.Serial(port, baud, timeout=0, write_timeout=1)
        except OSError as error:
            raise MissingError(f"{error.strerror or error}. Check --osdp") from None

    def reopen(self) -> None:
        """After the adapter was unplugged."""
        if not self.port.is_open:
            with suppress(OSError):
                self.port.open()

    def read(self, max_bytes: int) -> bytes:
        """What has arrived, less a repeated command and what may turn out to be one."""
        now = monotonic()
        if fresh := self._receive(max(0, max_bytes - len(self._held))):
            self._held, self._heard_at = self._held + fresh, now
        if self._command and self._command in self._held:
            self._held = self._held.rpartition(self._command)[2]
            if now < self._reply_expires:
                self._transmit(self._reply)
        end = len(self._held)
        if now - self._heard_at < _QUIET_SECONDS:
            end = next(n for n in range(end + 1) if self._command.startswith(self._held[n:]))
        data, self._held = self._held[:end], self._held[end:]
        self._heard = (self._heard + data)[-_LONGEST:]
        return data

    def write(self, buf: bytes) -> int:
        self._command, self._reply, self._heard = self._last_command(), bytes(buf), b""
        self._reply_expires = monotonic() + STALE_SECONDS if _is_card_read(buf) else math.inf
        return self._transmit(buf)

    def flush(self) -> None:
        self._held = b""
        self._receive(4096)

    def _last_command(self) -> bytes:
        """The packet that is being answered. Sequence number 0 restarts, and is never a repeat."""
        for match in reversed(list(self._opening.finditer(self._heard))):
            packet = self._heard[match.start() :]
            size = int.from_bytes(packet[2:4], "little")
            if _SHORTEST <= size <= len(packet):
                return packet[:size] if packet[4] & _SEQUENCE else b""
        return b""

    def _receive(self, most: int) -> bytes:
        try:
            return self.port.read(most)
        except OSError:
            self.port.close()
            return b""

    def _transmit(self, data: bytes) -> int:
        try:
            self.port.write(data)
        except OSError:
            self.port.close()
            return 0
        self.answered = monotonic()
        return len(data)


def _is_card_read(reply: bytes) -> bool:
    """A reply's code is never encrypted. It follows the header and any security block."""
    packet = reply[reply.index(_START) :]
    return packet[5 + (packet[5] if packet[4] & _SECURE else 0)] == _CARD_READ
