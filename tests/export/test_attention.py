"""A user's POC attention from its file to plugin graphs, and what `export` and `inspect` say."""

import json
import shutil
from dataclasses import replace

import numpy as np
import onnx
import pytest
import torch
from torch import fft, nn
from typer.testing import CliRunner

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import TOLERANCE, relative_error
from edgebio.calibration.calibrate import calibrate
from edgebio.cli.export import app as export_command
from edgebio.cli.inspect import app as inspect_command
from edgebio.errors import InputError
from edgebio.export.model import export
from edgebio.graph.attention import find
from edgebio.graph.attention.blocks import found_in
from edgebio.graph.foreign.load import load_foreign
from edgebio.graph.plugin import nodes, publish
from edgebio.graph.plugin.session import open_plugin_session
from edgebio.graph.plugin.stored import attention_reports
from edgebio.kernels.launch import DOMAIN, node_launch

SHAPE = 1, 2, 8, 16

pytestmark = pytest.mark.filterwarnings("ignore::FutureWarning")


def attend(q, k, v, epsilon=1e-6, power=1):
    cross = fft.fft(q).conj().transpose(-1, -2) @ fft.fft(k)
    return v @ fft.ifft(cross / (cross.abs() ** power + epsilon)).real


class Several(nn.Module):
    """Two blocks that fit the kernel, the second fed by the first, one too wide and a near miss."""

    def __init__(self):
        super().__init__()
        self.q, self.k, self.v, self.last = (nn.Linear(16, 16, bias=False) for _ in range(4))
        self.wide = nn.Conv2d(2, 9, 1)

    def forward(self, x):
        q, k, v = self.q(x), self.k(x), self.v(x)
        first = attend(q, k, v)
        second = attend(k, k, first, epsilon=1e-3)
        wide = self.wide(x).flatten(1, 2)
        too_wide = attend(wide, wide, v[:, 0])
        return self.last(x + first + second + too_wide + attend(v, q, k, power=0.5) / 9)


@pytest.fixture(scope="module")
def source(tmp_path_factory):
    torch.manual_seed(0)
    folder, model = tmp_path_factory.mktemp("several"), Several().eval()
    torch.onnx.export(model, (torch.rand(SHAPE),), folder / "model.onnx", verbose=False)
    np.save(folder / "samples.npy", np.random.default_rng(0).random((64, *SHAPE)))
    return folder / "model.onnx", model


@pytest.fixture(autouse=True)
def no_cubins(monkeypatch):
    monkeypatch.setattr(publish, "put_kernels", lambda draft, launches: None)


def plugin_graph(bundle, precision):
    return onnx.load(bundle.path(bundle.graph(MODEL, precision, "plugin").file))


def kernels(graph):
    return [node_launch(node).kernel for node in graph.graph.node if node.domain == DOMAIN]


def test_export_and_inspect_say_what_was_fused_and_calibrate_adds_int8(source, tmp_path):
    (file, model), out = source, tmp_path / "bundle"
    said = CliRunner().invoke(
        export_command, [str(file), "--out", str(out)], catch_exceptions=False
    )
    fused, wide, miss, _ = said.stdout.splitlines()
    assert fused.count(", node_") == 1 and fused.endswith(": fused in fp32, fp16")
    assert wide.endswith(
        "not fused in fp32, fp16, since a head has 72 channels, and the kernel takes 64"
    )
    assert miss.startswith("Nearly POC attention") and "other than its magnitude" in miss

    calibrate(out, file.with_name("samples.npy"))
    assert f"{fused}, int8" in CliRunner().invoke(inspect_command, ["inspect", str(out)]).stdout
    shown = json.loads(CliRunner().invoke(inspect_command, ["inspect", str(out), "--json"]).stdout)
    assert [len(block["fused"]) for block in shown["attention"]] == [3, 3, 0, 0]
    x = torch.rand(SHAPE)
    for precision, limit in ("fp32", 1e-4), ("fp16", 1e-2), ("int8", TOLERANCE["int8"]):
        graph = plugin_graph(Bundle.open(out), precision)
        onnx.checker.check_model(graph, full_check=True)
        assert kernels(graph) == ["poc.strided_attention"] * 2
        (found,) = open_plugin_session(graph)({"x": x.numpy()}).values()
        assert relative_error({"": found}, {"": model(x).detach().numpy()}) < limit


