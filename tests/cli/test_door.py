import codecs
import csv
import json
import os
import shutil
import socket
import subprocess
import sys
from datetime import date, datetime, time, timedelta

import pytest
from typer.testing import CliRunner

from edgebio.bundle.folder import Bundle
from edgebio.cli.app import app
from edgebio.errors import InputError
from tests.access import kit
from tests.access.fixtures import *  # noqa: F403
from tests.gallery.kit import enroll, flip_a_bit, sql


@pytest.fixture
def edgebio(tmp_path, offline):
    """A command on the test's gallery, in this process: its exit status and its JSON."""

    def run(*arguments, gallery="people.db"):
        line = [*map(str, arguments), "--gallery", str(tmp_path / gallery)]
        as_json = [] if arguments[0] == "serve" else ["--json"]
        result = CliRunner().invoke(app, line + as_json, catch_exceptions=False)
        return result.exit_code, json.loads(result.stdout)

    return run


def test_a_gallery_from_start_to_finish(edgebio, bundle, people, tmp_path):
    ada, stranger = people / kit.ADA, people / kit.STRANGER / "5.png"
    status, result = edgebio("enroll", bundle, "Ada", ada / "clip", ada / "1.png", "--card", "1:2")
    assert (status, result["enrolled"], result["people"][0]["card"]) == (0, 1, "1:2")
    status, result = edgebio("verify", bundle, "Ada", ada / "5.png")
    assert (status, result["accepted"], result["subject"], result["card"]) == (
        0,
        True,
        "Ada",
        "1:2",
    )
    status, result = edgebio("identify", bundle, stranger)
    assert (status, result["accepted"], result["subject"], result["reason"]) == (
        1,
        False,
        None,
        "no match",
    )
    assert edgebio("gallery", "set-card", "Ada", "none")[0] == 0
    assert edgebio("gallery", "unlock", "Ada")[0] == 0
    assert edgebio("gallery", "backup", tmp_path / "saved.db")[1]["people"] == 1
    assert edgebio("gallery", "rotate")[1]["people"] == 1
    assert edgebio("gallery", "check") == (0, {"people": 1, "damaged": 0})
    assert edgebio("gallery", "remove", "Ada", " Ada") == (0, {"removed": 1})
    assert edgebio("gallery", "restore", tmp_path / "saved.db")[1]["removed_since"] == 1
    assert edgebio("gallery", "list") == (0, {"people": []})
    assert edgebio("gallery", "log", "--last", 1)[1]["events"][0]["action"] == "restore"
    (tmp_path / "people.db").write_bytes(b"junk" * 99)
    status, result = edgebio("verify", bundle, "Ada", ada / "5.png")
    assert (status, result["reason"]) == (1, "gallery fault")


def test_a_whole_folder(edgebio, bundle, people):
    kit.set_thresholds(bundle, kit.calibration((0.8, 1e-3), (0.15, 0.1)))
    status, result = edgebio("enroll", bundle, people)
    assert (status, result["enrolled"], result["refused"]) == (0, 24, 0)
    assert len(edgebio("gallery", "list")[1]["people"]) == 24


def test_unsafe_services_do_not_start(edgebio, bundle, tmp_path):
    serve = "serve", bundle, "--socket", tmp_path / "door.sock"
    for options, advice in (
        ((), "--allow-demo"),
        (("--allow-demo", "--watch"), "--face-only"),
        (("--allow-demo", "--liveness", "absent:check"), "PYTHONPATH"),
        (("--allow-demo", "--face-only"), "--no-liveness"),
        (("--allow-demo", "--liveness", "os:getcwd", "--no-liveness"), "not both"),
        (("--allow-demo", "--region", "100,0,400,480"), "fractions of the frame"),
        (("--allow-demo", "--min-face", 20), "a fraction"),
        (("--allow-demo", "--rotate", 90), "for --camera"),
        (("--allow-demo", "--camera-delay", 1), "for --camera"),
        (("--allow-demo", "--attempts", 0), "at least one"),
    ):
        with pytest.raises(InputError, match=advice):
            edgebio(*serve, *options)
    kit.set_thresholds(bundle, None, None)
    with pytest.raises(InputError, match="--set-threshold"):
        edgebio(*serve, "--allow-demo")
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


