"""The audit log and the lockouts, in a file of their own so that they outlive a damaged gallery.

People appear only by their random serial, which means nothing once they are removed. Whatever
could hold a name or a card is sealed. The file also keeps a second copy of the tombstones and,
sealed and for a short while, the faces that `identify` refused.
"""

import math
import os
import sqlite3
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any, NamedTuple

import msgspec

from edgebio.errors import EdgebioError, InputError, MissingError
from edgebio.files import locked
from edgebio.gallery.database import Database
from edgebio.gallery.header import Clock
from edgebio.gallery.keys import Cipher
from edgebio.progress import log

MAX_EVENTS = 100_000
EVERYONE = b""
"""Stands for a serial where nobody is claimed. Clearing it ends every lockout of `identify`."""

_MAX_DOUBLINGS = 4
_FORGET_SECONDS = 3600
_MAX_DETAIL = 500
_MAX_REFUSED_FACES = 256
_CONTEXT = b"edgebio event"
_FORMAT_1 = """
CREATE TABLE events (
    number INTEGER PRIMARY KEY, time REAL, action TEXT, serial BLOB, reason TEXT, score REAL
);
CREATE TABLE failures (serial BLOB PRIMARY KEY, count INTEGER, time REAL) WITHOUT ROWID;
CREATE TABLE removed (serial BLOB PRIMARY KEY) WITHOUT ROWID;
"""
_FORMAT_2 = """
ALTER TABLE events ADD COLUMN threshold REAL;
ALTER TABLE events ADD COLUMN reader TEXT;
ALTER TABLE events ADD COLUMN sealed BLOB;
ALTER TABLE events ADD COLUMN format INTEGER DEFAULT 1;
ALTER TABLE removed ADD COLUMN generation INTEGER DEFAULT 0;
CREATE TABLE clock (gallery BLOB PRIMARY KEY, generation INTEGER) WITHOUT ROWID;
CREATE TABLE refused_faces (serial BLOB PRIMARY KEY, sealed BLOB);
PRAGMA user_version=2;
"""


class LogEntry(NamedTuple):
    """The fields from `detail` on are sealed."""

    action: str
    serial: bytes | None = None
    reason: str | None = None
    score: float | None = None
    threshold: float | None = None
    reader: str | None = None
    detail: str = ""
    name: str | None = None
    """The name that was given, of someone who has no serial."""
    other: bytes | None = None
    """The serial of a second person, whose name ends the detail."""


