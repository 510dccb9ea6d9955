"""The GPU benchmark's own code, on the pretend board. Its times mean nothing there."""

import pytest
import torch
from msgspec.structs import replace

from benchmarks import gpu_pipeline, timing
from benchmarks.gpu_pipeline import MAPPED, OWN_DFT, PORTABLE, PROXY, WHOLE
from edgebio.hardware.gpu import require_gpu
from edgebio.models.run import Run
from tests.board.board import need_headers, open_board

SMALL = "this GPU is already that small"


def call_once(rivals):
    for call in rivals.values():
        call()
    return dict.fromkeys(rivals, 1.0)


@pytest.fixture
def measure(cs_vit_run, cs_vit_bundle, tmp_path, monkeypatch):
    """For each row, in order: True if it has its times, or else the note that says why not."""
    with open_board(cs_vit_bundle, tmp_path) as board:
        board.build_here()
        queued = board.pretend_torch()
        monkeypatch.setattr(timing, "isolated", lambda _, function, *given: function(*given))
        monkeypatch.setattr(torch, "compile", lambda model, dynamic: model.requires_grad_(False))
        monkeypatch.setattr(gpu_pipeline, "_infer", queued(gpu_pipeline._infer))
        monkeypatch.setattr(gpu_pipeline, "race", call_once)
        monkeypatch.setattr(gpu_pipeline, "_TAIL_CALLS", 1)

        def run(**changes):
            gpu, model = replace(require_gpu(), **changes), Run.load(cs_vit_run).embedder
            rows = list(gpu_pipeline.measure(gpu, model, board.bundle))
            expected = WHOLE, PROXY, MAPPED, PORTABLE, OWN_DFT
            assert [(r.path, r.against) for r in rows] == [(r.path, r.against) for r in expected]
            assert not board.driver.objects, "a graph outlived its stream"
            return [bool(row.ours_ms and row.theirs_ms) or row.note for row in rows]

        yield run


@pytest.mark.parametrize("integrated", [True, False])
def test_rows_on_the_pytorch_backend(measure, monkeypatch, integrated):
    monkeypatch.setattr(gpu_pipeline, "find_tensorrt", lambda: None)
    mapped = integrated or "this GPU has memory of its own"
    assert measure(integrated=integrated) == [True, SMALL, mapped, "no TensorRT", "no TensorRT"]


def test_rows_on_tensorrt(measure):
    need_headers()
    assert measure() == [True, SMALL, True, True, True]
