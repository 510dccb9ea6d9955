"""`edgebio doctor`: what this machine lacks, and how to get it."""

import re
import sys
from collections.abc import Callable
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from edgebio.engine.library import HOW_TO_GET, find_tensorrt, require_tensorrt
from edgebio.errors import EdgebioError, MissingError
from edgebio.hardware.gpu import find_gpu
from edgebio.hardware.jetson import Board
from edgebio.plugin.build import build_plugin, find_compiler, find_headers
from edgebio.recipes import Record

Status = Literal["ok", "warning", "failed"]


class Check(Record, frozen=True):
    """`failed` stops a Jetson from serving. A `warning` costs speed or one feature."""

    name: str
    status: Status
    detail: str
    fix: str | None = None


class Diagnosis(Record, frozen=True):
    """Off a Jetson nothing fails, since everything also runs on the CPU."""

    ok: bool
    board: str | None
    l4t: str | None
    checks: list[Check]


def diagnose(root: Path = Path("/")) -> Diagnosis:
    """Check the machine whose file system starts at `root`."""
    board = Board.find(root)
    probes: dict[str, tuple[Callable[[], str], bool]] = {
        "driver": (lambda: _driver(board), True),
        "tensorrt": (lambda: _tensorrt(board), True),
        "tensorrt headers": (lambda: str(find_headers()), False),
        "compiler": (find_compiler, False),
        "plugin": (_plugin, False),
        "venv": (lambda: _venv(root), True),
        "gstreamer": (lambda: _gstreamer(board), False),
        "power mode": (lambda: _power_mode(board), False),
    }
    checks = []
    for name, (probe, essential) in probes.items():
        try:
            checks.append(Check(name, "ok", probe()))
        except EdgebioError as error:
            # Our errors give a cause, which may quote a library in brackets, and then a fix.
            detail, *fix = re.split(r"\. (?![^(]*\))", str(error), maxsplit=1)
            status: Status = "failed" if essential and board else "warning"
            checks.append(Check(name, status, detail, *fix))
    ok = all(check.status != "failed" for check in checks)
    return Diagnosis(ok, board.model if board else None, board.l4t if board else None, checks)


def _driver(board: Board | None) -> str:
    if (gpu := find_gpu()) is None:
        raise MissingError(
            "no CUDA driver or device. Run: sudo apt install nvidia-jetpack; "
            "sudo usermod -aG video,render $USER; and log in again"
            if board
            else "no CUDA driver or device, so models run on the CPU. "
            "For a GPU, install NVIDIA's driver and check it with nvidia-smi"
        )
    bindings, newest = metadata.version("cuda-bindings"), _numbers(gpu.cuda)[0]
    if _numbers(bindings)[0] > newest:
        raise MissingError(
            f"cuda-bindings {bindings} is newer than the driver's CUDA {gpu.cuda}. "
            f"Run: pip install 'cuda-bindings<{newest + 1}'"
        )
    return f"{gpu.name}, SM {gpu.sm}, {gpu.sm_count} SMs, CUDA {gpu.cuda}"


def _tensorrt(board: Board | None) -> str:
    library = require_tensorrt()
    if library.rtx and board:
        raise MissingError(f"only TensorRT-RTX is visible, which no Jetson can run. {HOW_TO_GET}")
    if library.rtx:
        return f"TensorRT-RTX {library.version}, whose engines are for RTX cards only"
    if _numbers(library.version) < [10, 3]:
        raise MissingError(
            f"TensorRT {library.version} is older than 10.3. "
            + ("Upgrade to JetPack 6.1 or later" if board else "Run: pip install -U tensorrt")
        )
    return f"TensorRT {library.version}"


def _plugin() -> str:
    library = find_tensorrt()
    if library is None or library.rtx:
        return "not used without TensorRT itself"
    return f"compiles: {build_plugin(version=library.version)}"


def _venv(root: Path) -> str:
    """JetPack's TensorRT comes from apt, for the system's own Python alone."""
    homes = sorted(root.glob("usr/lib/python3.*/dist-packages/tensorrt"))
    if not homes:
        return "the system has no TensorRT that this Python could miss"
    if (spec := find_spec("tensorrt")) and spec.origin:
        return f"this Python sees {Path(spec.origin).parent}"
    python = homes[-1].parts[-3]
    same = python == "python{}.{}".format(*sys.version_info) and sys.prefix != sys.base_prefix
    raise MissingError(
        f"this Python cannot see the system's TensorRT in {homes[-1]}. "
        + (
            f"Set include-system-site-packages = true in {Path(sys.prefix, 'pyvenv.cfg')}"
            if same
            else f"Use a new venv: /usr/bin/{python} -m venv --system-site-packages .venv"
        )
    )


def _gstreamer(board: Board | None) -> str:
    import cv2

    if re.search(r"GStreamer:\s+YES", cv2.getBuildInformation()):
        return f"OpenCV {cv2.__version__} has GStreamer"
    raise MissingError(
        f"OpenCV {cv2.__version__} lacks GStreamer, so it opens USB cameras but not CSI ones. "
        + (
            "Uncover JetPack's own: pip uninstall opencv-python-headless opencv-python"
            if board
            else "For GStreamer pipelines, use your distribution's python3-opencv"
        )
    )


def _power_mode(board: Board | None) -> str:
    if board is None:
        return "not a Jetson"
    modes, mode = board.power_modes(), board.power_mode()
    if not modes or mode is None:
        raise MissingError("the power mode cannot be read. See it with: sudo nvpmodel -q")

    def power(name: str) -> tuple[bool, bool, list[int]]:
        return name.startswith("MAXN"), name.endswith("SUPER"), _numbers(name)[:1]

    number, best = max(modes.items(), key=lambda item: power(item[1]))
    if power(mode) < power(best):
        raise MissingError(
            f"{mode} is slower than {best}. If the supply and the cooling allow it, run: "
            f"sudo nvpmodel -m {number}; then build the engines again"
        )
    return mode


def _numbers(text: str) -> list[int]:
    return [int(number) for number in re.findall(r"\d+", text)]
