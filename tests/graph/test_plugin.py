import shutil

import numpy as np
import onnx
import pytest
import torch

from edgebio.bundle.folder import Bundle, new_bundle
from edgebio.bundle.manifest import MODEL, Manifest
from edgebio.bundle.selftest import load_cases, relative_error
from edgebio.graph.cs_vit import portable_graph
from edgebio.graph.plugin import publish as plugin
from edgebio.graph.plugin.fused import fused_graph
from edgebio.graph.plugin.publish import add_plugin_graphs, unfuse_fp16
from edgebio.graph.plugin.session import open_plugin_session
from edgebio.graph.plugin.stored import attention_reports
from edgebio.graph.publish import add_network
from edgebio.kernels import poc
from edgebio.kernels.compiler import obstacle
from edgebio.kernels.launch import DOMAIN, node_launch
from edgebio.kernels.poc import dft_table
from edgebio.kernels.preprocess import preprocess_launches
from edgebio.kernels.store import SHIPPED
from edgebio.models.cs_vit import CsVit, CsVitConfig

TINY = CsVitConfig(16, 4, 16, 2, 1, embedding=16)
POC = ["poc.strided_attention"]


def plugin_graph(bundle, precision):
    return onnx.load(bundle.path(bundle.graph(MODEL, precision, "plugin").file))


def launches(bundle, precision):
    if not bundle.find_graph(MODEL, precision, "plugin"):
        return []
    return [
        node_launch(n) for n in plugin_graph(bundle, precision).graph.node if n.domain == DOMAIN
    ]


def kernels(bundle, precision):
    return [launch.kernel for launch in launches(bundle, precision)]


def has_cubins(bundle, launch):
    files = (f"kernels/{launch.key}-sm{sm}.cubin" for sm in SHIPPED if not obstacle(sm))
    return all(file in bundle.manifest.files for file in files)


@pytest.fixture
def exported(tmp_path, monkeypatch):
    """The graphs of a new model, with no cubins."""
    monkeypatch.setattr(plugin, "put_kernels", lambda draft, launches: None)

    def make(config, change=lambda model: None):
        torch.manual_seed(0)
        model = CsVit(config).eval().requires_grad_(False)
        change(model)
        crops = torch.rand(1, 2, config.size, config.size)
        case = {"crops": crops.numpy()}, {"embedding": model(crops).numpy()}
        with new_bundle(tmp_path / "bundle", Manifest("cs-vit", "id")) as draft:
            add_network(draft, MODEL, portable_graph(model), [case])
            add_plugin_graphs(draft, fused_graph(model))
        return Bundle.open(tmp_path / "bundle")

    return make


@pytest.mark.parametrize(("precision", "limit"), [("fp32", 1e-4), ("fp16", 1e-2)])
def test_an_exported_graph_matches_pytorch_and_has_its_cubins(cs_vit_bundle, precision, limit):
    bundle = Bundle.open(cs_vit_bundle)
    model = plugin_graph(bundle, precision)
    onnx.checker.check_model(model, full_check=True)
    inputs, outputs = load_cases(bundle, MODEL)[0]
    assert relative_error(open_plugin_session(model)(inputs), outputs) < limit
    assert all(has_cubins(bundle, launch) for launch in launches(bundle, precision))


def test_fp16_is_fused_and_fp32_keeps_nothing_of_the_portable_attention(cs_vit_bundle):
    bundle = Bundle.open(cs_vit_bundle)
    assert kernels(bundle, "fp16").count("encoder.block") == 2
    names = [node.name for node in plugin_graph(bundle, "fp32").graph.node if "/poc/" in node.name]
    assert names == ["attention0/poc/kernel", "attention1/poc/kernel"]


def test_both_models_ship_their_preprocessing(cs_vit_bundle, periocular_bundle):
    for bundle in map(Bundle.open, (cs_vit_bundle, periocular_bundle)):
        assert all(has_cubins(bundle, launch) for launch in preprocess_launches(bundle.face_input))


def test_deriving_replaces_the_fused_graph(cs_vit_bundle, tmp_path):
    bundle = Bundle.open(shutil.copytree(cs_vit_bundle, tmp_path / "bundle"))
    with bundle.edit() as draft:
        unfuse_fp16(draft)
    assert kernels(bundle, "fp16") == POC * 2
    assert all(has_cubins(bundle, launch) for launch in launches(bundle, "fp16"))


@pytest.mark.parametrize(
    ("config", "fp32", "fp16"),
    [
        pytest.param(CsVitConfig(16, 4, 16, 2, 1, kernel_size=8), POC, POC, id="literal kernel"),
        pytest.param(CsVitConfig(8, 2, 34, 17, 1, embedding=8), POC, POC, id="many heads"),
        pytest.param(CsVitConfig(28, 2, 32, 1, 1, embedding=8), POC, POC, id="196 positions"),
        pytest.param(CsVitConfig(28, 2, 64, 1, 1, embedding=8), [], POC, id="only FP16 fits"),
        pytest.param(CsVitConfig(34, 2, 8, 1, 1, embedding=8), [], [], id="too long"),
        pytest.param(CsVitConfig(8, 4, 72, 1, 1, embedding=8), [], [], id="too wide"),
    ],
)
def test_any_config_exports_with_the_kernels_that_fit(exported, config, fp32, fp16):
    bundle = exported(config)
    assert (kernels(bundle, "fp32"), kernels(bundle, "fp16")) == (fp32, fp16)


def test_a_model_that_overflows_fp16_is_not_fused(exported, caplog):
    def amplify(model):
        model.blocks[0].forehead.q.weight *= 1e6
        crops = np.ones((1, 2, 16, 16), np.float32)
        assert np.isnan(
            open_plugin_session(fused_graph(model))({"crops": crops})["embedding"]
        ).all()

    with np.errstate(over="ignore"):
        assert kernels(exported(TINY, amplify), "fp16") == POC
    assert "Only attention is fused" in caplog.text


def test_a_wrong_kernel_is_left_out_and_reported(exported, monkeypatch, caplog):
    monkeypatch.setattr(poc, "dft_table", lambda length: dft_table(length)[[1, 0, 2, 3]])
    bundle = exported(TINY)
    assert kernels(bundle, "fp32") == [] and "self-test failed" in caplog.text
    (report,) = attention_reports(bundle)
    assert "moved too far" in report.obstacles["fp32"]
