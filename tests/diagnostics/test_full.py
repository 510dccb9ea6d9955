"""`edgebio doctor --full` on the pretend board."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest

from edgebio.calibration.calibrate import calibrate
from edgebio.diagnostics.doctor import Check, Diagnosis
from edgebio.diagnostics.report import write_report
from edgebio.errors import InputError
from tests.board.board import need_no_driver, open_board
from tests.graph.precision_models import feeds, foreign_bundle, perceptron

HEALTHY = Diagnosis(True, None, None, [], {})
BASE_INSTALL = """
import sys, tensorrt
sys.modules.update(dict.fromkeys(["torch", "triton", "onnxsim", "onnxscript"]))
from edgebio.cli import main
main()
"""


@pytest.fixture
def foreign(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path / "Grace" / "cache"))
    return foreign_bundle(tmp_path / "Ada Lovelace", perceptron(1), feeds((1, 32), 2))


def outcomes(report):
    return {(form["precision"], form["attention"]): form["status"] for form in report["forms"]}


def test_every_precision_is_built_run_and_reported(foreign, tmp_path):
    np.save(tmp_path / "x.npy", [inputs["x"] for inputs in feeds((1, 32), 60, seed=5)])
    calibrate(foreign, tmp_path / "x.npy")
    with open_board(foreign.root, tmp_path) as board:
        before = set(board.bundle.root.rglob("*"))
        command = [sys.executable, "-c", BASE_INSTALL, "doctor", "--full", board.bundle.root]
        done = subprocess.run([*command, "--json"], capture_output=True, text=True, cwd=tmp_path)
        assert set(board.bundle.root.rglob("*")) == before
    assert done.returncode == 0, done.stdout + done.stderr
    report = json.loads((tmp_path / "edgebio-report.json").read_text())
    assert report == json.loads(done.stdout)
    assert outcomes(report) == {(p, "portable"): "passed" for p in ("fp32", "fp16", "int8")}
    assert {"edgebio", "python", "numpy", "opencv", "tensorrt"} <= report["versions"].keys()
    exact, half, integer = (form["networks"]["model"] for form in report["forms"])
    assert exact["error"] < half["error"] < integer["error"] < integer["tolerance"]
    assert exact["latency_ms"] > 0 and str(tmp_path) not in done.stdout


def test_both_attentions_are_tried_and_each_failure_has_its_cause(cs_vit_bundle, tmp_path):
    with open_board(cs_vit_bundle, tmp_path) as board:
        board.set(fault="wrong")
        report = write_report(HEALTHY, board.bundle.root, tmp_path / "report.json")
    forms = [(p, a) for p in ("fp32", "fp16") for a in ("portable", "plugin")]
    assert not report["ok"] and outcomes(report) == dict.fromkeys(forms, "failed")
    for form in report["forms"]:
        lacks_headers = form["attention"] == "plugin" and "TENSORRT_INCLUDE_DIR" not in os.environ
        assert lacks_headers or "self-test failed" in form["cause"]


def test_the_report_names_nobody(foreign, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", "/home/Charles Babbage")
    (foreign.root / "model.onnx").write_bytes(b"damaged")
    detail = "sees /home/Charles Babbage/Alan/venv/tensorrt, /srv/Edsger/a.so and /usr/lib/b.so"
    diagnosis = Diagnosis(True, None, None, [Check("venv", "ok", detail)], {})
    report = write_report(diagnosis, foreign.root, tmp_path / "report.json")
    assert report["checks"][0]["detail"] == "sees .../tensorrt, .../a.so and /usr/lib/b.so"
    assert report["forms"][0]["cause"].startswith("BUNDLE: model.onnx is missing, damaged")
    assert "Lovelace" not in (tmp_path / "report.json").read_text()


def test_tensorrt_rtx_builds_and_runs_nothing(foreign, tmp_path):
    pytest.importorskip("tensorrt_rtx")
    need_no_driver()
    report = write_report(HEALTHY, foreign.root, tmp_path / "report.json")
    assert set(outcomes(report).values()) == {"built, not run"}


def test_another_file_is_not_overwritten(foreign):
    with pytest.raises(InputError, match="is not an edgebio report"):
        write_report(HEALTHY, foreign.root, foreign.root / "manifest.json")