class AuditTransaction:
    """One transaction on the log. It excludes other writers, so attempts cannot race a lockout."""

    def __init__(self, connection: sqlite3.Connection, cipher: Cipher | None) -> None:
        self._connection = connection
        self._cipher = cipher
        self.now = time.time()

    def add(self, event: LogEntry) -> int:
        """Log an event, and return its number."""
        query = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?, 2)"
        values = self.now, *event[:6], self._seal(event)
        number = self._connection.execute(query, values).lastrowid or 0
        self._connection.execute("DELETE FROM events WHERE number <= ?", (number - MAX_EVENTS,))
        return number

    def amend(self, number: int, event: LogEntry) -> None:
        """Give an event another reason and detail."""
        query = "UPDATE events SET reason = ?, sealed = ? WHERE number = ?"
        self._connection.execute(query, (event.reason, self._seal(event), number))

    def wait(self, serial: bytes, attempts: int, lockout_seconds: float) -> float:
        """Seconds until the next attempt is allowed."""
        query = "SELECT count, time FROM failures WHERE serial = ?"
        count, last = self._connection.execute(query, (serial,)).fetchone() or (0, self.now)
        if last > self.now:
            # A board with no clock battery wakes in the past; that must not lock for years.
            query = "UPDATE failures SET time = ? WHERE serial = ?"
            self._connection.execute(query, (last := self.now, serial))
        doublings = min(count - attempts, _MAX_DOUBLINGS)
        end = last + (lockout_seconds * 2**doublings if doublings >= 0 else 0)
        if self.now > end + _FORGET_SECONDS:
            self.clear(serial)
        return max(0.0, end - self.now)

    def fail(self, serial: bytes) -> None:
        self._connection.execute(
            "INSERT INTO failures VALUES (?, 1, ?) "
            "ON CONFLICT (serial) DO UPDATE SET count = count + 1, time = excluded.time",
            (serial, self.now),
        )

    def clear(self, serial: bytes) -> None:
        if serial == EVERYONE:
            self._keep_refused_faces(0)
        self._connection.execute("DELETE FROM failures WHERE serial = ?", (serial,))
        self._connection.execute("DELETE FROM refused_faces WHERE serial = ?", (serial,))

    def refused_faces(self, model: str, lockout_seconds: float) -> dict[bytes, bytes]:
        """This model's embeddings of them, by the serials under which their failures count."""
        assert self._cipher
        longest = lockout_seconds * 2**_MAX_DOUBLINGS + _FORGET_SECONDS
        self._keep_refused_faces(_MAX_REFUSED_FACES, self.now - longest)
        rows = self._connection.execute("SELECT serial, sealed FROM refused_faces").fetchall()
        faces = {s: self._cipher.unseal(sealed, s + model.encode()) for s, sealed in rows}
        return {serial: face for serial, face in faces.items() if face}

    def put_refused_face(self, serial: bytes | None, model: str, embedding: bytes) -> bytes:
        """Return the serial under which its failures count. A new face gets a new one."""
        assert self._cipher
        serial = serial or os.urandom(16)
        sealed = self._cipher.seal(embedding, serial + model.encode())
        self._connection.execute("REPLACE INTO refused_faces VALUES (?, ?)", (serial, sealed))
        return serial

    def remember(self, clock: Clock, tombstones: Mapping[bytes, int]) -> None:
        """Keep a gallery's revocations, for when it is lost or an older copy takes its place."""
        for table, key, rows in (("removed", "serial", tombstones), ("clock", "gallery", clock)):
            self._connection.executemany(
                f"INSERT INTO {table} VALUES (?, ?) ON CONFLICT ({key}) "
                "DO UPDATE SET generation = max(generation, excluded.generation)",
                rows.items(),
            )
        self._connection.executemany("DELETE FROM failures WHERE serial = ?", zip(tombstones))
        if tombstones:
            # One of them may be the face of someone who is being erased.
            self._keep_refused_faces(0)

    def forget(self, clock: Clock, tokens: Iterable[bytes]) -> None:
        """Turn the clock back to this, and drop these tombstones."""
        self._connection.executemany("REPLACE INTO clock VALUES (?, ?)", clock.items())
        self._connection.executemany("DELETE FROM removed WHERE serial = ?", zip(tokens))

    def rename(self, serials: Mapping[bytes, bytes]) -> None:
        """Move people's events and lockouts to their new serials."""
        self._connection.create_function("renamed", 1, serials.get)
        for table in ("events", "failures"):
            self._connection.execute(
                f"UPDATE OR REPLACE {table} SET serial = renamed(serial) "
                "WHERE renamed(serial) NOT NULL"
            )

    def _keep_refused_faces(self, newest: int, since: float = -math.inf) -> None:
        query = (
            "SELECT serial, time FROM refused_faces LEFT JOIN failures USING (serial) "
            "ORDER BY time DESC"
        )
        for rank, (serial, last) in enumerate(self._connection.execute(query).fetchall()):
            if rank >= newest or last is None or last < since:
                self.clear(serial)

    def _seal(self, event: LogEntry) -> bytes | None:
        if not (self._cipher and any(event[6:])):
            return None
        # A file's name may not be UTF-8.
        detail = event.detail[:_MAX_DETAIL].encode(errors="backslashreplace").decode()
        return self._cipher.seal(msgspec.msgpack.encode((detail, *event[7:])), _CONTEXT)


