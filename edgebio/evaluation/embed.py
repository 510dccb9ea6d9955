"""Embed a data set on every core, keeping each failure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgebio.arrays import Floats
from edgebio.errors import AcquisitionError, Failure, InputError
from edgebio.media.samples import Sample
from edgebio.parallel import on_all_cores
from edgebio.recognition.identity import last_person
from edgebio.recognition.pipeline import Pipeline


@dataclass(frozen=True)
class Embedded:
    """What one sample yielded."""

    sample: Sample
    frames: Floats
    """One embedding for each usable frame, whoever it shows; none if the sample failed."""
    failure: Failure | None = None
    detail: str = ""
    skipped: tuple[Failure, ...] = ()
    """Why each unused frame of a usable clip was left out."""


def embed_samples(
    pipeline: Pipeline, samples: Sequence[Sample], keep_poor: bool = False
) -> list[Embedded]:
    """One result for each sample, in order. Load the pipeline with `threads=1` for this."""
    nothing = np.empty((0, pipeline.dimensions), np.float32)

    def embed(sample: Sample) -> Embedded:
        stream = pipeline.stream(keep_poor=keep_poor)
        try:
            found = stream.read(sample)
        except (AcquisitionError, InputError) as error:
            failed = sample.unreadable(error) if isinstance(error, InputError) else error
            return Embedded(sample, nothing, failed.failure, failed.detail)
        return Embedded(sample, found.embeddings, skipped=tuple(f.failure for f in stream.failures))

    return on_all_cores(embed, samples, f"Embedding {len(samples):,} samples")


def tracked(embedded: Sequence[Embedded], threshold: float | None) -> list[Embedded]:
    """Each sample cut down to the frames that a door at this threshold would score."""
    return [
        replace(item, frames=item.frames[last_person(item.frames, threshold)]) for item in embedded
    ]
