"""A site's data may tighten a bundle's thresholds. It neither loosens them nor cuts their reach."""

from edgebio.bundle.thresholds import OperatingPoint, Threshold, Thresholds

_WELL_SHOWN = 10
"""Times the lowest rate that the data supports, which is that of three errors."""


def tightened(stored: Thresholds, measured: Thresholds) -> tuple[Thresholds, list[str]]:
    """Thresholds that hold every promise of both, and what to note."""
    if not (stored.still and measured.still):
        return measured, []
    still, video, notes = _tightened(stored.still, measured.still), measured.video, []
    if video and stored.video:
        video = _tightened(stored.video, video)
    rate = still.verify.false_match_rate
    if video and (video.verify.false_match_rate > rate or video.capacity() < _reach(stored)):
        video = None
        notes.append(
            "These clips support less than the still threshold does, so no video threshold is "
            "stored. The door judges a clip by its most typical frame."
        )
    raised = still.verify.threshold - stored.still.verify.threshold
    change = f"rises by {raised:.4f}" if raised > 0 else "stays"
    notes.append(
        f"The still threshold {change}, for a false match rate of {rate:g}. Only --force stores "
        "one that is looser, or that supports fewer people."
    )
    return Thresholds(still, video), notes


def _reach(stored: Thresholds) -> int:
    return min(each.capacity() for each in (stored.still, stored.video) if each)


def _tightened(stored: Threshold, measured: Threshold) -> Threshold:
    """At each rate, the higher of the two.

    Past the site's data, the stored curve moves up by what the site needs where it shows many
    errors. Nearer to the end of its data, a bound is high mostly for want of people.
    """
    reach = min(point.false_match_rate for point in measured.points)
    shown = [p for p in measured.curve if p.false_match_rate >= _WELL_SHOWN * reach]
    shift = 0.0
    if firm := min(shown, key=lambda point: point.false_match_rate, default=None):
        before = _at(stored, firm.false_match_rate)
        shift = 0.0 if before is None else max(0.0, firm.threshold - before)
    rates = sorted({p.false_match_rate for p in (*stored.points, *measured.points)}, reverse=True)
    curve, level = [], -1.0
    for rate in rates:
        old, new = _at(stored, rate), _at(measured, rate)
        if old is not None:
            level = max(level, old + shift if rate < reach else old)
        if new is not None:
            level = max(level, new)
        curve.append(OperatingPoint(level, rate))
    rate = min(stored.verify.false_match_rate, measured.verify.false_match_rate)
    verify = curve[rates.index(rate)]
    if verify.threshold < stored.verify.threshold:
        verify = OperatingPoint(stored.verify.threshold, rate)
    basis = max(stored, measured, key=lambda each: each.people)
    return Threshold(verify, tuple(curve), basis.people, basis.precision)


def _at(threshold: Threshold, rate: float) -> float | None:
    """The lowest score that holds this rate, if any does."""
    return min((p.threshold for p in threshold.points if p.false_match_rate <= rate), default=None)
