"""SQLite files that survive power cuts, and their errors in a user's words."""

import os
import sqlite3
import threading
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from edgebio.errors import CheckError, EdgebioError, InputError, MissingError
from edgebio.files import sync

_BUSY_SECONDS = 10


class DamageError(CheckError):
    """A gallery, its key or its audit log cannot be trusted."""


@contextmanager
def private_draft(path: Path, like: Path | None = None) -> Iterator[Path]:
    """Yield an empty owner-only file that durably replaces `path`. Hold the folder's lock.

    It belongs to the owner of `like`, so that root's commands do not lock the service out.
    The draft's name is fixed, so that kills cannot pile up copies of a secret.
    """
    draft = path.with_name(f".{path.name}.part")
    draft.unlink(missing_ok=True)
    try:
        draft.touch(0o600, exist_ok=False)
        if like and os.geteuid() == 0:
            os.chown(draft, like.stat().st_uid, like.stat().st_gid)
        yield draft
        sync(draft)
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


class Database:
    """One connection, for one thread at a time, that follows its path if the file is replaced."""

    def __init__(self, path: Path, pragmas: str, repair: str, *, watch: bool = False) -> None:
        """With `watch`, a file that is copied over this one counts as replacing it too."""
        self.path = path
        self._watch = watch
        self._pragmas = pragmas
        self._repair = repair
        self._lock = threading.Lock()
        self._connection: sqlite3.Connection | None = None
        self._version = (0, 0)

    @contextmanager
    def transaction(self, *, write: bool = False) -> Iterator[sqlite3.Connection]:
        """All or nothing, and on the disk when the block ends."""
        with self._lock:
            try:
                connection = self._connect()
                connection.execute("BEGIN IMMEDIATE" if write else "BEGIN")
                try:
                    yield connection
                    connection.execute("COMMIT")
                finally:
                    if connection.in_transaction:
                        connection.execute("ROLLBACK")
            # A damaged schema puts stray bytes in SQLite's own message.
            except (sqlite3.Error, UnicodeDecodeError) as error:
                self._disconnect()
                raise self._explain(error) from None

    @contextmanager
    def draft(self, path: Path, like: Path | None = None) -> Iterator[sqlite3.Connection]:
        """Yield a new database that appears at `path` whole; see `private_draft`."""
        try:
            with (
                private_draft(path, like) as draft,
                closing(sqlite3.connect(draft, isolation_level=None)) as connection,
            ):
                connection.executescript("PRAGMA journal_mode=OFF; PRAGMA synchronous=OFF")
                yield connection
        except sqlite3.Error as error:
            raise self._explain(error, path) from None

    def version(self) -> tuple[int, int]:
        """Differs once the file has been replaced."""
        try:
            status = self.path.stat()
        except OSError as error:
            raise self.damaged(str(error.strerror)) from None
        return status.st_ino, status.st_ctime_ns if self._watch else 0

    def damaged(self, cause: str) -> DamageError:
        """The error for a file that cannot be trusted."""
        return DamageError(f"{self.path} is damaged ({cause}). {self._repair}")

    def close(self) -> None:
        with self._lock:
            self._disconnect()

    def _connect(self) -> sqlite3.Connection:
        try:
            version = self.version()
        except DamageError:
            self._disconnect()
            raise
        if self._connection is None or version != self._version:
            self._disconnect()
            self._version = version
            self._connection = sqlite3.connect(
                f"{self.path.absolute().as_uri()}?mode=rw",
                _BUSY_SECONDS,
                isolation_level=None,
                check_same_thread=False,
                uri=True,
            )
            self._connection.executescript(
                f"{self._pragmas}; PRAGMA synchronous=FULL;"
                "PRAGMA secure_delete=ON; PRAGMA trusted_schema=OFF; PRAGMA cell_size_check=ON"
            )
        return self._connection

    def _disconnect(self) -> None:
        if self._connection:
            self._connection.close()
        self._connection = None

    def _explain(self, error: Exception, path: Path | None = None) -> EdgebioError:
        # Python 3.10 does not expose SQLite's error codes.
        text, path = str(error), path or self.path
        if "disk" in text and "malformed" not in text:
            return MissingError(f"{path}: {text}. Free some space and try again")
        if "locked" in text:
            return CheckError(f"{path} is busy in another process. Try again")
        if "readonly" in text or "unable to open" in text:
            return InputError(f"{path}: {text}. Run as the user who owns it and its folder")
        return self.damaged(text)
