"""Time rivals in turns, so that a noisy machine slows all of them alike."""

import subprocess
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass, replace
from statistics import median
from time import perf_counter

from edgebio.child import isolated
from edgebio.errors import EdgebioError, MissingError

FAILED = "failed"

Measured = tuple[float, float, str]
"""Our milliseconds, theirs, and a note."""


@dataclass(frozen=True)
class Row:
    """One line of the table. Leave both times out for hardware that is absent."""

    path: str
    against: str
    target: str
    ours_ms: float | None = None
    theirs_ms: float | None = None
    note: str = ""
    result: str = "not run"
    """Shown where there are no times."""


def measure_apart(row: Row, measure: Callable[..., Measured], *arguments: object) -> Row:
    """`row` as measured in a process of its own, since a GPU fault ruins or aborts its process.

    A `MissingError` leaves the row "not run", and anything else fails it.
    """
    try:
        ours, theirs, note = isolated("the measurement", measure, *arguments)
    except MissingError as error:
        return replace(row, note=str(error))
    except EdgebioError as error:
        print(error.__cause__ or error, file=sys.stderr)
        return replace(row, note=str(error), result=FAILED)
    return replace(row, ours_ms=ours, theirs_ms=theirs, note=note)


def race(rivals: Mapping[str, Callable[[], object]], seconds: float = 3.0) -> dict[str, float]:
    """Each rival's median milliseconds a call, over at least five turns after one to warm up."""
    calls = {}
    for name, call in rivals.items():
        call()
        start = perf_counter()
        call()
        calls[name] = max(1, int(0.05 / (perf_counter() - start)))
    times: dict[str, list[float]] = {name: [] for name in rivals}
    end, turns = perf_counter() + seconds, 0
    while turns < 5 or perf_counter() < end:
        for name, call in rivals.items():
            for _ in range(calls[name]):
                start = perf_counter()
                call()
                times[name].append((perf_counter() - start) * 1e3)
        turns += 1
    return {name: median(values) for name, values in times.items()}


@dataclass(frozen=True)
class Cost:
    """What one command took for a job of one size."""

    job: str
    size: str
    seconds: float
    megabytes: float


def command_cost(job: str, size: str, *arguments: object) -> Cost:
    """The wall time and peak memory of `edgebio ARGUMENTS`."""
    return python_cost(job, size, "-m", "edgebio", *arguments)


def python_cost(job: str, size: str, *arguments: object) -> Cost:
    """The same of `python ARGUMENTS`."""
    # A child's peak counts its parent's memory at the fork, so a small process starts it.
    starter = (
        "import resource, subprocess, sys; "
        "subprocess.run(sys.argv[1:], check=True, stdout=subprocess.DEVNULL); "
        "print(resource.getrusage(resource.RUSAGE_CHILDREN).ru_maxrss)"
    )
    command = [sys.executable, "-c", starter, sys.executable, *map(str, arguments)]
    start = perf_counter()
    done = subprocess.run(command, capture_output=True, text=True)
    if done.returncode:
        raise RuntimeError(done.stderr)
    return Cost(job, size, perf_counter() - start, int(done.stdout) * 1024 / 1e6)
