"""Which runtime and precision a CPU chooses, and that neither changes a result."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import onnx
import pytest

from edgebio import CheckError, Pipeline
from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import Budget
from edgebio.bundle.selftest import relative_error
from edgebio.calibration.calibrate import calibrate
from edgebio.calibration.data import CalibrationData, stored_cutoff
from edgebio.calibration.gate import Gate
from edgebio.calibration.graphs import ARM, judge_stored
from edgebio.graph import session
from edgebio.graph.edit import Builder
from edgebio.graph.openvino_session import has_openvino
from edgebio.vision.synthetic import render
from tests.graph.precision_models import feeds, foreign_bundle, run

pytestmark = pytest.mark.skipif(not has_openvino(), reason="needs OpenVINO")

SERVE = """
import sys
from edgebio import Pipeline
backend = Pipeline.load(sys.argv[1], device="cpu").backend
print(backend.name, backend.precision, *{"onnx", "openvino_telemetry"} & sys.modules.keys())
"""


@pytest.fixture(scope="module")
def gated(made_once, periocular_bundle, people):
    return made_once(
        "int8-periocular", lambda to: calibrate(shutil.copytree(periocular_bundle, to), people)
    )


def test_the_runtimes_agree_on_real_faces_from_several_threads(sface, speakers):
    fast = Pipeline.load(sface, device="cpu", threads=1)
    plain = Pipeline.load(sface, backend="onnxruntime")
    assert (fast.backend.name, plain.backend.name) == ("openvino", "onnxruntime")
    faces = [plain.stream().add(frames[0]) for frames in speakers]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(fast.embed_face, faces))
    np.testing.assert_allclose(found, [plain.embed_face(face) for face in faces], atol=1e-4)
    live = [[each.liveness.probability(face) for face in faces[:2]] for each in (fast, plain)]
    np.testing.assert_allclose(*live, atol=1e-4)


def test_a_gated_bundle_serves_int8_with_no_telemetry_and_no_rewriting(gated, tmp_path):
    home = {"HOME": str(tmp_path), "XDG_CONFIG_HOME": str(tmp_path), "CI": ""}
    command = [sys.executable, "-c", SERVE, gated]
    done = subprocess.run(command, env=os.environ | home, capture_output=True, text=True)
    assert done.stdout.split() == ["openvino", "int8"], done.stderr
    assert not list(tmp_path.iterdir())


def without_openvino(monkeypatch):
    monkeypatch.setattr("platform.machine", lambda: "aarch64")


def with_arm_form(gated, target, form):
    bundle = Bundle.open(shutil.copytree(gated, target))
    graph = bundle.graph("model", "int8")
    portable, pairs = (bundle.path(file).read_bytes() for file in (graph.file, graph.cpu_file))
    with bundle.edit() as draft:
        forms = "openvino", pairs, form
        draft.put_graph("model", "int8", "portable", portable, graph.tolerance, *forms)
    return bundle


def test_without_openvino_a_gated_bundle_serves_its_form_for_arm(gated, tmp_path, monkeypatch):
    face = render(5, 1)
    expected = Pipeline.load(gated, device="cpu").embed(*face)
    bundle = Bundle.open(shutil.copytree(gated, tmp_path / "bundle"))
    bundle.path(bundle.graph("model", "int8").cpu_file).unlink()
    without_openvino(monkeypatch)
    pipeline = Pipeline.load(bundle, device="cpu")
    assert (pipeline.backend.name, pipeline.backend.precision) == ("onnxruntime", "int8")
    assert pipeline.embed(*face) @ expected > 0.9995


def test_with_no_form_for_arm_the_default_is_fp32_and_int8_is_the_gated_one(
    gated, tmp_path, monkeypatch
):
    face, bundle = render(5, 1), with_arm_form(gated, tmp_path / "bundle", None)
    expected = Pipeline.load(bundle, device="cpu").embed(*face)
    without_openvino(monkeypatch)
    backend = Pipeline.load(bundle, device="cpu").backend
    assert (backend.name, backend.precision) == ("onnxruntime", "fp32")
    assert Pipeline.load(bundle, device="cpu", precision="int8").embed(*face) @ expected > 0.9995


def mistuned(form):
    """With every integer layer's weights upside down."""
    model = onnx.load_from_string(form)
    for tensor in model.graph.initializer:
        if tensor.data_type in (tensor.INT8, tensor.UINT8) and tensor.dims:
            tensor.raw_data = tensor.raw_data[::-1]
    return model.SerializeToString()


def test_a_wrong_form_for_arm_fails_the_self_test(gated, tmp_path, monkeypatch):
    good = Bundle.open(gated)
    wrong = mistuned(good.path(good.graph("model", "int8").arm_file).read_bytes())
    bundle = with_arm_form(gated, tmp_path / "bundle", wrong)
    without_openvino(monkeypatch)
    with pytest.raises(CheckError, match="self-test failed"):
        Pipeline.load(bundle, device="cpu")


@pytest.mark.parametrize("stored", [True, False])
def test_the_gate_judges_the_form_for_arm_if_the_bundle_has_one(
    gated, people, tmp_path, monkeypatch, stored
):
    good = Bundle.open(gated)
    form = good.path(good.graph("model", "int8").arm_file).read_bytes()
    bundle = with_arm_form(gated, tmp_path / "bundle", form if stored else None)
    monkeypatch.setattr(session, "arm_form", lambda _: mistuned(form))
    with Pipeline.load(bundle, device="cpu", precision="fp32") as reference:
        group = CalibrationData(reference, people).for_gate(
            stored_cutoff(bundle), budgets=[Budget()]
        )
        verdict = judge_stored(Gate(reference, group), bundle, "int8", Budget())
    assert (verdict.passed, verdict.ran_on == ARM) == (not stored, stored)


def test_withdrawing_int8_removes_its_cpu_forms(gated, tmp_path):
    bundle = Bundle.open(shutil.copytree(gated, tmp_path / "bundle"))
    graph = bundle.graph("model", "int8")
    forms = [bundle.path(file) for file in (graph.cpu_file, graph.arm_file)]
    with bundle.edit() as draft:
        draft.drop_graph("model", "int8", "portable")
    assert not any(form.exists() for form in forms)
    assert Pipeline.load(bundle, device="cpu").backend.precision == "fp32"


@pytest.mark.parametrize("broken", [False, True])
def test_a_users_graph_gets_openvino_only_if_it_runs_there(broken, tmp_path, monkeypatch):
    def refuse(*_):
        raise RuntimeError("unsupported")

    if broken:
        monkeypatch.setattr("edgebio.graph.session.open_openvino", refuse)
    graph = Builder()
    features = graph.op("Conv", "x", np.random.default_rng(0).normal(size=(4, 3, 1, 1)))
    graph.op("Identity", graph.op("PRelu", features, np.full((4, 1, 1), 0.2), name="a"), name="b")
    model = graph.model({"x": (1, 3, 4, 4)}, dict.fromkeys("ab", (1, 4, 4, 4)))
    samples = feeds((1, 3, 4, 4), 3)
    pipeline = Pipeline.load(foreign_bundle(tmp_path / "bundle", model, samples), device="cpu")
    assert pipeline.backend.name == ("onnxruntime" if broken else "openvino")
    assert relative_error(pipeline.run(samples[0]), run(model)(samples[0])) < 1e-5
