"""Find TensorRT, or TensorRT-RTX in its place, and say what engines it makes here."""

from dataclasses import dataclass
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from pathlib import Path
from typing import Any

from edgebio.engine.record import Target
from edgebio.errors import MissingError
from edgebio.hardware.gpu import find_gpu

HOW_TO_GET = (
    "On a Jetson: sudo apt install nvidia-jetpack, and make the venv with --system-site-packages. "
    "Elsewhere: pip install tensorrt, or pip install tensorrt-rtx, which builds without a GPU"
)

_with_plugin: list[Any] = []


@dataclass(frozen=True)
class Library:
    """An imported TensorRT."""

    name: str
    module: Any

    @property
    def version(self) -> str:
        return str(self.module.__version__)

    @property
    def rtx(self) -> bool:
        return self.name == "tensorrt_rtx"


def find_tensorrt() -> Library | None:
    """TensorRT if it is installed, or else TensorRT-RTX. A broken install is a `MissingError`."""
    for name in ("tensorrt", "tensorrt_rtx"):
        # A folder of that name, with no code in it, has a spec but no origin.
        if (spec := find_spec(name)) and spec.origin:
            try:
                return Library(name, import_module(name))
            except (ImportError, OSError) as error:
                raise MissingError(
                    f"{name} is installed but does not load ({error}). {HOW_TO_GET}"
                ) from None
    return None


def require_tensorrt() -> Library:
    """`find_tensorrt`, or an error that says how to get it."""
    if library := find_tensorrt():
        return library
    raise MissingError(f"TensorRT is not installed. {HOW_TO_GET}")


def this_target() -> Target:
    """What an engine built here is tied to. It names no GPU if none here can run that engine."""
    library, gpu = require_tensorrt(), find_gpu()
    if gpu and library.rtx:
        from edgebio.kernels.store import without_kernels

        runs = hasattr(library.module.ComputeCapability, f"SM{gpu.sm}")
        if gpu.integrated and not runs:
            raise MissingError(f"TensorRT-RTX cannot run on {gpu.name}. {HOW_TO_GET}")
        gpu = gpu if runs and not without_kernels(gpu.sm) else None
    if gpu is None:
        return Target(library.name, library.version)
    return Target(library.name, library.version, gpu.name, gpu.sm, gpu.sm_count)


@cache
def process_logger(trt: Any) -> Any:
    """The one logger for every runtime and builder. Its `take_error` says why a call failed.

    TensorRT keeps the first logger that it is given, and calls it after its owner is gone.
    """

    class Logger(trt.ILogger):
        _error = ""

        def log(self, severity: Any, message: str) -> None:
            if int(severity) <= int(trt.ILogger.Severity.ERROR):
                self._error = self._error or " ".join(message.split())

        def take_error(self) -> str:
            """The first error since the last call, as one line; empty if there was none."""
            error, self._error = self._error, ""
            return error

    return Logger()


def load_plugin(trt: Any, path: Path) -> None:
    """Register the plugin library. A process can do so only once, and then keeps that one."""
    from edgebio.plugin.fields import CREATOR

    if trt in _with_plugin:
        return
    registry = trt.get_plugin_registry()
    registry.load_library(str(path.resolve()))
    if registry.get_creator(*CREATOR) is None:
        raise MissingError(f"TensorRT cannot load the plugin {path}. Use --attention portable")
    _with_plugin.append(trt)
