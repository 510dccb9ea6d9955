import tarfile
from pathlib import Path

import onnx
import pytest

from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import load_cases, relative_error
from edgebio.graph.plugin.nodes import with_kernels
from edgebio.graph.plugin.session import open_plugin_session
from edgebio.graph.plugin.stored import attention_reports, stored_attention
from edgebio.graph.precision.fallback import load_graph
from edgebio.kernels.launch import DOMAIN, node_launch
from edgebio.kernels.store import has_kernel, load_kernel

ARCHIVES = sorted((Path(__file__).parents[1] / "released").glob("*.tar.xz"))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_plugin_graph_runs_and_can_be_derived_again(archive, precision, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="tar")
    bundle = Bundle.open(tmp_path / "cs-vit-bundle")
    stored = bundle.graph("model", precision, "plugin")
    derived = with_kernels(load_graph(bundle, "model", precision), stored_attention(bundle).blocks)
    inputs, expected = load_cases(bundle, "model")[0]
    for model in (onnx.load(bundle.path(stored.file)), derived):
        assert relative_error(open_plugin_session(model)(inputs), expected) <= stored.tolerance


@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_launch_finds_its_cubin_and_compiles_for_another_gpu(archive, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="tar")
    bundle = Bundle.open(tmp_path / "cs-vit-bundle")
    model = onnx.load(bundle.path(bundle.graph("model", "fp32", "plugin").file))
    launch = next(node_launch(node) for node in model.graph.node if node.domain == DOMAIN)
    assert has_kernel(bundle, launch, 87) and not has_kernel(bundle, launch, 86)
    assert load_kernel(bundle, launch, 86).entry == "attention"
    assert all("fp32" in report.fused for report in attention_reports(bundle))
