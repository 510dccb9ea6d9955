import os
import re
import socket
import stat
import threading
import time
from pathlib import Path
from typing import get_args

import numpy as np
import pytest

from edgebio.access.decision import Decision, Reason
from edgebio.errors import CheckError, InputError
from edgebio.gallery import admin
from edgebio.gallery.card import Card
from edgebio.gallery.store import Gallery
from edgebio.service import listener
from edgebio.service.listener import MAX_CLIENTS, listening
from edgebio.service.loop import InferenceLoop
from edgebio.service.protocol import Reply, Status
from tests.access.kit import (
    ADA,
    CARD,
    ENROLL,
    IDENTIFY,
    NOBODY,
    PING,
    REMOVE,
    STATUS,
    STRANGER,
    VERIFY,
    WIDE,
    Client,
    as_user,
    face,
    read_answer,
    request,
    wait_for,
)


def test_every_reason_has_a_status_that_the_header_and_the_manual_share():
    reasons = [reason for group in get_args(Reason) for reason in get_args(group)]
    assert len({Reply.of(Decision.denied(reason)).status for reason in reasons}) == len(reasons) > 9
    root = Path(__file__).parents[2]
    header = dict(
        re.findall(r"EDGEBIO_(\w+) = (\d+)", (root / "firmware/include/edgebio.h").read_text())
    )
    manual = (root / "docs/firmware.md").read_text()
    for status in Status:
        assert int(header[status.name]) == status
        assert f"| {status.value} | `{status.name}` |" in manual


def test_two_factors_by_default(serve, people):
    _, client = serve()
    ada = face(people, ADA)
    answer = client.ask(VERIFY, ada, card=CARD, number=99)
    assert (answer.status, answer.number, answer.name, answer.card) == (165, 99, "Ada", CARD)
    assert client.ask(VERIFY, face(people, STRANGER), card=CARD)[:5] == (1, 7, None, 0, "")
    assert client.ask(VERIFY, ada, card=Card(9, 9)).status == Status.NOT_ENROLLED
    assert client.ask(IDENTIFY, ada, ada).status == Status.FORBIDDEN
    assert client.ask(VERIFY, card=CARD).status == Status.NO_CAMERA
    assert client.ask(VERIFY, (ada[0], [np.nan] * 4), ada, card=CARD).status == Status.BAD_REQUEST
    grey, bgrx = ada[0][..., 1].copy(), np.dstack([ada[0], ada[0][..., :1]])
    for pixels in (grey, bgrx):
        assert client.ask(VERIFY, (pixels, ada[1]), card=CARD).status == Status.MATCH


def test_a_clip_is_one_decision(serve, door, people):
    _, client = serve(face_only=True)
    answer = client.ask(IDENTIFY, *(face(people, ADA, f"clip/{n}.png") for n in range(1, 9)))
    assert len(admin.read_log(door.gallery, 99)) == 3, "two enrolments and one attempt"
    assert answer.score == pytest.approx(door.identify(people / ADA / "clip").score)


def test_changes_apply_without_a_restart(serve, door, people):
    _, client = serve(face_only=True)
    cy, ada = [face(people, STRANGER, f"{n}.png") for n in range(1, 5)], face(people, ADA)
    assert client.ask(ENROLL, *cy, name="Cy 李", card=Card(5, 5)).status == Status.DONE
    assert client.ask(IDENTIFY, cy[0]).name == "Cy 李"
    assert "belongs to Cy" in client.ask(ENROLL, *cy, name="Dee").detail
    assert client.ask(REMOVE, name="Cy 李").status == Status.DONE
    assert client.ask(REMOVE, name="Cy 李").status == Status.REFUSED
    with Gallery(door.gallery.path) as other:
        admin.rotate(other)
        assert client.ask(IDENTIFY, ada).status == Status.MATCH
        other.remove(["Ada"])
    assert client.ask(VERIFY, ada, card=CARD).status == Status.NOT_ENROLLED
    assert client.ask(IDENTIFY, ada).status == Status.NO_MATCH


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as other users")
def test_enrolling_and_removing_need_more_privilege(serve, people, run_folder):
    serve(admins=(NOBODY - 1,))
    path, stranger = run_folder / "door.sock", face(people, STRANGER)
    assert stat.S_IMODE(path.stat().st_mode) == 0o660
    with as_user(NOBODY):
        member = Client(path)
    with as_user(NOBODY - 1):
        admin = Client(path)
    with member, admin:
        assert member.ask(VERIFY, face(people, ADA), card=CARD).status == Status.MATCH
        assert member.ask(ENROLL, stranger, name="Ada", flags=2).status == Status.FORBIDDEN
        assert member.ask(REMOVE, name="Ada").status == Status.FORBIDDEN
        assert admin.ask(REMOVE, name="Ada").status == Status.DONE
    os.chown(path, 0, NOBODY - 2)
    with as_user(NOBODY), socket.socket(socket.AF_UNIX) as outsider, pytest.raises(PermissionError):
        outsider.connect(str(path))


