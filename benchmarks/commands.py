"""How long the command line takes to start, and how training grows with the job."""

import subprocess
import sys
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

from benchmarks.subjects import synthetic_people
from benchmarks.timing import Cost, Row, command_cost, race


def rows() -> Iterator[Row]:
    run = partial(subprocess.run, check=True, capture_output=True)
    ours, typer = (
        [Path(sys.executable).with_name("edgebio"), "--help"],
        [sys.executable, "-c", "import typer"],
    )
    times = race({"ours": partial(run, ours), "typer": partial(run, typer)})
    yield Row("edgebio --help", "importing Typer alone", "within 2x", times["ours"], times["typer"])


def costs() -> Iterator[Cost]:
    with TemporaryDirectory() as name:
        run = Path(name, "run")
        for people in (100, 1000):
            size = f"{10 * people:,} images, {people // 2} steps"
            command = (
                "train",
                "cs-vit",
                synthetic_people(people, 10),
                "--out",
                run,
                "--steps",
                people // 2,
            )
            yield command_cost("train cs-vit", size, *command)
