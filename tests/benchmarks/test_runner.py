"""Whatever fails, the other tests and rows still run, and the exit status tells."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]

TORCH = """
from types import SimpleNamespace
__version__ = "pretend"
cuda = SimpleNamespace(is_available=lambda: True, get_device_name=lambda: "Pretend GPU")
"""
CONFTEST = """
import pytest
@pytest.fixture(params=["cpu", pytest.param("gpu", marks=pytest.mark.gpu)])
def machine(request): ...
"""
ROWS = """
import os
from benchmarks.timing import Row, measure_apart
from edgebio import MissingError

def absent(): raise MissingError("no such device")
def aborts(): os._exit(134)
def raises(): raise RuntimeError("illegal address")
def works(): return 1.0, 2.0, "a note"
def rows(): return (measure_apart(Row(f.__name__, "rival", "2x"), f) for f in ({},))
"""


@pytest.fixture
def gpu_sh(tmp_path):
    """Runs the real script and runner, in a checkout of made-up tests and benchmarks."""
    shutil.copytree(ROOT / "benchmarks", tmp_path / "benchmarks")
    shutil.copy(ROOT / "pyproject.toml", tmp_path)
    files = {
        "torch.py": TORCH,
        "tests/kernels/conftest.py": CONFTEST,
        "tests/kernels/test_by_fixture.py": "def test_by_fixture(machine): ...",
        "tests/test_marked.py": "from pytest import mark as m\n@m.gpu\ndef test_marked(): ...",
        "benchmarks/gpu_kernels.py": ROWS.format("absent"),
        "benchmarks/gpu_video.py": "",
        "benchmarks/gpu_foreign.py": "",
        "benchmarks/gpu_pipeline.py": ROWS.format("works"),
    }

    def run(changes):
        for name, text in (files | changes).items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)
        environment = {**os.environ, "PYTHON": sys.executable, "PYTHONPATH": str(ROOT)}
        environment["PYTEST_DISABLE_PLUGIN_AUTOLOAD"] = "1"  # A GPU machine may have no plugin.
        command = [tmp_path / "benchmarks/gpu.sh", "-vv", f"--basetemp={tmp_path / 'scratch'}"]
        done = subprocess.run(command, env=environment, capture_output=True, text=True)
        lines = done.stdout.splitlines()
        passed = [line.split("::")[1].split()[0] for line in lines if " PASSED" in line]
        assert passed == ["test_by_fixture[gpu]", "test_marked"], done.stdout + done.stderr
        rows = [line.split(" | ") for line in lines if " | rival | " in line]
        return done.returncode, {cells[0].lstrip("| "): cells[4] for cells in rows}

    return run


def test_every_gpu_test_runs_wherever_its_mark_comes_from(gpu_sh):
    assert gpu_sh({}) == (0, {"absent": "not run", "works": "2.00x faster"})


@pytest.mark.parametrize("file", ["tests/test_broken.py", "benchmarks/gpu_kernels.py"])
def test_a_file_that_does_not_import_fails_the_run_and_stops_nothing(gpu_sh, file):
    status, rows = gpu_sh({file: "import no_such_package"})
    assert (status, rows["works"]) == (1, "2.00x faster")


def test_a_row_that_crashes_loses_no_other(gpu_sh):
    status, rows = gpu_sh({"benchmarks/gpu_pipeline.py": ROWS.format("aborts, raises, works")})
    assert (status, list(rows.values())) == (1, ["not run", "failed", "failed", "2.00x faster"])
