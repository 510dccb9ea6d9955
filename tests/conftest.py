"""Tiny models and synthetic people, made once for the whole run. Copy one before changing it."""

import os
import signal
import subprocess
import sys
from itertools import islice
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from edgebio.files import locked
from edgebio.vision.synthetic import write_people

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    max_examples=30,
    database=None,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_configure():
    # A shell starts a background job with SIGINT ignored, and each child would inherit that.
    signal.signal(signal.SIGINT, signal.default_int_handler)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu"):
        torch = pytest.importorskip("torch")
        if not torch.cuda.is_available():
            pytest.skip("needs a CUDA device")


@pytest.fixture(scope="session")
def made_once(tmp_path_factory):
    """`made_once(name, make)` calls `make(folder)` once, however many workers ask."""
    root = tmp_path_factory.getbasetemp()
    root = (root.parent if "PYTEST_XDIST_WORKER" in os.environ else root) / "made-once"

    def get(name, make):
        home = root / name
        (home / "lock").mkdir(parents=True, exist_ok=True)
        with locked(home / "lock"):
            if not (home / "done").exists():
                make(home / name)
                (home / "done").touch()
        return home / name

    return get


@pytest.fixture(scope="session")
def shared_data():
    if not os.environ.get("EDGEBIO_TEST_DATA"):
        pytest.skip("EDGEBIO_TEST_DATA is not set")
    return Path(os.environ["EDGEBIO_TEST_DATA"]).resolve()


@pytest.fixture
def detector(shared_data, monkeypatch):
    """YuNet, also named in the environment for whatever looks for it."""
    from edgebio.vision.detect import opencv_network

    file = shared_data / "yunet" / "face_detection_yunet_2023mar.onnx"
    monkeypatch.setenv("EDGEBIO_DETECTOR", str(file))
    return opencv_network()


@pytest.fixture(scope="session")
def cli():
    def run(*arguments, **options):
        command = [sys.executable, "-m", "edgebio", *map(str, arguments)]
        return subprocess.run(command, capture_output=True, text=True, **options)

    return run


@pytest.fixture(scope="session")
def people(made_once):
    """24 people that no fixture model has seen, with six stills and an 8-frame clip each."""
    return made_once("people", lambda folder: write_people(folder, 24, 6, seed=7, frames=8))


@pytest.fixture(scope="session")
def cs_vit_run():
    return Path(__file__).with_name("runs") / "cs-vit"


@pytest.fixture(scope="session")
def periocular_run():
    return Path(__file__).with_name("runs") / "periocular"


def _exported(made_once, name, run):
    from edgebio.export.model import export

    return made_once(name, lambda folder: export(run, folder))


@pytest.fixture(scope="session")
def cs_vit_bundle(made_once, cs_vit_run):
    return _exported(made_once, "cs_vit_bundle", cs_vit_run)


@pytest.fixture(scope="session")
def periocular_bundle(made_once, periocular_run):
    return _exported(made_once, "periocular_bundle", periocular_run)


@pytest.fixture(scope="session")
def models(shared_data, made_once):
    """The environment in which published weights are found with no download."""

    def make(folder):
        folder.mkdir()
        for file in [*shared_data.glob("models/*"), *shared_data.glob("yunet/*")]:
            (folder / file.name).symlink_to(file)

    return {"EDGEBIO_MODELS": str(made_once("models", make)), "EDGEBIO_DETECTOR": ""}


def _published(made_once, models, name, *options):
    """As on a machine with no PyTorch."""
    start = "import sys; sys.modules['torch'] = None; from edgebio.cli import main; main()"

    def make(folder):
        command = [sys.executable, "-c", start, "export", name, "--out", folder, *options]
        subprocess.run(command, env=os.environ | models, check=True)

    return made_once(name, make)


@pytest.fixture(scope="session")
def sface(made_once, models):
    return _published(made_once, models, "sface")


@pytest.fixture(scope="session")
def sface_eyes(made_once, models):
    return _published(made_once, models, "sface-eyes", "--liveness", "none")


@pytest.fixture(scope="session")
def speakers(shared_data):
    """The first 24 frames of each of GRID's ten speakers."""
    from benchmarks.footage import frames_of

    return [list(islice(frames_of(f), 24)) for f in sorted(shared_data.glob("grid-video/*.mpg"))]