def test_verify_imports_no_torch(door, bundle, people):
    arguments = [
        "verify",
        bundle,
        "Ada",
        people / kit.ADA / "5.png",
        "--gallery",
        door.gallery.path,
    ]
    command = [sys.executable, "-X", "importtime", "-m", "edgebio", *arguments]
    done = subprocess.run(command, capture_output=True, text=True)
    assert (done.returncode, done.stdout[:13]) == (0, "accepted: Ada")
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "onnxruntime" in imported
    assert not imported & {"torch", "triton", "onnx", "osdp"}


def test_serve_reports_ready_and_loads_a_liveness_check(door, bundle, people, run_folder, cli):
    (run_folder / "vendor.py").write_text("def check(faces):\n    return len(faces) > 1\n")
    env = {"NOTIFY_SOCKET": str(run_folder / "notify"), "PYTHONPATH": str(run_folder)}
    path, ada = run_folder / "door.sock", kit.face(people, kit.ADA)
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(env["NOTIFY_SOCKET"])
        systemd.settimeout(60)
        with (
            kit.served(
                bundle, door.gallery.path, path, "--liveness", "vendor:check", env=env
            ) as run,
            kit.Client(path) as client,
        ):
            assert {b"READY=1", b"WATCHDOG=1"} < {systemd.recv(256) for _ in range(3)}
            assert client.ask(kit.VERIFY, ada, card=kit.CARD).status == 4
            assert client.ask(kit.VERIFY, ada, ada, card=kit.CARD).status == 165
            if "detector" not in door.pipeline.bundle.manifest.networks:
                assert "eye points" in client.ask(kit.VERIFY, (ada[0], None), card=kit.CARD).detail
        assert (run.returncode, path.exists()) == (0, False)

        kit.break_self_test(bundle)
        options = "--gallery", door.gallery.path, "--socket", path, "--allow-demo"
        failed = cli("serve", bundle, *options, env=os.environ | env)
        assert (failed.returncode, failed.stderr[:23]) == (1, "error: self-test failed")
        systemd.setblocking(False)
        with pytest.raises(BlockingIOError):
            while True:
                assert systemd.recv(64) != b"READY=1"


def test_a_service_is_ready_only_once_it_could_admit_someone(bundle, people, run_folder, cli):
    path, notices = run_folder / "door.sock", {"NOTIFY_SOCKET": str(run_folder / "notify")}

    def status():
        done = CliRunner().invoke(app, ["status", "--socket", str(path), "--json"])
        return done.exit_code, json.loads(done.stdout)

    absent = cli("status", "--socket", path)
    assert (absent.returncode, "Is edgebio serve running" in absent.stderr) == (1, True)
    kit.set_thresholds(bundle, few := kit.calibration((0.55, 1e-2)), few)
    options = "--face-only", "--no-liveness", "--reader", "Lobby"
    with socket.socket(socket.AF_UNIX, socket.SOCK_DGRAM) as systemd:
        systemd.bind(notices["NOTIFY_SOCKET"])
        systemd.settimeout(60)
        with (
            kit.served(bundle, run_folder / "new.db", path, *options, env=notices),
            kit.Client(path) as client,
        ):
            while not (notice := systemd.recv(256)).startswith(b"STATUS=not ready"):
                assert notice != b"READY=1"
            code, health = status()
            assert (code, health["reason"], "new.db" in health["detail"]) == (
                1,
                "not enrolled",
                True,
            )
            assert client.ask(kit.PING).status == 64
            assert client.ask(kit.ENROLL, kit.face(people, kit.ADA), name="Ada").status == 64
            kit.wait_for(lambda: systemd.recv(256) == b"READY=1")
            assert client.ask(kit.IDENTIFY, kit.face(people, kit.ADA)).status == 165
            code, health = status()
            assert (code, health["reader"], health["people"], health["capacity"]) == (
                0,
                "Lobby",
                1,
                1,
            )
            assert (health["decisions"], health["median_ms"] > 0, health["liveness"]) == (
                1,
                True,
                False,
            )
            assert "identify supports 1" in cli("status", "--socket", path).stdout
            client.ask(kit.ENROLL, kit.face(people, kit.BOB), name="Bob")
            assert (status()[1]["reason"], client.ask(kit.PING).status) == ("gallery too large", 11)
            (run_folder / "new.db").unlink()
            assert status()[1]["reason"] == "gallery fault"


def test_serve_tells_what_a_foreign_bundle_needs(edgebio, bundle, tmp_path, monkeypatch):
    kit.set_thresholds(bundle, None, None)
    monkeypatch.setattr(Bundle, "takes_faces", False)
    with pytest.raises(InputError, match="--face arcface"):
        edgebio("serve", bundle, "--socket", tmp_path / "door.sock", "--allow-demo")


