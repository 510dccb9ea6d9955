import json
import shutil

import numpy as np
import pytest

from edgebio.calibration import engine as gate_engine
from edgebio.calibration import engine as gated
from edgebio.calibration.calibrate import calibrate
from edgebio.engine.cache import list_engines
from edgebio.engine.recipe import BuildRecipe
from edgebio.errors import CheckError, MissingError
from tests.board.board import need_no_driver, open_board, timed_at
from tests.graph.precision_models import feeds, foreign_bundle, perceptron

LATENCY_MS = {"fp32": 3.0, "fp16": 2.0, "int8": 1.0}


@pytest.fixture
def board(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path / "cache"))
    bundle = foreign_bundle(tmp_path / "bundle", perceptron(1), feeds((1, 32), 2))
    data = tmp_path / "samples.npy"
    np.save(data, np.concatenate([inputs["x"] for inputs in feeds((1, 32), 90, seed=5)]))
    calibrate(bundle, data)
    real_open = gate_engine.open_engine

    def open_engine(bundle, engine):
        """A broken engine passes its self-test, and goes wrong only on the user's samples."""
        backend = real_open(bundle, engine)
        gain, run = 1.5 if engine.precision in board.broken else 1, backend.run
        backend.run = lambda network, inputs: {"y": gain * run(network, inputs)["y"]}
        return backend

    with open_board(bundle.root, tmp_path) as board, monkeypatch.context() as patch:
        board.build_here(patch)
        patch.setattr(gated, "check_engine", timed_at(lambda e: LATENCY_MS[e.precision]))
        patch.setattr(gate_engine, "open_engine", open_engine)
        board.broken = set()
        board.build = lambda wanted: gate_engine.build_gated(
            board.bundle, data, BuildRecipe(wanted)
        )
        yield board


def test_auto_prefers_the_fastest_that_passes_and_a_failure_withdraws(board):
    engine = board.build("auto")
    [stored] = list_engines(board.bundle)
    assert (stored.precision, stored.preferred, stored.gate.samples) == ("int8", True, 60)
    assert stored.gate.ran_on == f"engine {engine.sha256[:12]}"

    board.broken = {"int8"}
    board.build("auto")
    assert [(e.precision, e.preferred) for e in list_engines(board.bundle)] == [("fp16", True)]

    board.broken = {"fp16"}
    with pytest.raises(CheckError, match="the fp16 engine failed"):
        board.build("fp16")
    assert not list_engines(board.bundle)
    assert not list(board.bundle.root.glob("engines/*.engine"))


def test_the_gate_needs_a_gpu(tmp_path):
    pytest.importorskip("tensorrt_rtx")
    need_no_driver()
    bundle = foreign_bundle(tmp_path / "bundle", perceptron(1), feeds((1, 32), 2))
    with pytest.raises(MissingError, match="edgebio calibrate"):
        gate_engine.build_gated(bundle, tmp_path, BuildRecipe())


@pytest.mark.gpu
def test_engines_pass_on_a_real_gpu(periocular_bundle, people, tmp_path, cli):
    bundle = shutil.copytree(periocular_bundle, tmp_path / "bundle")
    calibrate(bundle, people)
    done = cli("build-engine", bundle, "--precision", "int8", "--data", people, "--json")
    if done.returncode == 3:
        pytest.skip(done.stderr)
    assert done.returncode == 0, done.stderr
    assert set(json.loads(done.stdout)["gate"]["probes"]) == {"still", "video", "shortlist"}
