"""A net for poor faces that no rule on the picture catches, whatever the embedder.

A cohort of people is embedded as they are, and again under each of some poor conditions. That
shows two signs of a poor face in the embedder's output:

- Each condition moves everyone in much the same direction, which is why strangers match under it.
  A face's *lean* is how far it lies that way, in standard deviations of good faces.
- Most embedders give a shorter vector for a face that they make little of, whatever the cause.
"""

from functools import cached_property
from pathlib import Path

import msgspec
import numpy as np

from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle, Draft
from edgebio.errors import AcquisitionError, Failure
from edgebio.recipes import Record

PUBLISHED_COHORTS = Path(__file__).with_name("cohorts.json")
"""By model id, so that it serves bundles of any release. Written by `tools/fit_cohorts.py`."""

_STEM = "reference/cohort"


class Direction(Record, frozen=True):
    """One poor condition. An embedding's lean towards it is `weights @ embedding - offset`."""

    name: str
    failure: Failure
    weights: tuple[float, ...]
    offset: float


class Cohort(Record, frozen=True, dict=True):
    """What one embedder makes of poor faces."""

    directions: tuple[Direction, ...]
    poor_length: float
    """Of the output for a typical poor face. Zero if the model's lengths tell nothing."""

    @classmethod
    def of(cls, bundle: Bundle) -> "Cohort | None":
        """The bundle's own, or else that of the published model that it holds, if any."""
        for file in _files(bundle):
            return msgspec.json.decode(bundle.path(file).read_bytes(), type=Cohort)
        return published_cohorts().get(bundle.manifest.model_id)

    def put(self, draft: Draft) -> None:
        """Store it in a bundle, in place of any other."""
        earlier = set(_files(draft))
        gone = earlier - {draft.put_beside(f"{_STEM}.json", msgspec.json.encode(self))}
        draft.update(files={f: h for f, h in draft.manifest.files.items() if f not in gone})

    def leans(self, embeddings: Floats) -> Floats:
        """Of unit-length embeddings, with one value in the last axis for each direction."""
        weights, offsets = self._arrays
        return embeddings @ weights.T - offsets

    def check_lean(self, embedding: Floats, limit: float, pupils: float = 1.0) -> None:
        """Raise an `AcquisitionError` if the embedding leans too far.

        Some good faces lean by their looks alone, but their pupils are seen. So the limit is lower,
        by up to two deviations, as the probability of the `pupils` falls.
        """
        if (leans := self.leans(embedding)).max() > limit - 2 * (1 - pupils):
            nearest = self.directions[leans.argmax()]
            raise AcquisitionError(nearest.failure, f"to the model the face looks {nearest.name}")

    def check_length(self, output: Floats, limit: float) -> None:
        """Raise an `AcquisitionError` if the output is shorter than `limit` times a poor face's."""
        if np.linalg.norm(output) < limit * self.poor_length:
            raise AcquisitionError("poor quality", "the model makes little of the face")

    @cached_property
    def _arrays(self) -> tuple[Floats, Floats]:
        weights = np.array([each.weights for each in self.directions], np.float32)
        return weights, np.array([each.offset for each in self.directions], np.float32)


def published_cohorts() -> dict[str, Cohort]:
    return msgspec.json.decode(PUBLISHED_COHORTS.read_bytes(), type=dict[str, Cohort])


def _files(bundle: Bundle) -> list[str]:
    return [file for file in bundle.manifest.files if file.startswith(_STEM)]
