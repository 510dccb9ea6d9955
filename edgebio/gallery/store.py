"""The encrypted gallery: a SQLite file, its key file and its audit log."""

import os
import shlex
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

from edgebio.errors import InputError
from edgebio.files import locked, sync
from edgebio.gallery.audit import AuditLog
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError, Database
from edgebio.gallery.keys import Cipher, Keys, credential, new_key, read_keys, write_keys
from edgebio.gallery.records import (
    FORMAT,
    HEADER_CONTEXT,
    SCHEMA,
    SECRET_BYTES,
    Header,
    Records,
    clean_name,
)

CREDENTIAL = "gallery.key"
_APPLICATION_ID = int.from_bytes(b"EBIO", "big")


def key_file(gallery: Path, named: str | Path | None) -> Path:
    """The named file, or else a systemd credential, or else `GALLERY.key`."""
    return Path(named or credential(CREDENTIAL) or f"{gallery}.key")


class Gallery:
    """Safe to share between threads and processes. Every transaction sees the newest changes."""

    def __init__(
        self,
        path: str | Path,
        key: str | Path | None = None,
        model_id: str | None = None,
        *,
        create: bool = False,
        is_backup: bool = False,
    ) -> None:
        """With a `model_id`, refuse any other model's templates; `create` needs one."""
        # A link to the gallery must lead to the same key and the same lockouts.
        self.path = Path(os.path.realpath(path)) if Path(path).is_symlink() else Path(path)
        self.key = key_file(self.path, key)
        self.audit = AuditLog(self.path)
        # A rollback journal, as a write-ahead log keeps erased rows and needs free space to open.
        self.database = Database(
            self.path,
            "PRAGMA journal_mode=TRUNCATE",
            "Move it aside, then run: edgebio gallery restore BACKUP",
        )
        self._model_id = model_id
        self._is_backup = is_backup
        self._opened: tuple[bytes, Header] | None = None
        if create and not self.path.exists():
            self._create()
        if not self.path.is_file():
            raise InputError(
                f"{self.path} is a folder. Name a file, such as {self.path / 'people.db'}"
                if self.path.is_dir()
                else f"{self.path}: no such gallery. Make it with edgebio enroll"
            )
        try:
            with self.read():
                pass
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[Records]:
        with self._records(write=False) as records:
            yield records

    @contextmanager
    def write(self) -> Iterator[Records]:
        """All or nothing, and on the disk when the block ends."""
        with self._records(write=True) as records:
            yield records
            # The fresh nonce is how other processes learn of the change.
            records.connection.execute("UPDATE header SET sealed = ?", (records.header.seal(),))

    def remove(self, names: Sequence[str]) -> int:
        """Erase all of these people, or none if one is unknown, and count them."""
        with self.write() as records:
            serials = [records.remove(name) for name in dict.fromkeys(map(clean_name, names))]
        self.audit.note("remove", serials)
        return len(serials)

    def set_card(self, name: str, card: Card | None) -> None:
        with self.write() as records:
            person = records.named(name)
            records.put(person._replace(card=card))
        self.audit.note("set card", [person.serial])

    def close(self) -> None:
        self.database.close()
        self.audit.close()

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    @contextmanager
    def _records(self, *, write: bool) -> Iterator[Records]:
        with self.database.transaction(write=write) as connection:
            if self._opened is None:
                self._check_format(
                    connection.execute("PRAGMA application_id").fetchone()[0],
                    connection.execute("PRAGMA user_version").fetchone()[0],
                )
            rows = connection.execute("SELECT sealed FROM header").fetchall()
            if len(rows) != 1:
                raise self.database.damaged("its header is missing")
            sealed = rows[0][0]
            if self._opened is None or self._opened[0] != sealed:
                self._opened = sealed, self._unlock(sealed)
            yield Records(connection, self._opened[1], sealed)

    def _check_format(self, application: int, version: int) -> None:
        if application != _APPLICATION_ID:
            raise self.database.damaged("it is not an edgebio gallery")
        if version != FORMAT:
            raise InputError(
                f"{self.path} has gallery format {version} and this edgebio reads {FORMAT}. "
                "Upgrade edgebio: git pull && pip install ."
            )

    def _unlock(self, sealed: bytes) -> Header:
        keys = read_keys(self.key)
        for key in keys.active + keys.retired:
            cipher = Cipher(key)
            if (plain := cipher.unseal(sealed, HEADER_CONTEXT)) is None:
                continue
            if key not in keys.active and not self._is_backup:
                raise DamageError(
                    f"{self.path} is sealed with a retired key, like an old backup. "
                    f"Restore from it: edgebio gallery restore {shlex.quote(str(self.path))}"
                )
            header = Header(cipher, plain[:SECRET_BYTES], plain[SECRET_BYTES:].decode())
            if self._model_id not in (None, header.model_id):
                raise InputError(
                    f"{self.path} was enrolled with another model or other preprocessing. "
                    "Use that bundle, or enrol everyone into a new gallery"
                )
            return header
        raise DamageError(f"{self.path} is damaged, or {self.key} is not its key. Name that: --key")

    def _create(self) -> None:
        assert self._model_id is not None
        for folder in (self.key.parent, self.path.parent):
            if not folder.exists():
                folder.mkdir(0o700, parents=True, exist_ok=True)
                sync(folder.parent)
        with locked(self.key.parent):
            if not self.key.exists():
                write_keys(self.key, Keys([new_key()], []))
        cipher = Cipher(read_keys(self.key).active[0])
        header = Header(cipher, os.urandom(SECRET_BYTES), self._model_id)
        with locked(self.path.parent):
            if self.path.exists():
                return
            # A journal left by a gallery that was moved aside would be played into this one.
            Path(f"{self.path}-journal").unlink(missing_ok=True)
            with self.database.draft(self.path, like=self.key) as connection:
                connection.executescript(
                    f"PRAGMA application_id={_APPLICATION_ID}; PRAGMA user_version={FORMAT}"
                )
                connection.executescript(SCHEMA)
                connection.execute("INSERT INTO header VALUES (?)", (header.seal(),))
