"""libosdp's own control panel, version 3 or 4, on a pseudo-terminal."""

import os
import tty
from contextlib import contextmanager

import osdp

KEY = bytes(range(16))
VERSION_4 = hasattr(osdp, "events")


class Wire(osdp.Channel):
    """The panel's end. `port` is ours, and `heard` is what we sent."""

    def __init__(self):
        super().__init__()
        self.master, self.slave = os.openpty()
        tty.setraw(self.slave)
        os.set_blocking(self.master, False)
        self.port, self.heard = os.ttyname(self.slave), b""
        self.lose_a_card = False

    def read(self, max_bytes):
        try:
            data = os.read(self.master, max_bytes)
        except BlockingIOError:
            return b""
        packet = data.lstrip(b"\xff")
        if self.lose_a_card and packet[7 if packet[4] & 8 else 5] == 0x50:
            self.lose_a_card = False
            return b""
        self.heard += data
        return data

    def write(self, buf):
        return os.write(self.master, buf)

    def flush(self):
        pass


@contextmanager
def control_panel(key=KEY):
    wire = Wire()
    flags = [osdp.LibFlag.EnforceSecure] if key else []
    info = osdp.PDInfo(0, wire, scbk=key, flags=flags)
    panel = osdp.ControlPanel([info], log_level=osdp.LogLevel.Emergency)
    try:
        yield panel, wire
    finally:
        if panel.thread:
            panel.teardown()
        os.close(wire.master)
        os.close(wire.slave)


def key_file(folder):
    (path := folder / "osdp.key").touch(0o600)
    path.write_text(KEY.hex() + "\n")
    return path


def next_bits(panel, seconds=30, raw=False):
    """The next card read as a string of bits, or None."""
    if (event := panel.get_event(0, timeout=seconds)) is None:
        return None
    read = (event.format, event.data, event.bits) if VERSION_4 else None
    kind, data, length = read or (event["format"], event["data"], event["length"])
    assert kind == (osdp.CardFormat.Unspecified if raw else osdp.CardFormat.Wiegand)
    return "".join(f"{byte:08b}" for byte in data)[:length]
