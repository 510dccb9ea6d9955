"""`machine` runs each test of a kernel in the interpreter, from its PTX, and on any GPU."""

import numpy as np
import pytest

from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.interpret import interpret
from edgebio.kernels.preprocess import Placed, pack_parameters, preprocess_launches
from edgebio.kernels.store import SHIPPED
from edgebio.kernels.view import SHRINK, pack_shrink
from edgebio.vision.alignment import face_grids
from tests.ptx.launch import run_launches


class Machine:
    run = staticmethod(interpret)

    def preprocess(self, face, settings):
        grids, size = face_grids(face, settings), (settings.height, settings.width)
        parameters = pack_parameters(Placed.of(face.frame, 0), grids, *size)
        return self._read(preprocess_launches(settings), parameters, face.frame)[0]

    def shrink(self, frame):
        return self._read([SHRINK], pack_shrink(Placed.of(frame, 0)), frame)

    def _read(self, launches, parameters, frame):
        span = (len(frame.pixels) - 1) * frame.pitch + frame.pixels[0].size
        memory = np.lib.stride_tricks.as_strided(frame.pixels, (span,), (1,))
        return self.run(launches, [np.frombuffer(parameters, np.int32).copy()], memory)[0]


class FromPtx(Machine):
    def __init__(self, sm, rounding):
        self.sm, self.rounding = sm, rounding

    def run(self, launches, inputs, frame=None):
        return run_launches(launches, inputs, frame, self.sm, self.rounding)


class OnGpu(Machine):
    def __init__(self, device):
        self.device = device

    def run(self, launches, inputs, frame=None):
        """Runs several times over, since a race shows as results that differ."""
        binaries = compile_kernels([(launch, self.device.gpu.sm) for launch in launches])
        with self.device:
            kernels = list(map(self.device.load, launches, binaries))
            if frame is not None:  # Any alignment must do.
                inputs[0][:2].view(np.uint64)[:] = self._upload(np.r_[np.uint8(0), frame]) + 1
            sources = [self._upload(array) for array in inputs]
            first, *others = (self._once(kernels, sources, launches[0].outputs) for _ in range(4))
        for other in others:
            np.testing.assert_array_equal(other[0], first[0])
        return first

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


MACHINES = [
    "interpreter",
    *(
        pytest.param((sm, rounding), id=f"sm{sm}-{rounding}", marks=pytest.mark.slow)
        for sm in SHIPPED
        for rounding in ("down", "up")
    ),
    pytest.param("gpu", marks=pytest.mark.gpu),
]


@pytest.fixture(scope="module", params=MACHINES)
def machine(request):
    if request.param != "gpu":
        yield Machine() if request.param == "interpreter" else FromPtx(*request.param)
        return
    from edgebio.hardware.gpu import require_gpu
    from edgebio.runtime.cuda import Device

    device = Device(require_gpu())
    yield OnGpu(device)
    device.close()