def test_a_latin_1_file_name_in_json(edgebio, bundle, people, tmp_path):
    (odd := tmp_path / os.fsdecode(b"caf\xe9.png")).write_text("not a picture")
    status, result = edgebio("enroll", bundle, "Ada", people / kit.ADA / "1.png", odd)
    assert (status, result["enrolled"], "caf" in result["people"][0]["skipped"][0]) == (0, 1, True)


def test_a_site_from_folder_to_second_door(edgebio, bundle, people, tmp_path, cli):
    data, master = tmp_path / "staff", tmp_path / "people.db"
    for person in (kit.ADA, kit.BOB):
        shutil.copytree(people / person, data / person)
    rows = (people / "eyes.csv").read_text().splitlines()
    (data / "eyes.csv").write_text(
        "\n".join(r for r in rows if r.startswith(("path", kit.ADA, kit.BOB)))
    )
    (data / "Cards.csv").write_text(f"name,facility,number\n{kit.ADA},1234,567890\n")
    assert edgebio("enroll", bundle, data)[1]["people"][0]["card"] == "1234:567890"
    assert edgebio("gallery", "sync", master, gallery="door.db")[1]["added"] == [kit.ADA, kit.BOB]
    assert edgebio("gallery", "set-card", kit.ADA, "0x04a2b3c4")[1]["card"] == "raw:04A2B3C4"
    edgebio("gallery", "remove", kit.BOB)
    status, result = edgebio("enroll", bundle, data)
    assert (status, result["refused"], result["cards_withheld"]) == (1, 1, 1)
    status, result = edgebio("gallery", "sync", master, gallery="door.db")
    assert (status, result["changed"], result["removed"]) == (0, [kit.ADA], [kit.BOB])
    assert edgebio("gallery", "list", gallery="door.db") == edgebio("gallery", "list")
    edgebio("gallery", "remove", kit.ADA, gallery="door.db")
    assert edgebio("gallery", "sync", master, gallery="door.db")[0] == 1

    edgebio("gallery", "backup", saved := tmp_path / "saved.db")
    new = "--gallery", tmp_path / "new.db", "--backup-key", f"{master}.key"
    asked = cli("gallery", "restore", saved, *new)
    assert (asked.returncode, asked.stdout) == (2, f"would add: {kit.ADA}\n")
    assert cli("gallery", "restore", saved, *new, "--trust-backup").returncode == 0
    flip_a_bit(master, kit.ADA)
    enroll(tmp_path / "other.db", "Cy")
    status, result = edgebio("gallery", "restore", tmp_path / "other.db", "--trust-backup")
    assert (status, result["restored"], result["still_damaged"]) == (1, 1, 1)
    dropped = edgebio("gallery", "drop-model", bundle, "--force", gallery="new.db")
    assert dropped == (0, {"dropped": 1})
    assert edgebio("gallery", "models", gallery="new.db") == (0, {"models": []})


def test_the_log_by_time_and_person_and_as_csv(edgebio, tmp_path):
    names = ["=1+1", "+x", "-x", "@x", "007", "TRUE", "May 5", 'Zoë, "Z"', "May Jones"]
    for name in names:
        enroll(path := tmp_path / "people.db", name)
    noon = datetime.combine(date.today() - timedelta(1), time(12)).timestamp()
    sql(f"{path}.audit", f"UPDATE events SET time = {noon} WHERE number < 3")

    def subjects(*options):
        return [event["subject"] for event in edgebio("gallery", "log", *options)[1]["events"]]

    assert subjects("--since", "yesterday", "--until", "today") == names[:2]
    assert subjects("--since", "1h") == subjects("--since", date.today()) == names[2:]
    printed = edgebio("gallery", "log")[1]["events"][0]["time"]
    assert (subjects("--until", printed), subjects("--since", printed)) == ([], names)
    assert subjects("--person", "007") == ["007"]
    for wrong in (["--since", "soon"], ["--since", "today", "--until", "today"], ["--csv"]):
        with pytest.raises(InputError):
            subjects(*wrong)
    table = (
        CliRunner().invoke(app, ["gallery", "log", "--csv", "--gallery", str(path)]).stdout_bytes
    )
    assert table.startswith(codecs.BOM_UTF8)
    rows = list(csv.DictReader(table.decode("utf-8-sig").splitlines()))
    assert [row["subject"] for row in rows] == [f"'{name}" for name in names[:7]] + names[7:]
    assert rows[0]["time"] == printed
