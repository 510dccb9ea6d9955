"""Which samples are enrolled and which are probes."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from edgebio.arrays import Floats, unit
from edgebio.evaluation.embed import Embedded
from edgebio.evaluation.metrics import Rows, Trials
from edgebio.evaluation.pooling import Pooling, pool
from edgebio.parallel import on_all_cores
from edgebio.recognition.matcher import Matcher, template_sum


def by_person(embedded: Sequence[Embedded]) -> dict[str, list[Embedded]]:
    """Each person's samples, in order."""
    people = defaultdict(list)
    for item in embedded:
        people[item.sample.person].append(item)
    return dict(people)


def template(samples: Sequence[Embedded]) -> Floats:
    """What enrolling these samples stores."""
    return unit(template_sum(item.frames for item in samples))


def still_to_still(stills: Sequence[Embedded]) -> Trials:
    """Every still against every other."""
    vectors = pool("average", [item.frames for item in stills])
    return Trials.of_embeddings(vectors, [item.sample.person for item in stills])


def closed_set(stills: Sequence[Embedded]) -> Trials:
    """Enrol on the first half of a person's stills; the rest, and all failures, are probes."""
    gallery, probes = {}, []
    for person, samples in by_person(stills).items():
        enrolled = [item for item in samples if not item.failure][: max(1, len(samples) // 2)]
        if enrolled:
            gallery[person] = template(enrolled)
        used = {item.sample for item in enrolled}
        probes += [item for item in samples if item.sample not in used]
    return Probes(probes, list(gallery), np.array(list(gallery.values()))).pooled("average")


@dataclass(frozen=True)
class Probes:
    """Samples to be compared with one template for each person."""

    samples: Sequence[Embedded]
    people: Sequence[str]
    templates: Floats
    halved: int = 0
    """People whose only clip gave both the still and the probe."""

    def pooled(self, method: Pooling, seed: int = 0) -> Trials:
        """Scored by a pooling baseline."""
        vectors = pool(method, [item.frames for item in self.samples], seed)
        return self._trials(lambda part: vectors[part] @ self.templates.T)

    def deployed(self, matcher: Matcher, *, video: bool | None = None) -> Trials:
        """Scored as at the door, or with `video` all as clips or all as stills."""

        def score(item: Embedded) -> Floats:
            if video is None:
                scores = matcher.score_as_video(self.templates, item.frames)
            else:
                scores = matcher.score(self.templates, item.frames, video=video)
            return np.full_like(scores, np.nan) if item.failure else scores

        if video is False or not matcher.has_aggregator:
            return self._trials(lambda part: np.stack([score(item) for item in self.samples[part]]))
        task = f"Scoring {len(self.samples):,} clips against {len(self.people):,} people"
        return self._trials(np.stack(on_all_cores(score, self.samples, task)).__getitem__)

    def searched(self, matcher: Matcher) -> list[bool]:
        """Whether the shortlist cascade puts each clip's own person first, with no tie."""

        def hit(item: Embedded) -> bool:
            indexes, scores = matcher.search(self.templates, item.frames)
            alone = (scores[1:] < scores[0]).all()
            return bool(alone and not item.failure) and (
                self.people[indexes[0]] == item.sample.person
            )

        return on_all_cores(hit, self.samples, "Searching through the shortlist")

    def _trials(self, rows: Rows) -> Trials:
        """Someone who could not be enrolled gets a column of failures, and so is still counted."""
        labels = [item.sample.person for item in self.samples]
        absent = sorted(set(labels) - set(self.people))
        return Trials.of_scores(
            lambda part: np.pad(rows(part), [(0, 0), (0, len(absent))], constant_values=np.nan),
            labels,
            [*self.people, *absent],
        )


def video_to_still(embedded: Sequence[Embedded]) -> Probes:
    """Every clip against each person's first usable still.

    Someone with no still is enrolled on the first frame of their first usable clip. That clip is
    then no probe, unless they have no other: then its second half is, away from the still.
    """
    gallery, probes, halved = {}, [], 0
    for person, samples in by_person(embedded).items():
        clips = [item for item in samples if item.sample.is_video]
        usable = [item for item in samples if not item.failure]
        if usable:
            first = min(usable, key=lambda item: item.sample.is_video)
            gallery[person] = first.frames[0]
            if first.sample.is_video:
                clips = [item for item in clips if item is not first]
                if len(usable) == 1 and len(first.frames) > 1:
                    clips.append(replace(first, frames=first.frames[len(first.frames) // 2 :]))
                    halved += 1
        probes += clips
    return Probes(probes, list(gallery), np.array(list(gallery.values())), halved)
