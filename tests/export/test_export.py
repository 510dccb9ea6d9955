import json
import shutil

import numpy as np
import onnx
import pytest
import torch

from edgebio import CheckError, InputError, Pipeline, read_image
from edgebio.bundle.folder import Bundle
from edgebio.export import run
from edgebio.export.model import export
from edgebio.graph.cs_vit import portable_graph
from edgebio.graph.session import open_session
from edgebio.models.cs_vit import CsVit, CsVitConfig
from edgebio.vision.frame import Frame
from edgebio.vision.locate import find_face
from edgebio.vision.view import View


@pytest.mark.parametrize(
    ("side", "channels", "heads", "kernel"),
    [(2, 4, 4, 1), (3, 12, 2, 6), (5, 6, 1, 3), (14, 16, 2, 1)],
)
def test_the_portable_graph_matches_torch_fft(side, channels, heads, kernel):
    torch.manual_seed(0)
    model = CsVit(CsVitConfig(4 * side, 4, channels, heads, blocks=2, kernel_size=kernel))
    model(torch.rand(8, 2, 4 * side, 4 * side))
    crops = torch.rand(1, 2, 4 * side, 4 * side)
    graph = portable_graph(model.eval())
    onnx.checker.check_model(graph, full_check=True)
    assert {node.domain for node in graph.graph.node} == {""}
    assert "DFT" not in {node.op_type for node in graph.graph.node}
    found = open_session(graph.SerializeToString())({"crops": crops.numpy()})["embedding"]
    np.testing.assert_allclose(found, model(crops).detach(), atol=1e-4)


def test_a_bundle_has_both_graphs_at_both_precisions(cs_vit_bundle):
    graphs = Bundle.open(cs_vit_bundle).manifest.networks["model"].graphs
    assert {(g.precision, g.attention) for g in graphs} == {
        (precision, attention)
        for precision in ("fp32", "fp16")
        for attention in ("portable", "plugin")
    }


def test_a_graph_that_differs_from_pytorch_leaves_the_old_bundle(
    cs_vit_run, cs_vit_bundle, tmp_path, monkeypatch
):
    out = shutil.copytree(cs_vit_bundle, tmp_path / "bundle")
    monkeypatch.setattr(
        run, "portable_graph", lambda model: portable_graph(CsVit(model.config).eval())
    )
    with pytest.raises(CheckError, match="self-test"):
        export(cs_vit_run, out)
    assert Pipeline.load(out, device="cpu").bundle.manifest == Bundle.open(cs_vit_bundle).manifest
    assert [path.name for path in tmp_path.iterdir()] == ["bundle"]


@pytest.mark.parametrize(
    ("file", "cause"), [("weights.safetensors", "damaged"), ("run.json", "damaged")]
)
def test_a_damaged_run_is_named(cs_vit_run, tmp_path, file, cause):
    run = shutil.copytree(cs_vit_run, tmp_path / "run")
    (run / file).write_bytes((run / file).read_bytes()[:100])
    with pytest.raises(InputError, match=f"{file} is {cause}"):
        export(run, tmp_path / "bundle")


def test_a_real_bundle_carries_its_detector(
    cs_vit_run, shared_data, detector, tmp_path, monkeypatch
):
    run = shutil.copytree(cs_vit_run, tmp_path / "run")
    stored = json.loads((run / "run.json").read_text())
    stored["run"]["synthetic"] = False
    (run / "run.json").write_text(json.dumps(stored))
    export(run, tmp_path / "bundle")
    image = read_image(shared_data / "london/001/neutral.jpg")
    expected = find_face(View(Frame.of(image), detector)).eyes
    monkeypatch.setenv("EDGEBIO_DETECTOR", str(tmp_path / "absent"))
    np.testing.assert_allclose(
        Pipeline.load(tmp_path / "bundle", device="cpu").locate(image), expected, atol=0.05
    )
