"""Make a door's gallery hold what a master holds, decrypting only the people who differ."""

import random
from dataclasses import dataclass, field
from pathlib import Path

from edgebio.errors import InputError
from edgebio.gallery.audit import LogEntry
from edgebio.gallery.header import Clock, latest
from edgebio.gallery.person import Person, new_id
from edgebio.gallery.records import Records, lost
from edgebio.gallery.source import ConsentError, read_source
from edgebio.gallery.store import Gallery, card_event

CHECKED_RECORDS = 10_000
"""How many of the door's unchanged records each sync checks for damage, from a random place."""

_MAX_EVENTS = 1000
"""A larger sync is logged as one event, so that it does not push out the door's own."""


@dataclass
class Synced:
    """Who changed at the door."""

    people: int = 0
    added: list[str] = field(default_factory=list)
    changed: list[str] = field(default_factory=list)
    removed: list[str] = field(default_factory=list)
    held_back: list[str] = field(default_factory=list)
    """The master holds them, their face or their card, and the door knows that to be revoked."""
    damaged: int = 0
    """Damaged records at the door that were replaced or dropped."""


def sync(
    master: Path,
    path: Path,
    key: Path | None = None,
    master_key: Path | None = None,
    *,
    drop_local: bool = False,
    allow_older: bool = False,
    reinstate: bool = False,
) -> Synced:
    """One transaction, which makes the gallery and its key if need be."""
    with (
        Gallery(path, key, lazy=True) as gallery,
        read_source(master, master_key, "--master-key", gallery) as (source, theirs),
    ):
        stamps = theirs.stamps()
        if not theirs.is_complete(stamps):
            raise source.database.damaged(
                "records are missing or were put back. Run edgebio gallery check on the master"
            )
        logged, remembered = gallery.audit.clock(), gallery.audit.tombstones()
        with gallery.write_or_create() as ours:
            older = _follow(ours, theirs, logged)
            if older and not allow_older:
                raise InputError(
                    f"{master} is an older state of the master than {gallery.path} has seen. "
                    "Copy the newest one or, to go back on purpose, use --allow-older"
                )
            change = _Sync(ours, theirs, remembered, reinstate, revoke=not older)
            return change.apply(stamps, drop_local)


def _follow(ours: Records, theirs: Records, logged: Clock) -> bool:
    """Note the master's state as the last one seen, and say whether that goes back."""
    header, clock = ours.header, theirs.header.clock
    known = latest(header.clock, logged)
    if header.id == theirs.header.id:
        # A copy of the master's file becomes a gallery of its own.
        header = header._replace(id=new_id())
    clock.pop(header.id, None)
    ours.rewound = {key: seen for key, seen in clock.items() if seen < known.get(key, 0)}
    ours.header = header._replace(seen=header.seen | clock)
    return bool(ours.rewound)


