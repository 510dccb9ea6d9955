import re
import shutil
import subprocess
from pathlib import Path

import pytest

from edgebio.errors import InputError
from edgebio.gallery import admin
from edgebio.gallery import sync as sync_module
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError
from edgebio.gallery.keys import Cipher
from edgebio.gallery.restore import restore
from edgebio.gallery.source import ConsentError
from edgebio.gallery.store import Gallery
from edgebio.gallery.sync import Synced, sync
from tests.access.kit import add, made_up
from tests.gallery.kit import contents, enroll, face_of, flip_a_bit

pytestmark = pytest.mark.usefixtures("offline")


@pytest.fixture
def master(tmp_path):
    for number, name in enumerate(("Ada", "Bob", "Cy"), 1):
        enroll(tmp_path / "master.db", name, card=Card(1, number))
    with Gallery(tmp_path / "master.db") as gallery:
        yield gallery


@pytest.fixture
def door(master, tmp_path):
    assert sync(master.path, tmp_path / "a/door.db") == Synced(3, ["Ada", "Bob", "Cy"])
    with Gallery(tmp_path / "a/door.db") as gallery:
        yield gallery


def failures(gallery, name, more=0):
    """The wait that one failure would cause."""
    with gallery.read() as records:
        serial = records.named(name).serial
    with gallery.audit.write() as audit:
        for _ in range(more):
            audit.fail(serial)
        return audit.wait(serial, 1, 60)


def test_every_kind_of_change_arrives_and_the_log_and_lockouts_stay(master, door):
    assert door.key.read_text() != master.key.read_text()
    failures(door, "Ada", 1)
    for name, card in (("Ada", None), ("Bob", Card(1, 1)), ("Ada", Card(1, 2))):
        master.set_card(name, card)
    enroll(master.path, "Bob", "other", replace=True)
    enroll(master.path, "Ada", model="new")
    enroll(master.path, "Dee", card=Card(raw=b"\0\1\2\3"))
    master.remove(["Cy"])
    admin.rotate(master)
    assert sync(master.path, door.path) == Synced(3, ["Dee"], ["Ada", "Bob"], ["Cy"])
    assert contents(door.path) == contents(master.path)
    assert failures(door, "Ada") > 0
    logged = [(e.action, e.detail) for e in admin.read_log(door, person="Ada")]
    assert logged == [("enroll", None), ("set card", "from 1:1 to 1:2")]
    before = door.path.read_bytes()
    assert sync(master.path, door.path) == Synced(3)
    assert door.path.read_bytes() == before
    admin.drop_model(master, "new")
    sync(master.path, door.path)
    assert admin.list_models(door) == [admin.Model("model", 3, 0)]


def test_only_those_who_differ_are_decrypted(master, door, monkeypatch):
    add(master, *(made_up(f"p{n}") for n in range(200)))
    sync(master.path, door.path)
    master.set_card("Ada", None)
    calls, unseal = [], Cipher.unseal
    monkeypatch.setattr(Cipher, "unseal", lambda *args: calls.append(1) or unseal(*args))
    monkeypatch.setattr(sync_module, "CHECKED_RECORDS", 5)
    assert sync(master.path, door.path).changed == ["Ada"]
    assert len(calls) < 15


def test_an_older_master_is_refused(master, door, tmp_path):
    admin.backup(master, old := tmp_path / "old.db")
    master.remove(["Bob"])
    enroll(master.path, "Dee")
    sync(master.path, door.path)
    for _ in range(2):
        with pytest.raises(InputError, match="older state"):
            sync(old, door.path, None, master.key)
        door.path.unlink()
        with pytest.raises(InputError, match="older state"):
            sync(old, door.path, None, master.key)
        sync(master.path, door.path)
    result = sync(old, door.path, None, master.key, allow_older=True, drop_local=True)
    assert result == Synced(2, removed=["Dee"], held_back=["Bob"])
    assert sync(master.path, door.path) == Synced(3, ["Dee"])


def test_a_master_rebuilt_from_an_old_backup_undoes_no_removal(master, door, tmp_path):
    admin.backup(master, old := tmp_path / "old.db")
    master.remove(["Bob"])
    sync(master.path, door.path)
    restore(old, rebuilt := tmp_path / "rebuilt.db", None, master.key, trust_backup=True)
    for number in range(5):
        enroll(rebuilt, f"p{number}")
    with pytest.raises(InputError, match="older state"):
        sync(rebuilt, door.path)
    assert sync(rebuilt, door.path, allow_older=True).held_back == ["Bob"]
    assert sync(rebuilt, door.path) == Synced(7, held_back=["Bob"])


