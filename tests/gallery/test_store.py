import os
import random
import shutil

import numpy as np
import pytest

from edgebio.errors import EdgebioError, InputError
from edgebio.gallery import admin
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.restore import Restored, restore
from edgebio.gallery.store import Gallery
from tests.access.kit import NOBODY, add, as_user, made_up, vector
from tests.gallery.kit import sql

pytestmark = pytest.mark.usefixtures("offline")


@pytest.fixture
def gallery(tmp_path):
    with Gallery(tmp_path / "people.db", model_id="model", create=True) as gallery:
        add(gallery, made_up("Ada Lovelace", Card(1, 1)), made_up("Bob", Card(1, 2)), made_up("Cy"))
        yield gallery


def names(path, key=None):
    with Gallery(path, key) as gallery:
        return [person.name for person in admin.list_people(gallery)]


def on_disk(folder):
    return b"".join(path.read_bytes() for path in folder.iterdir() if path.is_file())


def test_files_are_private_and_give_nothing_away(gallery, tmp_path):
    gallery.set_card("Ada Lovelace", Card(1, 9))
    assert {path.stat().st_mode & 0o777 for path in tmp_path.iterdir()} == {0o600}
    content = on_disk(tmp_path)
    assert b"Lovelace" not in content
    assert vector("Ada Lovelace").tobytes()[:8] not in content
    with gallery.read() as records:
        assert records.connection.execute("PRAGMA synchronous").fetchone() == (2,)
        found = records.find(Card(1, 9))
        assert records.find(Card(1, 1)) is None
    assert np.array_equal(found.templates["model"].vector, vector("Ada Lovelace"))
    assert repr(found) == "Person('Ada Lovelace')"


@pytest.mark.parametrize(
    "edit",
    [
        "UPDATE records SET sealed = (SELECT sealed FROM records WHERE number = 2)",
        "UPDATE records SET sealed = CAST(sealed || x'00' AS BLOB) WHERE number = 1",
        "UPDATE records SET sealed = 'text' WHERE number = 1",
        "UPDATE records SET sealed = x'' WHERE number = 1",
        "DELETE FROM records WHERE number = 1",
        "DELETE FROM people WHERE record = 2; UPDATE people SET record = 2 WHERE record = 1",
        "UPDATE people SET serial = x'00' WHERE record = 1",
        "UPDATE people SET card = 5 WHERE record = 1",
        "UPDATE people SET card = NULL WHERE record = 1",
        "ATTACH '{other}' AS o; REPLACE INTO records SELECT * FROM o.records",
        "UPDATE header SET sealed = zeroblob(80)",
        "DELETE FROM header",
        "DROP TABLE removed",
    ],
)
def test_edited_swapped_and_foreign_rows_are_detected(gallery, tmp_path, edit):
    with Gallery(tmp_path / "other.db", gallery.key, "model", create=True) as other:
        add(other, made_up("Ada Lovelace", Card(1, 1)))
    sql(gallery.path, edit.format(other=other.path))
    with pytest.raises(DamageError), gallery.read() as records:
        records.find("Ada Lovelace")


def test_a_flipped_byte_never_gives_wrong_data(gallery, tmp_path):
    content, rng, caught = gallery.path.read_bytes(), random.Random(0), 0
    used = [index for index, byte in enumerate(content) if byte]
    for index in rng.sample(used, 300):
        damaged = bytearray(content)
        damaged[index] ^= 1 << rng.randrange(8)
        (tmp_path / "flipped.db").write_bytes(damaged)
        try:
            with Gallery(tmp_path / "flipped.db", gallery.key) as copy, copy.read() as records:
                for claim, name in (("Cy", "Cy"), (Card(1, 1), "Ada Lovelace"), ("Bob", "Bob")):
                    if found := records.find(claim):
                        assert found.name == name
                        assert np.array_equal(found.templates["model"].vector, vector(name))
        except EdgebioError:
            caught += 1
    assert caught > 150


