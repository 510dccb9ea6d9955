import json
import shutil

import numpy as np
import pytest

from edgebio.bundle.folder import Bundle
from edgebio.calibration.calibrate import calibrate
from edgebio.diagnostics.inspect import inspect_bundle
from edgebio.diagnostics.workload import layers_of
from edgebio.engine.cache import store, write_index
from edgebio.engine.record import Engine, NetworkEngine, Target
from edgebio.errors import InputError
from edgebio.export.model import export
from edgebio.graph.edit import with_shapes
from tests.graph.foreign_models import noise, parse, saved

CONVOLUTION, TRANSFORM = 8 * 16 * 16 * 3 * 9, 2 * 8 * 16 * 16 * 16


@pytest.fixture(scope="module")
def calibrated(tmp_path_factory):
    """One convolution, which goes to INT8, and one real DFT, which does not."""
    folder = tmp_path_factory.mktemp("inspect")
    text = """g (float[1,3,16,16] x) => (float[1,8,16,16,2] y) {
        [conv] c = Conv<pads=[1,1,1,1]>(x, w)  u = Unsqueeze(c, last)  y = DFT(u) }"""
    export(saved(folder, text, w=noise(8, 3, 3, 3), last=[-1]), folder / "bundle")
    np.save(folder / "x.npy", np.random.default_rng(0).random((64, 3, 16, 16)))
    calibrate(folder / "bundle", folder / "x.npy")
    return folder / "bundle"


@pytest.fixture
def bundle(calibrated, tmp_path):
    return Bundle.open(shutil.copytree(calibrated, tmp_path / "bundle"))


def test_work_precisions_and_floor(calibrated, cli):
    report = json.loads(cli("inspect", calibrated, "--target", "orin-nano", "--json").stdout)
    graphs = {graph["precision"]: graph for graph in report["graphs"]}
    assert {graph["multiply_adds"] for graph in graphs.values()} == {CONVOLUTION + TRANSFORM}
    assert graphs["fp32"]["layer_precisions"] == {"fp32": 3} and not graphs["fp16"]["int8_share"]
    assert graphs["int8"]["int8_share"] == pytest.approx(CONVOLUTION / (CONVOLUTION + TRANSFORM))
    assert {x["name"]: x["precision"] for x in graphs["int8"]["layers"]}["conv"] == "int8"
    floor, values = graphs["fp32"]["roofline"], 768 + 4096 + 216 + 2 * 256
    assert floor["compute_ms"] == pytest.approx(2 * (CONVOLUTION + TRANSFORM) / 2.125e9)
    assert floor["estimate_ms"] == pytest.approx(4 * values / 102e6, rel=0.01)
    assert "estimate" in report["roofline_note"] and report["gates"]["int8"]["passed"]


def test_the_text_labels_the_estimate(calibrated, cli):
    text = cli("inspect", calibrated, "--target", "agx-orin", "--layers").stdout
    assert "floor (estimate)" in text and "not a measurement" in text and "int8 gate" in text
    assert ["conv", "Conv", "int8", f"{CONVOLUTION:,}"] in map(str.split, text.splitlines())


def test_plugin_graphs_do_the_work_of_portable_ones(cs_vit_bundle):
    graphs = inspect_bundle(cs_vit_bundle, "orin-nx").graphs
    assert {graph.attention for graph in graphs} == {"portable", "plugin"}
    assert len({graph.multiply_adds for graph in graphs}) == 1 and graphs[0].multiply_adds
    assert all(next(iter(graph.layer_precisions)) == graph.precision for graph in graphs)


def test_a_stale_engine_comes_with_its_mend(bundle, cli):
    stored = store(bundle, "model", ".engine", b"plan")
    part = NetworkEngine(stored.file, stored.sha256, "fp16", "another graph", "key")
    target = Target("tensorrt", "10.3.0", "Orin", 87, 8)
    write_index(bundle, [Engine("fp16", "portable", target, {"model": part}, latency_ms=1.5)])
    text = cli("inspect", bundle.root).stdout
    assert "1.5 ms on Orin" in text and "Rebuild it: edgebio build-engine" in text


def test_a_damaged_engine_index_hides_nothing_else(bundle):
    write_index(bundle, [])
    (bundle.root / "engines/index.json").write_text("{")
    contents = inspect_bundle(bundle)
    assert len(contents.graphs) == 3 and "Rebuild it" in contents.notes[-1]


def test_any_damaged_file_is_found(bundle):
    (bundle.root / "reference/model.npz").write_bytes(b"")
    with pytest.raises(InputError, match=r"reference/model.npz is missing, damaged or edited"):
        inspect_bundle(bundle)


@pytest.mark.parametrize(
    ("node", "weight", "work"),
    [
        ("Conv<group=2>(x, w)", (6, 2, 3), 2 * 6 * 3 * 2 * 3),
        ("ConvTranspose(x, w)", (4, 6, 3), 2 * 4 * 5 * 6 * 3),
        ("MatMul(x, w)", (5, 7), 2 * 4 * 5 * 7),
        ('Einsum<equation="bij, ik -> bkj">(x, w)', (4, 7), 2 * 4 * 5 * 7),
        ('Einsum<equation="...j,jk">(x, w)', (5, 7), 2 * 4 * 5 * 7),
    ],
)
def test_multiply_adds(node, weight, work):
    model = parse(f"g (float[2,4,5] x) => (float[?,?,?] y) {{ y = {node} }}", w=noise(*weight))
    assert [layer.multiply_adds for layer in layers_of(with_shapes(model).graph)] == [work]
