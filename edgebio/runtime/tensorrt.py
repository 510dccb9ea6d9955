"""The TensorRT backend: what a door runs. It imports neither torch nor ONNX Runtime."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from edgebio.bundle.folder import Bundle
from edgebio.engine import cache
from edgebio.engine.library import load_plugin, process_logger, require_tensorrt
from edgebio.engine.record import Engine
from edgebio.errors import CheckError
from edgebio.hardware.gpu import require_gpu
from edgebio.runtime.cuda import Device, Step
from edgebio.runtime.gpu import GpuBackend


def open_engine(bundle: Bundle, engine: Engine, device: Device | None = None) -> GpuBackend:
    """A self-tested backend on `engine`, which need not be published and must not be stale."""
    graphs = cache.graphs_for(bundle, engine.precision, engine.attention)
    library = require_tensorrt()
    trt = library.module
    if not library.rtx:  # The parser turns a few standard operators into NVIDIA's own plugins.
        trt.init_libnvinfer_plugins(None, "")
    if engine.plugin:
        load_plugin(trt, cache.stored_path(bundle, engine.plugin))
    device = device or Device(require_gpu())
    device.set_spinning(engine.spin)
    return GpuBackend(bundle, graphs, device, _TensorRT(trt, bundle, engine, device))


class _TensorRT:
    name = "tensorrt"

    def __init__(self, trt: Any, bundle: Bundle, engine: Engine, device: Device) -> None:
        self._trt = trt
        self._bundle = bundle
        self._engine = engine
        self._device = device
        self._logger = process_logger(trt)

    def bind(self, network: str, addresses: Mapping[str, int]) -> Step:
        trt, stream = self._trt, self._device.stream
        # The bindings keep each object's parent alive, so this list decides when they all go.
        contexts: list[Any] = []
        self._device.on_close(contexts.clear)
        runtime = trt.Runtime(self._logger)
        self._logger.take_error()
        path = cache.engine_path(self._bundle, self._engine, network)
        loaded = runtime.deserialize_cuda_engine(path.read_bytes())
        contexts.append(None if loaded is None else loaded.create_execution_context())
        if contexts[0] is None:
            command = cache.rebuild_command(self._bundle, self._engine.precision)
            raise self._failure(f"cannot load {path}", f". Free some memory, or run: {command}")
        described = self._bundle.manifest.networks[network]
        expected = {t.name: (t.dtype, t.shape) for t in (*described.inputs, *described.outputs)}
        for name in map(loaded.get_tensor_name, range(loaded.num_io_tensors)):
            dtype = np.dtype(trt.nptype(loaded.get_tensor_dtype(name))).name
            found = dtype, tuple(loaded.get_tensor_shape(name))
            if found != expected.get(name):
                raise CheckError(
                    f"TensorRT made the {network}'s {name} {found} in place of "
                    f"{expected.get(name)}. Give the model float32 inputs and outputs"
                )
            if not contexts[0].set_tensor_address(name, addresses[name]):
                raise self._failure(f"cannot bind the {network}'s {name}")

        def enqueue() -> None:
            if not contexts[0].execute_async_v3(stream):
                raise self._failure(f"cannot run the {network}")

        return enqueue

    def capture(self, step: Step) -> Any:
        return self._device.capture(step)

    def _failure(self, what: str, advice: str = "") -> CheckError:
        cause = f" ({error})" if (error := self._logger.take_error()) else ""
        return CheckError(f"TensorRT {what}{cause}{advice}")
