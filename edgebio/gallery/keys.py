"""The key file, and the cipher that its keys drive."""

import os
import re
import shlex
from pathlib import Path
from typing import NamedTuple

from cryptography.exceptions import InvalidTag
from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from edgebio.errors import InputError
from edgebio.gallery.database import DamageError, private_draft

_NONCE = 12


class Keys(NamedTuple):
    """A key that a gallery has retired opens its backups, and others that share the key file."""

    active: list[bytes]
    retired: dict[bytes, list[str]]
    """The ids and paths of the galleries that retired each key; none stands for all."""

    def rotated(self, key: bytes, marks: list[str]) -> "Keys":
        """With `key` alone active, once the gallery with these marks has retired the others."""
        older = {k: by and [*dict.fromkeys(by + marks)] for k, by in self.retired.items()}
        return Keys([key], dict.fromkeys(self.active, marks) | older)

    def is_retired(self, key: bytes, marks: list[str]) -> bool:
        by = self.retired.get(key)
        return key not in self.active and (not by or any(mark in by for mark in marks))


class Cipher:
    """AES-256-GCM with a random nonce in front. `context` is authenticated and not stored."""

    def __init__(self, key: bytes) -> None:
        self.key = key
        self._aead = AESGCM(key)

    def seal(self, plain: bytes, context: bytes) -> bytes:
        nonce = os.urandom(_NONCE)
        return nonce + self._aead.encrypt(nonce, plain, context)

    def unseal(self, sealed: bytes, context: bytes) -> bytes | None:
        """The plain bytes, or None if anything was changed, down to its SQLite type."""
        try:
            return self._aead.decrypt(sealed[:_NONCE], sealed[_NONCE:], context)
        except (InvalidTag, TypeError, ValueError):
            return None


def new_key() -> bytes:
    return AESGCM.generate_key(256)


def credential(name: str) -> Path | None:
    """The file that systemd passed to this service under `name`, if it did."""
    folder = os.environ.get("CREDENTIALS_DIRECTORY")
    return Path(folder, name) if folder and Path(folder, name).is_file() else None


def read_secret(path: Path) -> str:
    """A small text file that others must be unable to read or change."""
    if not path.is_file():
        raise InputError(f"{path}: no such key file")
    # systemd grants a credential by an ACL, which shows as group permission.
    if path.stat().st_mode & 0o077 and path != credential(path.name):
        raise InputError(f"{path} is open to other users. Run: chmod 600 {shlex.quote(str(path))}")
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        return file.read(1 << 20)


def read_keys(path: Path) -> Keys:
    """One key a line: `active` or `retired`, 64 hex digits, and who has retired it."""
    keys = Keys([], {})
    pattern = r"^(active|retired) ([0-9a-f]{64})((?: \S+)*)\s*$"
    for state, key, galleries in re.findall(pattern, read_secret(path), re.MULTILINE):
        if state == "active":
            keys.active.append(bytes.fromhex(key))
        else:
            keys.retired[bytes.fromhex(key)] = galleries.split()
    if not keys.active:
        raise DamageError(f"{path} is not a gallery key. Put back your copy of the key file")
    return keys


def write_keys(path: Path, keys: Keys) -> None:
    """Replace the key file in one durable step. Hold its folder's lock."""
    lines = [["active", key.hex()] for key in keys.active]
    lines += (["retired", key.hex(), *galleries] for key, galleries in keys.retired.items())
    with private_draft(path, like=path if path.exists() else None) as draft:
        draft.write_text("".join(" ".join(line) + "\n" for line in lines))
