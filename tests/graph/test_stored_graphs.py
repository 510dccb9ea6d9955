import tarfile
from pathlib import Path

import onnx
import pytest

from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import load_cases, relative_error
from edgebio.graph.plugin.nodes import with_poc_nodes
from edgebio.graph.plugin.session import open_plugin_session
from edgebio.graph.precision.fallback import load_graph
from edgebio.models.cs_vit import PHASE_EPSILON

ARCHIVES = sorted((Path(__file__).parents[1] / "released").glob("*.tar.xz"))


@pytest.mark.parametrize("precision", ["fp32", "fp16", "int8"])
@pytest.mark.parametrize("archive", ARCHIVES, ids=lambda path: path.name)
def test_a_released_plugin_graph_runs_and_can_be_derived_again(archive, precision, tmp_path):
    with tarfile.open(archive) as opened:
        opened.extractall(tmp_path, filter="tar")
    bundle = Bundle.open(tmp_path / "cs-vit-bundle")
    stored = bundle.graph("model", precision, "plugin")
    derived = with_poc_nodes(load_graph(bundle, "model", precision), PHASE_EPSILON)
    inputs, expected = load_cases(bundle, "model")[0]
    for model in (onnx.load(bundle.path(stored.file)), derived):
        assert relative_error(open_plugin_session(model)(inputs), expected) <= stored.tolerance
