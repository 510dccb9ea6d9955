"""Look after a gallery: list, check, back up, drop a model, rotate its key and read its log."""

import math
from collections import Counter
from dataclasses import dataclass
from datetime import datetime, timezone
from pathlib import Path

from edgebio.errors import InputError
from edgebio.files import locked
from edgebio.gallery.audit import EVERYONE, MAX_EVENTS, LogEntry
from edgebio.gallery.database import DamageError
from edgebio.gallery.keys import Cipher, credential, new_key, read_keys, write_keys
from edgebio.gallery.person import clean_name
from edgebio.gallery.records import Records, lost
from edgebio.gallery.source import ConsentError
from edgebio.gallery.store import CREDENTIAL, Gallery

SHORT_ID = 12
"""The digits of a model id that are shown."""


@dataclass(frozen=True)
class Listed:
    name: str
    card: str | None
    embeddings: int
    enrolled: str
    lacks: list[str]
    """The gallery's models under which they have no template."""


@dataclass(frozen=True)
class Model:
    model: str
    people: int
    lacking: int


@dataclass(frozen=True)
class Logged:
    time: str
    action: str
    subject: str | None
    reason: str | None
    score: float | None
    threshold: float | None
    reader: str | None
    detail: str | None


def list_people(gallery: Gallery) -> list[Listed]:
    with gallery.read() as records:
        people = [
            Listed(
                p.name,
                str(p.card) if p.card else None,
                max((template.embeddings for template in p.templates.values()), default=0),
                _utc(p.enrolled),
                [model[:SHORT_ID] for model in records.header.models if model not in p.templates],
            )
            for _, p in records.people()
        ]
    return sorted(people, key=lambda person: person.name)


def list_models(gallery: Gallery) -> list[Model]:
    with gallery.read() as records:
        counts = Counter(model for _, person in records.people() for model in person.templates)
        return [
            Model(m[:SHORT_ID], counts[m], len(records) - counts[m]) for m in records.header.models
        ]


def drop_model(gallery: Gallery, prefix: str, *, force: bool = False) -> int:
    """Erase the templates of the model whose id starts like this, and count them."""
    with gallery.write() as records:
        models = records.header.models
        if len(found := [model for model in models if prefix and model.startswith(prefix)]) != 1:
            known = ", ".join(model[:SHORT_ID] for model in models)
            raise InputError(f"{prefix!r} is not one of this gallery's models: {known}")
        (model,) = found
        holders = [(len(p.templates), p.name) for _, p in records.people() if model in p.templates]
        if (stranded := [name for count, name in holders if count == 1]) and not force:
            raise ConsentError(
                "shut out", stranded, "with no other template. Enrol them first, or use --force"
            )
        for _, name in holders:
            person = records.named(name)
            templates = {m: t for m, t in person.templates.items() if m != model}
            records.put(person._replace(templates=templates))
        records.header = records.header._replace(models=tuple(m for m in models if m != model))
        records.revoke([records.token(model, "model")])
        records.events.append(LogEntry("drop model", detail=f"model {model[:SHORT_ID]}"))
    return len(holders)


def read_log(
    gallery: Gallery,
    last: int = MAX_EVENTS,
    *,
    since: float = -math.inf,
    until: float = math.inf,
    person: str | None = None,
) -> list[Logged]:
    """The newest events that pass the filters. Nobody who was removed is named."""
    person = person if person is None else clean_name(person)
    events = gallery.audit.events(since, until, MAX_EVENTS if person else last)
    with gallery.read() as records:
        names = records.names({serial for _, e in events for serial in (e.serial, e.other)})
        given = {
            name: name
            for name in {event.name for _, event in events}
            if name and (records.locate(name) or not records.was_revoked(name))
        }
        if person and person not in given:
            records.named(person)
    rows = []
    for when, event in events:
        subject, detail = names.get(event.serial) or given.get(event.name or ""), event.detail
        if event.other:
            detail += f" {names.get(event.other, 'someone since removed')}"
        elif event.reason == "unusable" and not subject:
            # It names their files.
            detail = ""
        if person in (None, subject):
            fields = event.reason, event.score, event.threshold, event.reader, detail or None
            rows.append(Logged(_utc(when), event.action, subject, *fields))
    return rows[-last:]


def unlock(gallery: Gallery, name: str | None) -> None:
    """End one person's lockout, or without a name that of `identify`."""
    with gallery.read() as records:
        serial = EVERYONE if name is None else records.named(name).serial
    with gallery.audit.write() as audit:
        audit.clear(serial)
        audit.add(LogEntry("unlock", serial))


def check(gallery: Gallery, *, erase_damaged: bool = False) -> dict[str, int]:
    """Count the people whose rows are intact, and the rows that are not.

    Rows that are missing or were put back count as one, if no other damage explains them.
    """
    with gallery.write() if erase_damaged else gallery.read() as records:
        require_sound_file(gallery, records)
        damaged = records.damaged(0, -1)
        people = len(records) - len(damaged)
        if not erase_damaged:
            complete = records.is_complete(records.stamps())
            return {"people": people, "damaged": len(damaged) or int(not complete)}
        for record in damaged:
            if isinstance(serial := records.serial_at(record), bytes):
                records.revoke([lost(serial)])
            records.erase(record)
        records.recount()
        records.events.append(LogEntry("erase damaged", detail=f"erased: {len(damaged)}"))
    return {"people": people, "erased": len(damaged)}


def backup(gallery: Gallery, out: Path) -> int:
    """Write a checked, still encrypted copy, and return how many people it holds."""
    out.parent.mkdir(parents=True, exist_ok=True)
    with locked(out.parent), gallery.read() as records:
        if out.exists():
            raise InputError(f"{out} exists, and a backup never overwrites. Choose another name")
        if records.damaged(0, -1):
            check = f"edgebio gallery check --gallery {gallery.path}"
            raise DamageError(f"{gallery.path} has damaged records. Run: {check}")
        people = len(records)
        with gallery.database.draft(out) as copy:
            records.connection.backup(copy)
    gallery.audit.note(LogEntry("backup"))
    return people


def rotate(gallery: Gallery) -> int:
    """Encrypt everything under a new key, and return how many people that was.

    Both keys are active while the gallery changes, so it opens wherever this is cut short.
    """
    if gallery.key == credential(CREDENTIAL):
        raise InputError("a systemd credential is read-only. Name the file behind it: --key")
    path = gallery.key.resolve()
    gallery.refresh()
    with locked(path.parent):
        old, key = read_keys(path), new_key()
        with gallery.write(log_it=False) as records:
            records.reseal(Cipher(key))
            people = len(records)
            write_keys(path, old._replace(active=[*old.active, key]))
        write_keys(path, old.rotated(key, gallery.marks(records.header)))
    # Only now, because making the log takes the lock on a folder that may be the key's.
    with gallery.write() as records:
        records.events.append(LogEntry("rotate"))
    return people


def require_sound_file(gallery: Gallery, records: Records) -> None:
    if records.connection.execute("PRAGMA integrity_check(1)").fetchone()[0] != "ok":
        raise gallery.database.damaged("it fails SQLite's integrity check")


def _utc(seconds: float) -> str:
    return datetime.fromtimestamp(seconds, timezone.utc).strftime("%Y-%m-%dT%H:%M:%SZ")
