"""People as sealed rows, and what was revoked, inside one transaction on a gallery."""

import sqlite3
from collections.abc import Iterable, Iterator, Mapping
from itertools import islice
from pathlib import Path
from typing import Any

from edgebio.arrays import Floats
from edgebio.errors import InputError
from edgebio.gallery.audit import LogEntry
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError
from edgebio.gallery.header import Clock, Header
from edgebio.gallery.keys import Cipher
from edgebio.gallery.person import ID_BYTES, Person, clean_name, new_id, unpack_vector

# SQLite leaves stale copies of a row when it rebalances pages, even with secure_delete. So rows of
# `records` are only appended, or overwritten at the same size, neither of which moves a row.
SCHEMA = (
    "CREATE TABLE header (sealed BLOB NOT NULL)",
    "CREATE TABLE records (number INTEGER PRIMARY KEY, sealed BLOB NOT NULL)",
    "CREATE TABLE people (record INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, "
    "card BLOB UNIQUE, serial BLOB NOT NULL, stamp BLOB NOT NULL)",
    "CREATE TABLE erased (sequence INTEGER PRIMARY KEY, record INTEGER, stamp BLOB)",
    "CREATE TABLE removed (token BLOB PRIMARY KEY, generation INTEGER) WITHOUT ROWID",
)

_ROWS = """
SELECT record, name, card, serial, stamp, sealed,
    EXISTS (SELECT 1 FROM removed WHERE token = serial)
FROM people LEFT JOIN records ON number = record
"""


