"""Nothing revoked comes back unasked."""

import itertools
import os
import random
import re
import shutil
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import pytest

from edgebio.errors import EdgebioError, InputError
from edgebio.gallery import admin
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.restore import Restored, restore
from edgebio.gallery.source import ConsentError
from edgebio.gallery.store import Gallery
from edgebio.gallery.sync import sync
from tests.access.kit import vector
from tests.gallery.kit import contents, enroll, face_of, flip_a_bit, sql

pytestmark = pytest.mark.usefixtures("offline")


class Site:
    """A master and a door under random commands with no flags, beside a plain record of the truth.

    Every face and card is new when it is given out, so one that is seen again has come back.
    """

    def __init__(self, folder, seed):
        self.folder, self.rng, self.numbers = folder, random.Random(seed), itertools.count(1)
        self.master, self.door = folder / "master.db", folder / "door.db"
        self.truth, self.history, self.backups = {}, [], []
        self.revoked, self.revoked_at_door = set(), set()
        for _ in range(3):
            self.enroll()

    def step(self):
        steps = [self.enroll, self.replace, self.set_card, self.remove, self.backup, self.damage]
        steps += [
            self.restore,
            self.sync,
            self.rotate,
            self.stale_folder,
            self.lose,
            self.roll_back,
        ]
        steps += [self.erase_damaged, self.revoke_at_door, self.restore, self.sync, self.backup]
        with suppress(DamageError):
            self.rng.choice(steps)()
        for path, revoked in ((self.master, self.revoked), (self.door, self.revoked_at_door)):
            for name, (card, faces) in contents(path).items() if path.exists() else ():
                assert revoked.isdisjoint([card, *faces.values()]), (path.name, name)
                assert faces or name not in revoked, (path.name, name)

    def someone(self, path=None):
        if not (names := sorted(contents(path or self.master))):
            raise DamageError("nobody is left")
        return self.rng.choice(names)

    def record(self, name, face, card):
        old_face, old_card = self.truth.pop(name, (None, None))
        self.revoked |= {old_face != face and old_face and face_of(old_face)} - {None, False}
        self.revoked |= {old_card} - {card, None}
        if face:
            self.truth[name] = face, card
            self.revoked.discard(name)
            self.history.append((name, face, card))

    def enroll(self):
        number = next(self.numbers)
        removed = sorted(name for name in self.revoked if isinstance(name, str))
        name = self.rng.choice([f"p{number}", f"p{number}", *removed[:1]])
        assert not enroll(self.master, name, f"face {number}", Card(1, number)).refused
        self.record(name, f"face {number}", Card(1, number))

    def replace(self):
        name, face = self.someone(), f"face {next(self.numbers)}"
        assert not enroll(self.master, name, face, replace=True).refused
        self.record(name, face, self.truth[name][1])

    def set_card(self):
        name, card = self.someone(), self.rng.choice([None, Card(1, next(self.numbers))])
        held = contents(self.master)[name][0]
        with Gallery(self.master) as gallery:
            gallery.set_card(name, card)
        self.truth[name] = self.truth[name][0], held
        self.record(name, self.truth[name][0], card)

    def remove(self):
        name = self.someone()
        held = contents(self.master)[name][0]
        with Gallery(self.master) as gallery:
            gallery.remove([name])
        self.truth[name] = self.truth[name][0], held
        self.record(name, None, None)
        self.revoked.add(name)

    def stale_folder(self):
        name, face, card = self.rng.choice(self.history)
        before = contents(self.master).get(name)
        report = enroll(self.master, name, face, card, from_folder=True)
        if before and not report.refused:
            self.truth[name] = self.truth[name][0], before[0]
            self.record(name, face, report.card)

    def backup(self):
        with Gallery(self.master) as gallery:
            admin.backup(gallery, path := self.folder / f"backup-{next(self.numbers)}.db")
        self.backups.append(path)

    def damage(self):
        path = self.door if self.door.exists() and self.rng.random() < 0.3 else self.master
        flip_a_bit(path, self.someone(path))

    def erase_damaged(self):
        with Gallery(self.master) as gallery:
            admin.check(gallery, erase_damaged=True)

    def restore(self):
        if self.backups:
            before = contents(self.master) if self.master.exists() else {}
            restore(self.rng.choice(self.backups), self.master)
            assert before.items() <= contents(self.master).items(), "later changes stay"

    def lose(self):
        if self.backups:
            self.master.unlink()
            self.restore()

    def roll_back(self):
        """A copy made just before a revocation is moved into place after it."""
        shutil.copy(self.master, copy := self.folder / "copy.db")
        self.rng.choice([self.remove, self.set_card, self.replace])()
        copy.replace(self.master)

    def rotate(self):
        with Gallery(self.master) as gallery:
            admin.rotate(gallery)

    def revoke_at_door(self):
        if self.door.exists():
            name = self.someone(self.door)
            _, faces = contents(self.door)[name]
            with Gallery(self.door) as gallery:
                gallery.remove([name])
            self.revoked_at_door |= set(faces.values())

    def sync(self):
        source = self.rng.choice([self.master, self.master, *self.backups[-2:]])
        try:
            result = sync(source, self.door, None, Path(f"{self.master}.key"), drop_local=True)
        except InputError as error:
            assert "older state" in str(error) and source != self.master
            return
        if source == self.master:
            self.revoked_at_door |= {item for item in self.revoked if not isinstance(item, str)}
            door, master = contents(self.door), contents(self.master)
            for name in (door.keys() | master.keys()) - set(result.held_back):
                assert door.get(name) == master.get(name) or name not in master


