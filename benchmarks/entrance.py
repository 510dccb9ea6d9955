"""Twenty arrivals before a watching door: python -m benchmarks.entrance BUNDLE GRID_FOLDER

The video is composed from the clips of ten GRID speakers. Each steps up twice, with another
standing behind them and a second with nobody at the reader in between. Seven are enrolled, from a
later part of their clips. Delays are in video time, so they do not depend on this machine's speed.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import typer

from edgebio.access.arrivals import Arrivals
from edgebio.access.decision import Decision
from edgebio.access.door import Door
from edgebio.arrays import Array
from edgebio.media.read import read_video

RATE = 25
"""Frames a second, as in GRID."""

_BYSTANDER_SIZES = (0.2, 0.35, 0.5)
"""Of the person in front. The smallest stays behind when they leave."""

Clip = Sequence[Array]


@dataclass
class Arrival:
    expected: str | None
    """Who should be admitted; None for a stranger."""
    decisions: list[Decision] = field(default_factory=list)
    first_usable: float | None = None
    delay_ms: float | None = None

    @property
    def is_right(self) -> bool:
        wanted = self.expected, "match" if self.expected else "no match"
        return [(decision.subject, decision.reason) for decision in self.decisions] == [wanted]


def scene(front: Array | None, behind: Array | None = None, size: float = 0.2) -> Array:
    """A view of 540 x 288 pixels: a speaker's frame, and a smaller one to its right."""
    view = np.full((288, 540, 3), (190, 170, 90), np.uint8)
    if front is not None:
        view[:, :360] = front
    if behind is not None:
        small = cv2.resize(behind, None, fx=size, fy=size, interpolation=cv2.INTER_AREA)
        view[40 : 40 + small.shape[0], 360 : 360 + small.shape[1]] = small
    return view


def video(clips: Sequence[Clip], arrivals: int, stay: int) -> Iterator[tuple[int, Array]]:
    """Each frame, with the number of the arrival that it belongs to."""
    for number in range(arrivals):
        front, behind = clips[number % len(clips)], clips[(number + 3) % len(clips)]
        size, start = _BYSTANDER_SIZES[number % 3], number // len(clips) * stay // 2
        for index in range(start, start + stay):
            yield number, scene(front[index], behind[index], size)
        for index in range(RATE):
            waiting = behind[index % len(behind)] if size == _BYSTANDER_SIZES[0] else None
            yield number, scene(None, waiting)


def run(door: Door, clips: Sequence[Clip], count: int = 20, stay: int = 36) -> list[Arrival]:
    """Every third speaker is a stranger."""
    names = [None if n % 3 == 2 else f"speaker {n}" for n in range(len(clips))]
    for name, clip in zip(names, clips, strict=True):
        if name:
            door.enroll(name, list(clip[-3:]))
    results, arrivals = [Arrival(names[n % len(clips)]) for n in range(count)], Arrivals(door)
    for index, (number, frame) in enumerate(video(clips, count, stay)):
        seconds, arrival = index / RATE, results[number]
        decision = arrivals.add(frame, seconds)
        if arrival.first_usable is None and not arrivals.attempt.last_failure:
            arrival.first_usable = seconds
        if decision is not None:
            arrival.decisions.append(decision)
            if arrival.delay_ms is None and arrival.first_usable is not None:
                arrival.delay_ms = (seconds - arrival.first_usable) * 1000
    return results


def main(bundle: Path, grid: Path) -> None:
    clips = [list(read_video(file)) for file in sorted(grid.glob("*.mpg"))]
    with TemporaryDirectory() as folder, Door.open(bundle, Path(folder, "people.db")) as door:
        results = run(door, clips)
    for number, arrival in enumerate(results):
        if not arrival.is_right:
            print(f"arrival {number}, of {arrival.expected or 'a stranger'}: {arrival.decisions}")
    right = sum(arrival.is_right for arrival in results)
    delays = [arrival.delay_ms for arrival in results if arrival.delay_ms is not None]
    print(f"{right} of {len(results)} arrivals got one decision, and the right one")
    print(f"from the first usable frame: median {median(delays):.0f} ms, most {max(delays):.0f} ms")
    raise typer.Exit(int(right < len(results) or median(delays) > 300))


if __name__ == "__main__":
    typer.run(main)
