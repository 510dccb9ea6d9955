"""The audit log and the lockouts, in a file of their own so that they outlive a damaged gallery.

People appear only by their random serial, which means nothing once they are removed.
"""

import sqlite3
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import NamedTuple

from edgebio.errors import EdgebioError, MissingError
from edgebio.files import locked
from edgebio.gallery.database import Database
from edgebio.progress import log

MAX_EVENTS = 100_000
EVERYONE = b""
"""Stands for a serial in the lockout of `identify`, where nobody is claimed."""

_MAX_DOUBLINGS = 4
_FORGET_SECONDS = 3600
_SCHEMA = """
PRAGMA user_version=1;
CREATE TABLE events (
    number INTEGER PRIMARY KEY, time REAL, action TEXT, serial BLOB, reason TEXT, score REAL
);
CREATE TABLE failures (serial BLOB PRIMARY KEY, count INTEGER, time REAL) WITHOUT ROWID;
CREATE TABLE removed (serial BLOB PRIMARY KEY) WITHOUT ROWID;
"""


class Event(NamedTuple):
    time: float
    action: str
    serial: bytes | None
    reason: str | None = None
    score: float | None = None


class AuditTransaction:
    """One transaction on the log. It excludes other writers, so attempts cannot race a lockout."""

    def __init__(self, connection: sqlite3.Connection) -> None:
        self._connection = connection
        self.now = time.time()

    def add(self, event: Event) -> int:
        """Log an event, and return its number."""
        query = "INSERT INTO events VALUES (NULL, ?, ?, ?, ?, ?)"
        number = self._connection.execute(query, event).lastrowid or 0
        self._connection.execute("DELETE FROM events WHERE number <= ?", (number - MAX_EVENTS,))
        return number

    def amend(self, number: int, reason: str) -> None:
        self._connection.execute("UPDATE events SET reason = ? WHERE number = ?", (reason, number))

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
        self._connection.execute("DELETE FROM failures WHERE serial = ?", (serial,))

    def add_tombstone(self, serial: bytes) -> None:
        """A second note of a removal, for a restore after the gallery itself is lost."""
        self.clear(serial)
        self._connection.execute("INSERT OR IGNORE INTO removed VALUES (?)", (serial,))


class AuditLog:
    """`GALLERY.audit`, made on first use. It keeps the newest `MAX_EVENTS` events."""

    def __init__(self, gallery: Path) -> None:
        self._gallery = gallery
        # A write-ahead log costs each decision one flush to the disk; a journal costs four.
        # Old events are not read again, so caching them would only make the service grow.
        self._database = Database(
            Path(f"{gallery}.audit"),
            "PRAGMA journal_mode=WAL; PRAGMA cache_size=16",
            "Move it aside to start a new log",
        )

    @contextmanager
    def write(self) -> Iterator[AuditTransaction]:
        if not self._database.path.exists():
            self._create()
        with self._database.transaction(write=True) as connection:
            yield AuditTransaction(connection)

    def note(self, action: str, serials: Sequence[bytes | None] = (None,)) -> None:
        """Log a change that is already made, and that a broken log must not undo or hide."""
        try:
            with self.write() as audit:
                for serial in serials:
                    audit.add(Event(audit.now, action, serial))
                    if action == "remove" and serial:
                        audit.add_tombstone(serial)
        except EdgebioError as error:
            log.warning("the change is made, but is not in the audit log: %s", error)

    def events(self, last: int) -> list[Event]:
        """The newest events, oldest first."""
        query = (
            "SELECT time, action, serial, reason, score FROM events ORDER BY number DESC LIMIT ?"
        )
        return [Event(*row) for row in reversed(self._select(query, min(last, MAX_EVENTS)))]

    def tombstones(self) -> list[bytes]:
        return [serial for (serial,) in self._select("SELECT serial FROM removed")]

    def close(self) -> None:
        self._database.close()

    def _select(self, query: str, *values: int) -> list[sqlite3.Row]:
        if not self._database.path.exists():
            return []
        with self._database.transaction() as connection:
            return connection.execute(query, values).fetchall()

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
                    connection.executescript(f"{_SCHEMA} PRAGMA journal_mode=WAL")
        except OSError as error:
            raise MissingError(f"cannot make the audit log {path}: {error.strerror}") from None
