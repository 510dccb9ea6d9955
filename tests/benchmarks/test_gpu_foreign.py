"""The benchmark's own code, on the pretend board. Its times mean nothing there."""

import re

import pytest
import torch

from benchmarks import gpu_foreign, gpu_pipeline
from benchmarks.fft_models import own_cs_vits
from edgebio.hardware.gpu import require_gpu
from edgebio.runtime.cuda import Device
from tests.benchmarks.test_gpu_pipeline import call_once
from tests.board.board import open_board


@pytest.mark.slow
def test_the_example_is_counted_and_races_a_rival_that_agrees(tmp_path, monkeypatch):
    name, model, size = own_cs_vits()[0]
    stacked = gpu_foreign.Stacked(model).eval()
    bundle = gpu_foreign.exported(stacked, size, tmp_path)
    note = gpu_foreign.counted(name, bundle).note
    launches, moved, portable_launches, portable_moved = map(float, re.findall(r"[\d.]+", note))
    assert launches < portable_launches and moved < portable_moved

    (tmp_path / "board").mkdir()
    with open_board(bundle.root, tmp_path / "board") as board:
        queued = board.pretend_torch()
        monkeypatch.setattr(torch, "compile", lambda model, dynamic: model.requires_grad_(False))
        monkeypatch.setattr(gpu_pipeline, "_infer", queued(gpu_pipeline._infer))
        monkeypatch.setattr(gpu_pipeline, "find_tensorrt", lambda: None)
        monkeypatch.setattr(gpu_foreign, "race", call_once)
        *_, note = gpu_foreign.against_stock(require_gpu(), stacked, board.bundle, Device)
    assert note.endswith("plugin")
