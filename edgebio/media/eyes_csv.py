"""`eyes.csv`: eye points that replace detection, as people and spreadsheets write them."""

import math
import os
import re
from collections.abc import Callable
from pathlib import Path, PurePosixPath

from edgebio.errors import InputError
from edgebio.files import read_text
from edgebio.progress import log
from edgebio.tables import folded, read_table
from edgebio.vision.frame import Eyes

_LIST = "eyes.csv"
_LEVELS_ABOVE = 3
"""As far as `DATA` is from `DATA/PERSON/CLIP/FRAME`."""

_DOUBTFUL = re.compile(r"[1-9]\d?[.,]\d{3}")
"""Such as 1,234: a fraction in one country and over a thousand in the next."""


def read_eyes_csv(data: Path) -> dict[Path, Eyes]:
    """The points in `data/eyes.csv` by file under `data`; none if there is no such list."""
    files = _Files(data)
    if (path := files.find(_LIST)) is None:
        return {}
    points, missing = _read(path, files, lambda name: True)
    if missing:
        message = f"{path}: {len(missing)} listed files are not in {data}; {missing[0]}"
        if not points:
            raise InputError(message)
        log.warning("%s", message)
    return points


def eyes_listed_above(sample: Path) -> dict[Path, Eyes]:
    """The points for a file or a folder's files, from the nearest `eyes.csv` that names each.

    A list that does not name the sample is about something else, and its faults do not count.
    """
    points: dict[Path, Eyes] = {}
    for folder in sample.parents[:_LEVELS_ABOVE]:
        points = _listed_in(folder, _plain(str(sample.relative_to(folder)))) | points
    return points


def _listed_in(folder: Path, wanted: str) -> dict[Path, Eyes]:
    files = _Files(folder)
    if (path := files.find(_LIST)) is None:
        return {}
    try:
        text = _plain(read_text(path))
    except (InputError, OSError) as error:
        log.warning("Not read: %s", error)
        return {}
    # Between quotes, a quote is written twice.
    if wanted.replace('"', "") not in text.replace('"', ""):
        return {}
    return _read(path, files, lambda name: PurePosixPath(_plain(name)).is_relative_to(wanted))[0]


def _read(
    path: Path, files: "_Files", is_wanted: Callable[[str], bool]
) -> tuple[dict[Path, Eyes], list[str]]:
    """The points of the wanted rows, and those rows whose file is missing."""
    rows = {
        line: cells
        for line, cells in read_table(path, ("path", *Eyes._fields)).items()
        if any(cells[1:])
    }
    plain = [cell for cells in rows.values() for cell in cells[1:] if not _DOUBTFUL.fullmatch(cell)]
    marks = {found[-1] for cell in plain if (found := re.findall("[.,]", cell))}
    points: dict[Path, Eyes] = {}
    missing = []
    for line, (name, *cells) in rows.items():
        if not is_wanted(name):
            continue
        eyes = Eyes(*(_number(cell, marks, f"{path}, line {line}") for cell in cells))
        file = files.find(name)
        if file is None:
            missing.append(f"line {line} names {name!r}")
        elif points.setdefault(file, eyes) != eyes:
            raise InputError(f"{path}, line {line}: {name} is listed twice with different points")
    return points, missing


def _number(cell: str, marks: set[str], where: str) -> float:
    """`marks` are the decimal marks that the file's unambiguous numbers use."""
    digits = re.sub(r"[\s']", "", cell)
    found = re.findall("[.,]", digits)
    if _DOUBTFUL.fullmatch(digits):
        if len(marks) != 1:
            raise InputError(
                f"{where}: {cell} is ambiguous. Write it without a thousands separator"
            )
        mark = next(iter(marks))
    else:
        mark = found[-1] if found else "."
    try:
        number = float(digits.replace(",."[mark == ","], "").replace(",", "."))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise InputError(f"{where}: {cell!r} is not a number of pixels")
    return number


def _plain(text: str) -> str:
    return folded(text).replace("\\", "/")


class _Files:
    """Finds files by names whose slashes, case and accents may be Windows' or macOS's."""

    def __init__(self, root: Path) -> None:
        self._root = root
        self._folders: dict[Path, dict[str, list[Path]]] = {}

    def find(self, name: str) -> Path | None:
        path = self._root
        for part in name.replace("\\", "/").split("/"):
            # Unlike Path, this says no to a name that is too long or may not be looked at.
            exact = os.path.lexists(path / part)
            alike = [path / part] if exact else self._entries(path).get(_plain(part), [])
            if len(alike) != 1:
                return None
            path = alike[0]
        return path if path.is_file() else None

    def _entries(self, folder: Path) -> dict[str, list[Path]]:
        if folder not in self._folders:
            entries = self._folders[folder] = {}
            for entry in folder.glob("*"):
                name = os.fsencode(entry.name).decode(errors="replace")  # Whatever the locale.
                entries.setdefault(_plain(name), []).append(entry)
        return self._folders[folder]