def test_only_the_block_whose_kernel_is_wrong_stays_portable(source, tmp_path, monkeypatch):
    def wrong_for_one(q, k, v, out, scores, launch=nodes.poc_launch):
        return launch(q, k, v, out, replace(scores, reversed=scores.epsilon > 1e-4))

    monkeypatch.setattr(nodes, "poc_launch", wrong_for_one)
    first, second, *_ = attention_reports(export(source[0], tmp_path / "bundle"))
    assert first.fused == ("fp32", "fp16") and not second.fused
    assert "moved too far" in second.obstacles["fp16"]


@pytest.fixture(scope="module")
def faint(tmp_path_factory):
    """One block, and samples in which its epsilon shows, as it does not in noise of their range."""

    class Block(nn.Module):
        def forward(self, q, k, v):
            return attend(q, k, v)

    torch.manual_seed(0)
    folder, samples = tmp_path_factory.mktemp("faint"), torch.rand(3, 2, *SHAPE)
    torch.onnx.export(Block().eval(), tuple(samples[:, 0]), folder / "model.onnx", verbose=False)
    samples[0, 1] *= 1e-7
    np.savez(folder / "samples.npz", **dict(zip("qkv", samples.numpy(), strict=True)))
    return folder / "model.onnx", folder / "samples.npz"


def test_a_rewriting_that_only_the_samples_expose_is_undone(faint, monkeypatch):
    def without_epsilon(graph, scores, *rest, form=find.matrix_form):
        return form(graph, replace(scores, epsilon=0), *rest)

    monkeypatch.setattr(find, "matrix_form", without_epsilon)
    assert found_in(load_foreign(faint[0])[0]).blocks
    found = found_in(load_foreign(faint[0], samples=faint[1])[0])
    assert not found.blocks and "original's outputs" in found.near_misses[0].cause


def test_a_kernel_that_only_the_samples_expose_is_left_out(faint, tmp_path, monkeypatch):
    def without_epsilon(q, k, v, out, scores, launch=nodes.poc_launch):
        return launch(q, k, v, out, replace(scores, epsilon=0))

    monkeypatch.setattr(nodes, "poc_launch", without_epsilon)
    assert export(faint[0], tmp_path / "bundle").has_plugin
    (report,) = attention_reports(export(faint[0], tmp_path / "bundle", samples=faint[1]))
    assert "moved too far" in report.obstacles["fp32"]


def test_classical_correlation_ends_before_weights_and_keeps_raw_signals_in_fp32(tmp_path):
    class Shift(nn.Module):
        def __init__(self):
            super().__init__()
            self.window, self.head = nn.Parameter(torch.rand(12, 20)), nn.Linear(20, 2)

        def forward(self, a, b):
            cross = fft.fft2(a) * fft.fft2(b).conj()
            return self.head(self.window * fft.ifft2(cross / (cross.abs() + 1e-9)).real)

    torch.manual_seed(0)
    example = tuple(torch.rand(2, 4, 12, 20))
    torch.onnx.export(Shift().eval(), example, tmp_path / "shift.onnx", verbose=False)
    graph = plugin_graph(export(tmp_path / "shift.onnx", tmp_path / "bundle"), "fp16")
    (launch,) = (node_launch(node) for node in graph.graph.node if node.domain == DOMAIN)
    assert (launch.kernel, launch.inputs[0].dtype) == ("correlation.planes", "float32")


class Written(nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, q, k):
        return self.function(q, k)


def written(function, folder):
    torch.manual_seed(0)
    example = torch.rand(SHAPE), torch.rand(SHAPE)
    torch.export.save(torch.export.export(Written(function), example), folder / "model.pt2")
    return folder / "model.pt2"


