import json
import os
import sys
from types import SimpleNamespace

import cv2
import pytest

from edgebio.diagnostics import doctor
from edgebio.diagnostics.packages import Package, try_packages
from edgebio.engine import library
from edgebio.errors import MissingError
from edgebio.hardware import gpu as hardware
from edgebio.hardware.gpu import Gpu
from tests.hardware.boards import write_board

OLD_OPENCV = "ImportError: numpy.core.multiarray failed to import"


@pytest.fixture
def machine(tmp_path, monkeypatch):
    """`machine(...)` diagnoses a made-up JetPack 6 board, healthy unless told otherwise."""

    def diagnose(
        board="orin-nano",
        gpu=True,
        tensorrt=("tensorrt", "10.3.0"),
        bindings="12.9.1",
        gstreamer="YES",
        packages=(),
    ):
        if board:
            write_board(tmp_path, board)
        found = tensorrt and library.Library(tensorrt[0], SimpleNamespace(__version__=tensorrt[1]))
        device = Gpu("Orin", 87, 8, True, 8 << 30, "12.6") if gpu is True else None
        monkeypatch.setattr(hardware, "find_gpu", gpu if callable(gpu) else lambda: device)
        monkeypatch.setattr(doctor, "try_packages", lambda: list(packages))
        monkeypatch.setattr(library, "find_tensorrt", lambda: found)
        monkeypatch.setattr(doctor, "find_spec", lambda _: None)
        monkeypatch.setattr(doctor, "metadata", SimpleNamespace(version=lambda _: bindings))
        monkeypatch.setattr(cv2, "getBuildInformation", lambda: f"  GStreamer:    {gstreamer}\n")
        result = doctor.diagnose(tmp_path)
        return result.ok, {check.name: check for check in result.checks if check.status != "ok"}

    (tmp_path / "NvInferRuntime.h").touch()
    (tmp_path / "NvInferVersion.h").write_text(
        "#define NV_TENSORRT_MAJOR 10\n#define NV_TENSORRT_MINOR 3"
    )
    (compiler := tmp_path / "c++").write_text(
        '#!/bin/sh\nuntil [ "$1" = -o ]; do shift; done; : > "$2"'
    )
    compiler.chmod(0o700)
    for name, value in {
        "TENSORRT_INCLUDE_DIR": tmp_path,
        "EDGEBIO_CACHE": tmp_path,
        "CXX": compiler,
    }.items():
        monkeypatch.setenv(name, str(value))
    return diagnose


def test_a_healthy_board_has_nothing_to_mend(machine):
    assert machine() == (True, {})


def broken_driver():
    raise MissingError("the driver does not start (code 1. Unknown). Reboot")


@pytest.mark.parametrize(
    ("fault", "name", "ok", "fix"),
    [
        ({"packages": [Package("cv2", failure=OLD_OPENCV)]}, "packages", False, "'numpy<2'"),
        ({"packages": [Package("onnxruntime", failure="crashed")]}, "packages", True, "without it"),
        ({"gpu": None}, "driver", False, "usermod -aG video,render"),
        ({"gpu": broken_driver}, "driver", False, "Reboot"),
        ({"bindings": "13.0.1"}, "driver", False, "'cuda-bindings<13'"),
        ({"tensorrt": None}, "tensorrt", False, "apt install nvidia-jetpack"),
        ({"tensorrt": ("tensorrt", "8.6.2")}, "tensorrt", False, "JetPack 6.1"),
        ({"tensorrt": ("tensorrt_rtx", "1.7.1")}, "tensorrt", False, "--system-site-packages"),
        ({"tensorrt": ("tensorrt", "10.16.0")}, "plugin", True, "libnvinfer-headers-dev"),
        ({"gstreamer": "NO"}, "gstreamer", True, "pip uninstall opencv-python-headless"),
        ({"board": "agx-orin"}, "power mode", True, "nvpmodel -m 0"),
        ({"board": "thor"}, "power mode", True, "nvpmodel -m 0"),
        ({"board": None, "gpu": None}, "driver", True, "nvidia-smi"),
    ],
)
def test_each_fault_comes_with_its_fix(machine, fault, name, ok, fix):
    healthy, problems = machine(**fault)
    assert healthy == ok and fix in problems[name].fix and "Unknown" not in problems[name].fix


def test_missing_headers_and_compiler_only_warn(machine, monkeypatch, tmp_path):
    (tmp_path / "NvInferRuntime.h").unlink()
    monkeypatch.setenv("CXX", "no-such-compiler")
    ok, problems = machine()
    assert ok and "apt install g++" in problems["compiler"].fix and problems["tensorrt headers"].fix


@pytest.mark.parametrize(
    ("minor", "fix"),
    [
        (sys.version_info.minor, "include-system-site-packages = true"),
        (8, "/usr/bin/python3.8 -m venv"),
    ],
)
def test_a_venv_that_hides_tensorrt(machine, tmp_path, monkeypatch, minor, fix):
    (tmp_path / f"usr/lib/python3.{minor}/dist-packages/tensorrt").mkdir(parents=True)
    monkeypatch.setattr(sys, "base_prefix", "/usr")
    ok, problems = machine(tensorrt=None)
    assert not ok and fix in problems["venv"].fix


def test_on_this_machine(cli):
    done = cli("doctor", "--json")
    report = json.loads(done.stdout)
    assert done.returncode == (0 if report["ok"] else 3)
    assert all(bool(check["fix"]) == (check["status"] != "ok") for check in report["checks"])
    text = cli("doctor").stdout
    assert all(check["name"] in text and (check["fix"] or "") in text for check in report["checks"])


def test_openvino_is_tried_without_the_converter_that_reports_home(tmp_path, monkeypatch):
    (tools := tmp_path / "openvino/tools").mkdir(parents=True)
    (tools / "ovc.py").write_text("import os; os.abort()")
    (tools.parent / "__init__.py").write_text(
        "__version__ = 'mock'\ntry: import openvino.tools.ovc\nexcept ImportError: pass"
    )
    monkeypatch.syspath_prepend(tmp_path)
    assert Package("openvino", "mock") in try_packages()


@pytest.mark.parametrize(
    "faults",
    [
        {"cv2": "import os; os.abort()", "tensorrt": "import os; os.abort()"},
        dict.fromkeys(("numpy", "msgspec", "rich"), "raise AttributeError('_ARRAY_API')"),
        {"openvino": "raise OSError('no libtbb')"},
    ],
    ids=["crashes", "raises", "a CPU's runtime"],
)
def test_no_broken_import_stops_the_doctor(cli, tmp_path, faults):
    for name, code in faults.items():
        (tmp_path / f"{name}.py").write_text(code)
    paths = os.pathsep.join([str(tmp_path), *sys.path])
    done = cli("doctor", "--full", "any", env={**os.environ, "PYTHONPATH": paths}, cwd=tmp_path)
    assert (done.returncode, done.stderr) == (3, "")
    packages, *others = json.loads((tmp_path / "edgebio-report.json").read_text())["checks"]
    assert packages["status"] == "failed" and all(name in packages["detail"] for name in faults)
    assert len(others) == 8 and all(check["name"] in done.stdout for check in others)
