"""Stage one, for both models: the embedder learns to tell the training people apart."""

from collections.abc import Iterable, Sequence
from functools import partial
from itertools import islice
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from edgebio.arrays import Array, Floats, unit
from edgebio.training.augment import vary
from edgebio.training.distributed import World
from edgebio.training.loop import Stage, fit
from edgebio.training.recipe import Recipe
from edgebio.vision.enhance import normalise


class CosFace(nn.Module):
    """Softmax over cosines to a centre for each person, with a margin taken off the right one."""

    def __init__(self, embedder: nn.Module, people: int, recipe: Recipe) -> None:
        super().__init__()
        self.embedder = embedder
        self.centres = nn.Parameter(0.02 * torch.randn(people, recipe.model.embedding))
        self.margin, self.scale = recipe.classifier.margin, recipe.classifier.scale

    def forward(self, crops: Tensor, labels: Tensor) -> Tensor:
        cosines = (self.embedder(crops) @ nn.functional.normalize(self.centres).T).float()
        margins = self.margin * nn.functional.one_hot(labels, len(self.centres))
        return nn.functional.cross_entropy(self.scale * (cosines - margins), labels)


def train_classifier(
    embedder: nn.Module,
    pixels: Array,
    people: Sequence[Array],
    recipe: Recipe,
    world: World,
    folder: Path,
) -> None:
    """Train `embedder` in place on the rows of `pixels` that `people` own."""
    settings = recipe.classifier
    stage = Stage(
        "classifier",
        settings.steps,
        settings.learning_rate,
        settings.weight_decay,
        anneal=True,
        draw=partial(_draw, pixels, people, recipe),
        seed=(recipe.seed, 1, world.rank),
    )
    fit(CosFace(embedder, len(people), recipe), stage, world, folder)


def embed_all(embedder: nn.Module, faces: Iterable[Floats], recipe: Recipe, world: World) -> Floats:
    """The embedding of each face's grey crops, a batch at a time."""
    finished, results = (normalise(crops, recipe.preprocess) for crops in faces), []
    while batch := list(islice(finished, recipe.classifier.batch_size)):
        with torch.no_grad():
            results.append(
                embedder(torch.from_numpy(np.stack(batch)).to(world.device)).cpu().numpy()
            )
    return unit(np.concatenate(results))


def _draw(
    pixels: Array, people: Sequence[Array], recipe: Recipe, random: Generator
) -> tuple[Array, Array]:
    """People are drawn evenly, so that one long video does not outweigh many stills."""
    labels = random.integers(len(people), size=recipe.classifier.batch_size)
    rows = (random.choice(people[label]) for label in labels)
    crops = (vary(pixels[row], recipe.preprocess, recipe.augment, random) for row in rows)
    return np.stack([normalise(face, recipe.preprocess) for face in crops]), labels
