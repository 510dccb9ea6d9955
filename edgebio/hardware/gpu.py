"""Whether this machine has a GPU, and which."""

import ctypes

from edgebio.errors import MissingError
from edgebio.recipes import Record


class Gpu(Record, frozen=True):
    """The first CUDA device. `CUDA_VISIBLE_DEVICES` chooses among several."""

    name: str
    sm: int
    """Compute capability without the dot: 87 on Orin."""
    sm_count: int
    """Multiprocessors switched on, which a Jetson's power mode changes."""
    integrated: bool
    memory_bytes: int
    cuda: str
    """The newest CUDA version that the driver runs."""


def find_gpu() -> Gpu | None:
    """None without a driver or a device. A driver that is there but broken is a `MissingError`."""
    # Importing cuda-bindings takes longer than a whole CPU inference, so ask the loader first.
    try:
        ctypes.CDLL("libcuda.so.1")
    except OSError:
        return None
    from edgebio.hardware.driver import describe_gpu

    return describe_gpu()


def require_gpu() -> Gpu:
    """`find_gpu`, or an error."""
    if gpu := find_gpu():
        return gpu
    raise MissingError("this machine has no CUDA device. Use --device cpu, or run on the board")
