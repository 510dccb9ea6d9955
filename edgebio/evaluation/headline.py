"""The few figures that a site decides by, which the report and the terminal both open with."""

from collections.abc import Iterator
from typing import NamedTuple

from edgebio.bundle.thresholds import FALSE_POSITIVE_RATE, Threshold
from edgebio.evaluation.result import MOST_REFUSED, TITLES, Evaluation, LivenessRates, Protocol

_TOO_MANY_REFUSED = 0.1
_LIVENESS_ADVICE = {
    "no colour": "It needs a colour camera. For a door without the check, use --no-liveness.",
    "too close": "It needs room around the face. For stored photographs, use --no-liveness.",
    "not live": "Measure on the door's own camera, and with your own network check its live_index.",
}


class Fact(NamedTuple):
    """One figure, and what it was counted on."""

    group: str
    name: str
    value: str
    detail: str
    warning: str = ""
    """What is wrong with the figure and what to do, if anything is."""


def headline(result: Evaluation) -> list[Fact]:
    """For each protocol the errors at the stored threshold and the gallery size; then liveness."""
    facts: list[Fact] = []
    for kind, protocol in result.protocols().items():
        stored = getattr(result.thresholds, kind) or result.thresholds.still
        facts += _recognition(TITLES[kind], protocol, stored)
    if result.liveness:
        facts += _liveness(result.liveness)
        if result.liveness.attacks:
            return facts
        state = "not measured", "add --attacks DIR"
    elif result.checks_liveness:
        state = "not measured", "--no-liveness leaves the check out of every figure"
    else:
        state = "not checked", "this bundle has no liveness network"
    return [*facts, Fact("Liveness", "Attacks that pass", *state)]


def _recognition(title: str, protocol: Protocol, stored: Threshold | None) -> Iterator[Fact]:
    if not (stored and (found := protocol.at_threshold)):
        yield Fact(title, "Threshold", "not set", "the door needs one: add --set-threshold")
        return
    refused, passed = found.false_reject_rate, found.false_match_rate
    at_door = found.door_reject_rate
    promised, capacity = stored.verify.false_match_rate, stored.capacity()
    many_refused = (
        f"{title}: the stored threshold refuses {refused:.0%} of genuine pairs, and supports "
        f"identify among {capacity:,} people. Use better pictures, or a stronger model."
    )
    yield Fact(
        title,
        "Genuine people refused",
        _share(at_door),
        ("without liveness, " if at_door > refused else "")
        + f"{_count(refused, protocol.genuine_pairs)} pairs, "
        + f"at the threshold {found.threshold:.4f}",
        many_refused if refused > _TOO_MANY_REFUSED else "",
    )
    closest = protocol.closest_pairs[0]
    many_passed = (
        f"{title}: {_share(passed)} of strangers pass the stored threshold, which was set for "
        f"{_share(promised)}. Look for a misfiled picture of {' or '.join(closest.names)}. "
        "If there is none, this site needs a threshold of its own."
    )
    yield Fact(
        title,
        "Strangers who pass",
        _share(passed),
        f"{_count(passed, protocol.impostor_pairs)} pairs; set for at most {_share(promised)}",
        many_passed if passed > promised else "",
    )
    yield Fact(
        title,
        "Largest gallery for identify",
        f"{capacity:,} {'person' if capacity == 1 else 'people'}",
        f"at {_share(FALSE_POSITIVE_RATE)} false positives; verify has no limit",
    )


def _liveness(found: LivenessRates) -> Iterator[Fact]:
    causes = ", ".join(f"{count:,} {reason}" for reason, count in found.refused.items())
    commonest = max(found.refused, key=found.refused.__getitem__, default="not live")
    advice = found.cause_of_overlap if found.inverted else _LIVENESS_ADVICE[commonest]
    many_refused = f"Liveness refuses {found.bpcer:.0%} of live attempts ({causes}). {advice}"
    yield Fact(
        "Liveness",
        "Live people refused (BPCER)",
        _share(found.bpcer),
        f"{_count(found.bpcer, found.bona_fide)} attempts",
        many_refused if found.bpcer > _TOO_MANY_REFUSED else "",
    )
    cost = found.bpcer_at_target
    if cost is None or cost <= MOST_REFUSED:
        advice = "Use --set-liveness-threshold."
    else:
        advice = f"Stopping them would refuse {cost:.0%} of live people. {found.cause_of_overlap}"
    for kind, rate in found.apcer.items():
        many_passed = f"{rate:.0%} of the attacks in {kind} pass. {advice}"
        yield Fact(
            "Liveness",
            f"Attacks that pass (APCER): {kind}",
            _share(rate),
            f"{_count(rate, found.attacks[kind])} attempts",
            many_passed if rate > found.target else "",
        )


def _share(fraction: float) -> str:
    return f"{100 * fraction:.3g}%"


def _count(fraction: float, total: int) -> str:
    return f"{round(fraction * total):,} of {total:,}"
