"""`edgebio doctor`: what this machine lacks, and how to get it.

Any package may be the broken one, so each check imports what it needs for itself.
"""

import re
import sys
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from importlib import metadata
from importlib.util import find_spec
from pathlib import Path
from typing import Literal

from edgebio.diagnostics.packages import NEEDED, Package, try_packages
from edgebio.errors import EdgebioError, MissingError
from edgebio.hardware.jetson import Board
from edgebio.plugin.build import build_plugin, find_compiler, find_headers

CheckStatus = Literal["ok", "warning", "failed"]

_CPU_ONLY = "onnxruntime"


@dataclass(frozen=True)
class Check:
    """`failed` stops this machine from serving. A `warning` costs speed or one feature."""

    name: str
    status: CheckStatus
    detail: str
    fix: str | None = None


@dataclass(frozen=True)
class Diagnosis:
    """Off a Jetson only a broken package fails, since everything also runs on the CPU."""

    ok: bool
    board: str | None
    l4t: str | None
    checks: list[Check]
    versions: dict[str, str]


def diagnose(root: Path = Path("/")) -> Diagnosis:
    """Check the machine whose file system starts at `root`."""
    board, packages = Board.find(root), try_packages()
    broken = [package for package in packages if package.failure]
    needed = NEEDED.keys() - {_CPU_ONLY} if board else {*NEEDED, "openvino"}
    essential = [package for package in broken if package.module in needed]
    jetson = board is not None
    probes: dict[str, tuple[Callable[[], str], bool]] = {
        "packages": (partial(_packages, broken, board), bool(essential)),
        "driver": (partial(_driver, board), jetson),
        "tensorrt": (partial(_tensorrt, board), jetson),
        "tensorrt headers": (lambda: str(find_headers()), False),
        "compiler": (find_compiler, False),
        "plugin": (_plugin, False),
        "venv": (partial(_venv, root), jetson),
        "gstreamer": (partial(_gstreamer, board), False),
        "power mode": (partial(_power_mode, board), False),
    }
    # Importing one of these here could crash this process too. With None, it only raises.
    barred = {package.module: None for package in broken if package.module not in sys.modules}
    sys.modules.update(barred)  # type: ignore[arg-type]
    try:
        checks = [_check(name, *probe) for name, probe in probes.items()]
    finally:
        for module in barred:
            del sys.modules[module]
    versions = {"python": sys.version.split()[0]} | {
        NEEDED.get(p.module, p.module).replace("-python-headless", ""): p.version
        for p in packages
        if p.version
    }
    ok = all(check.status != "failed" for check in checks)
    model, l4t = (board.model, board.l4t) if board else (None, None)
    return Diagnosis(ok, model, l4t, checks, versions)


def _check(name: str, probe: Callable[[], str], essential: bool) -> Check:
    status: CheckStatus = "failed" if essential else "warning"
    try:
        return Check(name, "ok", probe())
    except EdgebioError as error:
        # Our errors give a cause, which may quote a library in brackets, and then a fix.
        detail, *fix = re.split(r"\. (?![^(]*\))", str(error), maxsplit=1)
        return Check(name, status, detail, *fix)
    except Exception as error:  # A broken package can raise anything.
        cause = f"{error.name} does not load" if isinstance(error, ModuleNotFoundError) else error
        return Check(name, status, f"not checked: {cause}", "Mend the packages first")


def _packages(broken: Sequence[Package], board: Board | None) -> str:
    if not broken:
        return "all load"
    # The others mostly fail because the first does.
    first, *others = broken
    if first.module == "cv2" and re.search("numpy|_ARRAY_API", first.failure):
        fix = "This OpenCV was built for NumPy 1. Run: pip install 'numpy<2'"
    elif first.module == "cv2" and board:
        fix = "Run: sudo apt install nvidia-jetpack, and make the venv with --system-site-packages"
    elif first.module == _CPU_ONLY and board:
        fix = "Engines run without it; leave --device cpu and calibrate to a workstation"
    elif first.module == "tensorrt" and board:
        fix = "Run: sudo apt install nvidia-jetpack nvidia-l4t-dla-compiler"
    else:
        package = NEEDED.get(first.module, first.module)
        fix = f"Run: pip install --force-reinstall --no-deps {package}"
        if board and first.module in ("numpy", "cuda.bindings.driver"):
            fix = "In the edgebio checkout, run: pip install --force-reinstall '.[jetpack6]' (or 7)"
    cause = first.failure.replace("(", "[").replace(")", "]")
    rest = f", nor {', '.join(package.module for package in others)}" if others else ""
    raise MissingError(f"{first.module} does not load ({cause}){rest}. {fix}")


def _driver(board: Board | None) -> str:
    from edgebio.hardware.gpu import find_gpu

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
    from edgebio.engine.library import HOW_TO_GET, require_tensorrt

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
    from edgebio.engine.library import find_tensorrt

    library = find_tensorrt()
    if library is None or library.rtx:
        return "not used without TensorRT itself"
    return f"compiles: {build_plugin(version=library.version)}"


def _venv(root: Path) -> str:
    """JetPack's TensorRT comes from apt, for the system's own Python alone."""
    homes = sorted(root.glob("usr/lib/python3.*/dist-packages/tensorrt"))
    if not homes:
        return "the system has no TensorRT that this Python could miss"
    if sys.modules.get("tensorrt", True) is None:
        return "this Python sees a TensorRT, which does not load"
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
