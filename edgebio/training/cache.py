"""Crops for training: cut once with a margin for jitter, and kept on disk."""

from collections import Counter
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import msgspec
import numpy as np
import torch

from edgebio.arrays import Array, Floats
from edgebio.errors import AcquisitionError, InputError
from edgebio.files import sync, write_atomic
from edgebio.media.samples import Sample
from edgebio.progress import log, track
from edgebio.recognition.crops import crop_sample
from edgebio.vision.detect import Detector, opencv_network
from edgebio.vision.face_input import FaceInput, Region


@dataclass(frozen=True)
class Crops:
    """Grey crops with their margins, a row for each usable frame."""

    pixels: Array
    """Rows x regions x height x width in 0..255: float16, mapped from disk."""
    people: list[Array]
    """Each person's row numbers."""
    skipped: dict[str, int]
    """Samples that gave no crop, by cause."""


class _Index(msgspec.Struct):
    owners: list[int]
    skipped: dict[str, int]


def margins(settings: FaceInput) -> tuple[int, int]:
    """Extra rows above and below, and extra columns on each side."""
    return settings.height // 4, settings.width // 8


def cached_crops(
    samples: Sequence[Sample], people: Sequence[int], settings: FaceInput, folder: Path
) -> Crops:
    """The crops of `samples`, whose owners are `people`; cut now unless `folder` has them."""
    pixels_file, index_file = folder / "crops.f16", folder / "crops.json"
    if not index_file.is_file():
        write_atomic(
            index_file, msgspec.json.encode(_cut_all(samples, people, settings, pixels_file))
        )
    index = msgspec.json.decode(index_file.read_bytes(), type=_Index)
    owners = np.array(index.owners)
    pixels = np.memmap(pixels_file, np.float16, "r", shape=(len(owners), *_widened(settings).shape))
    order = np.argsort(owners, kind="stable")
    return Crops(pixels, np.split(order, np.flatnonzero(np.diff(owners[order])) + 1), index.skipped)


def _cut_all(
    samples: Sequence[Sample], people: Sequence[int], settings: FaceInput, path: Path
) -> _Index:
    owners: list[int] = []
    skipped: Counter[str] = Counter()
    pool = ThreadPoolExecutor(torch.get_num_threads())
    try:
        results = pool.map(partial(_cut, settings=settings, detector=opencv_network()), samples)
        with path.open("wb") as file:
            for sample, person in zip(track(samples, "Cutting crops"), people, strict=True):
                result = next(results)
                if isinstance(result, AcquisitionError):
                    log.warning("Skipped %r: %s", str(sample.path), result)
                    skipped[result.failure] += 1
                else:
                    file.write(result.astype(np.float16).tobytes())
                    owners += [person] * len(result)
    finally:
        pool.shutdown(cancel_futures=True)
    if not owners:
        raise InputError(f"none of the {len(samples)} samples holds a usable face")
    sync(path)
    return _Index(owners, dict(skipped))


def _cut(sample: Sample, settings: FaceInput, detector: Detector) -> Floats | AcquisitionError:
    try:
        if sample.kind != "cut":
            return crop_sample(sample, _widened(settings), detector)
        rows, columns = margins(settings)
        padding = (0, 0), (0, 0), (rows, rows), (columns, columns)
        return np.pad(sample.read_crops(settings)[None], padding, "reflect")
    except AcquisitionError as failure:
        return failure.with_traceback(None)
    except InputError as error:
        return sample.unreadable(error)


def _widened(settings: FaceInput) -> FaceInput:
    """The same pixels, with `margins` around them."""
    rows, columns = margins(settings)
    height, width = settings.height + 2 * rows, settings.width + 2 * columns
    regions = tuple(
        Region(
            r.name,
            r.width * width / settings.width,
            r.height * height / settings.height,
            r.below_eyes,
        )
        for r in settings.regions
    )
    return FaceInput(regions, height, width, enhance=False)
