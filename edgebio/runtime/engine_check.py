"""Self-test and time an engine before it is published."""

from contextlib import closing
from statistics import median
from time import perf_counter

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import load_cases
from edgebio.engine.record import Engine

_SECONDS = 1.0


def check_engine(bundle: Bundle, engine: Engine) -> float:
    """Load `engine` as a door would, and return the main network's median milliseconds."""
    from edgebio.runtime.tensorrt import open_engine

    inputs = load_cases(bundle, MODEL)[0][0]
    times: list[float] = []
    with closing(open_engine(bundle, engine)) as backend:
        end = perf_counter() + _SECONDS
        while (start := perf_counter()) < end or not times:
            backend.run(MODEL, inputs)
            times.append(perf_counter() - start)
    # An idle Jetson's clocks are still rising during the first half.
    return median(times[len(times) // 2 :]) * 1e3