class Records:
    """Reads raise `DamageError` for a row that was edited, swapped, or brought from elsewhere.

    Whatever a change takes from a person leaves two kinds of tombstone. One is its id, which is
    the same in every copy of the gallery and is final. The other is the `token` of the name, card,
    face or model, which can be given out again on purpose.
    """

    def __init__(
        self, connection: sqlite3.Connection, header: Header, revision: bytes, path: Path
    ) -> None:
        self._path = path
        self.connection = connection
        self.header = header
        self.revision = revision
        """Differs after any change to the gallery."""
        self.events: list[LogEntry] = []
        """What to log once the transaction has committed."""
        self.revoked: dict[bytes, int] = {}
        """The tombstones made in this transaction."""
        self.reinstated: set[bytes] = set()
        """The tombstones that a sync has lifted."""
        self.rewound: Clock = {}
        """Each master whose older state a sync has accepted, with the generation of that state."""
        self.renamed: dict[bytes, bytes] = {}
        """The serial that a sync has given a person, by the one that they had here."""
        self._toggled: list[bytes] = []

    def __len__(self) -> int:
        return self.connection.execute("SELECT count(*) FROM people").fetchone()[0]

    def find(self, claim: str | Card) -> Person | None:
        """The person with this name or card. Decrypts one row."""
        column = "card" if isinstance(claim, Card) else "name"
        if not (row := self._row(column, token := self.token(claim))):
            return None
        person = self._person(row)
        # SQLite trusts its index, and may even answer from it, so ask the sealed fields.
        held = person and getattr(person, column)
        if not held or self.token(held) != token:
            raise _damaged(self._path, row[0])
        return person

    def named(self, name: str) -> Person:
        """Like `find`, for a name that must be enrolled."""
        if person := self.find(name):
            return person
        raise _absent(self._path, name)

    def at(self, record: int) -> Person | None:
        if not (row := self._row("record", record)):
            return None
        if person := self._person(row):
            return person
        raise _damaged(self._path, record)

    def intact(self, record: int) -> Person | None:
        """Like `at`, with None for a damaged row."""
        return self._person(row) if (row := self._row("record", record)) else None

    def locate(self, claim: str | Card) -> int | None:
        """The record with this name or card, damaged or not."""
        row = self._row("card" if isinstance(claim, Card) else "name", self.token(claim))
        return row[0] if row else None

    def serial_at(self, record: int) -> bytes:
        """Known even for a damaged row, unless the damage is in this field."""
        return self._row("record", record)[3]

    def stamps(self) -> dict[bytes, int]:
        """Each record by its stamp, which is new at each change and is kept by a sync."""
        return dict(self.connection.execute("SELECT stamp, record FROM people"))

    def is_complete(self, stamps: Iterable[bytes]) -> bool:
        """Whether these are the stamps that the last change left: none lost, none put back."""
        return self.header.toggle(bytes(ID_BYTES), stamps) == self.header.checksum

    def scan(self) -> Iterator[tuple[int, Person | None]]:
        """Each record, with None for one that is damaged."""
        for row in self.connection.execute(_ROWS):
            yield row[0], self._person(row)

    def people(self) -> Iterator[tuple[int, Person]]:
        for record, person in self.scan():
            if person is None:
                raise _damaged(self._path, record)
            yield record, person

    def damaged(self, first: int, count: int) -> list[int]:
        """The damaged ones among `count` records from `first` on."""
        rows = self.connection.execute(f"{_ROWS} WHERE record >= ? LIMIT ?", (first, count))
        return [row[0] for row in rows if self._plain(row) is None]

    def vectors(self, model: str, after: int) -> Iterator[tuple[int, bytes, Floats | None]]:
        """Each later record, its stamp and its template. A changed person gets a new record."""
        for row in self.connection.execute(f"{_ROWS} WHERE record > ?", (after,)):
            if (plain := self._plain(row)) is None:
                raise _damaged(self._path, row[0])
            yield row[0], row[4], unpack_vector(plain, model)

    def some_vectors(self, model: str, count: int) -> list[Floats]:
        """Up to `count` intact templates. Serials are random, so every copy draws the same ones."""
        first = "SELECT record FROM people ORDER BY serial LIMIT ?"
        # The limit bounds the work while few people have a template for a new model.
        records = self.connection.execute(first, (5 * count,)).fetchall()
        plains = (self._plain(self._row("record", record)) for (record,) in records)
        vectors = (unpack_vector(plain, model) for plain in plains if plain is not None)
        return list(islice((vector for vector in vectors if vector is not None), count))

    def erasures(self, after: int) -> list[tuple[int, int, bytes]]:
        """The sequence number, record and stamp of each later erasure."""
        query = "SELECT * FROM erased WHERE sequence > ?"
        return self.connection.execute(query, (after,)).fetchall()

    def names(self, serials: set[bytes | None]) -> dict[bytes | None, str]:
        """The names of those of these people who are enrolled."""
        rows = self.connection.execute("SELECT record, serial FROM people")
        found = (self.intact(record) for record, serial in rows if serial in serials)
        return {person.serial: person.name for person in found if person}

    def put(self, person: Person) -> None:
        """Add a person in place of any with that name, and revoke what that takes from them."""
        if person.card and (holder := self.find(person.card)) and holder.name != person.name:
            raise InputError(f"card {person.card} belongs to {holder.name}. Choose another card")
        if (record := self.locate(person.name)) is not None:
            if old := self.at(record):
                self.supersede(old, person)
            self.erase(record)
        self.insert(person)

    def insert(self, person: Person, stamp: bytes | None = None) -> None:
        """Add a person whose name and card are free."""
        card = self.token(person.card) if person.card else None
        fields = self.token(person.name), card, person.serial, stamp or new_id()
        self.insert_row(self.header.cipher.seal(person.pack(), self._context(*fields)), *fields)
        self.add_models(person.templates)

    def insert_row(
        self, sealed: bytes, name: bytes, card: bytes | None, serial: bytes, stamp: bytes
    ) -> None:
        execute = self.connection.execute
        record = execute("INSERT INTO records VALUES (NULL, ?)", (sealed,)).lastrowid
        execute("INSERT INTO people VALUES (?, ?, ?, ?, ?)", (record, name, card, serial, stamp))
        self._toggled.append(stamp)

    def remove(self, name: str) -> bytes:
        """Erase a person, even from a damaged row, bar their return, and give their serial."""
        if not (row := self._row("name", self.token(name))):
            raise _absent(self._path, name)
        self.revoke(token for token in row[1:4] if token)
        self.erase(row[0])
        return row[3]

    def erase(self, record: int) -> None:
        """Overwrite a row. This alone revokes nothing."""
        execute = self.connection.execute
        (stamp,) = execute("SELECT stamp FROM people WHERE record = ?", (record,)).fetchone()
        execute("UPDATE records SET sealed = zeroblob(length(sealed)) WHERE number = ?", (record,))
        execute("DELETE FROM people WHERE record = ?", (record,))
        execute("INSERT INTO erased VALUES (NULL, ?, ?)", (record, stamp))
        self._toggled.append(stamp)

    def supersede(self, old: Person, new: Person | None) -> None:
        """Revoke whatever `old` has and `new` lacks."""
        tokens = old.ids - (new.ids if new else set())
        if old.card and old.card != (new and new.card):
            tokens.add(self.token(old.card))
        if not new or new.face_id != old.face_id:
            tokens.add(self.token(old.name, "face" if new else "name"))
        self.revoke(tokens)

    def token(self, claim: str | Card, kind: str = "name") -> bytes:
        """A keyed hash of a card or a name, or with `kind` of a name's `face` or of a `model`."""
        text = f"card {claim}" if isinstance(claim, Card) else f"{kind} {clean_name(claim)}"
        return self.header.derive(text.encode())[:ID_BYTES]

    def revoke(self, tokens: Iterable[bytes]) -> None:
        self.absorb(dict.fromkeys(tokens, self.header.generation + 1))

    def absorb(self, tombstones: Mapping[bytes, int]) -> None:
        """Take over tombstones, each with the generation at which it was made."""
        self.connection.executemany("REPLACE INTO removed VALUES (?, ?)", tombstones.items())
        self.revoked.update(tombstones)

    def reinstate(self, tokens: set[bytes]) -> None:
        self.connection.executemany("DELETE FROM removed WHERE token = ?", zip(tokens))
        self.reinstated |= tokens

    def tombstones(self) -> dict[bytes, int]:
        return dict(self.connection.execute("SELECT token, generation FROM removed"))

    def was_revoked(self, claim: str | Card, kind: str = "name") -> bool:
        """Whether this was ever taken from anyone; see `token`."""
        query = "SELECT 1 FROM removed WHERE token = ?"
        return bool(self.connection.execute(query, (self.token(claim, kind),)).fetchone())

    def enforce(self, *others: Mapping[bytes, int]) -> int:
        """Take over other tombstones, apply them all, and count the people who lose something."""
        known = self.tombstones()
        new: dict[bytes, int] = {}
        for other in others:
            new |= {t: made for t, made in other.items() if made > new.get(t, known.get(t, -1))}
        revoked = known.keys() | new.keys()
        stale = [
            (record, person)
            for record, person in self.scan()
            if not revoked.isdisjoint(person.ids if person else [self.serial_at(record)])
        ]
        self.absorb(new)
        for record, person in stale:
            self.erase(record)
            if person and (left := person.without(revoked)):
                self.insert(left)
        return len(stale)

    def add_models(self, models: Iterable[str]) -> None:
        if new := [model for model in models if model not in self.header.models]:
            self.header = self.header._replace(models=(*self.header.models, *new))

    def reseal(self, cipher: Cipher) -> None:
        """Encrypt every row, and at the end of the transaction the header, under another key."""
        for (record,) in self.connection.execute("SELECT record FROM people").fetchall():
            if (plain := self._plain(row := self._row("record", record))) is None:
                raise _damaged(self._path, record)
            sealed = cipher.seal(plain, self._context(*row[1:5]))
            query = "UPDATE records SET sealed = ? WHERE number = ?"
            self.connection.execute(query, (sealed, record))
        self.header = self.header._replace(cipher=cipher)

    def recount(self) -> None:
        """Make the checksum that of the rows as they are, after damage has been dealt with."""
        self._toggled = []
        checksum = self.header.toggle(bytes(ID_BYTES), self.stamps())
        self.header = self.header._replace(checksum=checksum)

    def save(self, generation: int) -> None:
        """End a change. The header's fresh nonce is how other processes learn of it."""
        checksum = self.header.toggle(self.header.checksum, self._toggled)
        self.header = self.header._replace(generation=generation, checksum=checksum)
        self._toggled = []
        query = "REPLACE INTO header (rowid, sealed) VALUES (1, ?)"
        self.connection.execute(query, (self.header.seal(),))

    def _row(self, column: str, value: bytes | int) -> Any:
        return self.connection.execute(f"{_ROWS} WHERE {column} = ?", (value,)).fetchone()

    def _context(self, name: bytes, card: bytes | None, serial: bytes, stamp: bytes) -> bytes:
        card = card or b""
        fields = len(name), name, len(card), card, len(serial), serial, len(stamp), stamp
        return self.header.secret + b"%d:%b%d:%b%d:%b%d:%b" % fields

    def _plain(self, row: tuple[Any, ...]) -> bytes | None:
        try:
            return None if row[6] else self.header.cipher.unseal(row[5], self._context(*row[1:5]))
        except TypeError:
            return None

    def _person(self, row: tuple[Any, ...]) -> Person | None:
        plain = self._plain(row)
        return None if plain is None else Person.unpack(plain, row[3])


def lost(serial: bytes) -> bytes:
    """The tombstone of someone erased as damaged: a sync drops them, a restore brings them back."""
    return b"lost " + serial


def _absent(path: Path, name: str) -> InputError:
    return InputError(
        f"{name} is not in the gallery. See who is: edgebio gallery list --gallery {path}"
    )


def _damaged(path: Path, record: int) -> DamageError:
    return DamageError(
        f"{path} is damaged: record {record} was edited, swapped or copied in. "
        f"Run edgebio gallery restore BACKUP --gallery {path}, "
        f"or edgebio gallery check --erase-damaged --gallery {path}"
    )
