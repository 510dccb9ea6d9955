"""The finder on generated spellings. `EDGEBIO_SPELLINGS=200` tries that many, and more misses."""

import os
import re
from dataclasses import replace
from functools import partial

import pytest
import torch

from edgebio.bundle.selftest import TOLERANCE, relative_error
from edgebio.graph.attention.blocks import found_in
from edgebio.graph.foreign.load import load_foreign
from edgebio.graph.plugin.nodes import obstacles, with_kernels
from edgebio.graph.plugin.session import open_plugin_session
from edgebio.graph.precision.block_list import fp32_block_list
from edgebio.graph.precision.fp16 import to_fp16
from edgebio.graph.session import open_rounded, open_session
from edgebio.kernels.launch import node_launch
from tests.graph.poc_spellings import NEAR_MISSES, Attention, save, spellings
from tests.ptx.launch import run_launches

COUNT = int(os.environ.get("EDGEBIO_SPELLINGS", 8))
SPELLINGS = list(spellings(COUNT))
MISSES = [
    # Each is a small change to the paper's own reading. With one head, some would be no miss.
    replace(spelling, miss=miss, product="@", phase="sum", heads=3, streams="two", route=route)
    for spelling, miss, route in zip(
        spellings(max(len(NEAR_MISSES), COUNT // 4), seed=1),
        [*NEAR_MISSES] * COUNT,
        ["onnx"] * len(NEAR_MISSES) + ["pt2"] * COUNT,
        strict=False,
    )
]

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def exported(spelling, folder):
    """The prepared graph, one of its inputs, and what PyTorch gives for that in float64."""
    torch.manual_seed(0)
    model = Attention(spelling).eval()
    graph, _ = load_foreign(save(model, folder))
    tensors = model.example()
    with torch.no_grad():
        results = model.double()(*(tensor.double() for tensor in tensors))
    inputs = {end.name: x.numpy() for end, x in zip(graph.graph.input, tensors, strict=True)}
    outputs = {end.name: y.numpy() for end, y in zip(graph.graph.output, results, strict=True)}
    return graph, inputs, outputs


def label(spelling):
    return spelling.miss or f"{spelling.product}-{spelling.phase}-{spelling.route}"


@pytest.mark.parametrize("spelling", SPELLINGS, ids=label)
def test_every_spelling_is_fused_and_matches_pytorch(spelling, tmp_path):
    graph, inputs, expected = exported(spelling, tmp_path)
    found = found_in(graph)
    assert [block.matrix for block in found.blocks] == [spelling.matrix] and not found.near_misses
    portable = open_session(graph.SerializeToString())
    assert relative_error(portable(inputs), expected) <= 1e-4
    half = to_fp16(graph, fp32_block_list(graph, [inputs]))
    # Rounding q and k turns the phase of a faint bin, whatever computes the rest.
    rounding = relative_error(open_rounded(half)(inputs), expected)
    limits = {"float32": 1e-4, "float16": min(2 * rounding + 3e-3, TOLERANCE["fp16"])}
    for form, (dtype, limit) in zip((graph, half), limits.items(), strict=True):
        assert obstacles(form, found.blocks) == [None]
        plugin = with_kernels(form, found.blocks)
        (kernel,) = (n for n in plugin.graph.node if "/poc/" in n.name and n.op_type != "Cast")
        assert node_launch(kernel).inputs[-1].dtype == dtype
        run = open_plugin_session(plugin, partial(run_launches, rounding="down"))
        assert relative_error(run(inputs), expected) <= limit


@pytest.mark.parametrize("spelling", MISSES, ids=label)
def test_no_near_miss_is_fused_and_each_is_explained(spelling, tmp_path):
    graph, inputs, expected = exported(spelling, tmp_path)
    found = found_in(graph)
    assert not found.blocks and len(found.near_misses) == 1
    assert re.search(NEAR_MISSES[spelling.miss], found.near_misses[0].cause)
    assert relative_error(open_session(graph.SerializeToString())(inputs), expected) <= 1e-3
