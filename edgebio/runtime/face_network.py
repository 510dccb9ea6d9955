"""One network on a GPU, from a face to its output in one graph launch."""

from functools import partial
from time import perf_counter

import numpy as np

from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import relative_error
from edgebio.errors import CheckError
from edgebio.kernels.face import face_launches
from edgebio.kernels.store import load_kernel
from edgebio.runtime.buffers import Staging
from edgebio.runtime.cuda import Device, Step
from edgebio.runtime.frames import FrameStage
from edgebio.runtime.job import Job
from edgebio.runtime.network import BoundNetwork, Executor
from edgebio.vision.alignment import face_grids
from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

_STAGES = "preprocess", "inference", "download"
_SELF_TEST_ERROR = 1e-3
"""Rounding moves the mean pixel of a crop by under 1e-4, and a fault by over 1e-2."""


class FaceNetwork:
    """Its crop kernels and the network, captured and self-tested. Use it inside `with device:`."""

    def __init__(
        self,
        bundle: Bundle,
        name: str,
        network: BoundNetwork,
        device: Device,
        executor: Executor,
        frames: FrameStage,
    ) -> None:
        self._device, self._network, self._frames = device, network, frames
        self._face_input = bundle.face_input_of(name)
        [[self._output]] = network.outputs.arrays.values()
        launches = face_launches(bundle, name, device.gpu.sm)
        self._parameters = Staging(device, launches[0].inputs[0].nbytes, shareable=False)
        workspace = [device.allocate(buffer.nbytes) for buffer in launches[0].outputs[1:]]
        arguments = self._parameters.address, network.inputs.addresses["crops"], *workspace
        kernels = [device.load(each, load_kernel(bundle, each, device.gpu.sm)) for each in launches]

        def preprocess() -> None:
            for kernel in kernels:
                kernel(*arguments)

        steps = preprocess, network.enqueue
        self._job = Job(device, executor, self._parameters, steps, network.outputs)
        self._by_stage = [executor.capture(step) for step in steps]
        self._events = [device.event() for _ in range(len(_STAGES) + 1)]
        self._self_test(self._face_input)

    def run(self, face: Face) -> Floats:
        self._job.run(self._place(face))
        return self._output.copy()

    def stages(self, face: Face) -> dict[str, float]:
        """Milliseconds for each step of `run`, launched apart."""
        start = perf_counter()
        self._job.prepare(self._place(face))
        copied = perf_counter()
        self._parameters.upload()
        self._device.wait()
        before = {"copy": (copied - start) * 1e3, "upload": (perf_counter() - copied) * 1e3}
        steps: list[Step] = [
            *(partial(self._device.launch, graph) for graph in self._by_stage),
            self._network.outputs.download,
        ]
        return before | dict(zip(_STAGES, self._device.time(steps, self._events), strict=True))

    def _place(self, face: Face) -> bytes:
        size = self._face_input.height, self._face_input.width
        return self._frames.crops(face.frame, face_grids(face, self._face_input), *size)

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
