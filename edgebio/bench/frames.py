"""The frames that are timed, decoded beforehand."""

from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

from edgebio.arrays import Array
from edgebio.errors import InputError
from edgebio.media.eyes_csv import eyes_listed_above, read_eyes_csv
from edgebio.media.read import IMAGE_SUFFIXES, VIDEO_SUFFIXES, read_image, read_video
from edgebio.media.samples import list_folder
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.synthetic import render

_SIZE = 640, 480
_HELD_BYTES = 256_000_000
"""Of decoded frames, which then repeat. An Orin Nano has little to spare."""


class InputFrame(NamedTuple):
    """A frame, with its eye points if they need not be found."""

    pixels: Array
    eyes: Eyes | None


@dataclass(frozen=True)
class Footage:
    """Consecutive frames, and the files that gave none."""

    name: str
    frames: list[InputFrame]
    unreadable: list[str]


def load_footage(source: Path | None, count: int) -> Footage:
    """The first `count` frames of a file or of everything under a folder; or synthetic ones."""
    if source is None:
        drawn = [InputFrame(*render(person, 0, *_SIZE)) for person in range(8)]
        return Footage("built-in {}x{} frames, eyes known".format(*_SIZE), drawn, [])
    path = source.parent.resolve() / source.name if source.is_file() else source.resolve()
    listed = eyes_listed_above(path) | (read_eyes_csv(path) if path.is_dir() else {})
    footage, held = Footage(str(source), [], []), 0
    for file in _files(path) if path.is_dir() else [path]:
        try:
            for given in _read(file, listed.get(file)):
                footage.frames.append(given)
                held += given.pixels.nbytes
                if len(footage.frames) == count or held > _HELD_BYTES:
                    return footage
        except InputError as error:
            footage.unreadable.append(str(error))
    if not footage.frames:
        raise InputError(next(iter(footage.unreadable), f"{source}: holds no image or video"))
    return footage


def _files(folder: Path) -> Iterator[Path]:
    for path in list_folder(folder):
        if path.is_dir():
            yield from _files(path)
        elif path.suffix.lower() in IMAGE_SUFFIXES | VIDEO_SUFFIXES:
            yield path


def _read(file: Path, eyes: Eyes | None) -> Iterator[InputFrame]:
    is_video = file.suffix.lower() in VIDEO_SUFFIXES
    for pixels in read_video(file) if is_video else [read_image(file)]:
        if eyes and not Frame.of(pixels).holds(eyes):
            raise InputError(f"{file}: its points in eyes.csv do not fit the picture")
        yield InputFrame(pixels, eyes)
