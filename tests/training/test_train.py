import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
import torch

from edgebio import InputError, Pipeline
from edgebio.arrays import unit
from edgebio.bundle.folder import Bundle
from edgebio.media.samples import list_samples
from edgebio.models.run import Run
from edgebio.recognition.crops import crop_sample
from edgebio.training import for_bundle, loop
from edgebio.training.aggregation import Views, beats_average, train_aggregator, validate_aggregator
from edgebio.training.augment import centre, vary
from edgebio.training.cache import cached_crops
from edgebio.training.distributed import World
from edgebio.training.recipe import PRESETS, Aggregation, AggregatorRecipe, Augment, choose_recipe
from edgebio.training.train import AVERAGE_POOLING, train
from edgebio.vision.synthetic import render, write_people
from tests.access.kit import calibrated

TINY_CS_VIT = """
model = { size = 32, channels = 16, blocks = 1, embedding = 32 }
preprocess = { height = 32, width = 32, blur_scale = 12 }
classifier = { steps = 12, batch_size = 16 }
"""
TINY_PERIOCULAR = """
backbone = "none"
model = { stages = 1, embedding = 32, layers = 1, heads = 4 }
preprocess = { height = 16, width = 32 }
classifier = { steps = 6, batch_size = 16 }
aggregation = { epochs = 1, clips = 1, views = 4 }
"""


def recipe_from(tmp_path, kind, text, **options):
    (tmp_path / "recipe.toml").write_text(text)
    return choose_recipe(kind, "small", tmp_path / "recipe.toml", **options)


@pytest.fixture(scope="module")
def few(made_once):
    return made_once("few", lambda folder: write_people(folder, 8, 3, seed=3))


def test_training_learns_to_tell_unseen_people_apart(people, tmp_path):
    def eer(steps):
        options = {"classifier": {"steps": steps, "batch_size": 32}, "validation_share": 0.3}
        return train(
            [people], tmp_path / "run", recipe_from(tmp_path, "cs-vit", TINY_CS_VIT, **options)
        ).validation["eer"]

    assert eer(150) < eer(1) * 0.75
    assert len(Run.load(tmp_path / "run").digests) == 24 * 14
    assert sorted(path.name for path in tmp_path.iterdir()) == ["recipe.toml", "run"]


@pytest.mark.parametrize(
    ("kind", "text", "stop"),
    [
        ("cs-vit", TINY_CS_VIT, 5),
        ("periocular", TINY_PERIOCULAR, 3),
        ("periocular", TINY_PERIOCULAR, 9),
    ],
)
def test_a_resumed_run_equals_an_unbroken_one(few, tmp_path, monkeypatch, caplog, kind, text, stop):
    recipe = recipe_from(tmp_path, kind, text)
    whole = train([few], tmp_path / "whole", recipe)
    steps, rate = [], loop.Stage.rate

    def counted(stage, step):
        steps.append((stage.name, step))
        if len(steps) == 2 * stop + 1:
            raise KeyboardInterrupt
        return rate(stage, step)

    monkeypatch.setattr(loop, "CHECKPOINT_SECONDS", 0)
    monkeypatch.setattr(loop.Stage, "rate", counted)
    with pytest.raises(KeyboardInterrupt):
        train([few], tmp_path / "resumed", recipe)
    assert not (tmp_path / "resumed").exists()
    (crops,) = tmp_path.glob(".resumed.*")
    assert f"{crops} holds face crops" in caplog.text
    assert train([few], tmp_path / "resumed", recipe) == whole
    assert steps[2 * stop + 1] == steps[2 * stop]
    assert Run.load(tmp_path / "resumed").weights() == Run.load(tmp_path / "whole").weights()