@pytest.mark.parametrize("seed", range(int(os.environ.get("EDGEBIO_SEEDS", 6))))
def test_no_run_of_commands_undoes_a_revocation(tmp_path, seed):
    site = Site(tmp_path, seed)
    for _ in range(80):
        site.step()
    assert site.revoked


@pytest.fixture
def path(tmp_path):
    """Ada and Bob, and a backup of them."""
    enroll(path := tmp_path / "people.db", "Ada", card=Card(1, 1))
    enroll(path, "Bob", card=Card(1, 2))
    with Gallery(path) as gallery:
        admin.backup(gallery, tmp_path / "saved.db")
    return path


def test_the_staff_folder_brings_back_no_card_and_no_person(path):
    with Gallery(path) as gallery:
        gallery.set_card("Ada", Card(1, 9))
        gallery.remove(["Bob"])
    ada = enroll(path, "Ada", card=Card(1, 1), from_folder=True)
    assert (ada.refused, ada.card, ada.card_withheld[:20]) == (
        None,
        Card(1, 9),
        "card 1:1 was revoked",
    )
    assert "--reinstate" in enroll(path, "Ada", card=Card(1, 1)).refused
    assert "was removed" in enroll(path, "Bob", card=Card(1, 2), from_folder=True).refused
    assert enroll(path, "Ada", card=Card(1, 7), from_folder=True).card == Card(1, 7)
    assert enroll(path, "Bob", card=Card(1, 2), from_folder=True, reinstate=True).card == Card(1, 2)
    assert enroll(path, "New", card=Card(1, 1)).card == Card(1, 1), "asked for by name"


def test_a_new_model_does_not_bring_back_a_discarded_face(path):
    enroll(path, "Ada", model="new")
    enroll(path, "Ada", "other", replace=True)
    enroll(path, "Bob", replace=True)
    assert contents(path)["Ada"][1] == {"model": face_of("other")}
    assert "discarded" in enroll(path, "Ada", model="new", from_folder=True).refused
    assert not enroll(path, "Bob", model="new", from_folder=True).refused
    assert not enroll(path, "Ada", "other", model="new").refused


