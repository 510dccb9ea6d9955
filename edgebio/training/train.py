"""`edgebio train`: from folders of people to a run folder."""

import hashlib
import logging
import shutil
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path

import msgspec
import numpy as np
import torch
from torch import nn

from edgebio.errors import InputError
from edgebio.evaluation.metrics import Trials
from edgebio.files import locked
from edgebio.media.samples import Sample, list_samples
from edgebio.models.cs_vit import CsVit
from edgebio.models.periocular import Embedder
from edgebio.models.resnet import imagenet_weights
from edgebio.models.run import Run, RunInfo, check_run_target, new_embedder
from edgebio.progress import log
from edgebio.training.aggregation import (
    beats_average,
    embed_views,
    train_aggregator,
    validate_aggregator,
)
from edgebio.training.augment import centre
from edgebio.training.cache import Crops, cached_crops
from edgebio.training.classifier import embed_all, train_classifier
from edgebio.training.distributed import World, join_world
from edgebio.training.priming import prime
from edgebio.training.recipe import CsVitRecipe, PeriocularRecipe, Recipe
from edgebio.training.split import split_people

AVERAGE_POOLING = (
    "Clips are scored by average pooling: the aggregator did not beat it on validation."
)


def train(
    data: Sequence[Path], out: Path, recipe: Recipe, *, synthetic: bool = False
) -> RunInfo | None:
    """Train and write the run. Under `torchrun`, only rank 0 writes it and gets a result.

    Repeating a call that was interrupted resumes it.
    """
    check_run_target(out)
    samples, owners = gather(data)
    digests = [sample.digests() for sample in samples]
    with join_world() as world:
        if world.rank:
            log.setLevel(logging.ERROR)
        embedder = _starting_point(recipe)
        points = [list(sample.eyes.values()) for sample in samples]
        job = msgspec.json.encode((recipe, owners, digests, points, world.size))
        with _work_folder(out, hashlib.sha256(job).hexdigest()[:16], world) as folder:
            if world.local_rank:
                world.wait()
            crops = cached_crops(samples, owners, recipe.preprocess, folder)
            if not world.local_rank:
                world.wait()
            run = _train(embedder, crops, recipe, world, folder, synthetic)
            if run is None:
                return None
            Run(run.info, run.embedder, run.aggregator, {d for file in digests for d in file}).save(
                out
            )
            return run.info


def _train(
    embedder: nn.Module, crops: Crops, recipe: Recipe, world: World, folder: Path, synthetic: bool
) -> Run | None:
    fitting, held_out = split_people(crops.people, recipe.validation_share, recipe.seed)
    log.info("Training on %d people and validating on %d", len(fitting), len(held_out))
    train_classifier(embedder, crops.pixels, fitting, recipe, world, folder)
    notes: tuple[str, ...] = ()
    aggregator, figures = None, {}
    if isinstance(recipe, PeriocularRecipe) and recipe.aggregation.epochs:
        views = embed_views(embedder, crops.pixels, fitting, recipe, world)
        aggregator = train_aggregator(views, recipe, world, folder)
    world.wait()
    if world.rank:
        return None
    if isinstance(recipe, PeriocularRecipe) and aggregator:
        views = embed_views(embedder, crops.pixels, held_out, recipe, world)
        figures = validate_aggregator(aggregator, views, recipe, world)
        if not beats_average(figures):
            aggregator, notes = None, (AVERAGE_POOLING,)
    faces = (centre(crops.pixels[row], recipe.preprocess) for row in np.concatenate(held_out))
    labels = np.repeat(np.arange(len(held_out)), [len(rows) for rows in held_out])
    rates = Trials.of_embeddings(embed_all(embedder, faces, recipe, world), labels).rates()
    figures = {"people": len(held_out), "eer": rates.eer, "rank1": rates.rank1, **figures}
    info = RunInfo(
        recipe.model,
        recipe.preprocess,
        synthetic,
        notes,
        msgspec.to_builtins(recipe),
        figures,
        crops.skipped,
    )
    return Run(info, embedder, aggregator)


def gather(data: Sequence[Path]) -> tuple[list[Sample], list[int]]:
    """Every sample and its owner's number. One name in two `DATA` folders is two people."""
    samples, owners, numbers = [], [], dict[tuple[Path, str], int]()
    for folder in dict.fromkeys(f.resolve() for f in data):
        for sample in list_samples(folder):
            samples.append(sample)
            owners.append(numbers.setdefault((folder, sample.person), len(numbers)))
    if len(numbers) == len(samples) and not any(sample.is_video for sample in samples):
        raise InputError(
            "nobody has more than one picture. Training needs a sub-folder for each person, "
            "with several pictures or a video"
        )
    return samples, owners


def _starting_point(recipe: Recipe) -> nn.Module:
    torch.manual_seed(recipe.seed)
    embedder = new_embedder(recipe.model)
    if isinstance(recipe, CsVitRecipe) and isinstance(embedder, CsVit) and recipe.prime:
        prime(embedder)
    if isinstance(recipe, PeriocularRecipe) and isinstance(embedder, Embedder):
        if recipe.backbone != "none":
            published = recipe.backbone == "imagenet"
            file = imagenet_weights(recipe.model.depth) if published else Path(recipe.backbone)
            embedder.trunk.load_colour_weights(file)
        embedder.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    return embedder


@contextmanager
def _work_folder(out: Path, job: str, world: World) -> Iterator[Path]:
    """A private folder beside `out` for crops and checkpoints. It goes once the run is saved."""
    out = out.resolve()
    home = out.with_name(f".{out.name}.edgebio-training")
    out.parent.mkdir(parents=True, exist_ok=True)
    home.mkdir(mode=0o700, exist_ok=True)
    (home / job).mkdir(exist_ok=True)
    lock = home / f"rank-{world.rank}.lock"
    lock.touch()
    with ExitStack() as stack:
        try:
            stack.enter_context(locked(lock, wait=False))
        except BlockingIOError:
            raise InputError(f"another training is writing {out}. Choose another --out") from None
        # Said first, because a kill leaves no chance to say it.
        log.info("Face crops and checkpoints stay in %s until training ends", home)
        try:
            yield home / job
        except BaseException as error:
            if isinstance(error, InputError) and not any(home.rglob("*.pt")):
                shutil.rmtree(home, ignore_errors=True)
            else:
                log.warning("%s holds face crops. Repeat the command to resume, or delete it", home)
            raise
        world.wait()
        shutil.rmtree(home, ignore_errors=True)