def phase(cross):
    return cross / (cross.abs() + 1e-6)


def test_two_streams_that_share_a_cross_spectrum_are_both_fused(tmp_path):
    def both(q, k):
        shared = phase(fft.fft(q).mH @ fft.fft(k))
        return q @ fft.ifft(shared).real + k @ fft.ifft(shared.mH).real

    bundle = export(written(both, tmp_path), tmp_path / "bundle")
    assert [report.fused for report in attention_reports(bundle)] == [("fp32", "fp16")] * 2
    assert kernels(plugin_graph(bundle, "fp32")) == ["poc.strided_attention"] * 2


def test_a_magnitude_may_be_written_with_hypot(tmp_path):
    def by_parts(q, k):
        cross = fft.fft(q).mH @ fft.fft(k)
        return q @ fft.ifft(cross / (torch.hypot(cross.real, cross.imag) + 1e-6)).real

    assert len(found_in(load_foreign(written(by_parts, tmp_path))[0]).blocks) == 1


def masked(q, k):
    scores = fft.ifft(phase(fft.fft(q).mH @ fft.fft(k))).real
    return q @ scores.masked_fill(torch.ones(16, 16).triu(1) > 0, -1e4).softmax(-1)


def three_axes(q, k):
    axes = 1, 2, 3
    return fft.ifftn(phase(fft.fftn(q, dim=axes) * fft.fftn(k, dim=axes).conj()), dim=axes).real


@pytest.mark.parametrize(
    ("function", "cause"), [(masked, "(Where) comes before"), (three_axes, "more than two axes")]
)
def test_a_near_miss_is_blamed_on_its_cause(function, cause, tmp_path):
    (miss,) = found_in(load_foreign(written(function, tmp_path))[0]).near_misses
    assert cause in miss.cause


def test_a_bundles_own_graph_exports_again_as_any_other(cs_vit_bundle, tmp_path):
    """Its record of blocks is not trusted, and it has no transform left to find."""
    file = shutil.copy(cs_vit_bundle / "model.onnx", tmp_path)
    assert found_in(onnx.load(file)).blocks
    assert not export(tmp_path / "model.onnx", tmp_path / "bundle").has_plugin


def test_a_face_model_keeps_its_blocks_through_its_new_interface(tmp_path):
    class Embedder(nn.Module):
        def __init__(self):
            super().__init__()
            self.patches, self.head = nn.Conv2d(3, 24, 28, 28), nn.Linear(128, 16)

        def forward(self, face):
            q, k, v = self.patches(face).flatten(2).chunk(3, dim=1)
            return self.head(attend(q, k, v).flatten(1))

    torch.manual_seed(0)
    example = (torch.rand(1, 3, 112, 112),)
    torch.onnx.export(Embedder().eval(), example, tmp_path / "face.onnx", verbose=False)
    bundle = export(tmp_path / "face.onnx", tmp_path / "bundle", face="arcface")
    for precision in "fp32", "fp16":
        graph = plugin_graph(bundle, precision)
        (kernel,) = (node for node in graph.graph.node if node.domain == DOMAIN)
        # It reads all three where the convolution left them.
        assert len(set(kernel.input[:3])) == 1 and "Split" not in {
            n.op_type for n in graph.graph.node
        }


def test_a_phase_that_rounding_decides_is_named(tmp_path):
    class Centred(torch.nn.Module):
        def forward(self, x):
            spectrum = torch.fft.fft(x - x.mean(-1, keepdim=True))
            return x @ torch.fft.ifft(torch.sgn(spectrum.mH @ spectrum)).real

    program = torch.export.export(Centred(), (torch.rand(1, 8, 12),))
    torch.export.save(program, tmp_path / "model.pt2")
    with pytest.raises(InputError, match="phase of a bin that is zero at"):
        export(tmp_path / "model.pt2", tmp_path / "bundle")