def test_restore_after_a_flipped_bit_leaves_out_what_was_revoked(path, tmp_path):
    enroll(path, "Ada", "other", replace=True)
    enroll(path, "Cy")
    with Gallery(path) as gallery:
        gallery.set_card("Bob", Card(1, 9))
    for name in ("Ada", "Bob", "Cy"):
        flip_a_bit(path, name)
    result = restore(tmp_path / "saved.db", path)
    assert result == Restored(2, without_card=["Bob"], without_face=["Ada"], still_damaged=1)
    assert contents(path) == {"Ada": (Card(1, 1), {}), "Bob": (None, {"model": face_of("Bob")})}
    with Gallery(path) as gallery:
        assert admin.check(gallery) == {"people": 2, "damaged": 1}


def test_restore_on_a_new_machine_asks_first(path, tmp_path):
    arguments = tmp_path / "saved.db", tmp_path / "new/people.db", None, Path(f"{path}.key")
    for _ in range(2):
        with pytest.raises(ConsentError, match=r"add Ada, Bob, .*--trust-backup"):
            restore(*arguments)
        assert not arguments[1].exists()
    assert restore(*arguments, trust_backup=True).restored == 2
    flip_a_bit(arguments[1], "Ada")
    assert restore(*arguments).restored == 1
    assert contents(arguments[1]) == contents(path)


def test_a_dropped_model_is_not_restored(path, tmp_path):
    enroll(path, "Ada", model="new")
    with Gallery(path) as gallery:
        with pytest.raises(ConsentError, match="shut out Bob,"):
            admin.drop_model(gallery, "mod")
        enroll(path, "Bob", model="new")
        assert admin.drop_model(gallery, "mod") == 2
    flip_a_bit(path, "Ada")
    assert restore(tmp_path / "saved.db", path).without_face == ["Ada"]
    assert contents(path)["Bob"] == (Card(1, 2), {"new": face_of("Bob")})


@pytest.mark.parametrize("move", [os.replace, shutil.copyfile])
def test_a_backup_moved_into_place_revives_nobody_and_misleads_no_index(path, tmp_path, move):
    index = TemplateIndex("model", 64)

    def indexed():
        gallery.refresh()
        with gallery.read() as records:
            rows = zip(index.templates(records), index.numbers, strict=True)
            found = {records.at(number).name: row for row, number in rows}
        assert all(row @ vector(name) > 0.999 for name, row in found.items())
        return sorted(found)

    with Gallery(path) as gallery:
        enroll(path, "Cy")
        enroll(path, "Dee")
        gallery.remove(["Bob"])
        assert indexed() == ["Ada", "Cy", "Dee"]
        move(tmp_path / "saved.db", path)
        for name in ("Eve", "Fay", "Gil"):
            enroll(path, name)
        assert indexed() == ["Ada", "Eve", "Fay", "Gil"]


def test_a_row_that_is_lost_or_put_back_is_noticed(path):
    sql(path, "DELETE FROM people WHERE record = 1")
    with Gallery(path) as gallery:
        assert admin.check(gallery) == {"people": 1, "damaged": 1}
        with pytest.raises(DamageError, match="missing or were put back"):
            sync(path, path.with_name("door.db"))
        assert restore(path.with_name("saved.db"), path).restored == 1
        assert admin.check(gallery) == {"people": 2, "damaged": 0}


@pytest.mark.parametrize("copied", [False, True])
def test_rotating_a_shared_key_shuts_no_other_door(path, tmp_path, copied):
    key, other = Path(f"{path}.key"), tmp_path / "other door.db"
    if copied:
        shutil.copy(path, other)
    enroll(other, "Cy", key=key)
    shutil.copy(path, before := tmp_path / "before")
    for rotated in (path, other, path, path):
        with Gallery(rotated, key) as gallery:
            admin.rotate(gallery)
        assert "Ada" in contents(path) and "Cy" in contents(other, key)
    before.replace(path)
    with pytest.raises(EdgebioError, match="retired key") as raised:
        contents(path)
    remedy = re.sub(".*run: ", "", str(raised.value)).replace(
        "edgebio", f"{sys.executable} -m edgebio", 1
    )
    subprocess.run(remedy, shell=True, check=True, capture_output=True)
    assert sorted(contents(path)) == ["Ada", "Bob"]