def test_wrong_model_version_key_and_path_are_explained(gallery, tmp_path):
    with pytest.raises(InputError, match="another model"):
        Gallery(gallery.path, model_id="other")
    with pytest.raises(InputError, match="no such gallery"):
        Gallery(tmp_path / "absent.db")
    with pytest.raises(InputError, match="is a folder"):
        Gallery(tmp_path, model_id="model", create=True)
    (notes := tmp_path / "notes.txt").write_text("not a gallery " * 20)
    with pytest.raises(DamageError):
        Gallery(notes, model_id="model", create=True)
    assert notes.read_text() == "not a gallery " * 20
    gallery.key.chmod(0o640)
    with pytest.raises(InputError, match="chmod 600"):
        Gallery(gallery.path)
    gallery.key.unlink()
    with pytest.raises(InputError, match="no such key file"):
        Gallery(gallery.path, model_id="model", create=True)
    assert not gallery.key.exists()
    sql(gallery.path, "PRAGMA user_version=3")
    with pytest.raises(InputError, match="Upgrade"):
        Gallery(gallery.path)


def test_a_systemd_credential_is_the_key(gallery, tmp_path, monkeypatch):
    (folder := tmp_path / "credentials").mkdir()
    gallery.key.rename(folder / "gallery.key").chmod(0o440)
    monkeypatch.setenv("CREDENTIALS_DIRECTORY", str(folder))
    with Gallery(gallery.path) as opened:
        assert admin.check(opened) == {"people": 3, "damaged": 0}
        with pytest.raises(InputError, match="read-only"):
            admin.rotate(opened)


def test_names_are_text(gallery):
    odd = ["Zoe\u0308", "李 雷", "x'; DROP TABLE people; --", "n" * 200]
    add(gallery, *map(made_up, odd))
    with gallery.read() as records:
        assert all(records.find(name) for name in ["Zo\u00eb", *odd])
        for bad in ("", " ", "n" * 201, "a\nb", "\udcff"):
            with pytest.raises(InputError):
                records.find(bad)


def test_a_card_has_one_holder_and_a_failed_change_changes_nothing(gallery):
    with pytest.raises(InputError, match="belongs to Bob"):
        gallery.set_card("Cy", Card(1, 2))
    with pytest.raises(InputError, match="Dee is not in"):
        gallery.remove(["Bob", "Dee"])
    assert names(gallery.path) == ["Ada Lovelace", "Bob", "Cy"]


def test_removal_and_rotation_leave_no_ciphertext_behind(gallery, tmp_path):
    crowd = [f"person {n}" * (1 + n % 5) for n in range(600)]
    add(gallery, *map(made_up, crowd))
    before = {sealed for (sealed,) in sql(gallery.path, "SELECT sealed FROM records")}
    gallery.remove(random.Random(0).sample(crowd, 400))
    after = {sealed for (sealed,) in sql(gallery.path, "SELECT sealed FROM records")}
    assert len(before - after) == 400

    def traces(blobs):
        content = on_disk(tmp_path)
        return [blob for blob in blobs if blob[:12] in content or blob[-12:] in content]

    assert not traces(before - after)
    admin.rotate(gallery)
    assert not traces(before & after)


def test_a_removed_row_that_is_put_back_is_detected(gallery, tmp_path):
    shutil.copy(gallery.path, old := tmp_path / "old.db")
    gallery.remove(["Bob"])
    copy = (
        "REPLACE INTO records SELECT * FROM o.records; REPLACE INTO people SELECT * FROM o.people"
    )
    sql(gallery.path, f"ATTACH '{old}' AS o; {copy}")
    with pytest.raises(DamageError), gallery.read() as records:
        records.find("Bob")


def test_restore_mends_and_brings_back_nobody_removed(gallery, tmp_path):
    saved = tmp_path / "saved.db"
    assert admin.backup(gallery, saved) == 3
    with pytest.raises(InputError, match="never overwrites"):
        admin.backup(gallery, saved)
    gallery.remove(["Bob"])
    admin.rotate(gallery)
    sql(gallery.path, "UPDATE records SET sealed = x'00' WHERE number = 1")
    assert admin.check(gallery) == {"people": 1, "damaged": 1}
    add(gallery, made_up("Dee"))
    assert restore(saved, gallery.path, None, None) == Restored(1, 1, 1, 0)
    assert names(gallery.path) == ["Ada Lovelace", "Cy", "Dee"]

    gallery.path.write_bytes(b"gone" * 2000)
    with pytest.raises(DamageError, match="Move it aside"):
        restore(saved, gallery.path, None, None)
    gallery.path.unlink()
    assert restore(saved, gallery.path, None, None) == Restored(2, 0, 1, 0)
    with gallery.read() as records:
        assert [person.name for _, person in records.people()] == ["Ada Lovelace", "Cy"]


