"""Cold start and peak memory, which only a fresh process shows."""

import re
from pathlib import Path
from time import monotonic
from typing import Any

from edgebio.bench.frames import InputFrame
from edgebio.bench.work import open_work
from edgebio.child import isolated
from edgebio.recognition.pipeline import Pipeline


def cold_start(like: Pipeline, given: InputFrame | None) -> tuple[float, float]:
    """Milliseconds from starting Python to the first embedding, and the peak resident megabytes."""
    device, name = like.backend.device, like.backend.name
    options = {"device": device, "precision": like.backend.precision}
    options |= {"backend": name} if device == "cuda" else {}
    start = monotonic()
    first, peak_mb = isolated("the cold start", _serve, like.bundle.root, options, given)
    return (first - start) * 1e3, peak_mb


def _serve(bundle: Path, options: dict[str, Any], given: InputFrame | None) -> tuple[float, float]:
    with Pipeline.load(bundle, **options) as pipeline:
        work = open_work(pipeline, [given] if given else [])
        work.frame()
        first = monotonic()
        work.frame()
        work.decision()
    return first, peak_memory_mb()


def peak_memory_mb() -> float:
    """This process's peak resident size. `getrusage` would include its parent's."""
    [kibibytes] = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text())
    return int(kibibytes) * 1024 / 1e6
