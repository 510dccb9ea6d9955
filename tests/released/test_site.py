"""A master, a synced door, their logs and a backup of format 2, under today's commands."""

import json
import tarfile
from pathlib import Path

import pytest

from edgebio import Card, Door
from edgebio.gallery.restore import restore
from edgebio.gallery.sync import sync


@pytest.fixture
def site(tmp_path):
    with tarfile.open(Path(__file__).with_name("f008021.tar.xz")) as archive:
        members = [member for member in archive if member.name.startswith(("./site", "./expected"))]
        archive.extractall(tmp_path, members, filter="tar")
    return tmp_path / "site"


@pytest.fixture
def expected(site):
    return json.loads(site.with_name("expected.json").read_text())["site"]


@pytest.fixture
def gallery(cli):
    def run(path, command):
        done = cli("gallery", command, "--gallery", path, "--json")
        assert done.returncode == 0, done.stderr
        return json.loads(done.stdout)

    return run


def cards(listed):
    return {person["name"]: person["card"] for person in listed["people"]}


@pytest.mark.parametrize("name", ["master.db", "door.db"])
def test_its_people_and_its_log_open_whole(site, expected, gallery, name):
    for command, rows in ("list", "people"), ("log", "events"):
        now, then = gallery(site / name, command)[rows], expected[name][rows]
        assert then and all(old.items() <= row.items() for row, old in zip(now, then, strict=True))
    assert gallery(site / name, "check")["damaged"] == 0


def test_a_fresh_export_of_sface_opens_the_templates(site, expected, sface, shared_data):
    def picture(person):
        return shared_data / f"london/00{person}/smiling.jpg"

    for name in ("master.db", "door.db"):
        with Door.open(sface, site / name, create=False) as door:
            decision = door.verify(Card(212, 7041), picture(1))
            assert decision.accepted and decision.subject == "Ada"
            assert decision.score == pytest.approx(expected["score"], abs=0.01)
            assert door.verify(Card(212, 9002), picture(2)).accepted
            assert door.identify(picture(6)).subject == "Cy"
            assert not door.verify(Card(212, 7042), picture(2)), "Bob's old card"
            assert not door.verify("Cy", picture(3)), "Cy's old face"
            assert not door.identify(picture(4)), "Dee"


def test_the_revocations_hold_against_the_backup_the_master_and_the_folder(
    site, expected, gallery, sface, shared_data, cli
):
    master, door = site / "master.db", site / "door.db"
    assert sync(master, door).held_back == ["Zoë O'Neil"]
    assert cards(gallery(door, "list")) == cards(expected["door.db"])

    (site / "staff").mkdir()
    (site / "staff/Dee").symlink_to(shared_data / "london/004")
    assert cli("enroll", sface, site / "staff", "--gallery", master).returncode == 1
    assert cards(gallery(master, "list")) == cards(expected["master.db"])

    master.unlink()
    restored = restore(site / "backup.db", master)
    assert (restored.without_card, restored.without_face) == (["Bob"], ["Cy"])
    assert cards(gallery(master, "list")) == cards(expected["master.db"]) | {"Bob": None}
