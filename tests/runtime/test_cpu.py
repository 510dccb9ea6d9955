"""Which runtime and precision a CPU chooses, and that neither changes a result."""

import os
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from edgebio import Pipeline
from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import relative_error
from edgebio.calibration.calibrate import calibrate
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


def test_without_openvino_the_default_is_fp32_and_int8_is_the_gated_one(gated, monkeypatch):
    face = render(5, 1)
    expected = Pipeline.load(gated, device="cpu").embed(*face)
    monkeypatch.setattr("platform.machine", lambda: "aarch64")
    backend = Pipeline.load(gated, device="cpu").backend
    assert (backend.name, backend.precision) == ("onnxruntime", "fp32")
    assert Pipeline.load(gated, device="cpu", precision="int8").embed(*face) @ expected > 0.9995


def test_withdrawing_int8_removes_its_cpu_form(gated, tmp_path):
    bundle = Bundle.open(shutil.copytree(gated, tmp_path / "bundle"))
    form = bundle.path(bundle.graph("model", "int8").cpu_file)
    with bundle.edit() as draft:
        draft.drop_graph("model", "int8", "portable")
    assert not form.exists()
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
