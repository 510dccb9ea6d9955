"""A benchmark as one picture."""

import io
import struct
from pathlib import Path

import numpy as np
from matplotlib.figure import Figure

from edgebio.bench.report import BenchReport
from edgebio.errors import InputError
from edgebio.files import check_output, write_atomic

_FORMATS = (".png", ".svg", ".pdf")
# A plot is known by its maker and its size, or in SVG by a label.
_FORMS = (
    (b"\x89PNG", b"Matplotlib", b"IHDR" + struct.pack(">II", 1300, 494)),
    (b"%PDF", b"Matplotlib", b"/MediaBox [ 0 0 720 273.6 ]"),
    (b"<svg", b"Matplotlib", b"Frame to embedding (ms)"),
)


def check_plot(path: Path) -> None:
    """Refuse, before anything is measured, a file that cannot become the plot."""
    if path.suffix.lower() not in _FORMATS or path.is_dir():
        raise InputError(f"{path}: --plot takes a file name that ends in {', '.join(_FORMATS)}")
    check_output(path, "--plot", "plot", *_FORMS)


def write_plot(report: BenchReport, path: Path) -> None:
    """Each frame's latency with the percentiles, beside the stages."""
    figure = Figure((10, 3.8), layout="constrained")
    figure.suptitle(report.title(), x=0.01, ha="left", fontweight="bold", parse_math=False)
    frames, stages = figure.subplots(1, 2, width_ratios=(3, 2))

    times = np.array(report.samples_ms)
    frames.plot(np.arange(1, len(times) + 1), times, ".", markersize=4, alpha=0.7)
    for name, colour in (("p99", "C3"), ("p90", "C1"), ("p50", "C2")):
        level = getattr(report.latency_ms, name)
        frames.axhline(level, color=colour, linewidth=1.2, label=f"{name} {level:.3g} ms")
    frames.set(xlabel="Frame", ylabel="Frame to embedding (ms)", ylim=(0, 1.2 * times.max()))
    frames.legend(loc="upper right", ncols=3, fontsize=9)

    names = [name.replace("aggregator", "aggregator,\nonce a decision") for name in report.stages]
    bars = stages.barh([name.replace("_", " ") for name in names], list(report.stages.values()))
    stages.bar_label(bars, fmt="%.3g", padding=3)
    stages.invert_yaxis()
    stages.margins(x=0.2)
    stages.set(xlabel="Mean time (ms)")
    for axes in (frames, stages):
        axes.spines[["top", "right"]].set_visible(False)

    picture = io.BytesIO()
    figure.savefig(picture, format=path.suffix[1:].lower(), dpi=130)
    check_plot(path)
    write_atomic(path, picture.getvalue())
