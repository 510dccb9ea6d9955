"""What a sync costs, alone and beside a serving door, and what the migration costs."""

import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np

from benchmarks.door import FACE, crowded_door
from benchmarks.subjects import subject
from benchmarks.timing import Cost, Row, command_cost
from edgebio.access.door import Door
from edgebio.files import cache_folder
from edgebio.gallery.card import Card
from edgebio.gallery.sync import sync
from edgebio.service.protocol import Status
from tests.access import kit
from tests.gallery.kit import write_format_1

SIZES = 10_000, 100_000
TURNS = 9


def rows() -> Iterator[Row]:
    for people in SIZES:
        with crowded_door(subject("cs-vit", "small").bundle, people) as master:
            door = master.gallery.path.with_name("door.db")
            sync(master.gallery.path, door)
            costs, start = [], sum(os.times()[2:4])
            for turn in range(TURNS):
                _change_ten(master, turn)
                costs.append(command_cost("", "", *_sync_command(master, door)))
            processor = (sum(os.times()[2:4]) - start) / TURNS
            yield Row(
                f"gallery sync, {people:,} people with ten changes",
                "the whole command, from a cold start",
                "under 1 s",
                result=f"{median(cost.seconds for cost in costs):.2f} s",
                note=f"{processor:.2f} s of CPU, {max(cost.megabytes for cost in costs):.0f} MB",
            )
            yield _serving_row(master, door, people)


def costs() -> Iterator[Cost]:
    for people in SIZES:
        size = f"{people:,} people"
        with crowded_door(subject("cs-vit", "small").bundle, people) as master:
            door = master.gallery.path.with_name("door.db")
            yield command_cost("gallery sync, a new door", size, *_sync_command(master, door))
        with TemporaryDirectory(dir=cache_folder("benchmarks")) as folder:
            write_format_1(old := Path(folder, "old.db"), map(str, range(people)))
            yield command_cost("migration from format 1", size, "gallery", "log", "--gallery", old)


def _sync_command(master: Door, door: Path) -> list[object]:
    return ["gallery", "sync", master.gallery.path, "--gallery", door]


def _change_ten(master: Door, turn: int) -> None:
    """Four new people, three new cards and three removals."""
    size, first = master.pipeline.dimensions, 6 * turn + 1
    kit.add(master.gallery, *(kit.made_up(f"new {turn} {n}", None, size) for n in range(4)))
    for number in range(first, first + 3):
        master.gallery.set_card(f"p{number}", Card(1, number))
    master.gallery.remove([f"p{number}" for number in range(first + 3, first + 6)])


def _serving_row(master: Door, door: Path, people: int) -> Row:
    """Requests back to back while each sync runs, and in turns with that for as long again."""
    during: list[float] = []
    quiet: list[float] = []
    with TemporaryDirectory() as folder:
        path = Path(folder, "door.sock")
        with (
            kit.served(master.pipeline.bundle.root, door, path, "--face-only", "--no-liveness"),
            kit.Client(path) as client,
        ):

            def ask() -> float:
                start = perf_counter()
                assert client.ask(kit.IDENTIFY, FACE).status == Status.MATCH
                return (perf_counter() - start) * 1e3

            ask()
            for turn in range(TURNS, 4 * TURNS):
                _change_ten(master, turn)
                command = [sys.executable, "-m", "edgebio", *map(str, _sync_command(master, door))]
                with subprocess.Popen(command, stdout=subprocess.DEVNULL) as run:
                    while run.poll() is None:
                        during.append(ask())
                assert not run.returncode
                quiet += (ask() for _ in range(len(during) - len(quiet)))
    return Row(
        f"p99 of identify through the service during a sync, {people:,} people",
        "with no sync",
        "within 2x",
        float(np.percentile(during, 99)),
        float(np.percentile(quiet, 99)),
        f"{len(during):,} requests each; slowest {max(during):.0f} and {max(quiet):.0f} ms",
    )
