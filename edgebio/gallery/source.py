"""What a restore and a sync share: another gallery to read, and asking before a doubtful step."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from pathlib import Path

from edgebio.errors import InputError
from edgebio.files import absence
from edgebio.gallery.records import Records
from edgebio.gallery.store import Gallery

_NAMES_SHOWN = 10


class ConsentError(InputError):
    """Nothing was changed, because doing `what` to the people in `names` needs a flag."""

    def __init__(self, what: str, names: Iterable[str], advice: str) -> None:
        self.what, self.names = what, sorted(names)
        more = len(self.names) - _NAMES_SHOWN
        shown = ", ".join(self.names[:_NAMES_SHOWN]) + (f" and {more:,} more" if more > 0 else "")
        super().__init__(f"this would {what} {shown}, {advice}")


@contextmanager
def read_source(
    path: Path, key: Path | None, option: str, target: Gallery
) -> Iterator[tuple[Gallery, Records]]:
    """A backup or a master, left as it is. Its key is `key`, or its own, or else the target's."""
    if not path.is_file():
        raise InputError(f"{path}: {absence(path)}. Name a gallery or a backup")
    if target.path.exists() and path.samefile(target.path):
        raise InputError(f"{path} is the gallery itself. Name a backup or another gallery")
    own = Path(f"{path.resolve()}.key")
    key = key or (own if own.exists() else target.key)
    if not key.exists():
        raise InputError(f"{key}: no such key file. Name the key of {path}: {option}")
    with Gallery(path, key, is_backup=True) as source, source.read() as records:
        yield source, records
