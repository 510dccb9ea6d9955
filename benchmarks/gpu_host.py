"""The host's share of a frame on a GPU backend: the real runtime, over a driver that does nothing.

No kernel runs, so each answer that the GPU would give is the CPU's, worked out beforehand. The
time leaves out the GPU's work, and the real driver's own time for a few calls a frame.
"""

import os
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from functools import partial
from itertools import cycle
from pathlib import Path
from tempfile import TemporaryDirectory
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

import numpy as np

from benchmarks.footage import clip
from benchmarks.timing import Measured, Row, measure_apart, race
from edgebio import Pipeline
from edgebio.arrays import Array
from edgebio.bundle.folder import Bundle
from edgebio.engine.cache import graphs_for
from edgebio.export.model import export
from edgebio.hardware.gpu import require_gpu
from edgebio.runtime import gpu
from edgebio.runtime.cuda import Device
from edgebio.runtime.face_network import FaceNetwork
from edgebio.runtime.job import Job
from edgebio.vision.view import View
from tests.board.driver import Driver

_READINGS = {
    "scene": "_read_scene",
    "faces": "_find_faces",
    "pupils": "_find_pupils",
    "look": "_look_at",
}
"""Each job of the GPU, and the host's method that gives the same answer."""


def rows() -> Iterator[Row]:
    rival = "finding and judging the face on the host, but for the detector network"
    table = {
        n: Row(f"Host time for a {n}p frame on a GPU backend", rival, "10x") for n in (720, 1080)
    }
    if not os.environ.get("EDGEBIO_TEST_DATA"):
        yield from table.values()
        return
    with TemporaryDirectory() as folder:
        bundle = export(Path("sface"), Path(folder, "bundle"))
        for size, row in table.items():
            yield measure_apart(row, _host_times, bundle, size)


def _host_times(bundle: Bundle, size: int) -> Measured:
    frames = clip("lwbsza.mpg", size)
    answers, heads = _answers(bundle, frames)
    with Driver(integrated=False) as driver, ExitStack() as stack:
        driver.learn(bundle)
        ours, theirs = (stack.enter_context(_unchecked(bundle)) for _ in range(2))
        driver.do_nothing()
        stack.enter_context(patch.object(Job, "prepare", _filled(Job.prepare)))
        jobs, theirs.backend._jobs = ours.backend._jobs, None
        jobs.tested_sizes.add(frames[0].shape[:2])
        for name, given in answers.items():
            setattr(jobs, name, _answering(getattr(jobs, name), given))
        theirs.detector = _answering(theirs.detector, heads)
        in_cuda = [SimpleNamespace(__cuda_array_interface__=f.__array_interface__) for f in frames]
        times = race(
            {
                "ours": partial(_watch, ours, frames),
                "theirs": partial(_watch, theirs, frames),
                "in CUDA": partial(_watch, ours, in_cuda),
            }
        )
    ours_ms, theirs_ms, cuda_ms = (time / len(frames) for time in times.values())
    return ours_ms, theirs_ms, f"the mean, for sface; a frame in CUDA memory takes {cuda_ms:.3f} ms"


def _watch(pipeline: Pipeline, frames: list[Any]) -> None:
    stream = pipeline.stream()
    for frame in frames:
        stream.push(frame)


def _answers(bundle: Bundle, frames: list[Array]) -> tuple[dict[str, list[Any]], list[Any]]:
    """What the CPU finds in one pass over the clip: for each job, and the detector's outputs."""
    answers: dict[str, list[Any]] = {name: [] for name in _READINGS}
    heads: list[Any] = []

    def noting(method: Callable[..., Any], notes: list[Any]) -> Callable[..., Any]:
        def noted(*arguments: Any) -> Any:
            notes.append(method(*arguments))
            return notes[-1]

        return noted

    with Pipeline.load(bundle, device="cpu") as pipeline, ExitStack() as stack:
        pipeline.detector = noting(pipeline.detector, heads)
        for name, method in _READINGS.items():
            stack.enter_context(
                patch.object(View, method, noting(getattr(View, method), answers[name]))
            )
        _watch(pipeline, frames)
    return answers, heads


def _answering(method: Callable[..., Any], answers: list[Any]) -> Callable[..., Any]:
    """`method` does all of its work, and then the next of `answers` takes its result's place."""
    waiting = cycle(answers)
    return lambda *arguments: (method(*arguments), next(waiting))[1]


def _filled(prepare: Callable[[Job, bytes], None]) -> Callable[[Job, bytes], None]:
    """Ones stand for a record, which is otherwise refused as not written."""

    def filled(job: Job, parameters: bytes) -> None:
        prepare(job, parameters)
        job._record.fill(1)

    return filled


def _unchecked(bundle: Bundle) -> Pipeline:
    """A pipeline whose networks are empty, and so would fail every self-test."""
    device = Device(require_gpu())
    executor = SimpleNamespace(name="none", bind=lambda *_: lambda: None, capture=device.capture)
    with (
        patch.multiple(gpu, self_test=lambda *_: 0, self_test_view=lambda *_: None),
        patch.object(FaceNetwork, "_self_test"),
    ):
        graphs = graphs_for(bundle, "fp16", "portable")
        pipeline = Pipeline(bundle, gpu.GpuBackend(bundle, graphs, device, executor))
    pipeline._blank = np.zeros(pipeline.dimensions, np.float32)
    return pipeline
