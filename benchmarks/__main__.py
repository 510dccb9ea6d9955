"""Print the performance table: python -m benchmarks [--costs] [MODULE...]

Every rival gets one core, unless `OMP_NUM_THREADS` says otherwise. `--costs` prints instead the
time and memory of the long commands, at the usual size and at ten times it.

Each row is printed once it is measured. A failure stops no other module, and the exit status is 1.
"""

import os
import traceback
from collections.abc import Iterable
from importlib import import_module
from typing import Annotated

import typer

from benchmarks.timing import FAILED, Cost, Row

MODULES = (
    "cs_vit",
    "foreign",
    "precision",
    "runtimes",
    "video",
    "published",
    "installer",
    "commands",
    "starts",
    "evaluation",
    "door",
    "gallery",
    "gpu_host",
    "gpu_kernels",
    "gpu_pipeline",
    "gpu_foreign",
    "gpu_video",
)


def main(
    modules: Annotated[list[str] | None, typer.Argument()] = None, costs: bool = False
) -> None:
    if not costs:
        threads = os.environ.setdefault("OMP_NUM_THREADS", "1")
        os.environ.setdefault("OPENCV_FOR_THREADS_NUM", threads)
    header = (
        ["Job", "Size", "Seconds", "Peak MB"]
        if costs
        else ["Path", "Against", "Ours, ms", "Theirs, ms", "Result", "Target", "Note"]
    )
    _print(header)
    _print(["---"] * len(header))
    failed = False
    for name in modules or MODULES:
        try:
            module = import_module(f"benchmarks.{name}")
            for line in getattr(module, "costs" if costs else "rows", list)():
                _print(_cells(line))
                failed |= isinstance(line, Row) and line.result == FAILED
        except Exception:
            traceback.print_exc()
            failed = True
    raise typer.Exit(int(failed))


def _cells(line: Row | Cost) -> list[str]:
    if isinstance(line, Cost):
        return [
            line.job,
            line.size,
            f"{line.seconds:.{1 if line.seconds >= 2 else 2}f}",
            f"{line.megabytes:.0f}",
        ]
    times, result = ["", ""], line.result
    if line.ours_ms and line.theirs_ms:
        times = [
            f"{ms:,.0f}" if ms >= 100 else f"{ms:.3g}" for ms in (line.ours_ms, line.theirs_ms)
        ]
        ratio = line.theirs_ms / line.ours_ms
        result = f"{ratio:.2f}x faster" if ratio >= 1 else f"{1 / ratio:.2f}x the time"
    return [line.path, line.against, *times, result, line.target, line.note]


def _print(cells: Iterable[str]) -> None:
    print("| " + " | ".join(cells) + " |", flush=True)


if __name__ == "__main__":
    typer.run(main)
