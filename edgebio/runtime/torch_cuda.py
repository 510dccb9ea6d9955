"""The PyTorch backend, for a GPU without TensorRT: the same kernels, buffers and graph launch."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from types import SimpleNamespace
from typing import Any

import numpy as np
import onnx
import torch

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, Attention, Precision, Tensor
from edgebio.engine.cache import graphs_for, rebuild_command
from edgebio.errors import CheckError, MissingError
from edgebio.hardware.gpu import require_gpu
from edgebio.kernels.launch import Launch
from edgebio.kernels.store import load_kernel
from edgebio.runtime.cuda import Device, Kernel, Step
from edgebio.runtime.gpu import GpuBackend
from edgebio.runtime.torch_program import Program, unsupported


class UnsupportedError(MissingError):
    """The bundle uses operators that this backend lacks."""


def open_torch(
    bundle: Bundle,
    precision: Precision | None = None,
    attention: Attention | None = None,
    device: Device | None = None,
) -> GpuBackend:
    """A self-tested backend: FP16 and the plugin graph, where the bundle has them."""
    precision = precision or bundle.precision_for(MODEL, "fp16")
    fused = bundle.find_graph(MODEL, precision, "plugin")
    graphs = graphs_for(bundle, precision, attention or ("plugin" if fused else "portable"))
    models = {name: onnx.load(bundle.path(graph.file)) for name, graph in graphs.items()}
    if lacking := sorted({name for model in models.values() for name in unsupported(model)}):
        raise UnsupportedError(
            f"the PyTorch backend cannot run this model's {', '.join(lacking)}. "
            f"Use TensorRT: {rebuild_command(bundle, precision)}"
        )
    device = device or Device(require_gpu())
    return GpuBackend(bundle, graphs, device, _Torch(bundle, models, device))


class _Torch:
    name = "torch"

    def __init__(self, bundle: Bundle, models: dict[str, onnx.ModelProto], device: Device) -> None:
        self._bundle = bundle
        self._models = models
        self._device = device
        self._graphs: list[Any] = []
        device.on_close(self._graphs.clear)

    def bind(self, network: str, addresses: Mapping[str, int]) -> Step:
        described = self._bundle.manifest.networks[network]
        with self._on_stream():
            tensors = (*described.inputs, *described.outputs)
            bound = {tensor.name: self._view(tensor, addresses[tensor.name]) for tensor in tensors}
            programs = [Program(self._models.pop(network), bound, self._load)]
        self._device.on_close(programs.clear)

        def enqueue() -> None:
            with self._on_stream():
                programs[0]()

        return enqueue

    def capture(self, step: Step) -> Any:
        """PyTorch must know of a capture, or it would reuse the graph's memory for others."""
        graph = torch.cuda.CUDAGraph()
        # Graphs take turns and keep nothing between launches, so they can share their memory.
        pool = self._graphs[0].pool() if self._graphs else None
        with self._on_stream():
            graph.capture_begin(pool, capture_error_mode="thread_local")
            try:
                step()
            finally:
                graph.capture_end()
        self._graphs.append(graph)
        return graph.raw_cuda_graph_exec()

    def _load(self, launch: Launch) -> Kernel:
        return self._device.load(launch, load_kernel(self._bundle, launch, self._device.gpu.sm))

    @contextmanager
    def _on_stream(self) -> Iterator[None]:
        stream = torch.cuda.ExternalStream(self._device.stream, device=0)
        exact = torch.backends.cudnn.flags(enabled=True, allow_tf32=False)
        try:
            with torch.cuda.stream(stream), exact:
                yield
        except RuntimeError as error:
            raise CheckError(f"PyTorch failed on the GPU: {str(error).splitlines()[0]}") from error

    @staticmethod
    def _view(tensor: Tensor, address: int) -> torch.Tensor:
        interface = {
            "shape": tensor.shape,
            "typestr": np.dtype(tensor.dtype).str,
            "data": (address, False),
            "version": 2,
        }
        return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda:0")
