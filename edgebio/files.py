"""Files and folders that a kill, a power cut or a full disk leaves whole."""

import ctypes
import errno
import fcntl
import hashlib
import mmap
import os
import shutil
from collections.abc import Collection, Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from edgebio.errors import InputError
from edgebio.limits import MAX_TEXT_BYTES

_DESKTOP_FILES = {".ds_store", "thumbs.db", "desktop.ini", "__macosx", "@eadir"}
_AT_FDCWD = -100
_RENAME_EXCHANGE = 2


def is_litter(path: Path) -> bool:
    """Whether this is hidden, or something that a desktop or an archiver leaves lying about."""
    return path.name.startswith(".") or path.name.lower() in _DESKTOP_FILES


def sha256(path: Path) -> str:
    """The hex digest of a file of any size."""
    if not path.stat().st_size:
        return hashlib.sha256().hexdigest()
    # Mapped, it is one call that copies nothing and lets other threads run throughout.
    with path.open("rb") as file, mmap.mmap(file.fileno(), 0, prot=mmap.PROT_READ) as content:
        return hashlib.sha256(content).hexdigest()


def absence(path: Path) -> str:
    """Why a path that is not a file cannot be read."""
    if path.is_dir():
        return "a folder, where a file is needed"
    return f"a link to {path.readlink()}, which is missing" if path.is_symlink() else "no such file"


def read_small(path: Path) -> bytes:
    """A manifest, recipe or list, unless it is past the limit for those."""
    if not path.is_file():
        raise InputError(f"{path}: {absence(path)}")
    if path.stat().st_size > MAX_TEXT_BYTES:
        raise InputError(f"{path}: larger than the limit of {MAX_TEXT_BYTES // 10**6} MB")
    return path.read_bytes()


def read_text(path: Path) -> str:
    """A text file that a person or a spreadsheet saved."""
    from charset_normalizer import from_bytes

    text = from_bytes(read_small(path), cp_isolation=["utf_8", "utf_16", "cp1252"]).best()
    if text is None:
        raise InputError(f"{path}: not a text file. Save it as UTF-8")
    return str(text)


def cache_folder(name: str) -> Path:
    """A folder in the user's cache, which `EDGEBIO_CACHE` moves."""
    from platformdirs import user_cache_path

    folder = Path(os.environ.get("EDGEBIO_CACHE") or user_cache_path("edgebio")) / name
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    return folder


def sync(path: Path) -> None:
    """Flush a file, or a folder's list of names, to the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def write_atomic(path: Path, content: bytes) -> None:
    """Replace `path` with `content` in one durable step."""
    path.parent.mkdir(parents=True, exist_ok=True)
    draft = path.with_name(f".edgebio-{os.urandom(8).hex()}.part")
    try:
        with draft.open("xb") as file:
            file.write(content)
            file.flush()
            os.fsync(file.fileno())
        draft.replace(path)
    finally:
        draft.unlink(missing_ok=True)
    sync(path.parent)


@contextmanager
def locked(path: Path, wait: bool = True) -> Iterator[None]:
    """Exclude other processes and threads that lock `path`. Not re-entrant; a kill unlocks.

    Without `wait`, a lock that is taken raises `BlockingIOError`.
    """
    descriptor = os.open(path, os.O_RDONLY)
    try:
        fcntl.flock(descriptor, fcntl.LOCK_EX if wait else fcntl.LOCK_EX | fcntl.LOCK_NB)
        yield
    finally:
        os.close(descriptor)


def check_output(path: Path, option: str, kind: str, *forms: Collection[bytes]) -> None:
    """Refuse an output file unless it is absent, empty, or an earlier `kind`.

    Such a file holds, in its first megabyte, all the marks of one of the `forms`.
    """
    if not path.exists():
        return
    if path.is_file():
        with path.open("rb") as file:
            start = file.read(1 << 20)
        if not start or any(all(mark in start for mark in marks) for marks in forms):
            return
    raise InputError(f"{path} exists and is not an edgebio {kind}. Choose another {option}")


def check_replaceable(target: Path, kind: str, entries: Collection[str]) -> None:
    """Refuse `target` unless it is absent, empty, or a `kind` folder holding only `entries`."""
    if not target.exists() or (target.is_dir() and not any(target.iterdir())):
        return
    if not (target / f".edgebio-{kind}").is_file():
        raise InputError(f"{target} exists and is not an edgebio {kind}. Choose another --out")
    for path in sorted(target.iterdir()):
        left_over = path.name.startswith((".edgebio-", "._"))
        if not (path.name in entries or left_over or path.name.lower() in _DESKTOP_FILES):
            raise InputError(
                f"{target} holds {path.name}, which edgebio did not put there. "
                "Move it, or choose another --out"
            )


@contextmanager
def staged_folder(target: Path, kind: str, entries: Collection[str]) -> Iterator[Path]:
    """Yield an empty draft folder that takes the place of `target` if the block succeeds.

    `entries` are the top-level names that a `kind` folder may hold; see `check_replaceable`.
    """
    check_replaceable(target, kind, entries)
    target = target.resolve()
    target.parent.mkdir(parents=True, exist_ok=True)
    draft = target.with_name(f".edgebio-{os.urandom(8).hex()}.draft")
    marker = f".edgebio-{kind}"
    with ExitStack() as stack:
        with locked(target.parent):
            _sweep_drafts(target.parent, marker)
            draft.mkdir()
            stack.callback(shutil.rmtree, draft, ignore_errors=True)
            (draft / marker).touch()
            stack.enter_context(locked(draft / marker))
        yield draft
        for path in [*draft.rglob("*"), draft]:
            sync(path)
        with locked(target.parent):
            check_replaceable(target, kind, entries)
            _swap_in(draft, target)
        sync(target.parent)


def _sweep_drafts(folder: Path, marker: str) -> None:
    """Remove the drafts of killed writers. A living writer holds the lock on its marker."""
    for draft in folder.glob(".edgebio-*.draft"):
        with suppress(OSError), locked(draft / marker, wait=False):
            shutil.rmtree(draft)


def _swap_in(draft: Path, target: Path) -> None:
    """Put `draft` at `target`, and whatever was there at `draft`."""
    if not target.exists():
        draft.rename(target)
        return
    libc = ctypes.CDLL(None, use_errno=True)
    if libc.renameat2(_AT_FDCWD, bytes(draft), _AT_FDCWD, bytes(target), _RENAME_EXCHANGE) == 0:
        return
    code = ctypes.get_errno()
    if code == errno.EINVAL:
        raise InputError(
            f"this file system cannot replace {target} safely. Remove it, or choose another --out"
        )
    raise OSError(code, os.strerror(code), str(target))
