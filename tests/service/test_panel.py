import binascii
import select
import struct
import threading
from contextlib import closing, contextmanager
from time import sleep

import pytest
from hypothesis import given
from hypothesis import strategies as st

osdp = pytest.importorskip("osdp")

from edgebio.errors import InputError, MissingError  # noqa: E402
from edgebio.gallery import admin  # noqa: E402
from edgebio.gallery.card import Card  # noqa: E402
from edgebio.service import line  # noqa: E402
from edgebio.service.line import STALE_SECONDS  # noqa: E402
from edgebio.service.panel import Bus, Panel  # noqa: E402
from edgebio.service.protocol import Status  # noqa: E402
from tests.access import kit  # noqa: E402
from tests.service.bus import VERSION_4, control_panel, key_file, next_bits  # noqa: E402


@contextmanager
def secure_link(folder):
    with (
        control_panel() as (control, wire),
        closing(Panel(Bus(wire.port, key=key_file(folder)))) as panel,
    ):
        yield control, wire, panel


@pytest.mark.parametrize("secure", [True, False])
def test_wiegand_34_reaches_the_panel(tmp_path, secure):
    with control_panel(*[] if secure else [None]) as (control, wire):
        bus = Bus(
            wire.port, wiegand=34, key=key_file(tmp_path) if secure else None, plaintext=not secure
        )
        with closing(Panel(bus)) as panel:
            control.start()
            kit.wait_for(lambda: panel.online and control.is_online(0))
            assert panel.report(kit.BOBS_CARD)
            assert next_bits(control) == "1100010011101010000011011100000011"
        assert (kit.BOBS_CARD.wiegand(34) not in wire.heard) is secure


@pytest.mark.parametrize(
    ("layout", "card", "frame"),
    [
        (35, "1337:2137", f"{0x4A72010B3:035b}"),
        (48, "12345:12345", f"{0x803039006072:048b}"),
        ("raw", "raw:00010203040506070809", f"{0x010203040506070809:080b}"),
    ],
)
def test_wide_and_raw_cards_reach_the_panel(tmp_path, layout, card, frame):
    with (
        control_panel() as (control, wire),
        closing(Panel(Bus(wire.port, wiegand=layout, key=key_file(tmp_path)))) as panel,
    ):
        control.start()
        kit.wait_for(lambda: panel.online and control.is_online(0))
        assert panel.report(Card.parse(card))
        assert next_bits(control, raw=layout == "raw") == frame


@pytest.mark.parametrize("key", [None, bytes(range(1, 17))], ids=["plain", "wrong key"])
def test_a_panel_without_the_key_hears_nothing(tmp_path, key):
    with control_panel(key) as (control, wire):
        with closing(Panel(Bus(wire.port, key=key_file(tmp_path)))) as panel:
            control.start()
            kit.wait_for(lambda: wire.heard)
            panel.report(kit.CARD)
            assert next_bits(control, 1) is None
            assert not panel.online
        assert kit.CARD.wiegand(26) not in wire.heard


def test_a_stale_read_never_opens_the_door(tmp_path):
    with secure_link(tmp_path) as (control, _, panel):
        panel.report(kit.Card(1, 1))
        sleep(STALE_SECONDS + 0.1)
        control.start()
        kit.wait_for(lambda: panel.online and control.is_online(0))
        panel.report(kit.CARD)
        assert next_bits(control) == "11101010000011011100000010"


@pytest.mark.parametrize("secure", [True, False])
def test_a_lost_reply_loses_no_card(tmp_path, secure):
    key = key_file(tmp_path) if secure else None
    with (
        control_panel(*[] if secure else [None]) as (control, wire),
        closing(Panel(Bus(wire.port, key=key, plaintext=not secure))) as panel,
    ):
        control.start()
        kit.wait_for(lambda: panel.online and control.is_online(0))
        wire.lose_a_card = True
        panel.report(kit.CARD)
        assert next_bits(control, 10) == "11101010000011011100000010"
        assert not wire.lose_a_card
        panel.report(kit.Card(0, 0))
        assert next_bits(control, 10) == "0" * 25 + "1", "and the first was not read twice"


def exchange(wire, sequence, command, pause=0.0, seconds=30):
    """Send a plain packet, a byte at a time if `pause`, and give the reply's code and data."""
    packet = b"\x53\x00" + struct.pack("<HB", 7 + len(command), 4 | sequence) + command
    packet = b"\xff" + packet + struct.pack("<H", binascii.crc_hqx(packet, 0x1D0F))
    for part in [bytes([byte]) for byte in packet] if pause else [packet]:
        wire.write(part)
        sleep(pause)
    select.select([wire.master], [], [], seconds)
    return wire.read(4096).lstrip(b"\xff")[5:-2]


def test_identity_reader_status_and_repeats_on_the_wire(monkeypatch):
    monkeypatch.setattr("importlib.metadata.version", lambda name: "0.12.3.dev4")
    with (
        control_panel(None) as (_, wire),
        closing(Panel(Bus(wire.port, plaintext=True, serial=0x01020304))) as panel,
    ):
        assert exchange(wire, 0, b"\x61\0").hex(" ") == "45 02 45 42 01 01 04 03 02 01 00 0c 03"
        assert exchange(wire, 1, b"\x67") == b"\x4b\0"
        panel.report(kit.CARD)
        read = exchange(wire, 2, b"\x60")
        assert read.endswith(kit.CARD.wiegand(26))
        assert exchange(wire, 2, b"\x60", pause=0.003) == read
        assert exchange(wire, 3, b"\x60") == b"\x40"
        monkeypatch.setattr(line, "STALE_SECONDS", 0)
        panel.report(kit.CARD)
        assert exchange(wire, 1, b"\x60") == read
        assert not exchange(wire, 1, b"\x60", seconds=0.3), "a stale read is not repeated"
    serials = {Bus("port").identity(name).serial_number for name in ("in", "out", "in")}
    assert len(serials) == 2


