"""The published models on one core, beside OpenCV's own YuNet and SFace.

They need `EDGEBIO_TEST_DATA` for the video, and the weights (see docs/face-models.md).
"""

import os
from collections.abc import Callable, Iterator
from contextlib import suppress
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from benchmarks.footage import clip
from benchmarks.stock import opencv_finder, opencv_liveness, opencv_sface
from benchmarks.subjects import published
from benchmarks.timing import Row, race
from edgebio import AcquisitionError, Door, Pipeline
from edgebio.access.presentation import DECISION_FRAMES
from edgebio.arrays import Array, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Precision

RIVAL = "OpenCV's YuNet on the frame shrunk to 320, and its SFace"
_TARGETS: dict[str, dict[Precision, str]] = {
    "sface": {"int8": "2x", "fp32": "1.1x"},
    "sface-eyes": {"int8": "3x", "fp32": "1.1x"},
}


def rows() -> Iterator[Row]:
    if not os.environ.get("EDGEBIO_TEST_DATA"):
        yield Row("sface and sface-eyes, CPU", RIVAL, "", note="needs EDGEBIO_TEST_DATA")
        return
    frames = clip("sbia1a.mpg")
    for name, targets in _TARGETS.items():
        yield from _video_to_embedding(name, targets, frames[:24])
    with Pipeline.load(published("sface"), device="cpu") as pipeline:
        yield from _attempts(pipeline, frames)
        yield _idle(pipeline)


def _stock(frames: list[Array]) -> Callable[[Array], tuple[Array, Array]]:
    """From a frame to its face and its embedding."""
    find, recogniser = opencv_finder(frames[0]), opencv_sface()

    def embed(frame: Array) -> tuple[Array, Array]:
        face = find(frame)
        return face, recogniser.feature(recogniser.alignCrop(frame, face))[0]

    return embed


def _video_to_embedding(
    name: str, targets: dict[Precision, str], frames: list[Array]
) -> Iterator[Row]:
    bundle = Bundle.open(published(name))
    steps = {p: Pipeline.load(bundle, device="cpu", precision=p).stream().push for p in targets}
    rivals = {"stock": _stock(frames), **steps}
    times = race(
        {who: lambda step=step: list(map(step, frames)) for who, step in rivals.items()}, 8
    )
    share = f"{bundle.manifest.gates['int8'].int8_share:.0%} of the work in INT8, after the gate"
    for precision, target in targets.items():
        path = f"{name}, 720p video to embedding, CPU, {precision.upper()}"
        each = (times[who] / len(frames) for who in (precision, "stock"))
        yield Row(path, RIVAL, target, *each, share if precision == "int8" else "")


def _attempts(pipeline: Pipeline, frames: list[Array]) -> Iterator[Row]:
    """Both sides get the same frames. The door scores the last 32, and writes its log to disk."""
    embed, liveness = _stock(frames), opencv_liveness(pipeline.bundle)
    template = embed(frames[0])[1]

    def stock(attempt: list[Array]) -> float:
        found = [(frame, *embed(frame)) for frame in attempt]
        for frame, face, _ in found:
            liveness(frame, face)
        return template @ unit(np.mean([embedding for *_, embedding in found], axis=0))

    with TemporaryDirectory() as folder, Door.open(pipeline, Path(folder, "people.db")) as door:
        door.enroll("speaker", frames[:5])
        for count in (DECISION_FRAMES, len(frames)):
            attempt = frames[-count:]
            assert door.verify("speaker", attempt)
            rivals = {
                "ours": partial(door.verify, "speaker", attempt),
                "stock": partial(stock, attempt),
            }
            path = f"A whole sface attempt of {count} frames with liveness, CPU, INT8"
            yield Row(path, f"{RIVAL}, plus both MiniFASNets", "3x", *race(rivals, 5).values())


def _idle(pipeline: Pipeline) -> Row:
    """Ten seconds of a plain wall under sensor noise, with the searches that fall in them."""
    random, stream = np.random.default_rng(0), pipeline.stream()
    wall = [random.normal(110, 3, (720, 1280, 3)).astype(np.uint8) for _ in range(4)]

    def watch() -> None:
        for number in range(300):
            with suppress(AcquisitionError):
                stream.push(wall[number % len(wall)])

    share = race({"ours": watch})["ours"] / 10_000
    path = "An empty 720p scene at 30 frames a second"
    return Row(path, "one core", "under 3%", note="decoding left out", result=f"{share:.1%}")
