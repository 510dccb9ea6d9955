"""The `DATA` layout: for each person a file, or a folder of stills, clips and cut pairs."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from edgebio.arrays import Array, Floats, evenly
from edgebio.errors import AcquisitionError, InputError
from edgebio.files import absence, is_litter, sha256
from edgebio.limits import MAX_VIDEO_FRAMES
from edgebio.media.eyes_csv import eyes_listed_above, read_eyes_csv
from edgebio.media.read import (
    IMAGE_SUFFIXES,
    VIDEO_SUFFIXES,
    read_image,
    read_levels,
    read_video,
)
from edgebio.progress import log
from edgebio.vision.crop import resize
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Eyes

_CUT = re.compile(r"(.*)_(forehead|periocular)", re.IGNORECASE)
_EXPECTED = re.compile(r"(eyes|cards)\.csv|(readme|licen[cs]e).*", re.IGNORECASE)
_LAYOUT = "DATA holds a sub-folder of pictures for each person, or one picture named for each"
_UNREAD_SHOWN = 20

Kind = Literal["image", "video", "frames", "cut"]


@dataclass(frozen=True)
class Sample:
    """One presentation by one person. Listing a sample decodes nothing."""

    person: str
    path: Path
    kind: Kind
    files: tuple[Path, ...]
    """The file itself, a folder's frames in order, or the ready-cut crops."""
    eyes: Mapping[Path, Eyes] = field(default_factory=dict, compare=False)
    """Eye points from `eyes.csv`, for those of `files` that it lists."""

    @property
    def is_video(self) -> bool:
        return self.kind in ("video", "frames")

    def frames(self, limit: int) -> Iterator[tuple[Array, Eyes | None]]:
        """At most `limit` pictures, spread evenly, each with its points from `eyes.csv`."""
        if self.kind == "video":
            return ((pixels, self.eyes.get(self.path)) for pixels in read_video(self.path, limit))
        if not 0 < len(self.files) <= MAX_VIDEO_FRAMES:
            raise InputError(
                f"{self.path}: a folder of frames holds 1 to {MAX_VIDEO_FRAMES:,} images"
            )
        files = (self.files[index] for index in evenly(len(self.files), limit))
        return ((read_image(file), self.eyes.get(file)) for file in files)

    def read_crops(self, face_input: FaceInput) -> Floats:
        """A ready-cut sample, as `align` would have given it."""
        if face_input.colour != "grey" or not face_input.regions:
            raise InputError(f"{self.path}: this model takes whole pictures, not ready-cut crops")
        crops = []
        for region in face_input.regions:
            files = [file for file in self.files if cut_region(file) == region.name]
            if len(files) != 1:
                raise InputError(
                    f"{self.path}: needs exactly one matching NAME_{region.name} image"
                )
            crops.append(resize(read_levels(files[0]), face_input.height, face_input.width))
        return np.stack(crops)

    def digests(self) -> list[str]:
        """A short hash of each file, by which a training image is known again under any name."""
        return [sha256(file)[:16] for file in self.files if file.is_file()]

    def unreadable(self, error: InputError) -> AcquisitionError:
        """An error in reading this sample, as the failure that a batch counts."""
        return AcquisitionError("unreadable", str(error).removeprefix(f"{self.path}: "))


@dataclass
class Listing:
    """What a `DATA` folder holds."""

    people: dict[str, list[Sample]]
    left_out: list[tuple[str, str]]
    """The name of each person who seems to be meant and gives no sample, and why."""
    flat: bool = False
    """The people are files, and not sub-folders."""

    @property
    def samples(self) -> list[Sample]:
        return [sample for samples in self.people.values() for sample in samples]


def list_samples(data: Path) -> list[Sample]:
    """Every sample under `data`, by person and then in natural order. Logs whoever has none."""
    listing = list_people(data)
    for _, why in listing.left_out:
        log.warning("Left out %s", why)
    return listing.samples


def list_people(data: Path) -> Listing:
    """The people of a sub-folder each or, where there are no sub-folders, of a file each.

    In a person's folder a file of no known type is listed as an image, so that it is counted when
    it fails to decode. Elsewhere it is logged.
    """
    if not data.is_dir():
        raise InputError(f"{data}: {'not a' if data.exists() else 'no such'} folder. {_LAYOUT}")
    walk, listing, loose = _Walk(read_eyes_csv(data), {data.resolve()}), Listing({}, []), []
    for entry in list_folder(data):
        name = unicodedata.normalize("NFC", entry.name)
        if entry.is_dir():
            if samples := walk.person(name, entry):
                listing.people.setdefault(name, []).extend(samples)
            else:
                listing.left_out.append((name, f"{entry}: the folder is empty"))
        elif _is_media(entry):
            loose.append(entry)
        elif not entry.exists():
            listing.left_out.append((name, f"{entry}: {absence(entry)}"))
        elif not _EXPECTED.fullmatch(name):
            walk.unread.append(entry)
    # Beside people's folders a picture may be a group or a logo, and must not become a person.
    listing.flat = not listing.people
    for files in _by_sample(loose):
        name = unicodedata.normalize("NFC", _stem(files[0]))
        if listing.flat or name in listing.people:
            listing.people.setdefault(name, []).append(walk.file(name, files))
        else:
            why = f"{files[0]}: lies beside the people's folders. Move it into {data / name}"
            listing.left_out.append((name, why))
    walk.log_unread()
    if not listing.people:
        raise InputError(f"{data}: no samples. {_LAYOUT}")
    return listing