@given(st.lists(st.binary(max_size=9) | st.sampled_from([b"\x53", b"\x53\0", b"\x08\0\5\x60"])))
def test_noise_on_the_line_is_passed_on_whole(pieces):
    with control_panel(None) as (_, wire):
        ours = line.Line(wire.port, 9600, 0)
        with closing(ours.port), pytest.MonkeyPatch.context() as patch:
            poll, reply = b"\x53\0\x08\0\5\x60\xda\x99", b"\x53\x80\x08\0\5\x40\x68\x9f"
            waiting = [poll, *pieces, b""]
            patch.setattr(ours, "_receive", lambda _: waiting.pop(0))
            assert ours.read(256) == poll
            ours.write(reply)
            passed = b"".join(ours.read(256) for _ in pieces)
            patch.setattr(line, "_QUIET_SECONDS", 0)
            assert passed + ours.read(256) == b"".join(pieces)
            assert ours.write(reply) == len(reply)


def test_a_panel_that_beeps_stays_online(tmp_path):
    beep = {"reader": 0, "control_code": 2, "on_count": 1, "off_count": 1, "rep_count": 1}
    command = osdp.commands.Buzzer() if VERSION_4 else {"command": osdp.Command.Buzzer} | beep
    with secure_link(tmp_path) as (control, _, panel):
        control.start()
        kit.wait_for(lambda: panel.online and control.is_online(0))
        assert control.submit_command(0, command)
        sleep(0.3)
        panel.report(kit.CARD)
        assert next_bits(control) == "11101010000011011100000010"


def test_the_panel_cannot_set_a_key_that_a_restart_would_lose(tmp_path):
    new = bytes(range(16, 32))
    if VERSION_4:
        commands = [
            osdp.commands.Status(type=osdp.StatusReportType.Local),
            osdp.commands.Keyset(data=new),
        ]
    else:
        commands = [
            {"command": osdp.Command.Status, "type": osdp.StatusReportType.Local},
            {"command": osdp.Command.Keyset, "type": 1, "data": new},
        ]
    with secure_link(tmp_path) as (control, wire, panel):
        control.start()
        kit.wait_for(lambda: panel.online and control.is_online(0))
        control.submit_command(0, commands[0])
        status = control.get_event(0, timeout=30)
        assert not any(status.report if VERSION_4 else status["report"])
        control.submit_command(0, commands[1])
        sleep(0.5)
        control.teardown()
        info = osdp.PDInfo(0, wire, scbk=bytes(range(16)), flags=[osdp.LibFlag.EnforceSecure])

        # A panel that first reads a reply meant for the last one backs off for minutes.
        def connects_with_the_old_key():
            sleep(0.1)
            wire.read(4096)
            again = osdp.ControlPanel([info], log_level=osdp.LogLevel.Emergency)
            again.start()
            try:
                return again.sc_wait(0, timeout=3)
            finally:
                again.teardown()

        kit.wait_for(connects_with_the_old_key)


def test_whoever_cannot_be_reported_is_denied(serve, door, people, tmp_path, run_folder):
    ada, bob = kit.face(people, kit.ADA), kit.face(people, kit.BOB, "1.png")
    with secure_link(tmp_path) as (control, _, panel):
        service, client = serve(panel=panel, face_only=True)
        assert "not polling" in client.ask(kit.VERIFY, ada, card=kit.CARD).detail
        assert client.ask(kit.STATUS).status == Status.PANEL_FAULT
        control.start()
        kit.wait_for(lambda: panel.online)
        assert "Wiegand-26" in client.ask(kit.IDENTIFY, bob).detail
        door.gallery.set_card("Bob", None)
        assert client.ask(kit.IDENTIFY, bob).status == Status.PANEL_FAULT

        busy = threading.Event()
        threading.Thread(target=service.loop.call, args=(busy.wait,)).start()
        with kit.Client(run_folder / "door.sock") as impatient:
            impatient.send(kit.request(kit.VERIFY, ada, card=kit.CARD))
        busy.set()
        kit.wait_for(lambda: len(admin.read_log(door.gallery, 99)) == 7)
        assert admin.read_log(door.gallery, 1)[0].reason == "cancelled"
        assert next_bits(control, 0.3) is None


def test_bad_settings(tmp_path, offline):
    with pytest.raises(InputError, match="--osdp-key"):
        Panel(Bus(str(tmp_path / "port")))
    with pytest.raises(MissingError, match="--osdp"):
        Panel(Bus(str(tmp_path / "port"), key=key_file(tmp_path)))
    for text, why in (
        ("abc", "32 hex"),
        ("00" * 16, "guess"),
        (b"0123456789:;<=>?".hex(), "guess"),
    ):
        key_file(tmp_path).write_text(text)
        with pytest.raises(InputError, match=why):
            Bus("port", key=tmp_path / "osdp.key").secret()
    for wrong in ({"address": 127}, {"baud": 1}, {"wiegand": 36}, {"serial": -1}):
        with pytest.raises(InputError):
            Bus("port", **wrong)
