"""One network on a GPU, from a face to its output in one graph launch."""

from functools import partial
from time import perf_counter

import numpy as np

from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import relative_error
from edgebio.errors import CheckError
from edgebio.runtime.cuda import Device, Step
from edgebio.runtime.frames import UPLOADS, FrameStage
from edgebio.runtime.network import BoundNetwork, Executor
from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

_STAGES = "upload", "preprocess", "inference", "download"
_SELF_TEST_ERROR = 1e-3
"""Rounding moves the mean pixel of a crop by under 1e-4, and a fault by over 1e-2."""


class FaceNetwork:
    """Its crop kernels and the network, captured and self-tested. Use it inside `with device:`."""

    def __init__(
        self, bundle: Bundle, name: str, network: BoundNetwork, device: Device, executor: Executor
    ) -> None:
        self._device, self._network = device, network
        [[self._output]] = network.outputs.arrays.values()
        self._frames = frames = FrameStage(device, bundle, name, network.inputs.addresses["crops"])

        def whole(size: int) -> None:
            frames.staging.upload(size)
            frames.preprocess()
            network.enqueue()
            network.outputs.download()

        if device.gpu.integrated:
            self._by_upload = dict.fromkeys(UPLOADS, executor.capture(partial(whole, 0)))
        else:
            self._by_upload = {size: executor.capture(partial(whole, size)) for size in UPLOADS}
        self._by_stage = [executor.capture(step) for step in (frames.preprocess, network.enqueue)]
        self._events = [device.event() for _ in range(len(_STAGES) + 1)]
        self._self_test(bundle.face_input_of(name))

    def run(self, face: Face) -> Floats:
        self._device.launch(self._by_upload[self._put(face)])
        self._device.wait()
        return self._output.copy()

    def stages(self, face: Face) -> dict[str, float]:
        """Milliseconds for each step of `run`, launched apart."""
        start = perf_counter()
        size = self._put(face)
        copy_ms = (perf_counter() - start) * 1e3
        steps: list[Step] = [
            partial(self._frames.staging.upload, size),
            *(partial(self._device.launch, graph) for graph in self._by_stage),
            self._network.outputs.download,
        ]
        times = self._device.time(steps, self._events)
        return {"copy": copy_ms, **dict(zip(_STAGES, times, strict=True))}

    def _put(self, face: Face) -> int:
        # Should a launch ever write nothing, the last visitor's result must not come back.
        self._output.fill(np.nan)
        return self._frames.put(face)

    def _self_test(self, face_input: FaceInput) -> None:
        """A synthetic face must get the CPU's crops, and then the output for those crops."""
        image, eyes = render(0, 0)
        face, network = Face(Frame.of(image), eyes), self._network
        output = self.run(face)
        network.inputs.download()
        self._device.wait()
        crops = network.inputs.arrays["crops"].copy()
        errors = np.abs(crops[0] - normalise(align(face, face_input), face_input)).mean(axis=(1, 2))
        # The CPU rounds a plain crop to whole levels, so there the unit is 1,000 of those.
        error = float((errors * face_input.scale / 1000 if face_input.scale else errors).max())
        if not error <= _SELF_TEST_ERROR:
            raise CheckError(f"self-test failed: the GPU's crops are off by {error:.2g} a pixel")
        expected = network.run({"crops": crops})
        if not relative_error(dict.fromkeys(expected, output[None]), expected) <= _SELF_TEST_ERROR:
            raise CheckError("self-test failed: a frame and its crops give different outputs")
