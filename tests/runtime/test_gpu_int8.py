"""The fused INT8 graph through both backends."""

import shutil

import onnx
import pytest

from edgebio import Pipeline
from edgebio.calibration.calibrate import calibrate
from edgebio.engine.recipe import BuildRecipe
from edgebio.export.engine import build_engine
from edgebio.vision.synthetic import render
from tests.board.board import need_headers, open_board


@pytest.fixture
def bundle(made_once, cs_vit_bundle, people):
    return made_once(
        "int8-cs-vit", lambda to: calibrate(shutil.copytree(cs_vit_bundle, to), people)
    )


def check(bundle, backend):
    face = render(5, 1)
    with Pipeline.load(bundle, backend=backend, precision="int8") as pipeline:
        assert (pipeline.backend.precision, pipeline.backend.attention) == ("int8", "plugin")
        assert (
            pipeline.embed(*face)
            @ Pipeline.load(bundle, precision="fp32", device="cpu").embed(*face)
            > 0.99
        )
        graph = onnx.load(
            pipeline.bundle.path(pipeline.bundle.graph("model", "int8", "plugin").file)
        )
    assert {node.domain for node in graph.graph.node} == {"edgebio"}
    assert "head/levels" in {tensor.name for tensor in graph.graph.initializer}


@pytest.mark.parametrize("backend", ["torch", "tensorrt"])
def test_on_the_pretend_board(bundle, tmp_path, backend):
    with open_board(bundle, tmp_path) as board:
        board.build_here()
        board.pretend_torch()
        if backend == "tensorrt":
            need_headers()
            build_engine(board.bundle, BuildRecipe("int8", "plugin"))
        check(board.bundle, backend)


@pytest.mark.gpu
def test_on_a_gpu(bundle):
    check(bundle, "torch")
