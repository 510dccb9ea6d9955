"""From a protocol's comparisons to its figures, each with an interval."""

from collections.abc import Mapping, Sequence

import numpy as np

from edgebio.arrays import Array
from edgebio.bundle.thresholds import Threshold
from edgebio.evaluation.intervals import (
    bootstrap,
    bootstrap_mean,
    interval,
    rate_interval,
    repeated_splits,
)
from edgebio.evaluation.metrics import Trials, as_rates
from edgebio.evaluation.pairs import Curve, Pairs
from edgebio.evaluation.result import (
    AtThreshold,
    ClosePair,
    Estimate,
    Estimates,
    HardPerson,
    Method,
    Protocol,
    Shortlist,
    Splits,
)

_HARDEST = 10


def summarise(
    methods: Mapping[str, Trials],
    threshold: Threshold | None,
    splits: int,
    seed: int,
    door_accepts: float | None = None,
) -> Protocol:
    """The first of `methods` is the deployed one, and the others score the same comparisons.

    `door_accepts` is the share of genuine tries that pass, if liveness refuses any of them.
    """
    deployed, main = next(iter(methods.items()))
    draws = {name: bootstrap(trials, seed) for name, trials in methods.items()}
    found = {}
    for name, trials in methods.items():
        gain = _estimates(
            main.figures() - trials.figures(), interval(draws[deployed] - draws[name])
        )
        found[name] = Method(
            _estimates(trials.figures(), rate_interval(draws[name], trials.people)),
            Splits(splits, *map(as_rates, repeated_splits(trials, splits, seed))),
            None if name == deployed else gain,
        )
    genuine, impostor = main.roc.genuine, main.roc.impostor
    at_threshold, level = None, -np.inf
    if threshold:
        level = threshold.verify.threshold
        refused = 1 - _above(genuine, level)
        at_door = refused if door_accepts is None else 1 - door_accepts
        at_threshold = AtThreshold(level, _above(impostor, level), refused, at_door)
    far, tar = main.roc.curve()
    return Protocol(
        people=main.people,
        genuine_pairs=round(genuine.counts.sum()),
        impostor_pairs=round(impostor.counts.sum()),
        deployed=deployed,
        methods=found,
        eer_acquired=Curve(far, tar / tar[-1]).eer if tar[-1] else np.nan,
        at_threshold=at_threshold,
        hardest_people=_hardest_people(main, level),
        closest_pairs=closest_pairs(main),
    )


def _hardest_people(trials: Trials, level: float) -> list[HardPerson]:
    """Those refused most often at this threshold, and then those who score lowest."""
    genuine = trials.roc.genuine
    pairs, refused = (
        np.bincount(genuine.first, genuine.counts * counted, trials.people)
        for counted in (1, genuine.scores <= level)
    )
    scored, lowest = genuine.take(np.isfinite(genuine.scores)), np.full(trials.people, np.nan)
    np.fmin.at(lowest, scored.first, scored.scores)
    order = np.lexsort((lowest, -refused / pairs.clip(1)))
    return [
        HardPerson(str(trials.names[i]), round(pairs[i]), round(refused[i]), float(lowest[i]))
        for i in order[pairs[order] > 0][:_HARDEST]
    ]


def closest_pairs(trials: Trials) -> list[ClosePair]:
    """The pairs of people who score highest against each other."""
    impostor = trials.roc.impostor
    people = np.sort([impostor.first, impostor.second], axis=0).astype(np.int64)
    highest = np.unique(people[0] * trials.people + people[1], return_index=True)[1]
    return [
        ClosePair(trials.names[people[:, i]].tolist(), float(impostor.scores[i]))
        for i in np.sort(highest)[:_HARDEST]
    ]


def accuracy(trials: Trials, seed: int) -> Estimate:
    """The share of probes whose own person comes first."""
    hits = trials.ranks <= 1
    draws = bootstrap_mean(hits, trials.probes, trials.people, seed)
    [low], [high] = rate_interval(draws, trials.people)
    return Estimate(float(hits.mean()), low, high)


def shortlist_loss(trials: Trials, hits: Sequence[bool], size: int, seed: int) -> Shortlist:
    """Compare the cascade's `hits` with rank-1 over the whole gallery, probe by probe."""
    lost = (trials.ranks <= 1).astype(float) - hits
    [low], [high] = interval(bootstrap_mean(lost, trials.probes, trials.people, seed))
    return Shortlist(size, float(np.mean(hits)), Estimate(float(lost.mean()), low, high))


def _estimates(figures: Array, bounds: tuple[list[float], list[float]]) -> Estimates:
    return Estimates(as_rates(figures.tolist()), *map(as_rates, bounds))


def _above(pairs: Pairs, level: float) -> float:
    return float(pairs.counts[pairs.scores > level].sum() / pairs.counts.sum())
