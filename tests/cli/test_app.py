import resource
import shutil
import subprocess
import sys
from pathlib import Path

import msgspec
import pytest

import edgebio
from edgebio import InputError
from edgebio.cli.export import parse_shapes
from edgebio.cli.output import printable


def run_without(modules, *arguments):
    program = f"import sys; sys.modules.update(dict.fromkeys({modules})); import edgebio.cli as c"
    program += "; c.main()"
    return subprocess.run(
        [sys.executable, "-c", program, *map(str, arguments)], capture_output=True, text=True
    )


def test_help_lists_every_command_and_loads_nothing_heavy():
    done = run_without(["numpy", "cv2", "msgspec", "rich.console"], "--help")
    commands = """demo train crop export calibrate build-engine build-plugin bench evaluate
        enroll verify identify gallery serve inspect doctor"""
    assert set(commands.split()) <= set(done.stdout.split()), done.stderr


def test_a_missing_extra_names_its_install_command(tmp_path):
    done = run_without(["torch"], "train", "cs-vit", tmp_path, "--out", tmp_path / "run")
    assert done.returncode == 3
    assert done.stderr.count("\n") == 1
    assert "pip install '.[all]'" in done.stderr


@pytest.mark.parametrize(
    "command",
    [
        "export absent --out bundle",
        "calibrate absent absent",
        "evaluate absent absent",
        "bench absent",
        "inspect absent",
        "verify absent Ada absent.png --gallery g.db",
    ],
)
def test_bad_input_is_one_line_and_status_two(cli, tmp_path, command):
    done = cli(*command.split(), "--json", cwd=tmp_path)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1), done.stderr
    assert "absent" in done.stderr
    assert not list(tmp_path.iterdir())


def test_shell_completion(cli):
    done = cli(
        env={
            "_EDGEBIO_COMPLETE": "complete_bash",
            "COMP_WORDS": "edgebio build-",
            "COMP_CWORD": "1",
        }
    )
    assert done.stdout.split() == ["build-engine", "build-plugin"]


def test_shapes():
    assert parse_shapes(["a=1x3X8", "b:0=2,4"]) == {"a": (1, 3, 8), "b:0": (2, 4)}
    for bad in ("1x3", "a=", "a=0x3", "a=-1x3"):
        with pytest.raises(InputError):
            parse_shapes([bad])


def test_names_cannot_drive_the_terminal():
    assert printable("Zoë 李\x1b[2J\n") == "Zoë 李\\x1b[2J\\n"


def test_every_public_name_exists():
    assert all(getattr(edgebio, name).__name__ == name for name in edgebio.__all__)


def test_onnx_runtime_leaves_no_telemetry(cs_vit_bundle, tmp_path):
    program = "import sys, edgebio; edgebio.Pipeline.load(sys.argv[1], device='cpu')"
    home = {"HOME": str(tmp_path), "TMPDIR": str(tmp_path)}
    subprocess.run([sys.executable, "-c", program, cs_vit_bundle], env=home, check=True)
    assert not list(tmp_path.iterdir())


def test_a_full_disk_is_one_line_and_leaves_the_bundle(cli, cs_vit_bundle, people, tmp_path):
    bundle = shutil.copytree(cs_vit_bundle, tmp_path / "bundle")
    before = (bundle / "manifest.json").read_bytes()
    command = "evaluate", bundle, people, "--set-threshold", "--false-match-rate", "0.05"
    done = cli(*command, preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (999, 999)))
    assert done.returncode == 3
    assert done.stderr.endswith("Free some disk space, and repeat the command\n")
    assert (bundle / "manifest.json").read_bytes() == before


def test_the_version_is_the_projects(cli):
    project = msgspec.toml.decode((Path(__file__).parents[2] / "pyproject.toml").read_bytes())
    done = cli("--version")
    assert (done.returncode, done.stdout) == (0, f"edgebio {project['project']['version']}\n")


@pytest.mark.parametrize(
    "work",
    [
        "numpy.empty(1 << 50, 'u1')",
        "cv2.resize(numpy.ones((1, 1)), (1 << 22, 1 << 22))",
        "attempt.model_fault(ImportError('failed to map segment from shared object')).decision",
    ],
)
def test_running_out_of_memory_is_no_rejection(work):
    imports = "import cv2, numpy; from edgebio.access import attempt, one_shot"
    program = f"{imports}; one_shot.decide_once = lambda *a: {work}"
    command = "verify", "b", "Ada", "a.png", "--gallery", "g.db"
    done = subprocess.run(
        [sys.executable, "-c", f"{program}\nfrom edgebio.cli import main; main()", *command],
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stderr.count("\n")) == (3, 1) and "out of memory" in done.stderr
