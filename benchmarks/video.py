"""A 720p video to decisions, and the 1:N shortlist."""

from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import torch

from benchmarks.footage import clip
from benchmarks.stock import opencv_crops
from benchmarks.subjects import subject
from benchmarks.timing import Row, race
from edgebio import Door, Eyes, Pipeline
from edgebio.access.decision import Policy
from edgebio.arrays import Array, unit
from edgebio.export.model import export
from edgebio.models.periocular import Aggregator
from edgebio.models.run import Run
from edgebio.vision.detect import MIN_SCORE, detector_file

ATTEMPT = 15
"""Frames to a decision."""


def rows() -> Iterator[Row]:
    frames = clip("bbaf2n.mpg")
    for kind, preset in (("cs-vit", "base"), ("periocular", "small")):
        yield _frame_to_decision(kind, preset, frames)
    yield _shortlist()


def _frame_to_decision(kind: str, preset: str, frames: list[Array]) -> Row:
    timed = subject(kind, preset)
    run = Run.load(timed.run)
    detector = cv2.FaceDetectorYN.create(str(detector_file()), "", (1280, 720), MIN_SCORE)
    attempts = [frames[start : start + ATTEMPT] for start in range(0, len(frames), ATTEMPT)]

    @torch.inference_mode()
    def embed(frame: Array) -> Array:
        eyes = Eyes(*detector.detect(frame)[1][0, 4:8].tolist())
        return run.embedder(torch.from_numpy(opencv_crops(frame, eyes, run.info.preprocess)))[
            0
        ].numpy()

    template = embed(frames[0])
    # A briefly trained model may turn the speaker away, and a lockout would skip the comparison.
    patient = Policy(attempts=10**6)
    with (
        TemporaryDirectory() as folder,
        Door.open(
            Pipeline.load(timed.bundle, device="cpu", precision="fp32"),
            Path(folder, "g.db"),
            policy=patient,
        ) as door,
    ):
        door.enroll("speaker", frames[0])
        reasons = {door.verify("speaker", attempt).reason for attempt in attempts}
        assert reasons <= {"match", "no match"}, reasons
        rivals = {
            "ours": lambda: [door.verify("speaker", attempt) for attempt in attempts],
            "stock": lambda: [
                template @ unit(np.mean(list(map(embed, a)), axis=0)) for a in attempts
            ],
        }
        times = race(rivals)
    return Row(
        f"720p frame to decision, {kind} {preset}, CPU, FP32",
        "YuNet on every full frame, OpenCV and eager PyTorch",
        "4x",
        times["ours"] / len(frames),
        times["stock"] / len(frames),
        f"a frame, with a decision every {ATTEMPT}",
    )


def _shortlist() -> Row:
    """The aggregator's weights and the padding's values do not change the time."""
    run = Run.load(subject("periocular", "small").run)
    with TemporaryDirectory() as folder:
        Run(run.info, run.embedder, Aggregator(run.info.model)).save(Path(folder, "run"))
        matcher = Pipeline.load(
            export(Path(folder, "run"), Path(folder, "bundle")), device="cpu"
        ).matcher
        vectors = unit(
            np.random.default_rng(0).normal(size=(1000 + ATTEMPT, run.info.model.embedding))
        )
        gallery, seen = vectors[:1000], vectors[1000:]
        times = race(
            {
                "ours": lambda: matcher.search(gallery, seen, video=True),
                "all": lambda: matcher.score(gallery, seen, video=True),
            }
        )
    return Row(
        "1:N video search of 1,000 people",
        "one aggregator pass a person",
        "30x",
        times["ours"],
        times["all"],
    )
