"""Watch a board while it works."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from statistics import fmean
from threading import Event
from time import perf_counter, sleep

from edgebio.bench.report import BoardReport
from edgebio.hardware.jetson import Board, total_w

SECONDS = 3.0
_READINGS = 30


def watch(board: Board, frames: Iterator[object]) -> BoardReport:
    """Read the sensors at rest and then under `frames`.

    This is a pass of its own, because a reading takes the interpreter from a frame being timed.
    """
    sleep(SECONDS / 3)
    idle_w = total_w(board.rails_w())
    done, readings = Event(), []

    def read() -> None:
        while not done.wait(SECONDS / _READINGS):
            readings.append((board.clocks_mhz(), board.temperatures_c(), board.rails_w()))

    with ThreadPoolExecutor(1) as pool:
        reader, start, count = pool.submit(read), perf_counter(), 0
        try:
            while len(readings) < _READINGS and not reader.done():
                next(frames)
                count += 1
            seconds = perf_counter() - start
        finally:
            done.set()
        reader.result()
    # Clocks take a moment to rise, and the monitors average over the recent past.
    clocks, temperatures, rails = zip(*readings[len(readings) // 3 :], strict=True)
    mean_rails = combine(rails, fmean)
    power_w = total_w(mean_rails)
    return BoardReport(
        model=board.model,
        l4t=board.l4t,
        power_mode=board.power_mode(),
        clocks_mhz=combine(clocks, fmean),
        temperatures_c=combine(temperatures, max),
        rails_w=mean_rails,
        power_w=power_w,
        idle_power_w=idle_w,
        energy_per_frame_mj=None if power_w is None else 1e3 * power_w * seconds / count,
    )


def combine(
    readings: Iterable[dict[str, float]], how: Callable[[list[float]], float]
) -> dict[str, float]:
    """One value for each name, from the readings that have it."""
    values = defaultdict(list)
    for reading in readings:
        for name, value in reading.items():
            values[name].append(value)
    return {name: how(found) for name, found in values.items()}
