"""A gallery of format 1, with its key, log and backup, under today's commands."""

import shutil
import sqlite3
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from edgebio.errors import InputError
from edgebio.gallery import admin
from edgebio.gallery.card import Card
from edgebio.gallery.restore import restore
from edgebio.gallery.source import ConsentError
from edgebio.gallery.store import Gallery
from edgebio.gallery.sync import Synced, sync
from tests.gallery.kit import contents, enroll, flip_a_bit, sql

NAMES = ["Ada", "Cy", "Zoë O'Neil"]

KILLED = """
import os, shutil, sqlite3, sys
from edgebio.gallery.store import Gallery

def connect(*arguments, real=sqlite3.connect, **options):
    connection = real(*arguments, **options)
    connection.set_trace_callback(lambda _: next(left, None) is None and os._exit(9))
    return connection

sqlite3.connect = connect
for count in range(1000):
    shutil.copytree(sys.argv[1], folder := f"{sys.argv[2]}/{count}")
    if not os.fork():
        left = iter(range(count))
        Gallery(f"{folder}/people.db").close()
        os._exit(0)
    if not os.wait()[1]:
        break
"""


@pytest.fixture
def path(tmp_path):
    with tarfile.open(Path(__file__).with_name("688b6e9.tar.xz")) as archive:
        members = [member for member in archive if ".db" in member.name]
        archive.extractall(tmp_path / "stored", members, filter="tar")
    return tmp_path / "stored/people.db"


def test_a_kill_before_any_statement_of_the_migration_loses_nothing(path, tmp_path):
    subprocess.run([sys.executable, "-c", KILLED, path.parent, tmp_path / "killed"], check=True)
    expected, formats = contents(path), set()
    with Gallery(path) as gallery:
        events = admin.read_log(gallery)
    for copy in tmp_path.glob("killed/*/people.db"):
        formats.update(sql(copy, "SELECT * FROM pragma_user_version"))
        assert contents(copy) == expected
        with Gallery(copy) as gallery:
            assert admin.check(gallery) == {"people": 3, "damaged": 0}
            assert admin.read_log(gallery) == events
    assert (sorted(expected), formats) == (NAMES, {(1,), (2,)})


def test_the_migration_keeps_lockouts_and_removals_and_no_old_ciphertext(path):
    sealed = [blob for (blob,) in sql(path, "SELECT sealed FROM records") if any(blob)]
    contents(path)
    assert sealed and not any(blob[-12:] in path.read_bytes() for blob in sealed)
    with Gallery(path) as gallery:
        with gallery.read() as records:
            serial = records.named("Cy").serial
        with gallery.audit.write() as audit:
            audit.now = 0
            assert audit.wait(serial, 1, 60) == 60
    assert "was removed" in enroll(path, "Dee", from_folder=True).refused
    stale = enroll(path, "Ada", card=Card(9, 9), model="new", from_folder=True)
    assert (stale.card, "before the upgrade" in stale.card_withheld) == (Card(212, 7041), True)


def test_a_damaged_row_survives_the_migration_for_a_restore_to_mend(path):
    sql(path, "UPDATE records SET sealed = x'00' WHERE number = 1")
    assert sorted(contents(path)) == NAMES[1:]
    assert restore(path.with_name("backup.db"), path).restored == 1
    assert sorted(contents(path)) == NAMES


def test_an_old_backup_brings_back_no_card_revoked_before_or_after_the_migration(path):
    saved = path.with_name("backup.db")
    ((serial,),) = sql(path, "SELECT serial FROM people WHERE record = 2")
    with sqlite3.connect(f"{path}.audit") as log:
        log.execute("INSERT INTO events VALUES (NULL, 0, 'set card', ?, NULL, NULL)", (serial,))
    log.close()
    with Gallery(path) as gallery:
        gallery.set_card("Ada", None)
    flip_a_bit(path, "Ada")
    assert restore(saved, path).without_card == ["Ada"]
    flip_a_bit(path, "Zoë O'Neil")
    with pytest.raises(ConsentError, match="add Zoë"):
        restore(saved, path)
    shutil.copy(saved, opened := path.with_name("opened.db"))
    (key := Path(f"{opened}.key")).touch(0o600)
    key.write_text(Path(f"{path}.key").read_text().replace("retired", "active"))
    assert "Dee" in contents(opened), "which migrates the backup"
    with pytest.raises(ConsentError, match="add Zoë"):
        restore(opened, path)


def test_an_old_backup_or_gallery_is_a_master_and_is_left_unchanged(path, tmp_path):
    saved, key, door = path.with_name("backup.db"), Path(f"{path}.key"), tmp_path / "door.db"
    before = saved.read_bytes(), path.read_bytes()
    assert sync(saved, door, None, key).people == 4
    assert sync(path, door) == Synced(3, removed=["Dee"])
    with pytest.raises(InputError, match="older state"):
        sync(saved, door, None, key)
    assert (saved.read_bytes(), path.read_bytes()) == before
    assert contents(door) == contents(path)
    assert sync(path, door) == Synced(3), "the migrated master is the same master"


def test_an_old_file_moved_into_place_is_migrated_and_revives_nobody(path, tmp_path):
    shutil.copy(path, old := tmp_path / "old.db")
    with Gallery(path) as gallery:
        gallery.remove(["Ada"])
        old.replace(path)
        gallery.refresh()
        assert [person.name for person in admin.list_people(gallery)] == NAMES[1:]
