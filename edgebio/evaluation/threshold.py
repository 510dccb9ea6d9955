"""Find a bundle's thresholds for the ways in which the door scores."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from edgebio.bundle.thresholds import SHORTEST_CLIP, OperatingPoint, Threshold, Thresholds
from edgebio.errors import CheckError, InputError
from edgebio.evaluation.bound import bounded_thresholds, lowest_rate, people_needed
from edgebio.evaluation.embed import Embedded, tracked
from edgebio.evaluation.metrics import Trials
from edgebio.evaluation.protocols import Probes, by_person, template
from edgebio.recognition.identity import most_typical
from edgebio.recognition.matcher import is_clip
from edgebio.recognition.pipeline import Pipeline

LOOSEST_RATE = 0.1
USUAL_RATE = 1e-3


def check_rate(rate: float) -> None:
    """Refuse what is no false match rate."""
    if not 1e-12 <= rate <= LOOSEST_RATE:
        raise InputError(f"--false-match-rate is a fraction from 1e-12 to {LOOSEST_RATE}")


def _check_people(people: int, rate: float) -> None:
    """Refuse a rate that this many people cannot vouch for.

    Only those with a usable sample count, or the rate that this suggests would be refused too.
    """
    if (least := lowest_rate(people)) > rate:
        advice = "Add people"
        if least <= LOOSEST_RATE:
            advice += f", or use --false-match-rate {min(least * 1.05, LOOSEST_RATE):.2g}"
        raise InputError(
            f"a false match rate of {rate:g} needs {people_needed(rate):,} people (the limit is "
            f"3 over the number of pairs of people), and DATA has {people} usable. {advice}"
        )


def rate_to_measure(asked: float | None, kept: Threshold | None, people: int) -> float:
    """The rate at which to hold these people to the bound. `kept` is a threshold to tighten.

    What that already promises stays promised, so a site need only show what its people can.
    """
    if not kept:
        return asked or USUAL_RATE
    promised = kept.verify.false_match_rate
    if asked and asked < promised:
        return asked
    return min(max(promised, lowest_rate(people)), LOOSEST_RATE)


def find_thresholds(
    pipeline: Pipeline, embedded: Sequence[Embedded], rate: float
) -> tuple[Thresholds, list[str]]:
    """The still threshold and, given enough clips, the video one; and what to note."""
    usable = [item for item in embedded if not item.failure]
    _check_people(len(by_person(usable)), rate)
    still = find_threshold(pipeline, usable, rate, video=False)
    # The threshold decides which frames of a clip are one person's, and so which is typical.
    tracks = tracked(usable, still.verify.threshold)
    if any(len(a.frames) != len(b.frames) for a, b in zip(tracks, usable, strict=True)):
        still = find_threshold(pipeline, tracks, rate, video=False)
    filmed = len({item.sample.person for item in tracks if is_clip(item.frames)})
    if lowest_rate(filmed) <= rate:
        return Thresholds(still, find_threshold(pipeline, tracks, rate, video=True)), []
    removed = "The earlier one was not checked on these people, and is removed. "
    return Thresholds(still), [
        f"A video threshold for this rate needs clips of {people_needed(rate):,} people, "
        f"and DATA has {filmed}. {removed if pipeline.matcher.thresholds.video else ''}"
        "The door judges a clip by its most typical frame."
    ]


def find_threshold(
    pipeline: Pipeline, usable: Sequence[Embedded], rate: float, *, video: bool
) -> Threshold:
    """At each rate, the highest threshold that any way of enrolling and presenting needs."""
    if video:
        probes = [item for item in usable if is_clip(item.frames)]
    else:
        probes = [replace(item, frames=item.frames[[most_typical(item.frames)]]) for item in usable]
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
