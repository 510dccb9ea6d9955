"""The POC kernel against cuFFT and `torch.compile`, on the whole GPU and on 8 of its SMs.

Every rival is replayed from a CUDA graph, so none of them pays for Python.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver as cu

from benchmarks.timing import Measured, Row, measure_apart, race
from edgebio.bundle.selftest import relative_error
from edgebio.errors import CheckError, MissingError
from edgebio.hardware.driver import call
from edgebio.hardware.gpu import Gpu, find_gpu
from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.launch import Buffer
from edgebio.kernels.poc import dft_table, poc_launch
from edgebio.models.cs_vit import PHASE_EPSILON, CsVitConfig, poc_attention
from edgebio.runtime.cuda import Device

ORIN_SMS = 8
_RIVALS = "the faster of cuFFT in a CUDA graph and torch.compile"
WHOLE = Row("POC kernel, GPU", _RIVALS, "3x")
PROXY = Row(f"POC kernel, {ORIN_SMS} SMs of a larger GPU (a proxy)", _RIVALS, "15x")

_CALLS = 50
"""In one graph: launching it and waiting take longer than one call of the kernel."""


class GreenDevice(Device):
    """A device whose stream runs on about 8 SMs. It keeps this GPU's clocks, cache and memory."""

    sm_count: int
    """What the driver granted, since it splits a GPU only in steps of its own."""

    def _new_stream(self) -> Any:
        if self.gpu.sm_count <= ORIN_SMS:
            raise MissingError("this GPU is already that small")
        kind = cu.CUdevResourceType.CU_DEV_RESOURCE_TYPE_SM
        whole = call(cu.cuDeviceGetDevResource, self._device, kind)
        status, parts, _, _ = cu.cuDevSmResourceSplitByCount(1, whole, 0, ORIN_SMS)
        if status:
            raise MissingError(f"this GPU cannot be split ({status.name})")
        self.sm_count = parts[0].sm.smCount
        description = call(cu.cuDevResourceGenerateDesc, parts[:1], 1)
        flags = int(cu.CUgreenCtxCreate_flags.CU_GREEN_CTX_DEFAULT_STREAM)
        context = call(cu.cuGreenCtxCreate, description, self._device, flags)
        self._owned.callback(cu.cuGreenCtxDestroy, context)
        flags = int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING)
        return call(cu.cuGreenCtxStreamCreate, context, flags, 0)


def hardware(device: Device) -> str:
    """What a row was measured on."""
    if isinstance(device, GreenDevice):
        return f"{device.sm_count} SMs of {device.gpu.name}, not a Jetson"
    return device.gpu.name


def rows() -> Iterator[Row]:
    """FP16, at the size of one `base` block: 16 heads of 32 x 64."""
    gpu = find_gpu() if torch.cuda.is_available() else None
    for row, kind in (WHOLE, Device), (PROXY, GreenDevice):
        yield measure_apart(row, _against_stock, gpu, kind) if gpu else row


def _against_stock(gpu: Gpu, kind: type[Device]) -> Measured:
    with closing(kind(gpu)) as device, device, torch.no_grad():
        stream = torch.cuda.ExternalStream(device.stream)
        rivals = _rivals(device)
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            # These first calls also compile, plan and allocate, which a capture cannot.
            results = {name: run().float().cpu().numpy() for name, run in rivals.items()}
        for name, found in results.items():
            if relative_error({"": found}, {"": results["cuFFT"]}) > 3e-3:
                raise CheckError(f"{name} and cuFFT disagree, so their times mean nothing")
        times = race({name: _replayer(run, stream) for name, run in rivals.items()})
    ours, *theirs = (time / _CALLS for time in times.values())
    note = f"cuFFT {theirs[0] * 1e3:.1f} us, torch.compile {theirs[1] * 1e3:.1f} us"
    return ours, min(theirs), f"{hardware(device)}; {note}"


def _rivals(device: Device) -> dict[str, Callable[[], torch.Tensor]]:
    config = CsVitConfig()
    shape = 2, 3, config.heads, config.channels // config.heads, config.length
    values = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
    qkv = torch.from_numpy(values).cuda()
    table = torch.from_numpy(dft_table(config.length)).half().cuda()
    # Apart and dense, as PyTorch's own layers would hand them over.
    q, k, v = (part.contiguous() for part in qkv.unbind(1))
    attended = torch.empty_like(v)
    launch = poc_launch(Buffer.of(values), Buffer("float16", tuple(v.shape)), PHASE_EPSILON)
    kernel = device.load(launch, compile_kernels([(launch, device.gpu.sm)])[0])
    compiled = torch.compile(poc_attention, dynamic=False)

    def ours() -> torch.Tensor:
        kernel(qkv.data_ptr(), table.data_ptr(), attended.data_ptr())
        return attended

    return {
        "the POC kernel": ours,
        "cuFFT": lambda: poc_attention(q, k, v),
        "torch.compile": lambda: compiled(q, k, v),
    }


def _replayer(run: Callable[[], object], stream: torch.cuda.Stream) -> Callable[[], None]:
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        for _ in range(_CALLS):
            run()

    def replay() -> None:
        with torch.cuda.stream(stream):
            graph.replay()
        stream.synchronize()

    return replay