class _Sync:
    def __init__(
        self,
        ours: Records,
        theirs: Records,
        remembered: dict[bytes, int],
        reinstate: bool,
        revoke: bool,
    ) -> None:
        self._ours, self._theirs = ours, theirs
        self._reinstate, self._revoke = reinstate, revoke
        self._stored, self._removed = ours.tombstones(), theirs.tombstones()
        self._revoked = self._stored.keys() | remembered.keys()
        self._result = Synced()

    def apply(self, stamps: dict[bytes, int], drop_local: bool) -> Synced:
        ours, result, held = self._ours, self._result, self._ours.stamps()
        whole = ours.is_complete(held)
        damaged = self._damaged(list(held.values()))
        held = {stamp: record for stamp, record in held.items() if record not in damaged}
        leaving = sorted(damaged.union(r for stamp, r in held.items() if stamp not in stamps))
        arriving = [(record, stamp) for stamp, record in stamps.items() if stamp not in held]
        # Everyone who differs makes way first, since two people may have swapped cards.
        old: dict[str, Person] = {}
        for record in leaving:
            if not (person := ours.intact(record)):
                result.damaged += 1
            elif self._is_held_back_already(person):
                result.held_back.append(person.name)
                continue
            else:
                old[person.name] = person
            ours.erase(record)
        settled = set(result.held_back)
        for record, stamp in arriving:
            if (wanted := self._theirs.at(record)) and wanted.name not in settled:
                self._take(wanted, stamp, old)
        self._drop(list(old.values()), drop_local)
        ours.absorb({t: made for t, made in self._removed.items() if t not in self._stored})
        models = self._theirs.header.models
        ours.revoke(ours.token(model, "model") for model in set(ours.header.models) - set(models))
        ours.header = ours.header._replace(models=models)
        if not whole:
            ours.recount()
        self._summarise()
        return result

    def _damaged(self, numbers: list[int]) -> set[int]:
        if len(numbers) <= CHECKED_RECORDS:
            return set(self._ours.damaged(0, CHECKED_RECORDS))
        start = random.randrange(0, len(numbers), CHECKED_RECORDS)
        return set(self._ours.damaged(numbers[start], CHECKED_RECORDS))

    def _take(self, wanted: Person, stamp: bytes, old: dict[str, Person]) -> None:
        """Store the master's version of a person, and take the door's own out of `old`."""
        ours, result = self._ours, self._result
        if (revoked := wanted.ids & self._revoked) and self._reinstate:
            ours.reinstate(revoked)
        elif revoked:
            result.held_back.append(wanted.name)
            if not (left := self._held_back(wanted, old.get(wanted.name))):
                return
            wanted, stamp = left, new_id()
        ours.insert(wanted, stamp)
        if not (before := old.pop(wanted.name, None)):
            result.added.append(wanted.name)
            ours.events.append(LogEntry("enroll", wanted.serial, "sync"))
            return
        if self._revoke:
            ours.supersede(before, wanted)
        if before.serial != wanted.serial and before.serial not in self._removed:
            ours.renamed[before.serial] = wanted.serial
        if before.pack() != wanted.pack():
            result.changed.append(wanted.name)
        if before.card != wanted.card:
            event = card_event(wanted.serial, before.card, wanted.card)
            ours.events.append(event._replace(reason="sync"))
        if before.face_id != wanted.face_id:
            ours.events.append(LogEntry("enroll", wanted.serial, "sync", detail="a new face"))

    def _is_held_back_already(self, own: Person) -> bool:
        """So that a timer does not write the same person again and again."""
        wanted = self._theirs.find(own.name)
        if self._reinstate or not wanted or self._revoked.isdisjoint(wanted.ids):
            return False
        left = self._held_back(wanted, own)
        return left is not None and (left.serial, left.pack()) == (own.serial, own.pack())

    def _held_back(self, wanted: Person, own: Person | None) -> Person | None:
        """The master's person, with the door's own face or card in place of a revoked one."""
        left, own = wanted.without(self._revoked), own and own.without(self._removed)
        if not (left and own):
            return left
        if wanted.face_id in self._revoked:
            templates = {m: t for m, t in own.templates.items() if m in self._theirs.header.models}
            left = left._replace(templates=templates, face_id=own.face_id)
        if wanted.card_id in self._revoked and own.card and self._theirs.locate(own.card) is None:
            left = left._replace(card=own.card, card_id=own.card_id)
        return left

    def _drop(self, people: list[Person], drop_local: bool) -> None:
        local = [p for p in people if self._removed.keys().isdisjoint((p.serial, lost(p.serial)))]
        if local and not drop_local:
            raise ConsentError(
                "drop",
                (person.name for person in local),
                "enrolled only at this door. Enrol them on the master, or use --drop-local",
            )
        for person in people:
            # The master may yet restore someone whom it erased as damaged.
            final = person.serial in self._removed or lost(person.serial) not in self._removed
            if self._revoke and final:
                self._ours.supersede(person, None)
            self._result.removed.append(person.name)
            self._ours.events.append(LogEntry("remove", person.serial, "sync"))

    def _summarise(self) -> None:
        ours, result = self._ours, self._result
        result.people = len(ours)
        lists = {what: names for what, names in vars(result).items() if isinstance(names, list)}
        for names in lists.values():
            names.sort()
        if len(ours.events) > _MAX_EVENTS:
            ours.events.clear()
        if result.added or result.changed or result.removed or result.damaged:
            detail = ", ".join(f"{what.replace('_', ' ')}: {len(n)}" for what, n in lists.items())
            ours.events.append(LogEntry("sync", detail=detail))
