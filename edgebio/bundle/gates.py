"""What the accuracy gate allows, and what it measured for one precision."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from edgebio.recipes import Record

Share = Annotated[float, Meta(ge=0, le=1)]
Comparison = Literal["still", "video", "shortlist"]
"""A still against a still, a clip against a still, and a clip against the re-ranked shortlist."""


class Budget(Record, frozen=True):
    """How far a precision may stray from FP32. The defaults are those of INT8."""

    mean_cosine: Share = 0.99
    min_cosine: Share = 0.95
    eer_rise: Share = 0.003
    false_accepts: Annotated[float, Meta(ge=0, le=100)] = 0.25
    """Strangers newly accepted, as a multiple of the threshold's own false match rate."""
    false_rejects: Share = 0.03
    """Genuine pairs newly rejected, as a share of all genuine pairs."""


BUDGETS = {"fp32": Budget(0.999, 0.999), "fp16": Budget(0.999, 0.999), "int8": Budget()}


class Decisions(Record, frozen=True, omit_defaults=True):
    """One kind of comparison, decided both in FP32 and at the lower precision."""

    genuine_pairs: int
    impostor_pairs: int
    eer_fp32: float | None
    eer: float | None
    threshold: float
    deployed: bool
    """Whether the threshold is the bundle's own, or a stand-in until one is set."""
    flipped: int
    """Decisions that differ, in either direction."""
    false_accepts: int
    """Of those, the strangers whom only the lower precision accepts."""
    false_rejects: int
    """Of those, the genuine pairs that only FP32 accepts."""
    higher_thresholds: int = 0
    """How many of the thresholds that 1:N uses were held to the budget as well."""


class GateResult(Record, frozen=True, kw_only=True):
    """One precision compared with FP32, on samples that did not set its scales."""

    passed: bool
    misses: tuple[str, ...] = ()
    """Each limit that was broken, in words."""
    shortfall: str = ""
    """What the data lacked. With too little of it, nothing passes even if no limit was broken."""
    ran_on: str
    budget: Budget
    samples: int
    people: int
    """Zero for a foreign model."""
    mean_cosine: float
    min_cosine: float
    """For a foreign model 1 - e^2 / 2, where e is the worst output's relative error."""
    probes: dict[Comparison, Decisions] = {}
    scales_cutoff: str = ""
    """People whose name hashes to this or less set the scales, and are left out of every gate."""
    method: str = ""
    int8_share: float = 0.0
    """Of the multiply-adds in the main network's layers with weights."""
    float_layers: dict[str, tuple[str, ...]] = {}
    """By network, the layers that were returned to float, the most sensitive first."""

    def of_calibration(self, earlier: "GateResult | None") -> "GateResult":
        """This verdict, with an earlier one's account of how the same graphs were made."""
        fields = ("scales_cutoff", "method", "int8_share", "float_layers")
        return replace(self, **{name: getattr(earlier or self, name) for name in fields})

    def summary(self) -> str:
        """One line for a person."""
        if self.shortfall and not self.misses:
            return f"is undecided: {self.shortfall}"
        if not self.passed:
            return f"failed on {self.ran_on}: {'; '.join(self.misses)}"
        line = (
            f"passed on {self.samples} samples, mean cosine {self.mean_cosine:.5f}, "
            f"lowest {self.min_cosine:.5f}"
        )
        if self.probes:
            flipped = sum(probe.flipped for probe in self.probes.values())
            accepts = sum(probe.false_accepts for probe in self.probes.values())
            line += f", {flipped} decisions flipped, {accepts} of them false accepts"
        return line