def test_people_enrolled_only_at_the_door_are_dropped_only_when_told(master, door):
    enroll(door.path, "Visitor")
    master.remove(["Bob"])
    before = contents(door.path)
    with pytest.raises(ConsentError, match=r"drop Visitor, .*--drop-local"):
        sync(master.path, door.path)
    assert contents(door.path) == before
    assert sync(master.path, door.path, drop_local=True).removed == ["Bob", "Visitor"]


def test_what_the_door_revoked_is_held_back_and_the_rest_arrives(master, door):
    door.remove(["Ada"])
    door.set_card("Bob", Card(2, 2))
    enroll(door.path, "Cy", "other", replace=True)
    master.set_card("Cy", Card(3, 3))
    assert sync(master.path, door.path) == Synced(2, [], ["Cy"], [], ["Ada", "Bob", "Cy"])
    assert contents(door.path) == {
        "Bob": (Card(2, 2), {"model": face_of("Bob")}),
        "Cy": (Card(3, 3), {"model": face_of("other")}),
    }
    before = door.path.read_bytes()
    assert sync(master.path, door.path).held_back == ["Ada", "Bob", "Cy"]
    assert door.path.read_bytes() == before
    assert not sync(master.path, door.path, reinstate=True).held_back
    assert contents(door.path) == contents(master.path)
    master.set_card("Ada", None)
    assert sync(master.path, door.path) == Synced(3, changed=["Ada"])


def test_a_door_that_enrolled_the_same_names_itself_keeps_their_history(master, tmp_path):
    enroll(path := tmp_path / "own.db", "Ada", "a second picture")
    with Gallery(path) as door:
        failures(door, "Ada", 1)
        assert sync(master.path, path) == Synced(3, ["Bob", "Cy"], ["Ada"])
        assert failures(door, "Ada") > 0
        assert admin.read_log(door)[0].subject == "Ada"


def test_a_door_that_began_as_a_copy_of_the_master(master, tmp_path):
    shutil.copy(master.path, path := tmp_path / "copy.db")
    shutil.copy(master.key, f"{path}.key")
    for name in ("Ada", "Bob"):
        master.remove([name])
        assert sync(master.path, path).removed == [name]
        with Gallery(path) as door:
            for _ in range(3):
                admin.rotate(door)


def test_damage_is_mended_at_the_door_and_never_taken_from_the_master(master, door):
    flip_a_bit(door.path, "Ada")
    assert sync(master.path, door.path) == Synced(3, ["Ada"], damaged=1)
    master.remove(["Cy"])
    master.set_card("Bob", None)
    flip_a_bit(master.path, "Bob")
    before = contents(door.path)
    with pytest.raises(DamageError, match=r"master\.db"):
        sync(master.path, door.path)
    assert contents(door.path) == before
    admin.check(master, erase_damaged=True)
    assert sync(master.path, door.path).removed == ["Bob", "Cy"]


def test_wrong_files_are_explained_and_make_no_gallery(master, tmp_path):
    admin.backup(master, saved := tmp_path / "saved.db")
    (cut := tmp_path / "cut.db").write_bytes(saved.read_bytes()[:9000])
    new = tmp_path / "new.db"
    for arguments, cause in (
        ((tmp_path / "absent.db", new), "no such file"),
        ((master.path, master.path), "itself"),
        ((saved, new), "--master-key"),
        ((cut, new, None, master.key), "damaged"),
    ):
        with pytest.raises((InputError, DamageError), match=cause):
            sync(*arguments)
    assert not new.exists() and not Path(f"{new}.audit").exists()


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="needs systemd-analyze")
def test_the_timer_and_its_unit_are_valid(tmp_path):
    for unit in (Path(__file__).parents[2] / "firmware").glob("edgebio-sync.*"):
        text = re.sub(r"ExecStart=\S+", "ExecStart=/bin/true", unit.read_text())
        (tmp_path / unit.name).write_text(text)
    units = [tmp_path / f"edgebio-sync.{kind}" for kind in ("service", "timer")]
    done = subprocess.run(["systemd-analyze", "verify", *units], capture_output=True, text=True)
    assert (done.returncode, "edgebio-sync" in done.stderr) == (0, False), done.stderr
