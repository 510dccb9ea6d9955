"""The page on a user's own CS-ViT, followed to the letter on real faces and the pretend board."""

import json
import re
import shlex
import subprocess
import sys

import numpy as np
import pytest
import torch

from edgebio import Pipeline, read_image
from edgebio.arrays import unit
from edgebio.bundle.folder import Bundle
from edgebio.media.samples import list_samples
from tests.board.board import ROOT, need_headers, open_board
from tests.real.bundles import split_people

pytestmark = pytest.mark.slow

PAGE = (ROOT / "docs/own-cs-vit.md").read_text()
*ON_THE_WORKSTATION, BUILD, ENROLL, VERIFY = re.findall(r"^\$ (.*)", PAGE, re.MULTILINE)

ON_THE_BOARD = "import tensorrt; from edgebio.cli import main; main()"
"""The pretend TensorRT brings the pretend driver, which a real board has from the start."""


def run(command, folder, status=0, board=False):
    program, *arguments = shlex.split(command)
    start = [sys.executable] if program == "python" else [sys.executable, "-m", program]
    start = [sys.executable, "-c", ON_THE_BOARD] if board else start
    done = subprocess.run([*start, *arguments], cwd=folder, capture_output=True, text=True)
    assert done.returncode == status, f"{command}\n{done.stdout}\n{done.stderr}"
    assert "Running on the CPU" not in done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def workstation(tmp_path_factory, shared_data, models):
    folder = tmp_path_factory.mktemp("own")
    split_people(shared_data, folder)
    (folder / "examples").symlink_to(ROOT / "examples")
    with pytest.MonkeyPatch.context() as patch:
        for name, value in models.items():
            patch.setenv(name, value)
        for command in ON_THE_WORKSTATION:
            run(command, folder)
    return folder


def test_the_example_stands_alone():
    assert "edgebio" not in (ROOT / "examples/cs_vit.py").read_text()


def test_the_door_gives_pytorchs_embeddings_of_the_training_crops(workstation):
    """Two runtimes find the eyes a hair apart, which the enhancement magnifies."""
    program = torch.export.unflatten(torch.export.load(workstation / "cs_vit.pt2"))
    found = []
    program.head.register_forward_hook(lambda *call: found.append(call[2][0].detach().numpy()))
    crops, samples = np.load(workstation / "crops/crops.npy"), list_samples(workstation / "known")
    with Pipeline.load(workstation / "engines/own", device="cpu", precision="fp32") as pipeline:
        for index in range(20):
            program(*torch.tensor(crops[index : index + 1]).unbind(1))
            assert pipeline.embed(read_image(samples[index].path)) @ unit(found[-1]) > 0.9999


def test_it_tells_unseen_people_apart_at_every_precision(workstation):
    gates = Bundle.open(workstation / "engines/own").manifest.gates
    assert gates["fp16"].passed and gates["int8"].passed
    assert json.loads(run("edgebio evaluate engines/own unseen --json", workstation))["eer"] < 0.22


def test_its_plugin_engine_admits_a_person_and_no_stranger(workstation, tmp_path):
    """Training gives another model on each CPU, so the CPU picks a person whom this one knows."""
    need_headers()
    pairs = [sorted(p.iterdir()) for p in sorted(workstation.glob("unseen/[0-9]*"))[:10]]
    with Pipeline.load(workstation / "engines/own", device="cpu", precision="fp32") as cpu:
        first, second = np.swapaxes([[cpu.embed(read_image(f)) for f in p] for p in pairs], 0, 1)
    scores = first @ second.T
    ada = scores.diagonal().argmax()
    other = np.argsort(scores[ada])[len(pairs) // 2]
    files = {"ada-1": pairs[ada][0], "ada-2": pairs[ada][1], "other": pairs[other][1]}
    for name, file in files.items():
        (tmp_path / f"{name}.jpg").symlink_to(file)

    with open_board(workstation / "engines/own", tmp_path) as board:
        (tmp_path / "engines").mkdir()
        (tmp_path / "engines/own").symlink_to(board.bundle.root)
        assert "fp16, plugin; passed its self-test" in run(BUILD, tmp_path)
        run(ENROLL, tmp_path, board=True)
        accepted = json.loads(run(f"{VERIFY} --json", tmp_path, board=True))
        stranger = f"{VERIFY} --json".replace("ada-2", "other")
        refused = json.loads(run(stranger, tmp_path, status=1, board=True))
    found = accepted["score"], refused["score"]
    np.testing.assert_allclose(found, scores[ada, [ada, other]], atol=0.02)