class AuditLog:
    """`GALLERY.audit`, made on first use. It keeps the newest `MAX_EVENTS` events."""

    def __init__(self, gallery: Path) -> None:
        self.cipher: Cipher | None = None
        """Seals the details. The gallery sets it."""
        self._gallery = gallery
        # A write-ahead log costs each decision one flush to the disk; a journal costs four.
        # Old events are not read again, so caching them would only make the service grow.
        self._database = Database(
            Path(f"{gallery}.audit"),
            "PRAGMA journal_mode=WAL; PRAGMA cache_size=16",
            "Move it aside to start a new log",
        )

    def exists(self) -> bool:
        return self._database.path.exists()

    @contextmanager
    def write(self) -> Iterator[AuditTransaction]:
        if not self.exists():
            self._create()
        with self._database.transaction(write=True) as connection:
            if (version := _version(connection)) == 1:
                for statement in _FORMAT_2.split(";"):
                    connection.execute(statement)
            elif version != 2:
                raise InputError(f"{self._database.path} has format {version}. Upgrade edgebio")
            yield AuditTransaction(connection, self.cipher)

    @contextmanager
    def afterwards(self) -> Iterator[None]:
        """For logging a change that is already made, which a broken log must not undo or hide."""
        try:
            yield
        except EdgebioError as error:
            log.warning("the change is made, but is not in the audit log: %s", error)

    def note(self, *events: LogEntry) -> None:
        with self.afterwards(), self.write() as audit:
            for event in events:
                audit.add(event)

    def events(
        self, since: float = -math.inf, until: float = math.inf, last: int = MAX_EVENTS
    ) -> list[tuple[float, LogEntry]]:
        """The newest events of a period with their times, oldest first."""
        query = (
            "SELECT time, action, serial, reason, score, threshold, reader, sealed FROM events "
            "WHERE time >= ? AND time < ? ORDER BY number DESC LIMIT ?"
        )
        events = []
        for when, *fields, sealed in self._select(query, since, until, min(last, MAX_EVENTS)):
            plain = sealed and self.cipher and self.cipher.unseal(sealed, _CONTEXT)
            events.append(
                (when, LogEntry(*fields, *msgspec.msgpack.decode(plain) if plain else ()))
            )
        return events[::-1]

    def clock(self) -> Clock:
        """How far the copy of the tombstones reaches. A broken log vouches for nothing."""
        with suppress(EdgebioError):
            return dict(self._select("SELECT gallery, generation FROM clock"))
        return {}

    def tombstones(self) -> dict[bytes, int]:
        with suppress(EdgebioError):
            return dict(self._select("SELECT serial, generation FROM removed"))
        return {}

    def unchanged_in_format_1(self) -> dict[bytes, float]:
        """When each person was enrolled whose face and card format 1 logged no other change to."""
        query = (
            "SELECT serial, time FROM events WHERE format = 1 AND action IN ('enroll', 'set card') "
            "GROUP BY serial HAVING count(*) = 1 AND action = 'enroll'"
        )
        with suppress(EdgebioError):
            return dict(self._select(query))
        return {}

    def close(self) -> None:
        self._database.close()

    def _select(self, query: str, *values: float) -> list[Any]:
        if not self.exists():
            return []
        with self._database.transaction() as connection:
            if _version(connection) == 2:
                return connection.execute(query, values).fetchall()
        with self.write():
            pass
        return self._select(query, *values)

    def _create(self) -> None:
        path = self._database.path
        try:
            with locked(path.parent):
                if path.exists():
                    return
                self._database.close()
                for suffix in ("-wal", "-shm"):
                    Path(f"{path}{suffix}").unlink(missing_ok=True)
                like = self._gallery if self._gallery.exists() else None
                with self._database.draft(path, like) as connection:
                    connection.executescript(f"{_FORMAT_1} {_FORMAT_2} PRAGMA journal_mode=WAL")
        except OSError as error:
            raise MissingError(f"cannot make the audit log {path}: {error.strerror}") from None


def _version(connection: sqlite3.Connection) -> int:
    return connection.execute("PRAGMA user_version").fetchone()[0]
