"""Choose the backend and the precision, once."""

from contextlib import suppress
from importlib.util import find_spec
from typing import Literal, get_args

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Precision
from edgebio.engine.cache import choose_engine, list_engines
from edgebio.engine.library import HOW_TO_GET, find_tensorrt, this_target
from edgebio.errors import InputError, MissingError
from edgebio.hardware.gpu import Gpu, find_gpu, require_gpu
from edgebio.hardware.jetson import Board
from edgebio.progress import log
from edgebio.runtime.backend import Backend
from edgebio.runtime.cpu import CpuBackend

BackendName = Literal["auto", "tensorrt", "torch", "onnxruntime"]
DeviceName = Literal["auto", "cuda", "cpu"]


def open_backend(
    bundle: Bundle,
    backend: BackendName = "auto",
    device: DeviceName = "auto",
    precision: Precision | None = None,
    threads: int | None = None,
) -> Backend:
    """The fastest backend that this machine has, unless one is named.

    A GPU backend that is there but broken or stale is an error, and never a reason to use the CPU.
    So is a Jetson without its driver.
    """
    for value, kind in (
        (backend, BackendName),
        (device, DeviceName),
        (precision or "fp32", Precision),
    ):
        if value not in get_args(kind):
            raise InputError(f"{value!r} is not one of {', '.join(get_args(kind))}")
    if backend != "auto" and device == ("cuda" if backend == "onnxruntime" else "cpu"):
        raise InputError(f"the {backend} backend does not run on {device}")
    if backend in ("tensorrt", "torch"):
        require_gpu()
        return (_open_tensorrt if backend == "tensorrt" else _open_torch)(bundle, precision)
    if backend == "auto" and device != "cpu":
        gpu = require_gpu() if device == "cuda" else find_gpu()
        if gpu is None and Board.find():
            raise MissingError(
                "this Jetson's GPU is out of reach: its driver has not loaded, or "
                "CUDA_VISIBLE_DEVICES hides it. Try again once it has booted, run edgebio doctor, "
                "or use --device cpu"
            )
        found = _open_any(bundle, gpu, precision) if gpu else _without_gpu(bundle)
        if isinstance(found, str) and (device == "cuda" or (gpu and gpu.integrated)):
            raise MissingError(found)
        if isinstance(found, str):
            log.warning("Running on the CPU: %s", found)
        elif found:
            return found
    return CpuBackend(
        bundle, precision, threads, "onnxruntime" if backend == "onnxruntime" else None
    )


def _open_any(bundle: Bundle, gpu: Gpu, precision: Precision | None) -> Backend | str:
    """A GPU backend, or the reason why this machine has none."""
    from edgebio.kernels.store import without_kernels

    if bundle.takes_faces and (reason := without_kernels(gpu.sm)):
        return reason
    library = find_tensorrt()
    engines = list_engines(bundle)
    # On a Jetson nothing else is wanted, so a missing engine is worth an error there.
    if gpu.integrated and (library or not _torch_has_cuda()):
        return _open_tensorrt(bundle, precision)
    usable = library is not None and this_target().gpu is not None
    if library and usable and any(engine.target.library == library.name for engine in engines):
        return _open_tensorrt(bundle, precision)
    if _torch_has_cuda():
        from edgebio.runtime.torch_cuda import UnsupportedError

        try:
            return _open_torch(bundle, precision)
        except UnsupportedError as error:
            return str(error)
    if usable:
        return f"the bundle has no engine for {gpu.name}. Run: edgebio build-engine {bundle.quoted}"
    return f"{gpu.name} needs TensorRT, or a CUDA build of PyTorch. {HOW_TO_GET}"


def _without_gpu(bundle: Bundle) -> str | None:
    """A bundle with a GPU's engines in it was most likely meant to run on that GPU."""
    with suppress(InputError):
        for engine in list_engines(bundle):
            if engine.target.gpu:
                return f"the bundle has an engine for {engine.target.gpu}, and no GPU is in reach"
    return None


def _open_tensorrt(bundle: Bundle, precision: Precision | None) -> Backend:
    from edgebio.runtime.tensorrt import open_engine

    target = this_target()
    if target.gpu is None:
        raise MissingError("TensorRT-RTX does not run on this GPU. Run: pip install tensorrt")
    return open_engine(bundle, choose_engine(bundle, target, precision))


def _open_torch(bundle: Bundle, precision: Precision | None) -> Backend:
    if not _torch_has_cuda():
        raise MissingError("the torch backend needs a CUDA build of PyTorch: see pytorch.org")
    from edgebio.runtime.torch_cuda import open_torch

    return open_torch(bundle, precision)


def _torch_has_cuda() -> bool:
    if not find_spec("torch"):
        return False
    import torch

    if torch.version.cuda and not torch.cuda.is_available():
        raise MissingError(
            f"PyTorch is built for CUDA {torch.version.cuda} and cannot use this GPU's driver. "
            "Install the build that matches it, or use --device cpu"
        )
    return torch.version.cuda is not None
