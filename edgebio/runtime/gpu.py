"""What both GPU backends share: buffers, CUDA graphs and the self-test.

All memory is allocated and every graph captured at load. After that a frame costs one copy into
pinned memory, one graph launch and one wait.
"""

import weakref
from collections.abc import Mapping
from functools import partial
from time import perf_counter
from typing import Any, Protocol

import numpy as np

from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, Attention, Graph, Precision
from edgebio.bundle.selftest import Tensors, relative_error, self_test
from edgebio.errors import CheckError, InputError
from edgebio.runtime.buffers import StagedTensors
from edgebio.runtime.cuda import Device, Step
from edgebio.runtime.frames import UPLOADS, FrameStage, download_frame
from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

_STAGES = "upload", "preprocess", "inference", "download"
_SELF_TEST_ERROR = 1e-3
"""Rounding moves the mean pixel of a crop by under 1e-4, and a fault by over 1e-2."""


class Executor(Protocol):
    """The part of a GPU backend that runs networks: TensorRT, or PyTorch."""

    name: str

    def bind(self, network: str, addresses: Mapping[str, int]) -> Step:
        """The step that runs a network on the tensors at these device addresses."""

    def capture(self, step: Step) -> Any:
        """As `Device.capture`."""


class GpuBackend:
    """A `Backend` on one CUDA stream. Threads take turns."""

    device = "cuda"

    def __init__(
        self, bundle: Bundle, graphs: Mapping[str, Graph], device: Device, executor: Executor
    ) -> None:
        """Load and self-test every network. The backend then owns `device`."""
        self.name = executor.name
        self.precision: Precision = graphs[MODEL].precision
        self.attention: Attention = graphs[MODEL].attention
        self._bundle = bundle
        self._device = device
        self._close = weakref.finalize(self, device.close)
        try:
            with device:
                self._networks = {name: _Network(bundle, name, device, executor) for name in graphs}
                for name, graph in graphs.items():
                    self_test(bundle, name, self._networks[name].run, graph.tolerance)
                if bundle.takes_faces:
                    self._open_frames(executor)
        except BaseException:
            self.close()
            raise

    def run(self, network: str, inputs: Tensors) -> Tensors:
        with self._device:
            return self._networks[network].run(inputs)

    def embed(self, face: Face) -> Floats:
        with self._device as device:
            size = self._put(face)
            device.launch(self._by_upload[size])
            device.wait()
            return self._embedding.copy()

    def stages(self, face: Face) -> dict[str, float]:
        with self._device as device:
            start = perf_counter()
            size = self._put(face)
            copy_ms = (perf_counter() - start) * 1e3
            steps: list[Step] = [
                partial(self._frames.staging.upload, size),
                *(partial(device.launch, graph) for graph in self._by_stage),
                self._networks[MODEL].outputs.download,
            ]
            times = device.time(steps, self._events)
        return {"copy": copy_ms, **dict(zip(_STAGES, times, strict=True))}

    def to_host(self, frame: Frame) -> Frame:
        if frame.on_host:
            return frame
        with self._device as device:
            return download_frame(device, frame)

    def close(self) -> None:
        self._close()

    def _put(self, face: Face) -> int:
        self._bundle.require_faces()
        # Should a launch ever write nothing, the last visitor's embedding must not come back.
        self._embedding.fill(np.nan)
        return self._frames.put(face)

    def _open_frames(self, executor: Executor) -> None:
        device, model = self._device, self._networks[MODEL]
        self._embedding = model.outputs.arrays["embedding"][0]
        self._frames = frames = FrameStage(
            device, self._bundle, MODEL, model.inputs.addresses["crops"]
        )

        def whole(size: int) -> None:
            frames.staging.upload(size)
            frames.preprocess()
            model.enqueue()
            model.outputs.download()

        if device.gpu.integrated:
            self._by_upload = dict.fromkeys(UPLOADS, executor.capture(partial(whole, 0)))
        else:
            self._by_upload = {size: executor.capture(partial(whole, size)) for size in UPLOADS}
        self._by_stage = [executor.capture(step) for step in (frames.preprocess, model.enqueue)]
        self._events = [device.event() for _ in range(len(_STAGES) + 1)]
        self._test_frames()

    def _test_frames(self) -> None:
        """A drawn face must get the CPU's crops, and then the embedding of those crops."""
        image, eyes = render(0, 0)
        face, settings, model = (
            Face(Frame.of(image), eyes),
            self._bundle.face_input,
            self._networks[MODEL],
        )
        embedding = self.embed(face)
        model.inputs.download()
        self._device.wait()
        crops = model.inputs.arrays["crops"].copy()
        errors = np.abs(crops[0] - normalise(align(face, settings), settings)).mean(axis=(1, 2))
        # The CPU rounds a plain crop to whole levels, so there the unit is 1,000 of those.
        error = float((errors * settings.scale / 1000 if settings.scale else errors).max())
        if not error <= _SELF_TEST_ERROR:
            raise CheckError(f"self-test failed: the GPU's crops are off by {error:.2g} a pixel")
        found = {"embedding": embedding[None]}
        if not relative_error(found, model.run({"crops": crops})) <= _SELF_TEST_ERROR:
            raise CheckError("self-test failed: a frame and its crops give different embeddings")


class _Network:
    """One network with its buffers, and the graph that runs it from host memory to host memory."""

    def __init__(self, bundle: Bundle, name: str, device: Device, executor: Executor) -> None:
        network = bundle.manifest.networks[name]
        self._device = device
        self.inputs = inputs = StagedTensors(device, network.inputs, shareable=False)
        self.outputs = outputs = StagedTensors(device, network.outputs, shareable=True)
        self.enqueue = enqueue = executor.bind(name, inputs.addresses | outputs.addresses)

        def whole() -> None:
            inputs.upload()
            enqueue()
            outputs.download()

        # The first run sets up what libraries leave until then, which a capture forbids.
        inputs.host.fill(0)
        whole()
        device.wait()
        self._launch: Step
        try:
            self._launch = partial(device.launch, executor.capture(whole))
        except CheckError:
            # A user's model may hold a loop or a branch, which asks the host and so has no graph.
            if bundle.takes_faces:
                raise
            self._launch = whole

    def run(self, inputs: Tensors) -> Tensors:
        for name, staged in self.inputs.arrays.items():
            if name not in inputs or np.shape(inputs[name]) != staged.shape:
                raise InputError(f"the network takes {name} with shape {staged.shape}")
            staged[...] = inputs[name]
        self._launch()
        self._device.wait()
        return {name: staged.copy() for name, staged in self.outputs.arrays.items()}
