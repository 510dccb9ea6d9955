"""People as sealed rows, inside one transaction on a gallery."""

import hmac
import sqlite3
import struct
import unicodedata
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from edgebio.arrays import Floats
from edgebio.errors import InputError
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError
from edgebio.gallery.keys import Cipher
from edgebio.limits import MAX_NAME_LENGTH

FORMAT = 1

# SQLite leaves stale copies of a row when it rebalances pages, even with secure_delete. So rows of
# `records` are only appended, or overwritten at the same size, neither of which moves a row.
SCHEMA = """
CREATE TABLE header (sealed BLOB NOT NULL);
CREATE TABLE records (number INTEGER PRIMARY KEY, sealed BLOB NOT NULL);
CREATE TABLE people (
    record INTEGER PRIMARY KEY, name BLOB NOT NULL UNIQUE, card BLOB UNIQUE, serial BLOB NOT NULL
);
CREATE TABLE removed (token BLOB PRIMARY KEY) WITHOUT ROWID;
"""
HEADER_CONTEXT = b"edgebio gallery %d" % FORMAT
SECRET_BYTES = 32

_ROWS = """
SELECT record, name, card, serial, sealed, EXISTS (SELECT 1 FROM removed WHERE token = serial)
FROM people LEFT JOIN records ON number = record
"""
_FIELDS = struct.Struct("<qIf?HHH")


class Person(NamedTuple):
    """One enrolled person."""

    name: str
    card: Card | None
    serial: bytes
    """Random, and the same from enrolment to removal: all that the audit log knows of them."""
    enrolled: int
    """Seconds since 1970."""
    embeddings: int
    weight: float
    """The length of the sum of the embeddings, so that more can be added to the mean."""
    template: Floats

    def __repr__(self) -> str:
        return f"Person({self.name!r})"


class Header(NamedTuple):
    """What a gallery's one header row holds, and the key that opened it."""

    cipher: Cipher
    secret: bytes
    """Keys the hashes by which names and cards are found, and ties each row to this gallery."""
    model_id: str

    def seal(self) -> bytes:
        return self.cipher.seal(self.secret + self.model_id.encode(), HEADER_CONTEXT)


def clean_name(name: str) -> str:
    """The one spelling under which a name is stored and found."""
    if len(name) <= 4 * MAX_NAME_LENGTH:
        name = unicodedata.normalize("NFC", name).strip()
    if not 0 < len(name) <= MAX_NAME_LENGTH:
        raise InputError(f"a name has 1 to {MAX_NAME_LENGTH} characters")
    if any(unicodedata.category(character) in ("Cc", "Cs") for character in name):
        raise InputError(f"{name!a}: a name is UTF-8 text with no control characters")
    return name


