"""The score thresholds that `edgebio evaluate --set-threshold` stores."""

from edgebio.recipes import Record

FALSE_POSITIVE_RATE = 0.01
"""The default chance, for each attempt, that `identify` takes a stranger for anyone at all."""

SHORTEST_CLIP = 5
"""The video threshold is calibrated on clips of this many frames and more."""


class OperatingPoint(Record, frozen=True):
    """A stranger scores above `threshold` with at most this probability, at 95% confidence."""

    threshold: float
    false_match_rate: float


class Threshold(Record, frozen=True):
    """One kind of probe's calibration. A score must be strictly above a threshold to match."""

    verify: OperatingPoint
    """For 1:1 decisions."""
    curve: tuple[OperatingPoint, ...]
    """For 1:N: rising thresholds, down to the lowest rate that the data supports."""
    people: int
    precision: str

    @property
    def points(self) -> tuple[OperatingPoint, ...]:
        return self.verify, *self.curve

    @property
    def deployed(self) -> set[float]:
        """The scores at which a door may decide: for `verify`, and above that for a search."""
        return {p.threshold for p in self.points if p.threshold >= self.verify.threshold}

    def raised(self, by: float) -> "Threshold":
        """The same rates, each at a higher score."""
        if not by:
            return self
        verify, *curve = (OperatingPoint(p.threshold + by, p.false_match_rate) for p in self.points)
        return Threshold(verify, tuple(curve), self.people, self.precision)

    def capacity(self, false_positive_rate: float = FALSE_POSITIVE_RATE) -> int:
        """The largest gallery in which `identify` can hold this rate."""
        return int(
            false_positive_rate / min(point.false_match_rate for point in self.points) + 1e-9
        )

    def for_rate(self, false_match_rate: float) -> float | None:
        """The lowest threshold that holds this rate, or None if the calibration cannot tell."""
        points = (point for point in self.curve if point.false_match_rate <= false_match_rate)
        return min((point.threshold for point in points), default=None)


class Thresholds(Record, frozen=True):
    """Stills and videos score differently, so each has its own."""

    still: Threshold | None = None
    video: Threshold | None = None

    @property
    def deployed(self) -> list[set[float] | None]:
        """See `Threshold.deployed`."""
        return [each.deployed if each else None for each in (self.still, self.video)]
