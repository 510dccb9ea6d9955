"""What an installer waits for with `sface`, through the command line, Python and the C client.

It needs `EDGEBIO_TEST_DATA`, the published weights and a C compiler.
"""

import os
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import cv2
import numpy as np

from benchmarks.footage import clip
from benchmarks.subjects import published
from benchmarks.timing import Cost, command_cost, python_cost
from edgebio.files import cache_folder
from tests.access.kit import served

_FIRMWARE = Path(__file__).parents[1] / "firmware"
_MANY = 10_000
_VERIFY = (
    "import sys, edgebio; bundle, gallery, picture = sys.argv[1:]; "
    "assert edgebio.Door.open(bundle, gallery).verify('speaker', picture)"
)


def costs() -> Iterator[Cost]:
    if not os.environ.get("EDGEBIO_TEST_DATA"):
        return
    with TemporaryDirectory() as name:
        folder = Path(name)
        yield command_cost(
            "export sface", "weights at hand", "export", "sface", "--out", folder / "b"
        )
        yield from _cold_starts(folder / "b", folder, "FP32")
        gated = shutil.copytree(published("sface"), folder / "gated")
        yield from _cold_starts(gated, folder, "INT8")
        enroll = "enroll", gated, _pictures(_MANY), "--allow-lookalike"
        yield command_cost(
            "enroll, sface in INT8", f"{_MANY:,} people", *enroll, "--gallery", folder / "many.db"
        )
        yield command_cost(
            "evaluate, sface in INT8", f"{_MANY:,} pictures", "evaluate", gated, _pictures(100)
        )


def _cold_starts(bundle: Path, folder: Path, precision: str) -> Iterator[Cost]:
    """From starting a process to a decision on one 720p picture, with liveness."""
    gallery, picture, reader = (folder / name for name in (f"{precision}.db", "face.ppm", "reader"))
    cv2.imwrite(str(picture), clip("sbia1a.mpg")[0])
    command_cost(
        "", "", "enroll", bundle, "speaker", picture, "--card", "1:1", "--gallery", gallery
    )
    job, verify = f"a cold start, sface in {precision}", ("verify", bundle, "speaker", picture)
    yield command_cost(job, "edgebio verify", *verify, "--gallery", gallery)
    yield python_cost(job, "Door.verify", "-c", _VERIFY, bundle, gallery, picture)
    sources = _FIRMWARE / "src/edgebio.c", _FIRMWARE / "examples/reader.c"
    subprocess.run(["cc", "-O2", "-I", _FIRMWARE / "include", *sources, "-o", reader], check=True)
    ask, start = [reader, folder / "door.sock", "verify", "1:1", picture], perf_counter()
    with served(bundle, gallery, folder / "door.sock") as service:
        for size in ("edgebio serve, then the C client", "the C client again"):
            subprocess.run(ask, check=True, capture_output=True)
            seconds, status = (
                perf_counter() - start,
                Path(f"/proc/{service.pid}/status").read_text(),
            )
            yield Cost(job, size, seconds, int(status.split("VmHWM:")[1].split()[0]) * 1024 / 1e6)
            start = perf_counter()


def _pictures(people: int) -> Path:
    """A cached `DATA` folder of `_MANY` JPEGs of 480 x 480: the London set, moved and relit."""
    folder = cache_folder("benchmarks") / f"london-as-{people}-people"
    if not folder.exists():
        files = sorted(Path(os.environ["EDGEBIO_TEST_DATA"], "london").glob("*/neutral.jpg"))
        faces = [cv2.resize(cv2.imread(str(file)), (500, 500)) for file in files]
        random, partial = np.random.default_rng(0), folder.with_suffix(".partial")
        for index in range(_MANY):
            person, (top, left) = index % people, random.integers(20, size=2)
            moved = faces[person % len(faces)][top:, left:][:480, :480]
            (file := partial / f"{person}" / f"{index}.jpg").parent.mkdir(
                parents=True, exist_ok=True
            )
            cv2.imwrite(str(file), cv2.convertScaleAbs(moved, alpha=random.uniform(0.7, 1)))
        partial.rename(folder)
    return folder
