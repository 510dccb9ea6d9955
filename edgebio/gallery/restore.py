"""Mend a gallery from a backup, and bring back nothing that was revoked since."""

from dataclasses import dataclass, field
from pathlib import Path

from edgebio.gallery.admin import require_sound_file
from edgebio.gallery.audit import LogEntry
from edgebio.gallery.header import latest
from edgebio.gallery.migrate import origin
from edgebio.gallery.person import Person
from edgebio.gallery.records import Records
from edgebio.gallery.source import ConsentError, read_source
from edgebio.gallery.store import Gallery

_LOGGING_SECONDS = 60
"""The longest that format 1 may have taken to log an enrolment."""


@dataclass
class Restored:
    """What became of each person in a backup."""

    restored: int = 0
    already_enrolled: int = 0
    removed_since: int = 0
    card_taken: int = 0
    """Restored, but without a card that is now someone else's."""
    without_card: list[str] = field(default_factory=list)
    """Restored, but without a card that was revoked or is taken."""
    without_face: list[str] = field(default_factory=list)
    """Restored, but with no template left: they must enrol again."""
    revoked: int = 0
    """People in the gallery who lost something that the backup or the log knows to be revoked."""
    still_damaged: int = 0
    """Damaged records that the backup could not mend. They stay."""


def restore(
    source: Path,
    path: Path,
    key: Path | None = None,
    backup_key: Path | None = None,
    *,
    trust_backup: bool = False,
) -> Restored:
    """Bring back those in a backup who are missing or damaged. Later changes stay.

    If neither the gallery nor its log has followed the backup's gallery since it was made, what
    was revoked cannot be known, and adding anyone needs `trust_backup`.
    """
    with (
        Gallery(path, key, lazy=True) as gallery,
        read_source(source, backup_key, "--backup-key", gallery) as (_, old),
    ):
        logged, tombstones = gallery.audit.clock(), gallery.audit.tombstones()
        # Format 1 kept no tombstones of faces and cards, but its log can vouch for a person.
        is_old = origin(old.header) in old.header.seen
        unchanged = gallery.audit.unchanged_in_format_1() if is_old else {}
        # With the old secret, a new file can read the log's details and its tombstones of names.
        with gallery.write_or_create(old.header.secret) as records:
            require_sound_file(gallery, records)
            known = latest(records.header.clock, logged)
            followed = all(known.get(key, -1) >= seen for key, seen in old.header.clock.items())
            records.header = records.header._replace(
                # Above both, so that later tombstones count as later than theirs.
                generation=max(old.header.generation, *known.values()),
                seen=latest(known, old.header.clock if trust_backup else {}),
            )
            revoked = records.enforce(tombstones, {} if followed else old.tombstones())
            result, added = _merge(records, old)
            result.revoked = revoked
            doubtful = [
                name
                for serial, (name, enrolled) in added.items()
                if not 0 <= unchanged.get(serial, -1) - enrolled <= _LOGGING_SECONDS
            ]
            if doubtful and not (followed or trust_backup):
                raise ConsentError(
                    "add",
                    doubtful,
                    "and nothing here tells whether they, their faces or their cards were revoked "
                    "after the backup. Check them, then use --trust-backup",
                )
            if not result.still_damaged:
                records.recount()
            records.events.append(LogEntry("restore", detail=f"restored: {result.restored}"))
    return result


def _merge(records: Records, old: Records) -> tuple[Restored, dict[bytes, tuple[str, int]]]:
    """Also gives the name and enrolment time of each person added, by serial."""
    result, added = Restored(), {}
    ours, theirs = records.tombstones(), old.tombstones()
    # What was revoked and then given out again, all before the backup, is the backup's to restore.
    since = {token for token, generation in ours.items() if generation > theirs.get(token, -1)}
    models = [model for model in old.header.models if records.token(model, "model") not in since]
    records.add_models(models)
    damaged = set(records.damaged(0, -1))
    by_serial = {records.serial_at(record): record for record in damaged}
    for _, saved in old.people():
        record = records.locate(saved.name)
        if record is not None and record not in damaged:
            result.already_enrolled += 1
            continue
        person = saved.without(ours)
        if person and saved.serial not in by_serial:
            person = _without_tokens(records, person, since)
        if not person:
            result.removed_since += 1
            continue
        for mended in damaged & {record, by_serial.get(saved.serial)}:
            records.erase(mended)
            damaged.remove(mended)
        if saved.card and records.locate(saved.card) is not None:
            person = person.with_card(None)
            result.card_taken += 1
        templates = {m: t for m, t in person.templates.items() if m in records.header.models}
        records.insert(person._replace(templates=templates))
        added[person.serial] = person.name, person.enrolled
        if person.card != saved.card:
            result.without_card.append(person.name)
        if not templates:
            result.without_face.append(person.name)
    result.restored, result.still_damaged = len(added), len(damaged)
    return result, added


def _without_tokens(records: Records, person: Person, revoked: set[bytes]) -> Person | None:
    """A name, face or card may have been revoked under another enrolment, which had other ids."""
    if not revoked:
        return person
    if records.token(person.name) in revoked:
        return None
    if records.token(person.name, "face") in revoked:
        person = person.without_face()
    return (
        person.with_card(None) if person.card and records.token(person.card) in revoked else person
    )
