"""What the service, the gallery and a cold start add to the model's own work."""

import os
import re
import subprocess
import sys
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.subjects import subject, synthetic_people
from benchmarks.timing import Cost, Row, command_cost, race
from edgebio.access.door import Door
from edgebio.files import cache_folder
from edgebio.media.samples import list_samples
from edgebio.service.protocol import Status
from edgebio.vision.synthetic import render
from tests.access import kit

FACE = render(0, 0, 640, 480)
_SAME_PICTURE = kit.calibration((0.9999, 1e-9))
"""Every lookup and check runs, and what is accepted does not depend on the model."""


def rows() -> Iterator[Row]:
    small, base = subject("cs-vit", "small"), subject("cs-vit", "base")
    yield from service_rows(small.bundle)
    yield from search_rows(small.bundle)
    yield cold_row(base.bundle, list_samples(base.data)[0].path)


def costs() -> Iterator[Cost]:
    return gallery_costs(subject("cs-vit", "small").bundle)


@contextmanager
def crowded_door(bundle: Path, people: int = 1) -> Iterator[Door]:
    """On a real disk, where a flush costs what it does; /tmp may be memory."""
    with TemporaryDirectory(dir=cache_folder("benchmarks")) as folder:
        copy = kit.calibrated(bundle, Path(folder, "bundle"), still=_SAME_PICTURE)
        with Door.open(copy, Path(folder, "people.db")) as door:
            door.enroll("Ada", FACE[0], eyes=FACE[1], card=kit.CARD)
            size = door.pipeline.dimensions
            kit.add(door.gallery, *(kit.made_up(f"p{n}", None, size) for n in range(1, people)))
            yield door


def service_rows(bundle: Path, requests: int = 50_000) -> Iterator[Row]:
    with crowded_door(bundle) as door, TemporaryDirectory() as folder:
        path = Path(folder, "door.sock")

        def ask(client: kit.Client) -> None:
            assert client.ask(kit.VERIFY, FACE, card=kit.CARD).status == Status.MATCH

        def flood(client: kit.Client) -> None:
            for _ in range(requests // 80):
                ask(client)

        with kit.served(door.pipeline.bundle.root, door.gallery.path, path) as service:
            with kit.Client(path) as client:
                local = partial(door.verify, kit.CARD, *FACE)
                times = race({"service": partial(ask, client), "local": local}, seconds=10)
            yield Row(
                "verify through the service, 640x480 BGR",
                "the same call in the process",
                "adds at most 0.5 ms",
                times["service"],
                times["local"],
                f"adds {times['service'] - times['local']:.2f} ms",
            )
            clients, megabytes = [kit.Client(path) for _ in range(8)], []
            with ThreadPoolExecutor(8) as pool:
                for _ in range(10):
                    list(pool.map(flood, clients))
                    status = Path(f"/proc/{service.pid}/status").read_text()
                    megabytes.append(int(re.findall(r"VmRSS:\s*(\d+)", status)[0]) * 1024 / 1e6)
            yield Row(
                f"{requests:,} requests from 8 clients",
                "the service after a tenth of them",
                "no error, no growth",
                result="no error",
                note=f"memory went from {megabytes[0]:.1f} to {megabytes[-1]:.1f} MB",
            )


def search_rows(bundle: Path) -> Iterator[Row]:
    for people in (10_000, 100_000):
        with crowded_door(bundle, people) as door:
            probe = door.pipeline.embed(*FACE)

            def search(door: Door = door, frames: np.ndarray = probe[None]) -> None:
                with door.gallery.read() as records:
                    assert door.search(records, frames).name == "Ada"

            with door.gallery.read() as records:
                bare = door.index.templates(records).copy()
            times = race({"ours": search, "bare": partial(np.matmul, bare, probe)})
        yield Row(
            f"search {people:,} people",
            "a bare NumPy product",
            "within 1.3x",
            times["ours"],
            times["bare"],
            "with the check for changes, and the winner decrypted again",
        )


def cold_row(bundle: Path, picture: Path) -> Row:
    with crowded_door(bundle, 100_000) as door:
        door.enroll("Bob", picture, allow_lookalike=True)
        verify = "verify", door.pipeline.bundle.root, "Bob", picture, "--gallery", door.gallery.path
        # An installed package starts from bytecode, which a checkout may lack.
        compiled = {
            "PYTHONPYCACHEPREFIX": str(door.gallery.path.with_name("bytecode")),
            "PYTHONDONTWRITEBYTECODE": "",
        }
        run = partial(subprocess.run, check=True, capture_output=True, env=os.environ | compiled)
        times = race(
            {
                "ours": partial(run, [sys.executable, "-m", "edgebio", *verify]),
                "imports": partial(run, [sys.executable, "-c", "import onnxruntime, cv2"]),
            }
        )
        peak = command_cost("", "", *verify).megabytes
    return Row(
        "a cold edgebio verify, 100,000 enrolled",
        "importing ONNX Runtime and OpenCV",
        "within 3x, under 250 MB",
        times["ours"],
        times["imports"],
        f"{peak:.0f} MB",
    )


def gallery_costs(bundle: Path) -> Iterator[Cost]:
    for people in (1000, 10_000):
        with crowded_door(bundle) as door:
            enroll = "enroll", door.pipeline.bundle.root, synthetic_people(people, 1, seed=5)
            yield command_cost(
                "enroll", f"{people:,} people", *enroll, "--gallery", door.gallery.path
            )
    for people in (10_000, 100_000):
        with crowded_door(bundle, people) as door:
            path, saved = door.gallery.path, door.gallery.path.with_name("saved.db")
            for command in (["backup", saved], ["restore", saved], ["rotate"], ["remove", "Ada"]):
                job, size = f"gallery {command[0]}", f"{people:,} people"
                yield command_cost(job, size, "gallery", *command, "--gallery", path)
