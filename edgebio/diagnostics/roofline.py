"""An estimate of the least time that a graph could take on a Jetson module."""

from collections.abc import Iterable
from typing import Literal, NamedTuple

from edgebio.diagnostics.workload import LayerReport
from edgebio.recipes import Record


class Module(NamedTuple):
    """Published peaks in the highest power mode, for dense tensors."""

    title: str
    fp16_tflops: float
    int8_tops: float
    gigabytes_per_second: float


MODULES = {
    "orin-nano": Module("Orin Nano 8GB", 17, 33, 102),
    "orin-nx": Module("Orin NX 16GB", 19, 38, 102),
    "agx-orin": Module("AGX Orin 64GB", 43, 85, 205),
}

_FP16_OVER_FP32 = 8
"""FP32 engines use no tensor cores: an Orin SM then does 256 operations a clock, not 2,048."""


class Roofline(Record, frozen=True):
    """Never a measurement: launches, activations and everything but products count as free."""

    estimate_ms: float
    bound: Literal["compute", "memory"]
    compute_ms: float
    memory_ms: float


def roofline(layers: Iterable[LayerReport], bytes_moved: int, module: Module) -> Roofline:
    """The longer of the products at peak rate and the traffic at peak bandwidth."""
    peaks = {"int8": module.int8_tops, "fp16": module.fp16_tflops}
    plain = module.fp16_tflops / _FP16_OVER_FP32
    compute = (
        sum(2 * layer.multiply_adds / peaks.get(layer.precision, plain) for layer in layers) / 1e9
    )
    memory = bytes_moved / module.gigabytes_per_second / 1e6
    return Roofline(
        max(compute, memory), "compute" if compute > memory else "memory", compute, memory
    )
