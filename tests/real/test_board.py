"""From a calibrated bundle to a decision on the pretend board, with every kernel run from PTX."""

import json
import shutil
from importlib.util import find_spec

import pytest

from edgebio import Door, Pipeline
from edgebio.engine.recipe import BuildRecipe
from edgebio.export.engine import build_engine
from tests.board.board import need_headers, need_no_driver, open_board

pytestmark = pytest.mark.slow


@pytest.fixture(params=["sface", "cs-vit"])
def bundle(real_bundles, request):
    return real_bundles / request.param


def reported(done):
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


@pytest.mark.parametrize("precision", ["fp16", "int8"])
def test_nvidias_builder_takes_it(bundle, precision, cli, tmp_path):
    need_no_driver()
    if not find_spec("tensorrt_rtx"):
        pytest.skip("needs TensorRT-RTX")
    copy = shutil.copytree(bundle, tmp_path / "bundle")
    built = reported(cli("build-engine", copy, "--precision", precision, "--json"))
    assert built["precision"] == precision and {"model", "detector"} <= built["networks"].keys()


def test_it_is_timed_on_a_grid_clip(bundle, shared_data, cli):
    clip = min(shared_data.glob("grid-video/*.mpg"))
    report = reported(cli("bench", bundle, "--input", clip, "--runs", 20, "--json"))
    assert report["precision"] == "int8" and report["latency_ms"]["p50"] > 0


@pytest.mark.parametrize(
    ("name", "backend", "precision", "rounding"),
    [
        ("sface", "torch", "fp16", "down"),
        ("sface", "torch", "int8", "up"),
        ("cs-vit", "torch", "fp16", "up"),
        ("cs-vit", "torch", "int8", "down"),
        ("cs-vit", "tensorrt", "fp32", "nearest"),
        ("cs-vit", "tensorrt", "fp16", "down"),
        ("cs-vit", "tensorrt", "int8", "up"),
    ],
)
def test_the_gpu_reaches_the_cpus_decisions(
    real_bundles, speakers, tmp_path, name, backend, precision, rounding
):
    """Three people are enrolled on the CPU. Each tries every name, and so does a stranger."""
    people, gallery = ["Ada", "Bob", "Cy"], tmp_path / "people.db"

    def decisions(pipeline):
        with Door.open(pipeline, gallery) as door:
            found = []
            for index, clip in enumerate(speakers[:4]):
                found.append(door.verify(people[index % 3], clip[18:21]))
                found.append(door.verify(people[(index + 1) % 3], clip[23]))
            return found

    with Pipeline.load(real_bundles / name, device="cpu", precision="fp32") as cpu:
        with Door.open(cpu, gallery) as door:
            for person, clip in zip(people, speakers, strict=False):
                door.enroll(person, clip[:8], allow_lookalike=True)
        expected = decisions(cpu)
    assert {each.reason for each in expected} == {"match", "no match"}

    with open_board(real_bundles / name, tmp_path) as board:
        board.driver.rounding = rounding
        board.build_here()
        board.pretend_torch()
        if backend == "tensorrt":
            need_headers()
            build_engine(board.bundle, BuildRecipe(precision, "plugin"))
        with Pipeline.load(board.bundle, backend=backend, precision=precision) as gpu:
            assert gpu.backend.attention == ("plugin" if name == "cs-vit" else "portable")
            found = decisions(gpu)
    allowed = 0.04 if precision == "int8" else 0.01
    for ours, theirs in zip(found, expected, strict=True):
        assert ours.score == pytest.approx(theirs.score, abs=allowed)
        # Training gives another CS-ViT on each CPU, whose score may lie on its threshold.
        if abs(theirs.score - theirs.threshold) > allowed:
            assert (ours.reason, ours.subject) == (theirs.reason, theirs.subject)
