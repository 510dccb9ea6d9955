"""Self-test and time an engine before it is published."""

from contextlib import closing
from statistics import median
from time import perf_counter

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import load_cases
from edgebio.engine.record import Engine
from edgebio.runtime.backend import Backend

_SECONDS = 1.0


def check_engine(bundle: Bundle, engine: Engine) -> float:
    """Load `engine` as a door would, and return the main network's median milliseconds."""
    from edgebio.runtime.tensorrt import open_engine

    with closing(open_engine(bundle, engine)) as backend:
        return median_ms(backend, bundle, MODEL)


def median_ms(backend: Backend, bundle: Bundle, network: str) -> float:
    """One network's time on its first reference input, from host arrays to host arrays."""
    inputs = load_cases(bundle, network)[0][0]
    times: list[float] = []
    end = perf_counter() + _SECONDS
    while (start := perf_counter()) < end or not times:
        backend.run(network, inputs)
        times.append(perf_counter() - start)
    # An idle Jetson's clocks are still rising during the first half.
    return median(times[len(times) // 2 :]) * 1e3
