"""The published models on one core, beside OpenCV's own YuNet and SFace.

They need `EDGEBIO_TEST_DATA` for the video, and the weights (see docs/face-models.md).
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np

from benchmarks.footage import clip
from benchmarks.stock import opencv_sface
from benchmarks.timing import Cost, Row, command_cost, race
from edgebio import AcquisitionError, Pipeline
from edgebio.arrays import Array
from edgebio.export.model import export
from edgebio.vision.detect import MIN_SCORE, SIDE, detector_file

RIVAL = "OpenCV's YuNet on the frame shrunk to 320, and its SFace"


def rows() -> Iterator[Row]:
    if not os.environ.get("EDGEBIO_TEST_DATA"):
        yield Row("sface and sface-eyes, CPU", RIVAL, "", note="needs EDGEBIO_TEST_DATA")
        return
    frames, recogniser = clip("swiz3n.mpg")[:24], opencv_sface()
    small = SIDE, SIDE * 720 // 1280
    detector = cv2.FaceDetectorYN.create(str(detector_file()), "", small, MIN_SCORE)

    def stock(frame: Array) -> Array:
        face = detector.detect(cv2.resize(frame, small, interpolation=cv2.INTER_AREA))[1][0]
        return recogniser.feature(recogniser.alignCrop(frame, face * 1280 / SIDE))

    for name, target in (("sface", "1.1x"), ("sface-eyes", "3x")):
        with TemporaryDirectory() as folder:
            pipeline = Pipeline.load(export(Path(name), Path(folder, "bundle")), device="cpu")
            stream = pipeline.stream()
            times = race(
                {
                    "ours": lambda stream=stream: [stream.push(frame) for frame in frames],
                    "stock": lambda: [stock(frame) for frame in frames],
                },
                seconds=8,
            )
            each = (times[who] / len(frames) for who in ("ours", "stock"))
            yield Row(f"{name}, 720p video to embedding, CPU, FP32", RIVAL, target, *each)
            if name == "sface":
                yield _idle(pipeline)


def costs() -> Iterator[Cost]:
    if not (data := os.environ.get("EDGEBIO_TEST_DATA")):
        return
    with TemporaryDirectory() as folder:
        bundle, gallery = Path(folder, "bundle"), ("--gallery", Path(folder, "people.db"))
        yield command_cost("export sface", "weights at hand", "export", "sface", "--out", bundle)
        london = shutil.copytree(Path(data, "london"), Path(folder, "london"))
        (london / "eyes.csv").unlink()
        enroll = "enroll", bundle, london, "--allow-lookalike", *gallery
        yield command_cost("enroll, sface", "204 photographs", *enroll)
        probe = london / "001" / "neutral.jpg"
        yield command_cost(
            "verify, sface", "a cold start", "verify", bundle, "001", probe, *gallery
        )
        yield command_cost("evaluate, sface", "204 photographs", "evaluate", bundle, london)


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