def open_sample(path: Path) -> Sample:
    """One image, video, folder of frames or half of a cut pair, with its `eyes.csv` points."""
    if not path.exists():
        raise InputError(f"{path}: {absence(path)}")
    path = path.parent.resolve() / path.name if path.name not in ("", "..") else path.resolve()
    walk, person = _Walk(eyes_listed_above(path)), unicodedata.normalize("NFC", path.parent.name)
    if path.is_dir():
        entries = list_folder(path)
        walk.unread += [entry for entry in entries if not _is_image(entry)]
        walk.log_unread()
        return walk.frames(person, path, entries)
    groups = _by_sample(list_folder(path.parent)) if cut_region(path) else []
    return walk.file(person, next((files for files in groups if path in files), (path,)))


def cut_region(path: Path) -> str | None:
    """The region that a ready-cut file's name ends in, if any."""
    match = _CUT.fullmatch(path.stem)
    return match[2].lower() if match and _is_image(path) else None


@dataclass
class _Walk:
    """Turns files and folders into samples, and keeps those that are part of none."""

    eyes: Mapping[Path, Eyes]
    above: set[Path] = field(default_factory=set)
    """The folders that are being listed, which a link must not lead back into."""
    unread: list[Path] = field(default_factory=list)

    def person(self, name: str, folder: Path) -> list[Sample]:
        return self._samples(name, folder, list_folder(folder))

    def file(self, person: str, files: tuple[Path, ...]) -> Sample:
        path = files[0]
        if cut_region(path):
            return Sample(person, path, "cut", files)
        kind: Kind = "video" if path.suffix.lower() in VIDEO_SUFFIXES else "image"
        return Sample(person, path, kind, files, self._listed(files))

    def frames(self, person: str, folder: Path, entries: list[Path]) -> Sample:
        files = tuple(filter(_is_image, entries))
        return Sample(person, folder, "frames", files, self._listed(files))

    def log_unread(self) -> None:
        if self.unread:
            more = len(self.unread) - _UNREAD_SHOWN
            names = ", ".join(map(str, self.unread[:_UNREAD_SHOWN]))
            log.warning("Not read: %s%s", names, f" and {more:,} more" if more > 0 else "")

    def _samples(self, person: str, folder: Path, entries: list[Path]) -> list[Sample]:
        outer, samples = self.above, []
        self.above = {*outer, folder.resolve()}
        for files in _by_sample(entries):
            if not files[0].is_dir():
                samples.append(self.file(person, files))
            elif any(above.is_relative_to(files[0].resolve()) for above in self.above):
                self.unread.append(files[0])
            else:
                samples += self._sub_folder(person, files[0])
        self.above = outer
        return samples

    def _sub_folder(self, person: str, folder: Path) -> list[Sample]:
        """Its images are one clip, and each video and folder in it is a sample of its own."""
        entries = list_folder(folder)
        others = [entry for entry in entries if not _is_image(entry)]
        nested = {entry: None for entry in others if _is_media(entry) or entry.is_dir()}
        self.unread += [entry for entry in others if entry not in nested]
        clip, samples = (
            self.frames(person, folder, entries),
            self._samples(person, folder, [*nested]),
        )
        return [clip, *samples] if clip.files or not samples else samples

    def _listed(self, files: tuple[Path, ...]) -> dict[Path, Eyes]:
        return {file: self.eyes[file] for file in files if file in self.eyes}


def _by_sample(entries: list[Path]) -> list[tuple[Path, ...]]:
    """Each entry alone, except that the ready-cut crops of one name go together."""
    groups: dict[Path | str, list[Path]] = {}
    for entry in entries:
        groups.setdefault(_stem(entry) if cut_region(entry) else entry, []).append(entry)
    return list(map(tuple, groups.values()))


def _stem(path: Path) -> str:
    return path.stem.rpartition("_")[0] if cut_region(path) else path.stem


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in IMAGE_SUFFIXES


def _is_media(path: Path) -> bool:
    return _is_image(path) or path.suffix.lower() in VIDEO_SUFFIXES


def list_folder(folder: Path) -> list[Path]:
    """What a folder holds, less litter, with `frame2` before `frame10`."""

    def natural(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name

    return sorted((path for path in folder.iterdir() if not is_litter(path)), key=natural)
