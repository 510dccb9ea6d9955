"""The GPU benchmark's own code, on the pretend board. Its times mean nothing there."""

import pytest
import torch
from msgspec.structs import replace

from benchmarks import gpu_pipeline, gpu_video, timing
from benchmarks.gpu_pipeline import OWN_DFT, PORTABLE, PROXY, WHOLE
from edgebio import Pipeline
from edgebio.arrays import unit
from edgebio.graph.precision.fallback import load_graph
from edgebio.hardware.gpu import require_gpu
from edgebio.models.run import Run
from edgebio.runtime.cuda import Device
from edgebio.runtime.torch_cuda import open_torch
from tests.board.board import need_headers, open_board

SMALL = "this GPU is already that small"


def call_once(rivals):
    for call in rivals.values():
        call()
    return dict.fromkeys(rivals, 1.0)


@pytest.fixture
def board(cs_vit_bundle, tmp_path, monkeypatch):
    with open_board(cs_vit_bundle, tmp_path) as board:
        board.build_here()
        queued = board.pretend_torch()
        monkeypatch.setattr(timing, "isolated", lambda _, function, *given: function(*given))
        monkeypatch.setattr(torch, "compile", lambda model, dynamic: model.requires_grad_(False))
        monkeypatch.setattr(gpu_pipeline, "_infer", queued(gpu_pipeline._infer))
        for module, tail in ((gpu_pipeline, "_TAIL_CALLS"), (gpu_video, "_TAIL_PASSES")):
            monkeypatch.setattr(module, "race", call_once)
            monkeypatch.setattr(module, tail, 1)
        yield board
        assert not board.driver.objects, "a graph outlived its stream"


@pytest.fixture
def measure(board, cs_vit_run):
    """For each row, in order: True if it has its times, or else the note that says why not."""

    def run(**changes):
        gpu, model = replace(require_gpu(), **changes), Run.load(cs_vit_run).embedder
        rows = list(gpu_pipeline.measure(gpu, model, board.bundle))
        expected = WHOLE, PROXY, PORTABLE, OWN_DFT
        assert [(r.path, r.against) for r in rows] == [(r.path, r.against) for r in expected]
        return [bool(row.ours_ms and row.theirs_ms) or row.note for row in rows]

    return run


@pytest.mark.parametrize("integrated", [True, False])
def test_rows_on_the_pytorch_backend(measure, monkeypatch, integrated):
    monkeypatch.setattr(gpu_pipeline, "find_tensorrt", lambda: None)
    assert measure(integrated=integrated) == [True, SMALL, "no TensorRT", "no TensorRT"]


def test_rows_on_tensorrt(measure):
    need_headers()
    assert measure() == [True, SMALL, True, True]


def test_the_video_and_int8_rows(board, cs_vit_run, speakers, detector, monkeypatch):
    monkeypatch.setattr(gpu_pipeline, "find_tensorrt", lambda: None)
    monkeypatch.setattr(gpu_video, "clip", lambda name: speakers[0][:1])
    gpu, model = require_gpu(), Run.load(cs_vit_run).embedder
    assert "p99 is" in gpu_video.against_stock(gpu, model, board.bundle, Device)[2]

    def learning(bundle, *given, **options):
        board.driver.learn(bundle)
        return open_torch(bundle, *given, **options)

    monkeypatch.setattr(gpu_video, "open_torch", learning)
    assert "of the weight bytes" in gpu_video.against_fp16(gpu, board.bundle, Device)[2]


def test_the_stock_sface_is_the_same_network(sface, models, detector, speakers, monkeypatch):
    monkeypatch.setenv("EDGEBIO_MODELS", models["EDGEBIO_MODELS"])
    pipeline, frame = Pipeline.load(sface, device="cpu"), speakers[0][0]
    crops = gpu_video.stock_cropper(pipeline.bundle, frame)(frame)
    chain = gpu_video.Chain(load_graph(pipeline.bundle, "model", "fp32"))
    assert unit(chain(torch.from_numpy(crops)).detach().numpy()[0]) @ pipeline.embed(frame) > 0.95


def test_with_no_gpu_every_row_is_printed_as_not_run(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    assert [row.result for row in gpu_video.rows()] == ["not run"] * 6
