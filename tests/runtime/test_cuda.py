"""The driver wrapper under the real cuda-bindings. It needs only the base install, 12.x or 13."""

import re
import subprocess
import sys
from contextlib import closing
from functools import reduce
from pathlib import Path

import numpy as np
import pytest
from cuda.bindings import driver as cu
from hypothesis import given
from hypothesis import strategies as st

from edgebio import CheckError, Eyes, Frame, MissingError
from edgebio.hardware import driver as driver_calls
from edgebio.hardware.gpu import Gpu, find_gpu
from edgebio.kernels.launch import Binary, Buffer, Launch
from edgebio.runtime import cuda
from edgebio.runtime.buffers import Staging
from edgebio.vision.alignment import face_grids, window
from edgebio.vision.crop import align, resample
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput, Region
from tests.board.board import need_no_driver
from tests.board.driver import VERSION, Driver, array_at

SOURCE = "".join(Path(module.__file__).read_text() for module in (cuda, driver_calls))


@pytest.fixture
def driver():
    need_no_driver()
    with Driver(integrated=False) as driver:
        yield driver
    assert (driver.faults, driver.objects, driver.heap.blocks, driver.retained) == ([], {}, {}, 0)


def test_every_name_is_in_the_bindings():
    source = SOURCE.replace("names.", "cu.CUdevice_attribute.")
    names = set(re.findall(r"\bcu\.([\w.]+)", source))
    assert len(names) > 35
    for name in names:
        reduce(getattr, name.split("."), cu)


def test_the_tensorrt_modules_import_neither_torch_nor_onnx_runtime():
    modules = "cli", "export.engine", "plugin.fields", "recognition.pipeline", "runtime.tensorrt"
    script = "".join(f"import edgebio.{name}; " for name in modules)
    command = [sys.executable, "-c", script + "import sys; print(*sys.modules)"]
    loaded = subprocess.run(command, capture_output=True, text=True, check=True).stdout.split()
    assert not {"torch", "triton", "onnxruntime"} & set(loaded)


def test_every_call_works_on_the_oldest_driver(driver, monkeypatch):
    gpu = find_gpu()
    assert gpu == Gpu(
        "Pretend Orin", 87, 8, False, 8 << 30, {12060: "12.6", 13000: "13.0"}[VERSION]
    )
    launch = Launch("any.any", {}, (), (Buffer("int32", (4,)),), (3, 2, 1))
    binary = Binary(bytes(range(64)), "entry", 128, 100_000, 2)
    driver._kernels[binary.cubin] = launch, binary

    def add_the_grid(launch, binary, addresses):
        array_at(addresses[0], "int32", 4)[:3] += launch.grid

    monkeypatch.setattr(driver, "_run", add_the_grid)
    with closing(cuda.Device(gpu)) as device, device:
        staging, kernel = Staging(device, 16, shareable=True), device.load(launch, binary)
        graph = device.capture(
            lambda: [staging.upload(), kernel(staging.address), staging.download()]
        )
        staging.host.fill(0)

        class Array:
            __cuda_array_interface__ = {"data": (staging.address, False)}

        assert device.borrow(Array) == staging.address
        assert device.is_pinned(staging.host.ctypes.data) and not device.is_pinned(staging.address)
        device.set_spinning(True)
        assert driver.flags == 1
        assert device.time([lambda: device.launch(graph)], [device.event(), device.event()]) == [1]
        assert staging.host.view(np.int32).tolist() == [3, 2, 1, 0]
    used = set(re.findall(r"cu\.(cu\w+)", SOURCE))
    called = {name.removesuffix("WithFlags") for name in driver.calls}
    assert used - called == {"cuDriverGetVersion"}


def test_the_stream_outlives_a_capture_that_breaks_the_rules(driver):
    with closing(cuda.Device(find_gpu())) as device, device:
        with pytest.raises(CheckError, match="CAPTURE_INVALIDATED"):
            device.capture(lambda: device.allocate(16))
        device.wait()


def test_a_function_that_the_driver_lacks_names_the_fix(driver):
    with pytest.raises(MissingError, match="cuda-bindings<13"):
        cuda.call(cu.cuCtxSynchronize)


NOISE = np.random.default_rng(0).integers(0, 256, (90, 120), np.uint8)
SETTINGS = FaceInput((Region("a", 1.6, 0.8, -0.8), Region("b", 2, 1, 0.1)), 8, 12, enhance=False)


@given(st.floats(0, 100), st.floats(0, 89), st.floats(1, 19), st.floats(0, 89))
def test_the_face_window_holds_every_pixel_that_the_crops_read(x, y, distance, other_y):
    eyes = Eyes(x, y, x + distance, other_y)
    frame = Frame.of(NOISE)
    grids = face_grids(Face(frame, eyes), SETTINGS)
    rows, columns = window(frame, grids, 8, 12)
    part = NOISE[rows, columns]
    found = [resample(part, grid.within(rows.start, columns.start), 8, 12) for grid in grids]
    np.testing.assert_allclose(found, align(Face(Frame.of(NOISE), eyes), SETTINGS), atol=0.02)
