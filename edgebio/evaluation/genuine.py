"""The share of genuine tries that a door accepts, with its liveness check as well as its score."""

from collections.abc import Callable, Sequence

import numpy as np

from edgebio.evaluation.embed import Embedded
from edgebio.evaluation.protocols import Probes, by_person
from edgebio.recognition.matcher import Matcher

IsLive = Callable[[Embedded], bool]


def stills_accepted(stills: Sequence[Embedded], matcher: Matcher, is_live: IsLive) -> float:
    """Each still is tried against each other one of its person. Enrolment checks no liveness."""
    accepted = tries = 0
    for items in by_person(stills).values():
        tries += len(items) * (len(items) - 1)
        if usable := [item for item in items if not item.failure]:
            vectors = np.concatenate([item.frames for item in usable])
            matches = vectors @ vectors.T > matcher.still.verify.threshold
            np.fill_diagonal(matches, False)
            accepted += int(matches[[is_live(item) for item in usable]].sum())
    return accepted / max(1, tries)


def clips_accepted(clips: Probes, matcher: Matcher, is_live: IsLive) -> float:
    """Each clip is tried against its own person's template."""
    templates = dict(zip(clips.people, clips.templates, strict=True))

    def accepted(item: Embedded) -> bool:
        if item.failure or not is_live(item):
            return False
        [score] = matcher.score(templates[item.sample.person][None], item.frames)
        return bool(score > matcher.threshold(item.frames).verify.threshold)

    return sum(map(accepted, clips.samples)) / max(1, len(clips.samples))