def test_restore_into_another_gallery_respects_its_removals_and_cards(gallery, tmp_path):
    admin.backup(gallery, saved := tmp_path / "saved.db")
    with Gallery(tmp_path / "new.db", model_id="model", create=True) as new:
        add(new, made_up("Bob"), made_up("Dee", Card(1, 1)))
        new.remove(["Bob"])
        with pytest.raises(DamageError, match="not its key"):
            restore(saved, new.path, None, None)
        result = restore(saved, new.path, None, gallery.key, trust_backup=True)
        assert result == Restored(2, 0, 1, 1, ["Ada Lovelace"])
        cards = {person.name: person.card for person in admin.list_people(new)}
    assert cards == {"Ada Lovelace": None, "Cy": None, "Dee": "1:1"}


def test_an_old_removal_does_not_bar_a_later_enrolment(gallery, tmp_path):
    gallery.remove(["Bob"])
    admin.backup(gallery, without := tmp_path / "without.db")
    add(gallery, made_up("Bob"))
    admin.backup(gallery, again := tmp_path / "again.db")
    restore(without, gallery.path, None, None)
    sql(gallery.path, "UPDATE records SET sealed = x'00' WHERE number = 4")
    assert restore(again, gallery.path, None, None).restored == 1


def test_rotation_shuts_out_the_old_key_and_old_files(gallery, tmp_path):
    shutil.copy(gallery.key, old_key := tmp_path / "old.key")
    shutil.copy(gallery.path, old := tmp_path / "old.db")
    with Gallery(gallery.path) as other:
        assert admin.rotate(other) == 3
    assert admin.check(gallery) == {"people": 3, "damaged": 0}
    with pytest.raises(DamageError, match="not its key"):
        names(gallery.path, old_key)
    with pytest.raises(DamageError, match="retired"):
        names(old, gallery.key)


def test_damaged_rows_can_be_erased(gallery):
    sql(gallery.path, "UPDATE records SET sealed = x'00' WHERE number < 3")
    gallery.remove(["Bob"])
    assert admin.check(gallery, erase_damaged=True) == {"people": 1, "erased": 1}
    assert names(gallery.path) == ["Cy"]


def test_a_broken_log_does_not_block_a_removal(gallery, caplog):
    gallery.path.with_suffix(".db.audit").write_bytes(b"junk" * 2000)
    gallery.remove(["Bob"])
    assert "Bob" not in names(gallery.path)
    assert "not in the audit log" in caplog.text


@pytest.mark.skipif(os.geteuid() != 0, reason="needs root, to act as two users")
def test_roots_commands_leave_the_files_to_their_owner(run_folder):
    os.chown(run_folder, NOBODY, NOBODY)
    with as_user(NOBODY), Gallery(run_folder / "g.db", model_id="m", create=True) as gallery:
        add(gallery, made_up("Ada"))
    with Gallery(gallery.path) as as_root:
        admin.rotate(as_root)
    with as_user(NOBODY), Gallery(gallery.path) as again:
        again.remove(["Ada"])
        assert [event.action for event in admin.read_log(again, 9)] == ["rotate", "remove"]
    with as_user(NOBODY - 1), pytest.raises(InputError, match="user who owns it"):
        Gallery(gallery.path)


def test_the_index_follows_any_changes(gallery):
    rng, index, expected = (
        random.Random(1),
        TemplateIndex("model", 64),
        {"Ada Lovelace", "Bob", "Cy"},
    )
    with Gallery(gallery.path) as other:
        for _ in range(20):
            gone = rng.sample(sorted(expected), rng.randrange(min(4, len(expected) + 1)))
            new = [f"p{rng.randrange(30)}" for _ in range(rng.randrange(5))]
            other.remove(gone)
            add(other, *map(made_up, new))
            expected = expected - set(gone) | set(new)
            with gallery.read() as records:
                templates = index.templates(records)
                found = [records.at(number).name for number in index.numbers]
            assert sorted(found) == sorted(expected)
            assert templates.tolist() == [vector(name).tolist() for name in found]
