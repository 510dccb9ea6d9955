"""Tiny models and drawn people, made once for the whole run. Copy one before changing it."""

import os
import subprocess
import sys
from pathlib import Path

import pytest
from hypothesis import HealthCheck, settings

from edgebio.files import locked
from edgebio.vision.face_input import FaceInput, Region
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

FOREHEAD = Region("forehead", 1.6, 0.8, -0.8)
PERIOCULAR = Region("periocular", 2.0, 1.0, -0.05)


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


def _save_run(folder, config, preprocess, steps):
    """A few steps on clean crops: enough to tell drawn people apart, and no more."""
    import numpy as np
    import torch

    from edgebio.models.periocular import Aggregator, PeriocularConfig
    from edgebio.models.run import Run, RunInfo, new_embedder
    from edgebio.vision.crop import align
    from edgebio.vision.enhance import normalise
    from edgebio.vision.frame import Frame
    from edgebio.vision.synthetic import render

    torch.manual_seed(0)
    faces = (render(1000 + person, variation) for person in range(96) for variation in range(6))
    crops = [
        normalise(align(Frame.of(image), eyes, preprocess), preprocess) for image, eyes in faces
    ]
    crops = torch.from_numpy(np.stack(crops))
    embedder, centres = (
        new_embedder(config),
        torch.nn.Parameter(torch.randn(96, config.embedding) / 10),
    )
    optimiser = torch.optim.Adam([*embedder.parameters(), centres], 3e-3)
    for _ in range(steps):
        batch = torch.randint(len(crops), (32,))
        logits = 12 * embedder(crops[batch]) @ torch.nn.functional.normalize(centres).T
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, batch // 6).backward()
        optimiser.step()
    aggregator = Aggregator(config) if isinstance(config, PeriocularConfig) else None
    for parameter in aggregator.parameters() if aggregator else ():
        parameter.data += 0.01 * torch.randn_like(parameter)
    Run(RunInfo(config, preprocess, synthetic=True), embedder, aggregator).save(folder)


@pytest.fixture(scope="session")
def cs_vit_run(made_once):
    from edgebio.models.cs_vit import CsVitConfig

    config = CsVitConfig(size=32, patch=8, channels=32, heads=2, blocks=2, embedding=64)
    preprocess = FaceInput((FOREHEAD, PERIOCULAR), 32, 32, blur_scale=12)
    return made_once("cs_vit_run", lambda folder: _save_run(folder, config, preprocess, 100))


@pytest.fixture(scope="session")
def periocular_run(made_once):
    from edgebio.models.periocular import PeriocularConfig

    config = PeriocularConfig(18, stages=1, grid=(2, 4), dropout=0, embedding=64, layers=2, heads=4)
    preprocess = FaceInput((PERIOCULAR,), 16, 32, enhance=False)
    return made_once("periocular_run", lambda folder: _save_run(folder, config, preprocess, 100))


def _exported(made_once, name, run):
    from edgebio.export.model import export

    return made_once(name, lambda folder: export(run, folder))


@pytest.fixture(scope="session")
def cs_vit_bundle(made_once, cs_vit_run):
    return _exported(made_once, "cs_vit_bundle", cs_vit_run)


@pytest.fixture(scope="session")
def periocular_bundle(made_once, periocular_run):
    return _exported(made_once, "periocular_bundle", periocular_run)
