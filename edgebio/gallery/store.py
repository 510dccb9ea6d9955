"""The encrypted gallery: a SQLite file, its key file and its audit log."""

import os
import shlex
import sqlite3
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path
from urllib.parse import quote

from edgebio.errors import InputError
from edgebio.files import locked, sync
from edgebio.gallery.audit import AuditLog, LogEntry
from edgebio.gallery.card import Card
from edgebio.gallery.database import DamageError, Database
from edgebio.gallery.header import FORMAT, SECRET_BYTES, Header, context, latest
from edgebio.gallery.keys import Cipher, Keys, credential, new_key, read_keys, write_keys
from edgebio.gallery.migrate import migrate, old_header
from edgebio.gallery.person import clean_name, new_id
from edgebio.gallery.records import SCHEMA, Records
from edgebio.progress import log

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
        lazy: bool = False,
    ) -> None:
        """Unless it may `create`, refuse a `model_id` under which nobody was enrolled.

        A backup is never written to. A `lazy` gallery is not opened yet; see `write_or_create`.
        """
        # A link to the gallery must lead to the same key and the same lockouts.
        self.path = Path(os.path.realpath(path)) if Path(path).is_symlink() else Path(path)
        self.key = key_file(self.path, key)
        self.model_id = model_id
        self.audit = AuditLog(self.path)
        # A rollback journal, as a write-ahead log keeps erased rows and needs free space to open.
        # A change stays in memory up to 80 MB, since writing any of it out keeps readers waiting.
        self.database = Database(
            self.path,
            "PRAGMA journal_mode=TRUNCATE; PRAGMA cache_spill=20000",
            "Copy it again, or use another"
            if is_backup
            else f"Move it aside, then run: edgebio gallery restore BACKUP --gallery {self.path}",
            watch=True,
        )
        self._just_migrated = False
        self._is_backup = is_backup
        self._opened: tuple[bytes, Header] | None = None
        self._refreshed: tuple[int, int] | None = None
        if self.path.is_dir():
            raise InputError(
                f"{self.path} is a folder. Name a file, such as {self.path / 'people.db'}"
            )
        if lazy:
            return
        try:
            if create and not self.path.exists():
                with self.write_or_create() as records:
                    if model_id and not records.header.models:
                        records.add_models([model_id])
            if not self.path.is_file():
                raise InputError(f"{self.path}: no such gallery. Make it with edgebio enroll")
            if not is_backup:
                self.refresh()
            if not create and model_id:
                self.require_model()
        except BaseException:
            self.close()
            raise

    @contextmanager
    def read(self) -> Iterator[Records]:
        with self.database.transaction() as connection:
            if (records := self._current(connection)) is not None:
                yield records
                return
            if self._is_backup:
                with closing(sqlite3.connect("", isolation_level=None)) as copy:
                    connection.backup(copy)
                    copy.execute("BEGIN")
                    yield self._migrated(copy)
                return
        with self.database.transaction(write=True) as connection:
            self._migrated(connection)
        with self.read() as records:
            yield records

    @contextmanager
    def write(self, *, log_it: bool = True) -> Iterator[Records]:
        """All or nothing, and on the disk when the block ends."""
        self.refresh()
        # The log is never used inside a transaction, since a decision locks it first.
        logged = self.audit.clock()
        with self.database.transaction(write=True) as connection:
            records = self._migrated(connection)
            before, changes = records.header, connection.total_changes
            yield records
            if records.header != before or connection.total_changes != changes:
                records.save(records.header.generation + 1)
            behind = logged.get(before.id) != before.generation
            tombstones = records.tombstones() if behind else records.revoked
        if log_it and (behind or records.events or records.header != before):
            self._log(records, tombstones)

    @contextmanager
    def write_or_create(self, secret: bytes | None = None) -> Iterator[Records]:
        """Like `write`. A gallery that does not exist appears whole when the block ends."""
        if not self.path.exists():
            for folder in (self.key.parent, self.path.parent):
                if not folder.exists():
                    folder.mkdir(0o700, parents=True, exist_ok=True)
                    sync(folder.parent)
            with locked(self.key.parent):
                if not self.key.exists():
                    write_keys(self.key, Keys([new_key()], {}))
            cipher = Cipher(read_keys(self.key).active[0])
            header = Header(cipher, secret or os.urandom(SECRET_BYTES), new_id(), 0, (), {})
            with locked(self.path.parent):
                if made := not self.path.exists():
                    with self._draft(header) as records:
                        yield records
                        tombstones = records.tombstones()
            if made:
                self._use(b"", records.header)
                if records.events:
                    self._log(records, tombstones)
                return
        with self.write() as records:
            yield records

    def refresh(self) -> None:
        """If an older copy has taken the file's place, revoke again what was revoked since."""
        if (version := self.database.version()) != self._refreshed:
            logged = self.audit.clock()
            with self.read() as records:
                older = records.header.generation < logged.get(records.header.id, 0)
            if older:
                self._reapply_revocations()
            self._refreshed = version
            if self._just_migrated:
                self._just_migrated = False
                # The log learns the generation, and the tombstones of names.
                with self.write():
                    pass

    def require_model(self) -> None:
        with self.read() as records:
            if self.model_id not in records.header.models and len(records):
                raise InputError(
                    f"{self.path} was enrolled with another model or other preprocessing. "
                    "Use that bundle, or add this one's templates: "
                    f"edgebio enroll BUNDLE DATA --gallery {self.path}"
                )

    def remove(self, names: Sequence[str]) -> int:
        """Erase all of these people, or none if one is unknown, and count them."""
        with self.write() as records:
            for name in dict.fromkeys(map(clean_name, names)):
                records.events.append(LogEntry("remove", records.remove(name)))
        return len(records.events)

    def set_card(self, name: str, card: Card | None) -> None:
        with self.write() as records:
            person = records.named(name)
            records.put(person.with_card(card))
            records.events.append(card_event(person.serial, person.card, card))

    def marks(self, header: Header) -> list[str]:
        """How the key file names this gallery: by its id and by its path."""
        return [header.id.hex(), quote(os.fsencode(self.path.resolve()))]

    def close(self) -> None:
        self.database.close()
        self.audit.close()

    def __enter__(self) -> "Gallery":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _reapply_revocations(self) -> None:
        logged, tombstones = self.audit.clock(), self.audit.tombstones()
        with self.database.transaction(write=True) as connection:
            records = self._migrated(connection)
            header = records.header
            count = records.enforce(tombstones)
            records.header = records.header._replace(seen=latest(header.seen, logged))
            records.save(max(header.generation, logged.get(header.id, 0)) + 1)
            tombstones = records.tombstones()
        detail = f"what was revoked since is revoked again, for {count:,} of its people"
        log.warning("%s was replaced by an older copy: %s", self.path, detail)
        records.events.append(LogEntry("older copy", detail=detail))
        self._log(records, tombstones)

    def _log(self, records: Records, tombstones: dict[bytes, int]) -> None:
        with self.audit.afterwards(), self.audit.write() as audit:
            if records.renamed:
                audit.rename(records.renamed)
            audit.remember(records.header.clock, tombstones)
            audit.forget(records.rewound, records.reinstated)
            for event in records.events:
                audit.add(event)

    @contextmanager
    def _draft(self, header: Header) -> Iterator[Records]:
        # A journal left by a gallery that was moved aside would be played into this one.
        Path(f"{self.path}-journal").unlink(missing_ok=True)
        with self.database.draft(self.path, like=self.key) as connection:
            connection.executescript(
                f"PRAGMA application_id={_APPLICATION_ID}; PRAGMA user_version={FORMAT};"
                f"PRAGMA secure_delete=ON; {';'.join(SCHEMA)}; BEGIN"
            )
            yield (records := Records(connection, header, b"", self.path))
            records.save(records.header.generation + 1)
            connection.execute("COMMIT")

    def _migrated(self, connection: sqlite3.Connection) -> Records:
        """The records of a connection that may be written to."""
        while (records := self._current(connection)) is None:
            migrate(connection, self._unlock(self._sealed_header(connection), 1), self.path)
            self._just_migrated = True
        return records

    def _current(self, connection: sqlite3.Connection) -> Records | None:
        """The records, or None if they must be migrated first."""
        sealed = self._sealed_header(connection)
        if self._opened is None or self._opened[0] != sealed:
            if self._format(connection) == 1:
                return None
            self._use(sealed, self._unlock(sealed, FORMAT))
        assert self._opened is not None
        return Records(connection, self._opened[1], sealed, self.path)

    def _use(self, sealed: bytes, header: Header) -> None:
        self._opened = sealed, header
        self.audit.cipher = Cipher(header.derive(b"audit"))

    def _sealed_header(self, connection: sqlite3.Connection) -> bytes:
        if self._opened is None:
            self._format(connection)
        rows = connection.execute("SELECT sealed FROM header").fetchall()
        if len(rows) != 1:
            raise self.database.damaged("its header is missing")
        return rows[0][0]

    def _format(self, connection: sqlite3.Connection) -> int:
        if connection.execute("PRAGMA application_id").fetchone()[0] != _APPLICATION_ID:
            raise self.database.damaged("it is not an edgebio gallery")
        if (version := connection.execute("PRAGMA user_version").fetchone()[0]) not in (1, FORMAT):
            raise InputError(
                f"{self.path} has gallery format {version} and this edgebio reads up to {FORMAT}. "
                "Upgrade edgebio: git pull && pip install ."
            )
        return version

    def _unlock(self, sealed: bytes, version: int) -> Header:
        keys = read_keys(self.key)
        for key in [*keys.active, *keys.retired]:
            cipher = Cipher(key)
            if (plain := cipher.unseal(sealed, context(version))) is None:
                continue
            header = old_header(cipher, plain) if version == 1 else Header.unpack(cipher, plain)
            identity, place = self.marks(header)
            # A copy with a log of its own is another door, and not this gallery's past.
            marks = [place] if self.audit.exists() else [identity, place]
            if keys.is_retired(key, marks) and not self._is_backup:
                path, old, key_path = (
                    shlex.quote(str(name)) for name in (self.path, f"{self.path}.old", self.key)
                )
                raise DamageError(
                    f"{self.path} is sealed with a retired key, like an old backup. If you trust "
                    f"it, run: mv -i {path} {old} && edgebio gallery restore {old} "
                    f"--gallery {path} --key {key_path} --trust-backup"
                )
            return header
        option = "--backup-key or --master-key" if self._is_backup else "--key"
        raise DamageError(
            f"{self.path} is damaged, or {self.key} is not its key. Name that: {option}"
        )


def card_event(serial: bytes, old: Card | None, new: Card | None) -> LogEntry:
    return LogEntry("set card", serial, detail=f"from {old or 'none'} to {new or 'none'}")
