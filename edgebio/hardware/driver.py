"""Call the CUDA driver, and ask it what the first device is."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any

from cuda.bindings import driver as cu

from edgebio.errors import CheckError, MissingError
from edgebio.hardware.gpu import Gpu
from edgebio.progress import log

_JETSON = Path("/etc/nv_tegra_release")


def call(function: Callable[..., Any], *arguments: Any) -> Any:
    """A driver call's value, if it has one. A failure is a `CheckError`."""
    try:
        result = function(*arguments)
    except RuntimeError as error:
        raise _too_new(error) from None
    if result[0]:
        raise CheckError(f"the GPU failed: {function.__name__} gave {result[0].name}")
    return result[-1]


def _too_new(error: RuntimeError) -> MissingError:
    return MissingError(
        f"cuda-bindings is newer than the NVIDIA driver ({error}). "
        "With CUDA 12, run: pip install 'cuda-bindings<13'"
    )


def describe_gpu() -> Gpu | None:
    """The first device of a driver that is known to be installed."""
    try:
        (status,) = cu.cuInit(0)
    except RuntimeError as error:
        raise _too_new(error) from None
    if status == cu.CUresult.CUDA_ERROR_STUB_LIBRARY:
        return None
    if status == cu.CUresult.CUDA_ERROR_NO_DEVICE and "CUDA_VISIBLE_DEVICES" in os.environ:
        return None
    if status == cu.CUresult.CUDA_ERROR_NO_DEVICE and not _JETSON.exists():
        log.warning("The NVIDIA driver is installed and finds no GPU")
        return None
    if status:
        raise MissingError(
            f"the NVIDIA driver does not start ({status.name}). Join the video and render groups, "
            "reboot if the driver was upgraded, or use --device cpu"
        )
    device = call(cu.cuDeviceGet, 0)

    def read(attribute: Any) -> int:
        return call(cu.cuDeviceGetAttribute, attribute, device)

    names, version = cu.CUdevice_attribute, call(cu.cuDriverGetVersion)
    return Gpu(
        name=call(cu.cuDeviceGetName, 256, device).partition(b"\0")[0].decode(),
        sm=10 * read(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)
        + read(names.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR),
        sm_count=read(names.CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT),
        integrated=bool(read(names.CU_DEVICE_ATTRIBUTE_INTEGRATED)),
        memory_bytes=call(cu.cuDeviceTotalMem, device),
        cuda=f"{version // 1000}.{version % 1000 // 10}",
    )