@pytest.mark.parametrize(
    "parts",
    [
        [b"GET / HTTP/1.1\r\n\r\n"],
        [b"EBIO\x02" + request(PING)[0][5:]],
        request(9),
        request(STATUS, name="Ada"),
        [request(VERIFY, card=CARD, flags=WIDE)[0][:18], b"\xff" * 19],
        [request(VERIFY, card=CARD, flags=WIDE)[0][:26], b"\1" * 11],
        request(VERIFY),
        request(PING, flags=128),
        request(REMOVE, name="n" * 801),
        [
            request(VERIFY, (np.zeros((1, 1), np.uint8), None), card=CARD)[0],
            b"\xff" * 4 + b"\4" + bytes(17),
        ],
    ],
)
def test_nonsense_is_refused_before_it_is_read(serve, parts):
    _, client = serve()
    client.send(parts)
    assert read_answer(client.stream).status == Status.BAD_REQUEST


def test_slow_idle_and_deaf_clients_stall_nobody(serve, people, run_folder, monkeypatch):
    monkeypatch.setattr(listener, "STALL_SECONDS", 600)
    threads, path = threading.active_count(), run_folder / "door.sock"
    serve()
    ada = face(people, ADA)
    rude = [Client(path) for _ in range(MAX_CLIENTS + 8)]
    for index, client in enumerate(rude[-20:]):
        client.send(request(VERIFY, ada, card=CARD)[:2] if index else [request(PING)[0] * 2000])
    with Client(path) as polite:
        assert polite.ask(VERIFY, ada, card=CARD).status == Status.MATCH
    assert threading.active_count() <= threads + MAX_CLIENTS + 3
    for client in rude:
        client.__exit__()
    wait_for(lambda: threading.active_count() <= threads + 3)


def test_idle_clients_give_their_buffers_back(serve, run_folder):
    def megabytes():
        return int(re.findall(r"VmRSS:\s*(\d+)", Path("/proc/self/status").read_text())[0]) >> 10

    serve()
    frame, clients = (
        np.ones((4000, 4000), np.uint8),
        [Client(run_folder / "door.sock") for _ in range(8)],
    )
    before = megabytes()
    for client in clients:
        assert client.ask(IDENTIFY, (frame, None)).status == Status.FORBIDDEN
    wait_for(lambda: megabytes() - before < 16)
    for client in clients:
        with client:
            assert client.ask(PING).status == Status.DONE


def test_a_trickle_is_cut_off(serve, monkeypatch):
    monkeypatch.setattr(listener, "STALL_SECONDS", 0.1)
    _, client = serve()
    with pytest.raises(OSError):
        for byte in request(PING)[0]:
            client.send([bytes([byte])])
            time.sleep(0.1)


def test_only_a_dead_socket_is_replaced(run_folder):
    path = run_folder / "door.sock"
    path.write_text("mine")
    with pytest.raises(InputError, match="in use"), listening(path, print):
        pass
    path.unlink()
    with socket.socket(socket.AF_UNIX) as killed:
        killed.bind(str(path))
    with listening(path, lambda peer: None):
        with pytest.raises(InputError, match="in use"), listening(path, print):
            pass
        assert path.is_socket()
    assert not path.exists()


def test_the_watchdog_is_fed_only_by_a_working_loop(door, run_folder, monkeypatch):
    monkeypatch.setenv("NOTIFY_SOCKET", str(run_folder / "notify"))
    monkeypatch.setenv("WATCHDOG_USEC", "60000")
    loop, errors = InferenceLoop(door.pipeline), []

    def run():
        with pytest.raises(CheckError, match="self-test failed") as raised:
            loop.run()
        errors.append(raised)

    def hang():
        systemd.settimeout(0.2)
        with pytest.raises(TimeoutError):
            for _ in range(1000):
                systemd.recv(64)

    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(str(run_folder / "notify"))
        systemd.settimeout(60)
        threading.Thread(target=run, daemon=True).start()
        assert [systemd.recv(64) for _ in range(3)] == [b"WATCHDOG=1"] * 3
        loop.call(hang)
        monkeypatch.setattr(door.pipeline.backend, "embed", lambda *_: np.ones(64, np.float32))
        wait_for(lambda: errors)


@pytest.mark.parametrize("card", [Card(1234, 567890), Card(70000, 1), Card(raw=b"\1\2")])
def test_a_card_too_wide_for_the_client_is_left_out_and_never_cut(serve, door, people, card):
    _, client = serve(face_only=True)
    door.gallery.set_card("Ada", card)
    ada = face(people, ADA)
    for answer in (client.ask(IDENTIFY, ada), client.ask(ENROLL, ada, name="Ada")):
        assert (answer.name, answer.card) == ("Ada", None)
        assert answer.detail == f"card {card} does not fit protocol 1"
    assert client.ask(IDENTIFY, ada, flags=WIDE).card == card
    assert client.ask(VERIFY, ada, card=card, flags=WIDE)[:3] == (Status.MATCH, 7, card)
    cut = Card(card.facility % 65536, card.number % 65536)
    assert client.ask(VERIFY, ada, card=cut).status == Status.NOT_ENROLLED
