"""Whatever a site measures, every promise of the stored thresholds and of its own holds after."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebio.bundle.thresholds import Thresholds
from edgebio.evaluation.tighten import tightened
from tests.access.kit import calibration


def curve(start, slope, decades, verify_at=None):
    """A threshold that rises by `slope` for each tenfold fall of the rate from 0.1."""
    points = [
        (start + slope * n / 2, float(f"{10 ** (-1 - n / 2):.3g}")) for n in range(2 * decades + 1)
    ]
    return calibration(
        points[-1 if verify_at is None else min(verify_at, len(points) - 1)], *points
    )


CURVES = st.builds(
    curve, st.floats(0.1, 0.4), st.floats(0.02, 0.1), st.integers(0, 4), st.integers(0, 8)
)


@given(CURVES, CURVES, st.none() | CURVES, st.none() | CURVES)
def test_it_is_never_looser_and_never_supports_fewer(still, measured, video, measured_video):
    found, _ = tightened(Thresholds(still, video), Thresholds(measured, measured_video))
    assert found.still.verify.threshold >= max(still.verify.threshold, measured.verify.threshold)
    assert found.still.verify.false_match_rate <= still.verify.false_match_rate
    reach = min(each.capacity() for each in (still, video) if each)
    assert all(each.capacity() >= reach for each in (found.still, found.video) if each)
    for point in (*still.points, *measured.points):
        assert found.still.for_rate(point.false_match_rate) >= point.threshold
    assert (np.diff([point.threshold for point in found.still.curve]) >= 0).all()


def test_the_far_end_moves_as_the_site_does_where_it_shows_many_errors():
    stored = Thresholds(curve(0.2, 0.1, 4, verify_at=6))
    worse, _ = tightened(stored, Thresholds(curve(0.25, 0.1, 2)))
    assert worse.still.verify.threshold == pytest.approx(stored.still.verify.threshold + 0.05)
    few, _ = tightened(stored, Thresholds(curve(0.25, 0.1, 0)))
    assert few.still.verify == stored.still.verify
