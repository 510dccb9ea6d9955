"""Put a trained aggregator in a face bundle."""

import numpy as np

from edgebio.arrays import Floats, unit
from edgebio.bundle.folder import Draft
from edgebio.bundle.manifest import AGGREGATOR, MODEL, RERANKER
from edgebio.bundle.selftest import load_cases
from edgebio.bundle.thresholds import Thresholds
from edgebio.export.module import reference_cases, traced
from edgebio.graph.publish import add_network
from edgebio.models.periocular import Aggregator
from edgebio.progress import log
from edgebio.recognition.capture import CLIP_FRAMES


def add_aggregator(draft: Draft, aggregator: Aggregator, shortlist: int) -> None:
    """Clips then score differently, so any video threshold goes."""
    log.info("Exporting the aggregator")
    faces = unit(np.concatenate([outputs["embedding"] for _, outputs in load_cases(draft, MODEL)]))
    for name, batch in ((AGGREGATOR, 1), (RERANKER, shortlist)):
        _add_aggregator(draft, name, aggregator, faces, batch)
    draft.update(thresholds=Thresholds(draft.manifest.thresholds.still))


def _add_aggregator(
    draft: Draft, name: str, aggregator: Aggregator, faces: Floats, batch: int
) -> None:
    """The reference clips are blends of the reference faces: full, short and of one frame."""
    random = np.random.default_rng(0)

    def blends(count: int) -> Floats:
        return unit(random.dirichlet(np.ones(len(faces)), count) @ faces)

    feeds = [
        {
            "still": blends(batch),
            "frames": blends(CLIP_FRAMES)[None],
            "mask": (np.arange(CLIP_FRAMES) < length).astype(np.float32)[None],
        }
        for length in (CLIP_FRAMES, 5, 1)
    ]
    cases = reference_cases(aggregator, feeds, ["score", "weights"])
    add_network(draft, name, traced(aggregator, cases[0]), cases, "aggregator")
