"""Self-test and time an engine before it is published."""

from contextlib import closing
from statistics import median
from time import perf_counter
from typing import TYPE_CHECKING, NamedTuple

from msgspec.structs import replace

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import load_cases
from edgebio.engine.record import Engine

if TYPE_CHECKING:
    from edgebio.runtime.gpu import GpuBackend

_SECONDS = 1.0
_WORTH_A_CORE = 0.95
"""Spinning keeps a core busy, so it must take less than this share of the other way's time."""


class Timing(NamedTuple):
    """A network's median milliseconds with the driver's own way of waiting, and with spinning."""

    default_ms: float
    spinning_ms: float

    @property
    def spin(self) -> bool:
        return self.spinning_ms < _WORTH_A_CORE * self.default_ms

    def latency_ms(self, *, spin: bool) -> float:
        return self.spinning_ms if spin else self.default_ms


def check_engine(bundle: Bundle, engine: Engine) -> Engine:
    """`engine`, once it has passed the self-test, with the better way to wait and its latency."""
    from edgebio.runtime.tensorrt import open_engine

    with closing(open_engine(bundle, engine)) as backend:
        timing = time_network(backend, bundle, MODEL)
    return replace(engine, latency_ms=timing.latency_ms(spin=timing.spin), spin=timing.spin)


def time_network(backend: "GpuBackend", bundle: Bundle, network: str) -> Timing:
    """On its first reference input, from host arrays to host arrays. The two ways take turns."""
    inputs = load_cases(bundle, network)[0][0]
    times: dict[bool, list[float]] = {True: [], False: []}
    end = perf_counter() + _SECONDS
    while perf_counter() < end or not times[False]:
        for spinning, taken in times.items():
            backend.set_spinning(spinning)
            start = perf_counter()
            backend.run(network, inputs)
            taken.append((perf_counter() - start) * 1e3)
    # An idle Jetson's clocks are still rising during the first half.
    settled = len(times[False]) // 2
    return Timing(median(times[False][settled:]), median(times[True][settled:]))
