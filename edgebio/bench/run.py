"""`edgebio bench` on this machine."""

from collections import Counter
from collections.abc import Callable, Iterator
from itertools import islice
from pathlib import Path
from statistics import fmean
from typing import Literal, TypeVar

import numpy as np

from edgebio.bench.cold import cold_start
from edgebio.bench.default import default_bundle
from edgebio.bench.frames import Footage, load_footage
from edgebio.bench.power import combine, watch
from edgebio.bench.report import BenchReport, Latency
from edgebio.bench.work import open_work, repeat
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Precision
from edgebio.errors import InputError, MissingError
from edgebio.hardware.gpu import require_gpu
from edgebio.hardware.jetson import Board
from edgebio.progress import log
from edgebio.recognition.pipeline import Pipeline

T = TypeVar("T")
Machine = Literal["auto", "jetson", "cuda", "cpu"]

_WARM_UP = 10
_STAGE_RUNS = 96


def bench(
    bundle: Path | None = None,
    *,
    device: Machine = "auto",
    precision: Precision | None = None,
    input: Path | None = None,
    runs: int = 200,
    idle_ms: float = 0,
) -> BenchReport:
    """Time `runs` frames. On a Jetson the board's own readings are added."""
    board = Board.find()
    if device == "jetson" and not board:
        raise MissingError(
            "this machine is not a Jetson. Run this on the board, add --host user@board to "
            "measure there from here, or use --device auto"
        )
    if device == "cuda":
        require_gpu()
    opened = Bundle.open(bundle) if bundle else default_bundle(build=device != "cpu")
    footage = footage_for(opened, input, runs)
    failures: Counter[str] = Counter()
    with Pipeline.load(
        opened, device="cuda" if device == "jetson" else device, precision=precision
    ) as pipeline:
        work = open_work(pipeline, footage.frames)

        def endless(step: Callable[[], T], idle_ms: float = idle_ms) -> Iterator[T]:
            return repeat(step, work.length, idle_ms, Counter())

        list(islice(endless(work.frame, 0), _WARM_UP))
        work.decision()
        timed = islice(repeat(work.frame, work.length, idle_ms, failures), runs)
        log.info("Timing %s frames", f"{runs:,}")
        times = list(timed)
        staged = list(islice(endless(work.stages), min(runs, _STAGE_RUNS)))
        staged += [work.decision() for _ in range(_WARM_UP)]
        readings = watch(board, endless(work.frame)) if board else None
    cold_ms, peak_mb = cold_start(pipeline, work.first)
    backend = pipeline.backend
    return BenchReport(
        device="jetson" if board and backend.device == "cuda" else backend.device,
        backend=backend.name,
        precision=backend.precision,
        attention=backend.attention,
        latency_ms=Latency(*np.percentile(times, [50, 90, 99, 100]).tolist()),
        stages=combine(staged, fmean),
        throughput_fps=1e3 / fmean(times),
        peak_memory_mb=peak_mb,
        cold_start_ms=cold_ms,
        board=readings,
        bundle=str(opened.root),
        kind=opened.manifest.kind,
        model_id=opened.manifest.model_id,
        input=footage.name,
        idle_ms=idle_ms,
        failed_frames=failures.total(),
        unreadable=footage.unreadable,
        notes=[*opened.manifest.notes, *work.notes, *_cautions(pipeline)],
        samples_ms=np.round(times, 4).tolist(),
    )


def footage_for(bundle: Bundle, source: Path | None, runs: int) -> Footage:
    """The frames for this bundle; none for a foreign one."""
    if bundle.takes_faces:
        return load_footage(source, max(runs, _STAGE_RUNS))
    if source:
        raise InputError(f"{bundle.root} takes tensors and not faces. Leave out --input")
    return Footage("the bundle's reference inputs", [], [])


def _cautions(pipeline: Pipeline) -> list[str]:
    if (pipeline.backend.device, pipeline.backend.precision) == ("cpu", "fp16"):
        return ["A CPU imitates FP16 rounding, which is slower than FP32. Only a GPU gains by it."]
    return []
