"""The FFT kernels against cuFFT and `torch.compile`, on the whole GPU and on 8 of its SMs.

Every rival is replayed from a CUDA graph, so none of them pays for Python.
"""

from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
from cuda.bindings import driver as cu

from benchmarks.timing import Measured, Row, measure_apart, race
from benchmarks.traffic import count_traffic
from edgebio.bundle.selftest import relative_error
from edgebio.errors import CheckError, MissingError
from edgebio.graph.lowering.prepare import prepare
from edgebio.graph.trace import trace
from edgebio.hardware.driver import call
from edgebio.hardware.gpu import Gpu, find_gpu
from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.correlation import (
    Correlation,
    correlation_launch,
    correlation_table,
    fused_bytes,
    portable_bytes,
)
from edgebio.kernels.launch import Buffer
from edgebio.kernels.phase import PhaseForm
from edgebio.kernels.poc import Heads, Scores, dft_table, poc_launch
from edgebio.models.cs_vit import PHASE_EPSILON, CsVitConfig, poc_attention
from edgebio.runtime.cuda import Device

ORIN_SMS = 8
_RIVALS = "the faster of cuFFT in a CUDA graph and torch.compile"
WHOLE = Row("POC kernel, GPU", _RIVALS, "3x")
PROXY = Row(f"POC kernel, {ORIN_SMS} SMs of a larger GPU (a proxy)", _RIVALS, "15x")

CORRELATIONS = (
    Correlation(Buffer("float16", (512, 64)), 1, PhaseForm.SUM, 1e-6, times_values=True),
    Correlation(Buffer("float16", (16, 64, 64)), 2, PhaseForm.SUM, 1e-6),
)
"""One `base` block read element by element, and classical phase correlation of 16 patches."""

Rivals = dict[str, Callable[[], torch.Tensor]]
"""Ours, cuFFT and `torch.compile`, in that order."""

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


class StockCorrelation(torch.nn.Module):
    """A step of `CORRELATIONS` in PyTorch. With `half`, in the real transforms that are faster."""

    def __init__(self, step: Correlation, half: bool) -> None:
        super().__init__()
        self.step = step
        self.fft = torch.fft.rfftn if half else torch.fft.fftn
        self.ifft = torch.fft.irfftn if half else torch.fft.ifftn

    def forward(self, q: torch.Tensor, k: torch.Tensor, values: torch.Tensor) -> torch.Tensor:
        sides = self.step.sides
        cross = self.fft(q.float(), sides) * self.fft(k.float(), sides).conj()
        peaks = self.ifft(cross / (cross.abs() + self.step.epsilon), sides).real.to(q.dtype)
        return peaks * values if self.step.times_values else peaks


def hardware(device: Device) -> str:
    """What a row was measured on."""
    if isinstance(device, GreenDevice):
        return f"{device.sm_count} SMs of {device.gpu.name}, not a Jetson"
    return device.gpu.name


def rows() -> Iterator[Row]:
    """All in FP16. POC attention has the size of one `base` block: 16 heads of 32 x 64."""
    gpu = find_gpu() if torch.cuda.is_available() else None
    for row, kind in (WHOLE, Device), (PROXY, GreenDevice):
        yield measure_apart(row, _against_stock, gpu, kind, _attention_rivals) if gpu else row
    for step in CORRELATIONS:
        name = f"Phase correlation kernel, {' x '.join(map(str, step.signal.shape))}"
        rivals = partial(_correlation_rivals, step)
        for whole, kind in (WHOLE, Device), (PROXY, GreenDevice):
            row = replace(whole, path=whole.path.replace("POC kernel", name), target="5x")
            yield measure_apart(row, _against_stock, gpu, kind, rivals) if gpu else row
        yield _counted(name, step)


def portable_traffic(step: Correlation) -> tuple[int, int]:
    """The launches and bytes of the step's portable graph in FP16."""
    inputs = {name: torch.zeros(step.signal.shape) for name in ("q", "k", "values")}
    return count_traffic(prepare(trace(StockCorrelation(step, False).eval(), inputs, ["peaks"])), 2)


def _counted(name: str, step: Correlation) -> Row:
    launches, moved = portable_traffic(step)
    note = (
        f"1 launch and {fused_bytes(step) / 1e3:,.0f} KB, against {launches} operators and "
        f"{moved / 1e3:,.0f} KB, or {portable_bytes(step) / 1e3:,.0f} KB at TensorRT's best"
    )
    return Row(f"{name}, memory moved", "the portable graph", "less", note=note, result="counted")


def _against_stock(gpu: Gpu, kind: type[Device], make: Callable[[Device], Rivals]) -> Measured:
    with closing(kind(gpu)) as device, device, torch.no_grad():
        stream = torch.cuda.ExternalStream(device.stream)
        rivals = make(device)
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


def _attention_rivals(device: Device) -> Rivals:
    config = CsVitConfig()
    shape = 2, 3, config.heads, config.channels // config.heads, config.length
    values = np.random.default_rng(0).standard_normal(shape).astype(np.float16)
    qkv = torch.from_numpy(values).cuda()
    table = torch.from_numpy(dft_table(config.length)).half().cuda()
    # Apart and dense, as PyTorch's own layers would hand them over.
    q, k, v = (part.contiguous() for part in qkv.unbind(1))
    attended = torch.empty_like(v)
    heads = Heads.dense(Buffer.of(values[:, 0]))
    launch = poc_launch(heads, heads, heads, heads, Scores(PhaseForm.ROOT, PHASE_EPSILON))
    kernel = device.load(launch, compile_kernels([(launch, device.gpu.sm)])[0])
    compiled = torch.compile(poc_attention, dynamic=False)

    def ours() -> torch.Tensor:
        kernel(*(tensor.data_ptr() for tensor in (q, k, v, table, table, attended)))
        return attended

    return {
        "the POC kernel": ours,
        "cuFFT": lambda: poc_attention(q, k, v),
        "torch.compile": lambda: compiled(q, k, v),
    }


def _correlation_rivals(step: Correlation, device: Device) -> Rivals:
    noise = np.random.default_rng(0).standard_normal((3, *step.signal.shape))
    signals = torch.from_numpy(noise).half().cuda().unbind()
    table, result = torch.from_numpy(correlation_table(step)).cuda(), torch.empty_like(signals[0])
    launch = correlation_launch(step, step.signal)
    kernel = device.load(launch, compile_kernels([(launch, device.gpu.sm)])[0])
    stock = StockCorrelation(step, half=True)
    compiled = torch.compile(stock, dynamic=False)

    def ours() -> torch.Tensor:
        kernel(*(tensor.data_ptr() for tensor in (*signals, table, result)))
        return result

    return {
        "the phase correlation kernel": ours,
        "cuFFT": lambda: stock(*signals),
        "torch.compile": lambda: compiled(*signals),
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
