"""Look after a gallery: list, check, back up, restore, rotate its key and read its log."""

from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from edgebio.errors import InputError
from edgebio.files import locked
from edgebio.gallery.audit import EVERYONE, Event
from edgebio.gallery.keys import Cipher, Keys, credential, new_key, read_keys, write_keys
from edgebio.gallery.records import Records
from edgebio.gallery.store import CREDENTIAL, Gallery, key_file


@dataclass(frozen=True)
class Listed:
    name: str
    card: str | None
    embeddings: int
    enrolled: str


@dataclass(frozen=True)
class Logged:
    time: str
    action: str
    subject: str | None
    reason: str | None
    score: float | None


@dataclass
class Restored:
    """What became of each person in a backup."""

    restored: int = 0
    already_enrolled: int = 0
    removed_since: int = 0
    card_taken: int = 0
    """Restored, but without a card that is now someone else's."""


def list_people(gallery: Gallery) -> list[Listed]:
    with gallery.read() as records:
        people = [
            Listed(p.name, str(p.card) if p.card else None, p.embeddings, _utc(p.enrolled))
            for _, p in records.people()
        ]
    return sorted(people, key=lambda person: person.name)


def read_log(gallery: Gallery, last: int) -> list[Logged]:
    """The newest events, with the names of those people who are still enrolled."""
    events = gallery.audit.events(last)
    with gallery.read() as records:
        names: dict[bytes | None, str] = {p.serial: p.name for _, p in records.scan() if p}
    return [Logged(_utc(e.time), e.action, names.get(e.serial), e.reason, e.score) for e in events]


def unlock(gallery: Gallery, name: str | None) -> None:
    """End one person's lockout, or without a name that of `identify`."""
    with gallery.read() as records:
        serial = EVERYONE if name is None else records.named(name).serial
    with gallery.audit.write() as audit:
        audit.clear(serial)
        audit.add(Event(audit.now, "unlock", serial))


def check(gallery: Gallery, *, erase_damaged: bool = False) -> dict[str, int]:
    """Count the people whose rows are intact, and the rows that are not."""
    with gallery.write() if erase_damaged else gallery.read() as records:
        damaged = _damaged_records(gallery, records)
        people = len(records) - len(damaged)
        for record in damaged if erase_damaged else ():
            records.erase(record)
    if erase_damaged:
        gallery.audit.note("erase damaged")
    return {"people": people, "erased" if erase_damaged else "damaged": len(damaged)}


def backup(gallery: Gallery, out: Path) -> int:
    """Write a checked, still encrypted copy, and return how many people it holds."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with locked(out.parent), gallery.read() as records:
        if out.exists():
            raise InputError(f"{out} exists, and a backup never overwrites. Choose another name")
        people = sum(1 for _ in records.people())
        with gallery.database.draft(out) as copy:
            records.connection.backup(copy)
    gallery.audit.note("backup")
    return people


def restore(source: Path, path: Path, key: Path | None, backup_key: Path | None) -> Restored:
    """Bring back those in a backup who are missing or damaged, but nobody who was removed.

    Whatever was enrolled or changed since the backup stays as it is.
    """
    backup_key = backup_key or key_file(path, key)
    if not backup_key.exists():
        raise InputError(f"{backup_key}: no such key file. Name the backup's key: --backup-key")
    if source.exists() and path.exists() and source.samefile(path):
        raise InputError(f"{source} is the gallery itself. Name a backup")
    result = Restored()
    with (
        Gallery(source, backup_key, is_backup=True) as saved,
        saved.read() as old,
        Gallery(path, key, old.header.model_id, create=True) as gallery,
    ):
        tombstones = old.tombstones() + gallery.audit.tombstones()
        with gallery.write() as records:
            for record in _damaged_records(gallery, records):
                records.erase(record)
            # A removal in the backup's history says nothing about who has enrolled here since.
            records.bar([*set(tombstones) - records.in_use()])
            for _, person in old.people():
                if records.find(person.name):
                    result.already_enrolled += 1
                elif records.was_removed(person):
                    result.removed_since += 1
                else:
                    taken = bool(person.card and records.find(person.card))
                    records.put(person._replace(card=None) if taken else person)
                    result.restored += 1
                    result.card_taken += taken
        gallery.audit.note("restore")
    return result


def rotate(gallery: Gallery) -> int:
    """Encrypt everything under a new key, and return how many people that was.

    Both keys are active while the gallery changes, so it opens wherever this is cut short.
    """
    if gallery.key == credential(CREDENTIAL):
        raise InputError("a systemd credential is read-only. Name the file behind it: --key")
    path = gallery.key.resolve()
    with locked(path.parent):
        old, key = read_keys(path), new_key()
        with gallery.write() as records:
            records.reseal(Cipher(key))
            people = len(records)
            write_keys(path, Keys([*old.active, key], old.retired))
        write_keys(path, Keys([key], old.active + old.retired))
    gallery.audit.note("rotate")
    return people


def _damaged_records(gallery: Gallery, records: Records) -> list[int]:
    if records.connection.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
        raise gallery.database.damaged("it fails SQLite's integrity check")
    return [record for record, person in records.scan() if person is None]


def _utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
