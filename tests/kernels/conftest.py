"""`machine` runs each test of a kernel twice: in the interpreter, and on a GPU if there is one."""

from types import SimpleNamespace

import numpy as np
import pytest

from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.interpret import interpret, interpret_preprocess
from edgebio.kernels.preprocess import pack_parameters, preprocess_launches
from edgebio.vision.alignment import face_grids


class OnGpu:
    def __init__(self, device):
        self.device = device

    def run(self, launches, inputs):
        """Runs several times over, since a race shows as results that differ."""
        binaries = compile_kernels([(launch, self.device.gpu.sm) for launch in launches])
        with self.device:
            kernels = list(map(self.device.load, launches, binaries))
            sources = [self._upload(array) for array in inputs]
            first, *others = (self._once(kernels, sources, launches[0].outputs) for _ in range(4))
        for other in others:
            np.testing.assert_array_equal(other[0], first[0])
        return first

    def preprocess(self, face, settings):
        frame, grids = face.frame, face_grids(face, settings)
        span = (len(frame.pixels) - 1) * frame.pitch + frame.pixels[0].size
        memory = np.lib.stride_tricks.as_strided(frame.pixels, (span,), (1,))
        with self.device:
            address = self._upload(np.r_[np.uint8(0), memory]) + 1  # Any alignment must do.
        parameters = np.frombuffer(pack_parameters(frame, address, grids, settings), np.int32)
        return self.run(preprocess_launches(settings), [parameters])[0][0]

    def _once(self, kernels, sources, buffers):
        outputs = [np.full(buffer.shape, np.nan, buffer.dtype) for buffer in buffers]
        targets = [self._upload(array) for array in outputs]
        for kernel in kernels:
            kernel(*sources, *targets)
        for array, address in zip(outputs, targets, strict=True):
            self.device.copy(array.ctypes.data, address, array.nbytes)
        self.device.wait()
        return outputs

    def _upload(self, array):
        array = np.ascontiguousarray(array)
        address = self.device.allocate(array.nbytes)
        self.device.copy(address, array.ctypes.data, array.nbytes)
        self.device.wait()
        return address


@pytest.fixture(scope="module", params=["interpreter", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request):
    if request.param == "interpreter":
        yield SimpleNamespace(run=interpret, preprocess=interpret_preprocess)
        return
    from edgebio.hardware.gpu import require_gpu
    from edgebio.runtime.cuda import Device

    device = Device(require_gpu())
    yield OnGpu(device)
    device.close()
