"""`edgebio crop`: a network's inputs as the door will make them, to train on elsewhere."""

import csv
import os
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import closing
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
from numpy.lib.format import write_array_header_1_0

from edgebio.arrays import Floats
from edgebio.errors import AcquisitionError, InputError
from edgebio.export.description import read_embedder_description
from edgebio.export.face_feed import FaceFeed
from edgebio.files import staged_folder
from edgebio.media.samples import Sample, list_samples
from edgebio.parallel import in_threads
from edgebio.progress import log
from edgebio.recognition.crops import crop_sample
from edgebio.vision.detect import Detector, opencv_network
from edgebio.vision.enhance import normalise
from edgebio.vision.face_input import FaceInput

_CROPS, _LABELS, _SOURCES = _ENTRIES = "crops.npy", "labels.npy", "sources.csv"


@dataclass(frozen=True)
class TrainingCrops:
    """What was written."""

    people: int
    shape: tuple[int, ...]
    """Faces x crops x channels x height x width, whatever the network's layout."""
    skipped: dict[str, int]
    """Samples that gave no crop, by cause."""


def write_training_crops(data: Path, face: str | Path, out: Path) -> TrainingCrops:
    """Write the folder `out`: each usable face's crops, its person's number, and its source."""
    feed, samples = FaceFeed(read_embedder_description(face)), list_samples(data)
    face_input = feed.description.face_input()
    cut = partial(_cut, face_input, opencv_network())
    sources: list[Sample] = []
    skipped: Counter[str] = Counter()

    def faces(results: Iterable[Floats | AcquisitionError]) -> Iterator[Floats]:
        for result, sample in zip(results, samples, strict=True):
            if isinstance(result, AcquisitionError):
                log.warning("Skipped %r: %s", str(sample.path), result)
                skipped[result.failure] += 1
            else:
                sources.extend([sample] * len(result))
                yield from (feed.each_crop(normalise(f, face_input)) for f in result)

    with staged_folder(out, "crops", _ENTRIES) as draft:
        with closing(in_threads(cut, samples, "Cutting crops")) as results:
            shape = _write_rows(draft / _CROPS, faces(results))
        if not sources:
            raise InputError(f"none of the {len(samples)} samples in {data} holds a usable face")
        labels = {name: i for i, name in enumerate(dict.fromkeys(s.person for s in sources))}
        np.save(draft / _LABELS, np.array([labels[sample.person] for sample in sources], np.int64))
        with (draft / _SOURCES).open("w", encoding="utf-8", errors="replace", newline="") as file:
            rows = ((sample.person, os.path.relpath(sample.path, data)) for sample in sources)
            csv.writer(file).writerows([("person", "sample"), *rows])
    return TrainingCrops(len(labels), shape, dict(skipped))


def _cut(face_input: FaceInput, detector: Detector, sample: Sample) -> Floats | AcquisitionError:
    try:
        return crop_sample(sample, face_input, detector)
    except AcquisitionError as failure:
        return failure.with_traceback(None)
    except InputError as error:
        return sample.unreadable(error)


def _write_rows(path: Path, rows: Iterable[Floats]) -> tuple[int, ...]:
    """Save rows as one array without holding them all. Returns its shape."""
    shape: tuple[int, ...] = ()
    with path.open("wb") as file:
        for count, row in enumerate(rows, 1):
            shape = count, *row.shape
            # NumPy leaves room in a header for the first axis to grow.
            file.seek(0)
            write_array_header_1_0(file, {"descr": "<f4", "fortran_order": False, "shape": shape})
            file.seek(0, os.SEEK_END)
            file.write(row.astype("<f4").tobytes())
    return shape
