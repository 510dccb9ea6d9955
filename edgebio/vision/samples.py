"""The `DATA` layout: a folder a person, holding images, videos, frame folders or cut pairs."""

import re
import unicodedata
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

import numpy as np

from edgebio.arrays import Array, Floats, evenly
from edgebio.errors import AcquisitionError, InputError
from edgebio.files import is_litter, sha256
from edgebio.limits import MAX_VIDEO_FRAMES
from edgebio.vision.crop import resize
from edgebio.vision.eyes_csv import read_eyes_csv
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Eyes
from edgebio.vision.read import IMAGE_SUFFIXES, VIDEO_SUFFIXES, read_image, read_levels, read_video

_CUT = re.compile(r"(.*)_(forehead|periocular)", re.IGNORECASE)


@dataclass(frozen=True)
class Sample:
    """One presentation by one person. Listing a sample decodes nothing."""

    person: str
    path: Path
    kind: Literal["image", "video", "frames", "cut"]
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
        if face_input.scale:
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


def list_samples(data: Path) -> list[Sample]:
    """Every sample under `data`, by person and then in natural order.

    A file of no known type is listed as an image, so that it is counted when it fails to decode.
    """
    if not data.is_dir():
        raise InputError(f"{data}: no such folder. DATA holds a sub-folder for each person")
    eyes = read_eyes_csv(data)
    samples = [
        sample
        for person in list_folder(data)
        if person.is_dir()
        for sample in _samples_in(person, eyes)
    ]
    if not samples:
        raise InputError(f"{data}: no samples. DATA holds a sub-folder of pictures for each person")
    return samples


def open_sample(path: Path) -> Sample:
    """One image, video, folder of frames or half of a cut pair, with its `eyes.csv` points."""
    if not path.exists():
        raise InputError(f"{path}: no such file")
    path = path.parent.resolve() / path.name if path.name not in ("", "..") else path.resolve()
    eyes = {
        file: found for data in path.parents[1:3] for file, found in read_eyes_csv(data).items()
    }
    siblings = list_folder(path.parent) if cut_region(path) else []
    return _sample(path, siblings, eyes)


def cut_region(path: Path) -> str | None:
    """The region that a ready-cut file's name ends in, if any."""
    match = _CUT.fullmatch(path.stem)
    return match[2].lower() if match and path.suffix.lower() in IMAGE_SUFFIXES else None


def _samples_in(person: Path, eyes: Mapping[Path, Eyes]) -> list[Sample]:
    entries = list_folder(person)
    cuts = [entry for entry in entries if cut_region(entry)]
    return list(dict.fromkeys(_sample(entry, cuts, eyes) for entry in entries))


def _sample(path: Path, siblings: list[Path], eyes: Mapping[Path, Eyes]) -> Sample:
    person = unicodedata.normalize("NFC", path.parent.name)
    if path.is_dir():
        files = tuple(
            entry for entry in list_folder(path) if entry.suffix.lower() in IMAGE_SUFFIXES
        )
        return Sample(person, path, "frames", files, _listed(files, eyes))
    if cut_region(path):
        name = path.stem.rpartition("_")[0]
        files = tuple(s for s in siblings if cut_region(s) and s.stem.rpartition("_")[0] == name)
        return Sample(person, files[0], "cut", files)
    is_video = path.suffix.lower() in VIDEO_SUFFIXES
    return Sample(person, path, "video" if is_video else "image", (path,), _listed((path,), eyes))


def _listed(files: tuple[Path, ...], eyes: Mapping[Path, Eyes]) -> dict[Path, Eyes]:
    return {file: eyes[file] for file in files if file in eyes}


def list_folder(folder: Path) -> list[Path]:
    """What a folder holds, less litter, with `frame2` before `frame10`."""

    def natural(path: Path) -> tuple[list[str | int], str]:
        parts = re.split(r"([0-9]+)", path.name.casefold())
        return [int(part) if index % 2 else part for index, part in enumerate(parts)], path.name

    return sorted((path for path in folder.iterdir() if not is_litter(path)), key=natural)
