"""`edgebio train aggregator`: the video paper's aggregator on any face bundle's embedder."""

import math
import tempfile
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np
from msgspec.structs import replace

from edgebio.arrays import Floats, evenly, unit
from edgebio.bundle.folder import Bundle
from edgebio.errors import AcquisitionError, InputError
from edgebio.export.aggregator import add_aggregator
from edgebio.media.samples import Sample
from edgebio.parallel import on_all_cores
from edgebio.progress import log
from edgebio.recognition.crops import crop_sample
from edgebio.recognition.pipeline import Pipeline
from edgebio.training.aggregation import Views, beats_average, train_aggregator, validate_aggregator
from edgebio.training.augment import DAMAGES, damage, faceless, jitter
from edgebio.training.distributed import join_world
from edgebio.training.recipe import AggregatorRecipe
from edgebio.training.split import split_people
from edgebio.training.train import gather
from edgebio.vision.enhance import normalise
from edgebio.vision.face_input import BLANK_LEVEL


@dataclass(frozen=True)
class Outcome:
    """Whether the bundle now has the aggregator, and its figures on the people held out."""

    kept: bool
    validation: dict[str, float]


def train_for_bundle(
    root: Path | Bundle, data: Sequence[Path], recipe: AggregatorRecipe
) -> Outcome:
    """Add an aggregator if it beats average pooling; otherwise leave the bundle as it is."""
    bundle = Bundle.open(root)
    bundle.require_faces()
    samples, owners = gather(data)
    people = defaultdict(list)
    for sample, owner in zip(samples, owners, strict=True):
        people[owner].append(sample)
    with Pipeline.load(bundle, precision="fp32", threads=1) as pipeline:
        size = pipeline.dimensions
        sizes = replace(recipe.model, embedding=size, heads=math.gcd(size, recipe.model.heads))
        recipe = replace(recipe, model=sizes)
        views = on_all_cores(
            lambda owner: _views(pipeline, people[owner], recipe, owner),
            list(people),
            f"Embedding the frames of {len(people):,} people",
        )
        random, shape = np.random.default_rng([recipe.seed, 2]), pipeline.face_input.crops_shape
        empty = [np.broadcast_to(faceless(shape[1:], random), shape) for _ in range(96)]
        nobody = _embed(pipeline, [crops.clip(0, 255) for crops in empty])
    usable = [found for found in views if found is not None]
    fitting, held_out = (
        Views(np.stack(part), nobody)
        for part in split_people(usable, recipe.validation_share, recipe.seed)
    )
    log.info("Training on %d people and validating on %d", len(fitting.faces), len(held_out.faces))
    with join_world() as world, tempfile.TemporaryDirectory() as folder:
        aggregator = train_aggregator(fitting, recipe, world, Path(folder))
        figures = validate_aggregator(aggregator, held_out, recipe, world)
    if kept := beats_average(figures):
        with bundle.edit() as draft:
            add_aggregator(draft, aggregator.cpu(), recipe.model.shortlist)
            draft.put_training_digests(d for sample in samples for d in sample.digests())
    return Outcome(kept, {"people": len(held_out.faces), **figures})


def _views(
    pipeline: Pipeline, samples: Sequence[Sample], recipe: AggregatorRecipe, person: int
) -> Floats | None:
    """2 (clean, damaged) x views x D; None unless two frames are usable, to make a pair."""
    count, face_input = recipe.aggregation.views, pipeline.face_input
    random, found = np.random.default_rng([recipe.seed, 2, person]), list[Floats]()
    for sample in (samples[index] for index in evenly(len(samples), count)):
        try:
            found.extend(crop_sample(sample, face_input, pipeline.detector, count))
        except (AcquisitionError, InputError) as error:
            log.warning("Skipped %r: %s", str(sample.path), error)
    if len(found) < 2:
        return None
    apart = face_input.eye_distance
    chosen = np.arange(count) * len(found) // count
    clean = [jitter(found[index], apart, recipe.augment, random) for index in chosen]
    damaged = [
        damage(np.dstack(list(crops)), DAMAGES[random.integers(len(DAMAGES))], apart, random)
        for crops in clean
    ]
    views = _embed(pipeline, [*clean, *(image.transpose(2, 0, 1) for image in damaged)])
    return views.reshape(2, count, -1)


def _embed(pipeline: Pipeline, faces: Sequence[Floats]) -> Floats:
    """Blank faces included, which `Pipeline.embed_crops` would refuse."""
    face_input, outputs = pipeline.face_input, []
    for crops in map(np.array, faces):
        crops[:, face_input.height - face_input.blank_rows :] = BLANK_LEVEL
        outputs.append(pipeline.run({"crops": normalise(crops, face_input)[None]})["embedding"][0])
    return unit(np.array(outputs))
