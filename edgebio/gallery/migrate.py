"""Turn a gallery of format 1 into format 2, inside the caller's one transaction."""

import sqlite3
import struct
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.gallery.card import Card
from edgebio.gallery.header import FORMAT, SECRET_BYTES, Header
from edgebio.gallery.keys import Cipher
from edgebio.gallery.person import ID_BYTES, Person, Template, new_id
from edgebio.gallery.records import SCHEMA, Records

_TABLES = "header", "records", "people", "removed"
_ROWS = """
SELECT name, card, serial, sealed, EXISTS (SELECT 1 FROM old_removed WHERE token = serial)
FROM old_people LEFT JOIN old_records ON number = record
"""
_FIELDS = struct.Struct("<qIf?HHH")


def old_header(cipher: Cipher, plain: bytes) -> Header:
    """Format 1's header: the secret, and then the one model's id."""
    header = Header(cipher, plain[:SECRET_BYTES], b"", 0, (plain[SECRET_BYTES:].decode(),), {})
    return header._replace(id=header.derive(b"id")[:ID_BYTES])


def origin(header: Header) -> bytes:
    """A clock's entry for a migration in this state. What was revoked before it is not known."""
    return header.id + b"@%d" % header.generation


def migrate(connection: sqlite3.Connection, header: Header, path: Path) -> None:
    """Ids and stamps follow from the contents, so a gallery and its backups agree on them."""
    execute = connection.execute
    for table in _TABLES:
        execute(f"ALTER TABLE {table} RENAME TO old_{table}")
    for statement in SCHEMA:
        execute(statement)
    records = Records(connection, header, b"", path)
    for row in execute(_ROWS):
        if found := _unseal(header, row):
            records.insert(*found)
        else:
            # Still damaged, and still there for a restore to mend.
            records.insert_row(b"", row[0], row[1], row[2], new_id())
    execute("INSERT INTO removed SELECT token, 0 FROM old_removed")
    # Each change appended a record, erased one, or did both.
    (appended,) = execute("SELECT count(*) FROM old_records").fetchone()
    header = header._replace(generation=2 * appended - len(records))
    records.header = header._replace(seen={origin(header): 0})
    records.save(header.generation)
    for table in _TABLES:
        execute(f"DROP TABLE old_{table}")
    execute(f"PRAGMA user_version={FORMAT}")


def _unseal(header: Header, row: tuple[Any, ...]) -> tuple[Person, bytes] | None:
    """A person and their stamp."""
    name, card, serial, sealed, removed = row
    (model,) = header.models
    try:
        fields = header.secret, model.encode(), name, card or b"", serial
        plain = header.cipher.unseal(sealed, b"".join(b"%d:%b" % (len(f), f) for f in fields))
    except TypeError:
        return None
    if plain is None or removed:
        return None
    enrolled, embeddings, weight, has_card, facility, number, size = _FIELDS.unpack_from(plain)
    end = _FIELDS.size + size

    def derived(label: bytes, content: bytes) -> bytes:
        return header.derive(label + serial + content)[:ID_BYTES]

    person = Person(
        plain[_FIELDS.size : end].decode(),
        Card(facility, number) if has_card else None,
        serial,
        enrolled,
        {model: Template(embeddings, weight, np.frombuffer(plain, "<f4", offset=end))},
        derived(b"face id", plain[end:]),
        derived(b"card id", card) if has_card else b"",
        migrated=True,
    )
    return person, derived(b"stamp", plain)
