"""Set a bundle's thresholds for the ways in which the door scores."""

from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgebio.bundle.thresholds import SHORTEST_CLIP, OperatingPoint, Threshold, Thresholds
from edgebio.calibration.revalidate import regate
from edgebio.errors import CheckError, InputError
from edgebio.evaluation.bound import bounded_thresholds, lowest_rate, people_needed
from edgebio.evaluation.embed import Embedded
from edgebio.evaluation.metrics import Trials
from edgebio.evaluation.protocols import Probes, by_person, template
from edgebio.runtime.pipeline import Pipeline
from edgebio.vision.samples import Sample

LOOSEST_RATE = 0.1


def check_target(samples: Collection[Sample], rate: float) -> None:
    """Refuse a false match rate that this many people cannot vouch for."""
    if not 1e-12 <= rate <= LOOSEST_RATE:
        raise InputError(f"--false-match-rate is a fraction from 1e-12 to {LOOSEST_RATE}")
    people = len({sample.person for sample in samples})
    if (least := lowest_rate(people)) > rate:
        advice = "Add people"
        if least <= LOOSEST_RATE:
            advice += f", or use --false-match-rate {min(least * 1.05, LOOSEST_RATE):.2g}"
        raise InputError(
            f"a false match rate of {rate:g} needs {people_needed(rate):,} people (the limit is "
            f"3 over the number of pairs of people), and DATA has {people} usable. {advice}"
        )


def set_thresholds(pipeline: Pipeline, embedded: Sequence[Embedded], rate: float) -> list[str]:
    """Store the still threshold and, given enough clips, the video one. Returns what to note."""
    usable = [item for item in embedded if not item.failure]
    check_target([item.sample for item in usable], rate)
    still = find_threshold(pipeline, usable, rate, video=False)
    filmed = len({item.sample.person for item in usable if item.sample.is_video})
    enough = lowest_rate(filmed) <= rate
    video = find_threshold(pipeline, usable, rate, video=True) if enough else None
    with pipeline.bundle.edit() as draft:
        notes = []
        if not enough:
            earlier = draft.manifest.thresholds.video
            video = earlier if earlier and earlier.verify.false_match_rate <= rate else None
            outcome = "The earlier one is kept" if video else "The door judges a clip as one still"
            notes.append(
                f"A video threshold for this rate needs clips of {people_needed(rate):,} people, "
                f"and DATA has {filmed}. {outcome}."
            )
        draft.update(thresholds=Thresholds(still, video))
        return notes + regate(draft, [item.sample for item in usable])


def find_threshold(
    pipeline: Pipeline, usable: Sequence[Embedded], rate: float, *, video: bool
) -> Threshold:
    """At each rate, the highest threshold that any way of enrolling and presenting needs."""
    if video:
        probes = [item for item in usable if item.sample.is_video]
    else:
        probes = [replace(item, frames=item.frames[[len(item.frames) // 2]]) for item in usable]
    presenting = by_person(probes)
    people = {name: items for name, items in by_person(usable).items() if name in presenting}
    least = lowest_rate(len(people))
    steps = (float(f"{LOOSEST_RATE * 10 ** (-step / 10):.3g}") for step in range(120))
    rates = sorted({rate, least, *(step for step in steps if step > least)}, reverse=True)

    counts = np.array([len(presenting[name]) for name in sorted(people)])
    needed = np.full(len(rates), -np.inf)
    for trials in _ways_of_scoring(pipeline, probes, people, video):
        impostor = trials.roc.impostor
        if impostor.scores[0] > 1 - 1e-6:
            a, b = (sorted(people)[side[0]] for side in (impostor.first, impostor.second))
            raise CheckError(
                f"{a} and {b} have the same embedding, so no threshold parts them. "
                "Remove the picture that both folders hold, or train the model further"
            )
        found = bounded_thresholds(impostor, counts, np.bincount(trials.gallery), rates)
        needed = np.maximum(needed, found)
    curve = tuple(map(OperatingPoint, needed.tolist(), rates))
    return Threshold(curve[rates.index(rate)], curve, len(people), pipeline.backend.precision)


def _ways_of_scoring(
    pipeline: Pipeline, probes: list[Embedded], people: dict[str, list[Embedded]], video: bool
) -> Iterator[Trials]:
    """Averaging removes noise and so lifts strangers' scores too; both extremes are tried."""
    if video:
        singles = [min(items, key=lambda item: item.sample.is_video) for items in people.values()]
        glimpses = [replace(item, frames=item.frames[:SHORTEST_CLIP]) for item in probes]
    else:
        singles = probes
    galleries = [
        ([item.sample.person for item in singles], np.stack([item.frames[0] for item in singles])),
        (list(people), np.stack([template(items) for items in people.values()])),
    ]
    for samples in (probes, glimpses) if video else (probes,):
        for names, templates in galleries:
            yield Probes(samples, names, templates).deployed(pipeline.matcher, video=video)
