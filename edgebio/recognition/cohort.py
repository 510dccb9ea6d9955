"""A net for poor faces that no rule on the picture catches, whatever the embedder.

A cohort of people is embedded as they are, and again under each of some poor conditions. Each
condition moves everyone in much the same direction, which is why strangers match under it. A face's
*lean* is how far it lies that way, in standard deviations of the faces that the threshold was
measured on. Conditions that the cohort lacks move faces much as one of its own does.
"""

from collections.abc import Sequence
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


class Cohort:
    """False if it has no directions, as for a model whose cohort was never measured."""

    def __init__(self, directions: Sequence[Direction] = ()) -> None:
        self.directions = tuple(directions)
        self._weights = np.array([each.weights for each in directions], np.float32)
        self._offsets = np.array([each.offset for each in directions], np.float32)

    def __bool__(self) -> bool:
        return bool(self.directions)

    @classmethod
    def of(cls, bundle: Bundle) -> "Cohort":
        """The bundle's own, or else that of the published model that it holds."""
        for file in _files(bundle):
            return cls(msgspec.json.decode(bundle.path(file).read_bytes(), type=list[Direction]))
        published = msgspec.json.decode(
            PUBLISHED_COHORTS.read_bytes(), type=dict[str, list[Direction]]
        )
        return cls(published.get(bundle.manifest.model_id, ()))

    def put(self, draft: Draft) -> None:
        """Store it in a bundle, in place of any other."""
        content, earlier = msgspec.json.encode(self.directions), _files(draft)
        gone = set(earlier) - {draft.put_beside(f"{_STEM}.json", content)}
        draft.update(files={f: h for f, h in draft.manifest.files.items() if f not in gone})

    def leans(self, embeddings: Floats) -> Floats:
        """Of unit-length embeddings, with one value in the last axis for each direction."""
        return embeddings @ self._weights.T - self._offsets

    def check(self, embedding: Floats, limit: float, pupils: float = 1.0) -> None:
        """Raise an `AcquisitionError` if the embedding leans too far.

        Some good faces lean by their looks alone, but their pupils are seen. So the limit is lower,
        by up to two deviations, as the probability of the `pupils` falls.
        """
        if (leans := self.leans(embedding)).max() > limit - 2 * (1 - pupils):
            nearest = self.directions[leans.argmax()]
            raise AcquisitionError(nearest.failure, f"to the model the face looks {nearest.name}")


def _files(bundle: Bundle) -> list[str]:
    return [file for file in bundle.manifest.files if file.startswith(_STEM)]
