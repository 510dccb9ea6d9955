"""The settings of `edgebio calibrate`."""

from typing import Annotated

from msgspec import Meta

from edgebio.bundle.gates import BUDGETS, Budget
from edgebio.calibration.data import GATE_SAMPLES, MOST_SAMPLES
from edgebio.graph.precision.scales import Method
from edgebio.recipes import Record


class Recipe(Record, frozen=True):
    """`calibration/default.toml` explains each setting."""

    method: Method = "percentile"
    percentile: Annotated[float, Meta(gt=0, le=100)] = 99.999
    scale_samples: Annotated[int, Meta(ge=1, le=10_000)] = 128
    gate_samples: Annotated[int, Meta(ge=16, le=MOST_SAMPLES)] = GATE_SAMPLES
    fp16: Budget = BUDGETS["fp16"]
    int8: Budget = BUDGETS["int8"]
