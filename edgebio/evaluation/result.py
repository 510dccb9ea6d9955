"""What `edgebio evaluate --json` prints, and the rows of its tables."""

import math

from edgebio.bundle.thresholds import Thresholds
from edgebio.evaluation.metrics import FARS, Rates
from edgebio.recipes import Record

COLUMNS = ("EER", *(f"TAR at FAR {far}" for far in FARS), "Rank-1", "Rank-5")
TITLES = {"still": "Still to still", "video": "Video to still"}

MOST_REFUSED = 0.2
"""The share of genuine people that a new threshold may shut out, unless it is forced."""


class Estimate(Record, frozen=True):
    """A fraction and its 95% interval by person."""

    value: float
    low: float
    high: float

    def __str__(self) -> str:
        return f"{percent(self.value)}% ({percent(self.low)} to {percent(self.high)})"


class Estimates(Record, frozen=True):
    """Every figure and its 95% interval by person."""

    value: Rates
    low: Rates
    high: Rates

    def cells(self, sign: str = "") -> list[str]:
        """One text for each of `COLUMNS`, in percent."""
        return [
            "n/a"
            if math.isnan(value)
            else f"{percent(value, sign)} ({percent(low, sign)} to {percent(high, sign)})"
            for value, low, high in zip(
                *map(_listed, (self.value, self.low, self.high)), strict=True
            )
        ]


class Splits(Record, frozen=True):
    """Figures over random subsets of the people."""

    count: int
    mean: Rates
    deviation: Rates

    def cells(self) -> list[str]:
        """One text for each of `COLUMNS`, in percent."""
        return [
            "n/a" if math.isnan(mean) else f"{percent(mean)} ± {percent(deviation)}"
            for mean, deviation in zip(_listed(self.mean), _listed(self.deviation), strict=True)
        ]


class Method(Record, frozen=True):
    """One way of scoring a protocol's comparisons."""

    rates: Estimates
    splits: Splits
    gain: Estimates | None = None
    """For a baseline: the deployed method's figures minus these, paired by resample."""


class AtThreshold(Record, frozen=True):
    """What the bundle's 1:1 threshold decides on this data."""

    threshold: float
    false_match_rate: float
    false_reject_rate: float
    """By the score, or a failure to acquire."""
    door_reject_rate: float
    """The same with the liveness check, as at a door."""


class HardPerson(Record, frozen=True):
    """Someone whose own samples match each other badly."""

    name: str
    genuine_pairs: int
    refused: int
    """Of those pairs. With no threshold, only the ones with a failure to acquire."""
    lowest_score: float


class ClosePair(Record, frozen=True):
    """Two people, and the highest score of one against the other."""

    names: list[str]
    score: float


class Protocol(Record, frozen=True):
    """Still to still, or video to still."""

    people: int
    genuine_pairs: int
    impostor_pairs: int
    deployed: str
    """The key in `methods` of what the door uses."""
    methods: dict[str, Method]
    eer_acquired: float
    """The deployed method's EER over only the samples that were acquired."""
    at_threshold: AtThreshold | None
    hardest_people: list[HardPerson]
    closest_pairs: list[ClosePair]

    def summary(self) -> str:
        """The counts."""
        return (
            f"{self.people:,} people, {self.genuine_pairs:,} genuine and "
            f"{self.impostor_pairs:,} impostor pairs."
        )


class Shortlist(Record, frozen=True):
    """The 1:N cascade against one aggregator pass for each person."""

    size: int
    rank1: float
    rank1_loss: Estimate


class LivenessRates(Record, frozen=True):
    """What the bundle's liveness networks decide, an attempt at a time."""

    threshold: float
    apcer: dict[str, float]
    """The share of each kind of attack that passes."""
    bpcer: float
    """The share of live attempts that are refused."""
    attacks: dict[str, int]
    bona_fide: int
    failed_to_acquire: int
    target: float
    """The share of each kind of attack that may pass."""
    refused: dict[str, int]
    """The live attempts that are refused, by the door's reason."""
    bpcer_at_target: float | None
    """Of the live attempts that can be judged, the share that holding the target would refuse."""
    inverted: bool
    """Whether most attacks pass the stored threshold, and most live attempts do not."""

    @property
    def cause_of_overlap(self) -> str:
        """Why no threshold parts the attacks from live people, and what to do."""
        if self.inverted:
            return (
                "The attacks score higher than live people: check the network's live_index, "
                "and that the two folders are not swapped."
            )
        return "The networks cannot tell these attacks from live people, so keep the card."


class Failed(Record, frozen=True):
    """A sample that gave no embedding."""

    path: str
    failure: str
    detail: str

    @property
    def cause(self) -> str:
        return f"{self.failure} ({self.detail})" if self.detail else self.failure


class Evaluation(Record, frozen=True):
    """`eer` to `rank5` repeat the deployed figures of the protocol named in `protocol`."""

    warnings: list[str]
    """What a reader should know first."""
    eer: float
    tar_at_far: dict[str, float]
    rank1: float
    rank5: float
    failed_to_acquire: int
    protocol: str
    samples: int
    people: int
    kind: str
    model_id: str
    backend: str
    precision: str
    seed: int
    still: Protocol | None
    video: Protocol | None
    closed_set_accuracy: Estimate | None
    shortlist: Shortlist | None
    thresholds: Thresholds
    checks_liveness: bool
    liveness: LivenessRates | None
    failures: list[Failed]
    skipped_frames: dict[str, int]
    """Frames left out of clips that were otherwise usable, by cause."""
    seen_in_training: int
    notes: list[str]

    def protocols(self) -> dict[str, Protocol]:
        """Those that the data allowed, by kind of probe."""
        both = {"still": self.still, "video": self.video}
        return {kind: protocol for kind, protocol in both.items() if protocol}

    def facts(self) -> list[tuple[str, str]]:
        """What is reported beside the protocols' tables, as names and texts."""
        failed = f"{self.failed_to_acquire:,} of {self.samples:,} samples"
        if self.failures:
            eer = self.protocols()[self.protocol].eer_acquired
            failed += f", counted as false rejects; the EER without them is {percent(eer)}%"
        facts = [
            ("Model", f"{self.kind} {self.model_id[:12]}, {self.precision} on {self.backend}"),
            ("Failed to acquire", failed),
        ]
        if self.skipped_frames:
            causes = (f"{count:,} {cause}" for cause, count in self.skipped_frames.items())
            facts.append(("Frames left out of clips", ", ".join(causes)))
        if self.closed_set_accuracy:
            facts.append(("Closed-set accuracy", str(self.closed_set_accuracy)))
        if cascade := self.shortlist:
            text = f"rank-1 {percent(cascade.rank1)}%, a loss of {cascade.rank1_loss}"
            facts.append((f"Shortlist of {cascade.size}", text))
        for kind in TITLES:
            if stored := getattr(self.thresholds, kind):
                text = (
                    f"{stored.verify.threshold:.4f} for a false match rate of at most "
                    f"{stored.verify.false_match_rate:g}, set on {stored.people:,} people"
                )
                facts.append((f"{kind.title()} threshold", text))
        if live := self.liveness:
            facts.append(("Liveness threshold", f"{live.threshold:.4f}"))
        return facts


def percent(fraction: float, sign: str = "") -> str:
    """A fraction in percent, with no unit."""
    return "n/a" if math.isnan(fraction) else f"{100 * fraction:{sign}.2f}"


def _listed(rates: Rates) -> list[float]:
    return [rates.eer, *rates.tar_at_far.values(), rates.rank1, rates.rank5]
