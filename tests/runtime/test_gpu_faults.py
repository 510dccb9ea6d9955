"""A GPU that computes wrongly or fails serves nobody, and leaks nothing."""

import gc
import runpy
import sys
from types import SimpleNamespace

import cv2
import numpy as np
import onnx
import pytest
from onnx.parser import parse_model

from edgebio import CheckError, Frame, InputError, MissingError, Pipeline
from edgebio.export.engine import build_engine
from edgebio.export.model import export
from edgebio.vision.face import Face
from edgebio.vision.synthetic import render
from tests.board.board import ROOT, open_board
from tests.board.driver import array_at


@pytest.fixture
def board(periocular_bundle, tmp_path):
    with open_board(periocular_bundle, tmp_path) as board:
        board.build_here()
        build_engine(board.bundle)
        yield board
        driver = board.driver
        assert (driver.objects, driver.heap.blocks, driver.retained) == ({}, {}, 0)


def test_a_wrong_engine_fails_the_self_test(board):
    board.set(fault="wrong")
    with pytest.raises(CheckError, match="self-test failed: the model's outputs"):
        Pipeline.load(board.bundle)


def test_a_wrong_crop_kernel_fails_the_self_test(board):
    def brighten(launch, addresses):
        array_at(addresses[1], "float32", launch.outputs[0].shape)[...] += 0.01

    board.driver.sabotage = brighten
    with pytest.raises(CheckError, match="self-test failed: the GPU's crops"):
        Pipeline.load(board.bundle)


@pytest.mark.parametrize(
    ("kernel", "named"), [("pupils.peaks", "pupils"), ("quality.measure", "sharpness")]
)
def test_a_wrong_kernel_for_finding_faces_fails_the_self_test(board, kernel, named):
    def spoil(launch, addresses):
        if launch.kernel == kernel:
            array_at(addresses[len(launch.inputs)], "float32", 3)[...] += 0.1

    board.driver.sabotage = spoil
    with pytest.raises(CheckError, match=f"self-test failed: the GPU and the CPU .* {named}"):
        Pipeline.load(board.bundle)


def test_a_device_fault_is_an_error_and_a_closed_pipeline_refuses(board, monkeypatch):
    image, eyes = render(1, 0)
    with Pipeline.load(board.bundle) as pipeline:
        with monkeypatch.context() as silent, pytest.raises(CheckError, match="not a number"):
            silent.setattr(board.driver, "cuGraphLaunch", lambda: None)
            pipeline.embed(image, eyes)
        board.driver.broken = True
        with pytest.raises(CheckError, match="CUDA_ERROR_ILLEGAL_ADDRESS"):
            pipeline.embed(image, eyes)
    with pytest.raises(InputError, match="closed"):
        pipeline.embed(image, eyes)


def test_a_dropped_backend_frees_the_gpu(board):
    Pipeline.load(board.bundle)
    gc.collect()
    assert not board.driver.heap.blocks


def test_the_pycuda_example(board, tmp_path, monkeypatch):
    """PyCUDA needs a real driver to import, so its arrays' interface is imitated."""
    image, eyes = render(1, 0)

    def to_gpu(pixels):
        array_at(address, "uint8", pixels.shape)[...] = pixels
        interface = pixels.__array_interface__ | {"data": (address, False), "stream": None}
        return SimpleNamespace(__cuda_array_interface__=interface)

    address = board.driver.heap.allocate(image.size, "device")
    pycuda = SimpleNamespace(gpuarray=SimpleNamespace(to_gpu=to_gpu))
    for name in ("pycuda", "pycuda.autoprimaryctx"):
        monkeypatch.setitem(sys.modules, name, pycuda)
    monkeypatch.setattr("edgebio.vision.locate.find_face", lambda view, *_: Face(view.frame, eyes))
    cv2.imwrite(str(tmp_path / "face.png"), image)
    monkeypatch.setattr(sys, "argv", ["", str(board.bundle.root), str(tmp_path / "face.png")])
    found = runpy.run_path(ROOT / "examples" / "pycuda_frame.py")["embedding"]
    assert found @ Pipeline.load(board.bundle, device="cpu").embed(image, eyes) > 0.999
    board.driver.cuMemFree(address)


@pytest.fixture
def foreign(tmp_path):
    text = """<ir_version: 9, opset_import: ["": 19]>
    g (float[2,3] x, float[2,3] y) => (float[2,3] soft, float[2,3] both)
    { soft = Softsign(x) both = Add(x, y) }"""
    onnx.save(parse_model(text), tmp_path / "own.onnx")
    export(tmp_path / "own.onnx", tmp_path / "own")
    with open_board(tmp_path / "own", tmp_path, integrated=False) as board:
        yield board


def test_a_foreign_model_runs_even_if_it_cannot_be_captured(foreign, monkeypatch):
    import tensorrt

    run = tensorrt.IExecutionContext.execute_async_v3

    def waiting(context, stream):
        from cuda.bindings import driver

        return not driver.cuStreamSynchronize(stream)[0] and run(context, stream)

    monkeypatch.setattr(tensorrt.IExecutionContext, "execute_async_v3", waiting)
    foreign.build_here()
    build_engine(foreign.bundle)
    x = np.arange(6, dtype=np.float32).reshape(2, 3)
    with Pipeline.load(foreign.bundle) as pipeline:
        found = pipeline.run({"x": x, "y": -2 * x})
        with pytest.raises(InputError, match="foreign model"):
            pipeline.embed_face(Face(Frame.of(render(1, 0)[0]), render(1, 0)[1]))
    np.testing.assert_allclose(found["soft"], x / (1 + x), atol=2e-3)
    np.testing.assert_array_equal(found["both"], -x)


def test_operators_that_torch_lacks_are_named(foreign, caplog):
    foreign.pretend_torch()
    with pytest.raises(MissingError, match=r"Softsign\. Use TensorRT"):
        Pipeline.load(foreign.bundle, device="cuda")
    assert Pipeline.load(foreign.bundle).backend.device == "cpu"
    assert "Running on the CPU" in caplog.text
