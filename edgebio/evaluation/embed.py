"""Embed a data set on every core, as a door would read each sample, keeping each failure."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from statistics import fmean

import numpy as np

from edgebio.arrays import Floats
from edgebio.errors import AcquisitionError, Failure, InputError
from edgebio.media.samples import Sample
from edgebio.parallel import on_all_cores
from edgebio.recognition.identity import last_person
from edgebio.recognition.liveness import UNJUDGED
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
    liveness: tuple[float, ...] = ()
    """For each of `frames`, if the liveness networks judged them."""
    unjudged: Failure | None = None
    """Why they could judge no frame, for which a door that checks liveness denies."""

    @property
    def mean_liveness(self) -> float:
        return fmean(self.liveness or [0.0])


def embed_samples(
    pipeline: Pipeline, samples: Sequence[Sample], keep_poor: bool = False, liveness: bool = False
) -> list[Embedded]:
    """One result for each sample, in order. Load the pipeline with `threads=1` for this."""
    nothing = np.empty((0, pipeline.dimensions), np.float32)

    def embed(sample: Sample, liveness: bool = liveness) -> Embedded:
        stream = pipeline.stream(keep_poor=keep_poor, liveness=liveness)
        try:
            found = stream.read(sample)
        except (AcquisitionError, InputError) as error:
            failed = sample.unreadable(error) if isinstance(error, InputError) else error
            if liveness and failed.failure in UNJUDGED:
                # Its face still counts in the figures for recognition.
                again = embed(sample, liveness=False)
                return again if again.failure else replace(again, unjudged=failed.failure)
            return Embedded(sample, nothing, failed.failure, failed.detail)
        skipped = tuple(each.failure for each in stream.failures)
        return Embedded(sample, found.embeddings, skipped=skipped, liveness=found.liveness)

    return on_all_cores(embed, samples, f"Embedding {len(samples):,} samples")


def tracked(embedded: Sequence[Embedded], threshold: float | None) -> list[Embedded]:
    """Each sample cut down to the frames that a door at this threshold would score."""

    def cut(item: Embedded) -> Embedded:
        chosen = last_person(item.frames, threshold)
        liveness = tuple(compress(item.liveness, chosen))
        return replace(item, frames=item.frames[chosen], liveness=liveness)

    return [cut(item) for item in embedded]
