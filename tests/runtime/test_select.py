import subprocess
import sys

import pytest

from edgebio import InputError, MissingError, Pipeline
from edgebio.export.engine import build_engine
from edgebio.hardware import driver
from edgebio.hardware.jetson import Board
from edgebio.runtime import select
from tests.board.board import need_no_driver, open_board
from tests.hardware.boards import write_board

LOAD = """
import sys, edgebio
from edgebio.vision.synthetic import render
pipeline = edgebio.Pipeline.load(sys.argv[1])
pipeline.embed(*render(1, 0))
loaded = {name.partition(".")[0] for name in sys.modules}
print(pipeline.backend.name, *sorted(loaded & {"torch", "onnxruntime", "triton", "cuda"}))
"""


def load_afresh(bundle, prelude=""):
    command = [sys.executable, "-c", prelude + LOAD, bundle]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout.split()


@pytest.fixture
def board(periocular_bundle, tmp_path):
    with open_board(periocular_bundle, tmp_path) as board:
        board.build_here()
        yield board


def test_with_no_driver_nothing_of_the_gpus_is_imported(periocular_bundle):
    need_no_driver()
    assert load_afresh(periocular_bundle) == ["onnxruntime", "onnxruntime"]


def test_the_tensorrt_path_imports_neither_torch_nor_onnx_runtime(board):
    build_engine(board.bundle)
    assert load_afresh(board.bundle.root, "import tensorrt") == ["tensorrt", "cuda"]


@pytest.mark.parametrize(
    "choice", [{"device": "cuda"}, {"backend": "tensorrt"}, {"backend": "torch"}]
)
def test_a_gpu_that_was_asked_for_must_be_there(periocular_bundle, choice):
    need_no_driver()
    with pytest.raises(MissingError, match="no CUDA device"):
        Pipeline.load(periocular_bundle, **choice)


@pytest.mark.parametrize(
    "choice",
    [
        {"device": "gpu"},
        {"precision": "fp8"},
        {"backend": "tensorrt", "device": "cpu"},
        {"backend": "onnxruntime", "device": "cuda"},
    ],
)
def test_impossible_choices_are_refused(periocular_bundle, choice):
    with pytest.raises(InputError):
        Pipeline.load(periocular_bundle, **choice)


def test_a_jetson_never_falls_to_the_cpu(board, monkeypatch):
    with pytest.raises(InputError, match=r"no TensorRT engine. Build it: edgebio build-engine '"):
        Pipeline.load(board.bundle)
    monkeypatch.setattr(select, "find_tensorrt", lambda: None)
    monkeypatch.setattr(select, "_torch_has_cuda", lambda: False)
    monkeypatch.setattr("edgebio.engine.library.find_tensorrt", lambda: None)
    with pytest.raises(MissingError, match="--system-site-packages"):
        Pipeline.load(board.bundle)


@pytest.mark.parametrize("status", [None, 34, 100], ids=["no library", "a stub", "no device"])
def test_a_jetson_without_its_driver_is_an_error(board, monkeypatch, tmp_path, status):
    write_board(tmp_path / "root", "orin-nano")
    found = Board.find(tmp_path / "root")
    monkeypatch.setattr(Board, "find", lambda: found)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    if status:
        board.driver.init_status = status
    else:
        monkeypatch.setattr(select, "find_gpu", lambda: None)
    with pytest.raises(MissingError, match="its driver has not loaded"):
        Pipeline.load(board.bundle)
    assert Pipeline.load(board.bundle, device="cpu").backend.device == "cpu"


def test_a_stale_engine_is_an_error_even_where_torch_would_do(board):
    board.driver.integrated = False
    board.pretend_torch()
    build_engine(board.bundle)
    board.set(version="99.1")
    with pytest.raises(InputError, match=r"this board has TensorRT 99\.1\. Rebuild it"):
        Pipeline.load(board.bundle)


def test_a_broken_driver_is_an_error(board, monkeypatch, tmp_path):
    board.driver.init_status = 803
    with pytest.raises(MissingError, match="SYSTEM_DRIVER_MISMATCH"):
        Pipeline.load(board.bundle)
    assert Pipeline.load(board.bundle, device="cpu").backend.device == "cpu"
    board.driver.init_status = 100
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    monkeypatch.setattr(driver, "_JETSON", tmp_path)
    with pytest.raises(MissingError, match="video and render groups"):
        Pipeline.load(board.bundle)


def test_the_cpu_beside_an_idle_gpu_says_why(board, caplog, monkeypatch):
    monkeypatch.setattr(select, "_torch_has_cuda", lambda: False)
    board.driver.integrated = False
    assert Pipeline.load(board.bundle).backend.device == "cpu"
    assert "no engine for Pretend Orin. Run: edgebio build-engine" in caplog.text
    build_engine(board.bundle)
    board.driver.init_status = 34
    assert Pipeline.load(board.bundle).backend.device == "cpu"
    assert "has an engine for Pretend Orin, and no GPU" in caplog.text
