"""The one rule that turns a track into a score, and picks its threshold."""

from collections.abc import Callable, Iterable
from typing import NamedTuple

import numpy as np

from edgebio.arrays import Array, Floats, evenly, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import AGGREGATOR, RERANKER
from edgebio.bundle.selftest import Tensors
from edgebio.bundle.thresholds import SHORTEST_CLIP, Threshold, Thresholds
from edgebio.recognition.identity import most_typical
from edgebio.recognition.thresholds import in_force

NO_MATCH = -1.0
"""The score of a clip with no frames, and of anything that is not a number."""


class Candidates(NamedTuple):
    """The best rows of a gallery, best first."""

    indexes: Array
    scores: Floats


def is_clip(frames: Floats) -> bool:
    """Whether these are enough frames for the video threshold. A repeated one counts once."""
    return len({frame.tobytes() for frame in frames}) >= SHORTEST_CLIP


def template_sum(samples: Iterable[Floats]) -> Floats:
    """A template before it is scaled. Each sample weighs the same, however many frames it has."""
    return np.sum([unit(frames.sum(axis=0)) for frames in samples], axis=0)


class Matcher:
    """Templates are rows of unit vectors, and so are the frames of a track.

    A clip goes through the aggregator if the bundle has one, and otherwise scores by the cosine
    of its mean. A track that is too short, or any track where no video threshold is set, scores
    by the cosine of its most typical frame. `video` overrides that choice, to set thresholds.
    """

    def __init__(
        self, bundle: Bundle, run: Callable[[str, Tensors], Tensors], raised_by: float = 0.0
    ) -> None:
        self._bundle, self._run = bundle, run
        self.raised_by = raised_by
        """What a site adds to the bundle's thresholds."""
        networks = bundle.manifest.networks
        self.has_aggregator = AGGREGATOR in networks
        shapes = {t.name: t.shape for t in networks[RERANKER].inputs} if self.has_aggregator else {}
        self.shortlist = shapes["still"][0] if shapes else 8
        """How many people `search` returns, and re-ranks in one batch."""
        self._slots = shapes["mask"][1] if shapes else 0

    def raised(self, by: float) -> "Matcher":
        """The same rule at a site that adds this much to the bundle's thresholds."""
        return Matcher(self._bundle, self._run, by)

    @property
    def thresholds(self) -> Thresholds:
        """Those in force."""
        return in_force(self._bundle.manifest.thresholds, self.raised_by)

    @property
    def still(self) -> Threshold:
        """The still threshold in force, or an error that says how to set one."""
        return self._bundle.require_threshold().raised(self.raised_by)

    @property
    def same_person_threshold(self) -> float | None:
        """Two frames show one person if the door would take one for the other."""
        still = self.thresholds.still
        return still.verify.threshold if still else None

    @property
    def scores_clips(self) -> bool:
        """Whether a long enough track is scored whole. Before any threshold is set, it may be."""
        stored = self._bundle.manifest.thresholds
        return bool(stored.video or not stored.still)

    def is_video(self, frames: Floats) -> bool:
        """Whether these frames are scored as a clip."""
        return self.scores_clips and is_clip(frames)

    def threshold(self, frames: Floats) -> Threshold:
        """The one that the score of these frames is held to."""
        still, video = self.still, self.thresholds.video
        return video if video and self.is_video(frames) else still

    def score(self, templates: Floats, frames: Floats, *, video: bool | None = None) -> Floats:
        """One score for each template."""
        if not len(frames):
            return np.full(len(templates), NO_MATCH, np.float32)
        video = self.is_video(frames) if video is None else video
        if video and self.has_aggregator:
            scores = self.aggregate(templates, frames)["score"]
        else:
            scores = templates @ _pooled(frames, video)
        return np.where(np.isfinite(scores), scores, np.float32(NO_MATCH))

    def score_as_video(self, templates: Floats, frames: Floats) -> Floats:
        """`score`, shifted so that the threshold of a long clip decides these frames too."""
        scores, stored = self.score(templates, frames), self._bundle.manifest.thresholds
        if stored.still and stored.video and not self.is_video(frames):
            scores += np.float32(stored.video.verify.threshold - stored.still.verify.threshold)
        return scores

    def search(self, templates: Floats, frames: Floats, *, video: bool | None = None) -> Candidates:
        """Shortlist by cosine, and then rank those by `score`."""
        video = self.is_video(frames) if video is None else video
        indexes = np.arange(len(templates))
        if len(templates) > self.shortlist and len(frames):
            coarse = templates @ _pooled(frames, video)
            if video and self.has_aggregator:
                # Damaged frames drag the mean away from people whom the aggregator would find.
                coarse += (frames @ templates.T).max(axis=0)
            indexes = np.argpartition(coarse, -self.shortlist)[-self.shortlist :]
        indexes = indexes[: self.shortlist]
        scores = self.score(templates[indexes], frames, video=video)
        order = np.argsort(-scores, kind="stable")
        return Candidates(indexes[order], scores[order])

    def best(self, templates: Floats, frames: Floats) -> int:
        """The first of `search`, which without an aggregator needs no shortlist."""
        if (video := self.is_video(frames)) and self.has_aggregator:
            return int(self.search(templates, frames).indexes[0])
        return int((templates @ _pooled(frames, video)).argmax())

    def aggregate(self, templates: Floats, frames: Floats) -> Tensors:
        """The aggregator's `score` and `weights` for each template; extra frames are thinned."""
        if len(frames) > self._slots:
            # Thinning by content, not by time, keeps the score the same in any frame order.
            frames = frames[np.lexsort(frames.T)[evenly(len(frames), self._slots)]]
        clip = np.zeros((1, self._slots, frames.shape[1]), np.float32)
        mask = np.zeros((1, self._slots), np.float32)
        clip[0, : len(frames)], mask[0, : len(frames)] = frames, 1
        network, batch = (AGGREGATOR, 1) if len(templates) == 1 else (RERANKER, self.shortlist)
        # The last batch is filled by repeating templates, since its shape is static.
        stills = np.resize(templates, (-(-len(templates) // batch), batch, frames.shape[1]))
        scores = np.empty((len(stills), batch), np.float32)
        weights = np.empty((len(stills), batch, self._slots), np.float32)
        for index, still in enumerate(stills):
            outputs = self._run(network, {"still": still, "frames": clip, "mask": mask})
            scores[index], weights[index] = outputs["score"], outputs["weights"]
        return {
            "score": scores.ravel()[: len(templates)],
            "weights": weights.reshape(-1, self._slots)[: len(templates), : len(frames)],
        }


def _pooled(frames: Floats, video: bool) -> Floats:
    if len(frames) == 1:
        return frames[0]
    return unit(frames.mean(axis=0)) if video else frames[most_typical(frames)]