class Records:
    """Reads raise `DamageError` for a row that was edited, swapped, or brought from elsewhere."""

    def __init__(self, connection: sqlite3.Connection, header: Header, revision: bytes) -> None:
        self.connection = connection
        self.header = header
        self.revision = revision
        """Differs after any change to the gallery."""

    def __len__(self) -> int:
        return self.connection.execute("SELECT count(*) FROM people").fetchone()[0]

    def find(self, claim: str | Card) -> Person | None:
        """The person with this name or card. Decrypts one row."""
        return self._one("card" if isinstance(claim, Card) else "name", self._token(claim))

    def named(self, name: str) -> Person:
        """Like `find`, for a name that must be enrolled."""
        if person := self.find(name):
            return person
        raise _absent(name)

    def at(self, record: int) -> Person | None:
        return self._one("record", record)

    def numbers(self, after: int = 0) -> list[int]:
        """The record numbers in use. They only rise: a changed person gets a new one."""
        rows = self.connection.execute("SELECT record FROM people WHERE record > ?", (after,))
        return [record for (record,) in rows]

    def scan(self, first: int = 0) -> Iterator[tuple[int, Person | None]]:
        """Each record from `first` on, with None for one that is damaged."""
        for row in self.connection.execute(f"{_ROWS} WHERE record >= ?", (first,)):
            yield row[0], self._unseal(row)

    def people(self, first: int = 0) -> Iterator[tuple[int, Person]]:
        for record, person in self.scan(first):
            if person is None:
                raise _damaged(record)
            yield record, person

    def put(self, person: Person) -> None:
        """Add a person, in place of any with that name."""
        if person.card and (holder := self.find(person.card)) and holder.name != person.name:
            raise InputError(f"card {person.card} belongs to {holder.name}. Choose another card")
        name, card = self._token(person.name), self._token(person.card) if person.card else None
        if row := self._locate(name):
            self.erase(row[0])
        sealed = self._seal(person, self.header.cipher)
        record = self.connection.execute(
            "INSERT INTO records VALUES (NULL, ?)", (sealed,)
        ).lastrowid
        self.connection.execute(
            "INSERT INTO people VALUES (?, ?, ?, ?)", (record, name, card, person.serial)
        )
        self.connection.execute("DELETE FROM removed WHERE token = ?", (name,))

    def remove(self, name: str) -> bytes:
        """Erase a person, even from a damaged row, bar their return, and give their serial."""
        token = self._token(name)
        if not (row := self._locate(token)):
            raise _absent(name)
        self.erase(row[0])
        self.bar([token, row[1]])
        return row[1]

    def erase(self, record: int) -> None:
        self.connection.execute(
            "UPDATE records SET sealed = zeroblob(length(sealed)) WHERE number = ?", (record,)
        )
        self.connection.execute("DELETE FROM people WHERE record = ?", (record,))

    def bar(self, tokens: list[bytes]) -> None:
        """Keep people with these serials or name hashes from being restored."""
        self.connection.executemany("INSERT OR IGNORE INTO removed VALUES (?)", zip(tokens))

    def in_use(self) -> set[bytes]:
        """The serials and name hashes of those enrolled."""
        return {
            t for row in self.connection.execute("SELECT name, serial FROM people") for t in row
        }

    def tombstones(self) -> list[bytes]:
        return [token for (token,) in self.connection.execute("SELECT token FROM removed")]

    def was_removed(self, person: Person) -> bool:
        query = "SELECT 1 FROM removed WHERE token IN (?, ?)"
        tokens = person.serial, self._token(person.name)
        return bool(self.connection.execute(query, tokens).fetchone())

    def reseal(self, cipher: Cipher) -> None:
        """Encrypt every row, and at the end of the transaction the header, under another key."""
        for record in self.numbers():
            if person := self.at(record):
                sealed = self._seal(person, cipher)
                self.connection.execute(
                    "UPDATE records SET sealed = ? WHERE number = ?", (sealed, record)
                )
        self.header = self.header._replace(cipher=cipher)

    def _token(self, claim: str | Card) -> bytes:
        text = f"card {claim}" if isinstance(claim, Card) else f"name {clean_name(claim)}"
        return hmac.digest(self.header.secret, text.encode(), "sha256")[:16]

    def _locate(self, name: bytes) -> tuple[int, bytes] | None:
        query = "SELECT record, serial FROM people WHERE name = ?"
        return self.connection.execute(query, (name,)).fetchone()

    def _one(self, column: str, value: bytes | int) -> Person | None:
        row = self.connection.execute(f"{_ROWS} WHERE {column} = ?", (value,)).fetchone()
        if row is None:
            return None
        person = self._unseal(row)
        # SQLite trusts its index, and may even answer from it, so ask the sealed fields.
        claim = person and {"name": person.name, "card": person.card}.get(column)
        if person is None or (column != "record" and (not claim or self._token(claim) != value)):
            raise _damaged(row[0])
        return person

    def _context(self, name: bytes, card: bytes | None, serial: bytes) -> bytes:
        fields = (self.header.secret, self.header.model_id.encode(), name, card or b"", serial)
        return b"".join(b"%d:%b" % (len(field), field) for field in fields)

    def _seal(self, person: Person, cipher: Cipher) -> bytes:
        name, card = person.name.encode(), person.card
        numbers = (True, card.facility, card.number) if card else (False, 0, 0)
        fields = _FIELDS.pack(
            person.enrolled, person.embeddings, person.weight, *numbers, len(name)
        )
        context = self._context(
            self._token(person.name), self._token(card) if card else None, person.serial
        )
        return cipher.seal(fields + name + person.template.astype("<f4").tobytes(), context)

    def _unseal(self, row: tuple[Any, ...]) -> Person | None:
        _, name, card, serial, sealed, removed = row
        try:
            plain = self.header.cipher.unseal(sealed, self._context(name, card, serial))
        except TypeError:
            return None
        if plain is None or removed:
            return None
        enrolled, embeddings, weight, has_card, facility, number, size = _FIELDS.unpack_from(plain)
        end = _FIELDS.size + size
        return Person(
            plain[_FIELDS.size : end].decode(),
            Card(facility, number) if has_card else None,
            serial,
            enrolled,
            embeddings,
            weight,
            np.frombuffer(plain, "<f4", offset=end),
        )


def _absent(name: str) -> InputError:
    return InputError(f"{name} is not in the gallery. See who is: edgebio gallery list")


def _damaged(record: int) -> DamageError:
    return DamageError(
        f"the gallery is damaged: record {record} was edited, swapped or copied in. "
        "Run edgebio gallery restore, or edgebio gallery check --erase-damaged"
    )