def test_two_processes_under_torchrun(few, tmp_path):
    recipe = recipe_from(tmp_path, "periocular", TINY_PERIOCULAR)
    launcher = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
    ]
    command = [
        "-m",
        "edgebio",
        "train",
        "periocular",
        few,
        "--out",
        "run",
        "--recipe",
        "recipe.toml",
        "--json",
    ]
    done = subprocess.run(
        [*launcher, "--nproc-per-node=2", *command],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert done.returncode == 0, done.stderr
    assert json.loads(done.stdout)["validation"]["people"] == 2
    train([few], tmp_path / "alone", recipe)
    together, alone = (
        Run.load(tmp_path / name).embedder.head[4].weight for name in ("run", "alone")
    )
    assert not torch.equal(together, alone)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["alone", "recipe.toml", "run"]


def test_an_aggregator_that_learns_nothing_gives_way_to_average_pooling(few, tmp_path):
    recipe = recipe_from(
        tmp_path, "periocular", TINY_PERIOCULAR, aggregation={"learning_rate": 1e-30}
    )
    assert train([few], tmp_path / "run", recipe).notes == (AVERAGE_POOLING,)
    assert Run.load(tmp_path / "run").aggregator is None


def test_the_aggregator_learns_to_ignore_damaged_frames_and_to_refuse_empty_clips(tmp_path):
    random, world = np.random.default_rng(0), World(0, 1, 0, torch.device("cpu"))
    junk = random.normal(size=32)

    def views(people):
        sound = random.normal(size=(people, 1, 8, 32)) * 0.5 + random.normal(
            size=(people, 1, 1, 32)
        )
        damaged = random.normal(size=sound.shape) * 0.3 + junk
        return Views(
            unit(np.hstack([sound, damaged])), unit(junk + random.normal(size=(50, 32)) * 0.3)
        )

    recipe = recipe_from(
        tmp_path, "periocular", TINY_PERIOCULAR, aggregation={"learning_rate": 2e-3, "epochs": 2}
    )
    figures = validate_aggregator(
        train_aggregator(views(300), recipe, world, tmp_path), views(20), recipe, world
    )
    assert figures["aggregator_tar"] > figures["average_tar"] + 0.05
    assert figures["aggregator_faceless_accepts"] < 0.002
    assert beats_average(figures)
    assert not beats_average({**figures, "aggregator_faceless_accepts": 0.5})


def test_cached_crops_are_the_doors_own(few, tmp_path):
    settings, samples = PRESETS["cs-vit"]["small"].preprocess, list_samples(few)[:3]
    crops = cached_crops(samples, [0, 0, 1], settings, tmp_path)
    expected = crop_sample(samples[2], settings, None)[0]
    assert [rows.tolist() for rows in crops.people] == [[0, 1], [2]]
    np.testing.assert_allclose(centre(crops.pixels[2], settings), expected, atol=0.07)
    unvaried = vary(
        crops.pixels[2], settings, Augment(0, 0, 0, 0, 0, False), np.random.default_rng(0)
    )
    np.testing.assert_allclose(unvaried, expected, atol=0.07)


def test_bad_files_are_counted_and_named(few, tmp_path, caplog):
    data = shutil.copytree(few, tmp_path / "data")
    (data / "person-01/2.png").write_bytes(b"")
    assert train(
        [data], tmp_path / "run", recipe_from(tmp_path, "cs-vit", TINY_CS_VIT)
    ).skipped == {"unreadable": 1}
    assert "person-01/2.png" in caplog.text


def test_too_few_people_leave_no_crops_behind(tmp_path):
    write_people(tmp_path / "data", 3, 2, seed=0)
    with pytest.raises(InputError, match="four people"):
        train([tmp_path / "data"], tmp_path / "run", choose_recipe("cs-vit", "small"))
    assert [path.name for path in tmp_path.iterdir()] == ["data"]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("[classifier]\nepochs = 3", "epochs"),
        ("model.heads = 3", "multiple of heads"),
        ("model.size = 32", "model.size"),
    ],
)
def test_recipe_faults(tmp_path, text, cause):
    with pytest.raises(InputError, match=cause):
        recipe_from(tmp_path, "cs-vit", text)


def test_the_papers_literal_kernel_size_trains(few, tmp_path):
    train(
        [few],
        tmp_path / "run",
        recipe_from(tmp_path, "cs-vit", TINY_CS_VIT, model={"kernel_size": 8}),
    )
    assert Run.load(tmp_path / "run").embedder.blocks[0].forehead.q.weight.shape == (16, 16, 8)


@pytest.mark.gpu
@pytest.mark.parametrize(
    ("kind", "text"), [("cs-vit", TINY_CS_VIT), ("periocular", TINY_PERIOCULAR)]
)
def test_mixed_precision_on_a_gpu(few, tmp_path, kind, text):
    torch.cuda.reset_peak_memory_stats()
    assert (
        0
        <= train([few], tmp_path / "run", recipe_from(tmp_path, kind, text)).validation["eer"]
        < 0.5
    )
    assert torch.cuda.max_memory_allocated() > 0


@pytest.mark.parametrize("kept", [True, False])
def test_an_aggregator_joins_any_bundle_only_if_it_wins(
    kept, cs_vit_bundle, people, tmp_path, monkeypatch
):
    bundle = calibrated(cs_vit_bundle, tmp_path / "bundle")
    before = Bundle.open(bundle).manifest
    monkeypatch.setattr(for_bundle, "beats_average", lambda figures: kept)
    for seed in range(1 + kept):
        recipe = AggregatorRecipe(aggregation=Aggregation(epochs=1, views=4), seed=seed)
        outcome = for_bundle.train_for_bundle(bundle, [people], recipe)
    assert (outcome.kept, outcome.validation["people"]) == (kept, 6)
    with Pipeline.load(bundle) as pipeline:
        after = pipeline.bundle.manifest
        if not kept:
            assert after == before
            return
        assert (after.model_id, after.thresholds.still) == (
            before.model_id,
            before.thresholds.still,
        )
        assert after.thresholds.video is None, "it was set for average pooling"
        assert len(pipeline.bundle.training_digests()) == 24 * 14
        frames = np.stack([pipeline.embed(*render(n // 6, n)) for n in range(7)])
        own, other = pipeline.matcher.score(frames[[0, 6]], frames[1:6], video=True)
        assert own > other + 0.2
    on_disk = {str(file.relative_to(bundle)) for file in bundle.glob("*/*")}
    assert on_disk <= after.files.keys()
