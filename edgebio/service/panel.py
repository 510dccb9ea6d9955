"""Stand on an OSDP bus as a card reader, and report accepted people to the control panel."""

import platform
import re
import threading
import zlib
from dataclasses import dataclass
from importlib import import_module, metadata
from pathlib import Path
from time import monotonic
from typing import Any

from edgebio.access.decision import Decision
from edgebio.errors import InputError
from edgebio.gallery.card import LAYOUTS, Card, CardFormat
from edgebio.gallery.keys import credential, read_secret
from edgebio.progress import log
from edgebio.service.line import STALE_SECONDS, Line

_BAUD_RATES = (9600, 19200, 38400, 57600, 115200, 230400)
_INSTALL_KEY = bytes(range(0x30, 0x40))
_VENDOR = int.from_bytes(b"\x02EB", "little")
"""The first byte marks it as locally administered, so it is no maker's registered code."""

# Untyped, because Python 3.10 stops at libosdp 3, whose events and commands are dictionaries.
osdp: Any = import_module("osdp")
_VERSION_4 = hasattr(osdp, "events")
_CAPABILITIES = [
    (osdp.Capability.CardDataFormat, 1, 0),
    (osdp.Capability.LEDControl, 1, 1),
    (osdp.Capability.AudibleControl, 1, 1),
    (osdp.Capability.Readers, 0, 1),
]


@dataclass(frozen=True)
class Bus:
    """How the panel is reached."""

    port: str
    address: int = 0
    baud: int = 9600
    wiegand: CardFormat = 26
    key: Path | None = None
    """The secure channel's base key as 32 hex digits; by default the credential `osdp.key`."""
    plaintext: bool = False
    serial: int | None = None
    """By default it follows from the host's name, the reader's name and the address."""

    def __post_init__(self) -> None:
        if not 0 <= self.address <= 126:
            raise InputError("an OSDP address is 0 to 126")
        if self.baud not in _BAUD_RATES:
            raise InputError(f"an OSDP baud rate is one of {', '.join(map(str, _BAUD_RATES))}")
        if self.wiegand not in (*LAYOUTS, "raw"):
            raise InputError(f"--wiegand is {', '.join(map(str, LAYOUTS))} or raw")
        if not 0 <= (self.serial or 0) < 1 << 31:
            raise InputError("--osdp-serial is 0 to 2147483647")
        if self.plaintext and self.key:
            raise InputError("give --osdp-key or --osdp-plaintext, and not both")

    def secret(self) -> bytes | None:
        if self.plaintext:
            return None
        if not (path := self.key or credential("osdp.key")):
            raise InputError("OSDP's secure channel needs the panel's key. Give --osdp-key FILE")
        if not re.fullmatch("[0-9a-fA-F]{32}", text := read_secret(path).strip()):
            raise InputError(f"{path}: an OSDP key is 32 hex digits")
        key = bytes.fromhex(text)
        if key == _INSTALL_KEY or len(set(key)) == 1:
            raise InputError(f"{path}: anyone can guess this key. Make one: openssl rand -hex 16")
        return key

    def identity(self, reader: str | None) -> Any:
        """What the panel lists this reader as."""
        place = ascii((platform.node(), reader, self.address)).encode()
        release = bytes(map(int, re.findall(r"\d+", metadata.version("edgebio"))[:3]))
        serial = zlib.crc32(place) >> 1 if self.serial is None else self.serial
        return osdp.PdId(1, 1, _VENDOR, serial, int.from_bytes(release, "big"))


class Panel:
    """The panel decides what a card may open. We only say whose face was accepted."""

    def __init__(self, bus: Bus, reader: str | None = None) -> None:
        key = bus.secret()
        self._bus, self._line = bus, Line(bus.port, bus.baud, bus.address)
        flags = [osdp.LibFlag.EnforceSecure] if key else []
        speed = {"baud_rate": bus.baud} if _VERSION_4 else {}
        self._device = osdp.PeripheralDevice(
            osdp.PDInfo(
                bus.address, self._line, scbk=key, flags=flags, id=bus.identity(reader), **speed
            ),
            osdp.PDCapabilities(_CAPABILITIES),
            log_level=osdp.LogLevel.Critical,
            command_handler=_answer,
        )
        self._lock, self._closed = threading.Lock(), threading.Event()
        self._expires = 0.0
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def online(self) -> bool:
        with self._lock:
            secure = self._bus.plaintext or self._device.is_sc_active()
            return secure and monotonic() - self._line.answered < STALE_SECONDS

    def deliver(self, decision: Decision) -> Decision:
        """Tell the panel of a match, or deny it if that cannot be done."""
        try:
            if not decision.card:
                raise InputError("this person has no card. Give them one with gallery set-card")
            decision.card.wiegand(self._bus.wiegand)
            if not self.online:
                raise InputError("the panel is not polling, or has another key")
            if not self.report(decision.card):
                raise InputError("its queue is full")
        except InputError as error:
            return Decision.denied("panel fault", error, decision.score)
        return decision

    def report(self, card: Card) -> bool:
        """Queue a card read for the panel's next poll, and say whether that worked."""
        data = card.wiegand(layout := self._bus.wiegand)
        bits = 8 * len(data) if layout == "raw" else layout
        kind = osdp.CardFormat.Unspecified if layout == "raw" else osdp.CardFormat.Wiegand
        read = {"format": kind, "data": data}
        with self._lock:
            self._expires = monotonic() + STALE_SECONDS
            if _VERSION_4:
                return self._device.submit_event(osdp.events.CardRead(bits=bits, **read))
            event = {"event": osdp.Event.CardRead, "reader_no": 0, "direction": 0, "length": bits}
            return bool(self._device.ctx.submit_event(event | read))

    def close(self) -> None:
        self._closed.set()
        self._thread.join()
        self._line.port.close()

    def _run(self) -> None:
        """In place of libosdp's own loop, which would deliver a read however old it is."""
        was_online = False
        while not self._closed.wait(0.01 if self._line.port.is_open else 0.5):
            with self._lock:
                self._line.reopen()
                if monotonic() > self._expires:
                    self._device.ctx.flush_events()
                self._device.ctx.refresh()
            # libosdp keeps every command until it is asked for.
            while self._device.get_command(-1) is not None:
                pass
            if self.online != was_online:
                was_online = not was_online
                log.info("the panel is %s", "online" if was_online else "offline")


def _answer(command: Any) -> Any:
    """Report no tampering, and refuse a new key or address, which a restart would lose.

    Panels flash and beep at each read, and some drop a reader that refuses, so those pass unheeded.
    """
    if not _VERSION_4:
        harmless = osdp.Command.Status, osdp.Command.LED, osdp.Command.Buzzer
        # Version 3 releases the None without owning it, so the pair must be a fresh tuple.
        return (0 if command["command"] in harmless else -1), None
    if isinstance(command, osdp.commands.LED | osdp.commands.Buzzer):
        return None
    entries = {osdp.StatusReportType.Local: 2, osdp.StatusReportType.Reader: 1}
    if isinstance(command, osdp.commands.Status) and command.type in entries:
        return osdp.commands.Status(type=command.type, report=bytes(entries[command.type]))
    raise osdp.NakError
