"""Stage two: the aggregator learns which frames of a clip to believe."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor, nn

from edgebio.arrays import Array, Floats, unit
from edgebio.evaluation.metrics import Trials
from edgebio.models.periocular import Aggregator
from edgebio.progress import track
from edgebio.training.augment import DAMAGES, damage, faceless, vary
from edgebio.training.classifier import embed_all
from edgebio.training.distributed import World
from edgebio.training.loop import Stage, fit
from edgebio.training.recipe import Aggregation, AggregatorRecipe, PeriocularRecipe

_FACELESS_SHARE = 0.1
"""Of impostor pairs. Frames attend to the still, so an empty clip must learn not to copy it."""

_VALIDATION_PEOPLE, _VALIDATION_CLIPS = 50, 400


@dataclass(frozen=True)
class Views:
    """Embeddings that clips are drawn from."""

    faces: Floats
    """People x 2 (clean, damaged) x views x D. Views are in file order."""
    faceless: Floats

    def still_and_clip(self, person: int, length: int, random: Generator) -> tuple[Floats, Floats]:
        """A still, and frames from the other half of the person's views, some of them damaged."""
        views = self.faces.shape[2]
        still = random.integers(views)
        others = (
            still + views // 2 + random.integers(-(views // 4), views // 4 + 1, length)
        ) % views
        damaged = random.random(length) < random.uniform(0, 0.9)
        return self.faces[person, 0, still], self.faces[person, damaged.astype(int), others]

    def empty_clip(self, length: int, random: Generator) -> Floats:
        """Frames with nobody in them: all alike, or all different."""
        picks = random.integers(len(self.faceless), size=random.choice([1, length]))
        return self.faceless[np.resize(picks, length)]


class PairLoss(nn.Module):
    """The paper's cosine embedding loss (section 3.3), with a margin for each pair."""

    def __init__(self, aggregator: Aggregator) -> None:
        super().__init__()
        self.aggregator = aggregator

    def forward(self, stills: Tensor, clips: Tensor, genuine: Tensor, margins: Tensor) -> Tensor:
        cosine = self.aggregator(stills, clips, torch.ones_like(clips[..., 0]))[0].float()
        return torch.where(genuine, 1 - cosine, (cosine - margins).relu()).mean()


def embed_views(
    embedder: nn.Module,
    pixels: Array,
    people: Sequence[Array],
    recipe: PeriocularRecipe,
    world: World,
) -> Views:
    """Embed clean and damaged views of each person once, since the embedder is now fixed."""
    settings, count = recipe.preprocess, recipe.aggregation.views
    random = np.random.default_rng([recipe.seed, 2])
    eye_distance = settings.eye_distance

    def faces() -> Iterator[Floats]:
        for rows in track(people, "Embedding frames"):
            chosen = rows[np.arange(count) * len(rows) // count]
            clean = [vary(pixels[row], settings, recipe.augment, random) for row in chosen]
            yield from clean
            for crops in clean:
                yield damage(
                    crops[0], DAMAGES[random.integers(len(DAMAGES))], eye_distance, random
                )[None]

    empty = (faceless((settings.height, settings.width), random)[None] for _ in range(8 * count))
    embedded = embed_all(embedder, faces(), recipe, world).reshape(len(people), 2, count, -1)
    return Views(embedded, embed_all(embedder, empty, recipe, world))


def train_aggregator(
    views: Views, recipe: PeriocularRecipe | AggregatorRecipe, world: World, folder: Path
) -> Aggregator:
    """A new aggregator, trained on pairs drawn from `views`."""
    settings = recipe.aggregation
    pairs = settings.epochs * len(views.faces) * settings.clips * (1 + settings.impostors)
    stage = Stage(
        "aggregator",
        math.ceil(pairs / (settings.batch_size * world.size)),
        settings.learning_rate,
        settings.weight_decay,
        anneal=False,
        draw=partial(_draw, views, settings),
        seed=(recipe.seed, 3, world.rank),
    )
    torch.manual_seed(recipe.seed)
    aggregator = Aggregator(recipe.model)
    fit(PairLoss(aggregator), stage, world, folder)
    return aggregator


def validate_aggregator(
    aggregator: Aggregator, views: Views, recipe: PeriocularRecipe | AggregatorRecipe, world: World
) -> dict[str, float]:
    """The aggregator beside average pooling, on the same clips of people that neither has seen.

    `faceless_accepts` is the share of empty clips that pass the threshold for a FAR of 0.01.
    """
    random, length = np.random.default_rng([recipe.seed, 4]), min(8, recipe.aggregation.frames)
    people = np.arange(min(len(views.faces), _VALIDATION_PEOPLE))
    owners = np.resize(people, _VALIDATION_CLIPS)
    genuine = owners[:, None] == people
    clips, stills = (
        [],
        views.faces[
            people, 0, random.integers(views.faces.shape[2], size=(len(owners), len(people)))
        ],
    )
    for index, owner in enumerate(owners.tolist()):
        stills[index, owner], clip = views.still_and_clip(owner, length, random)
        clips.append(clip)
    empty = [views.empty_clip(length, random) for _ in range(len(owners) // 8)]

    def aggregated(gallery: Floats, clip: Floats) -> Array:
        inputs = gallery, clip[None], np.ones((1, length), np.float32)
        with torch.no_grad():
            return (
                aggregator(*(torch.from_numpy(x).to(world.device) for x in inputs))[0].cpu().numpy()
            )

    def averaged(gallery: Floats, clip: Floats) -> Array:
        return gallery @ unit(clip.mean(axis=0))

    figures = {}
    for name, score in (("aggregator", aggregated), ("average", averaged)):
        scores, empty_scores = (
            np.stack(list(map(score, stills, group))) for group in (clips, empty)
        )
        rates = Trials.of_scores(scores, owners, people).rates()
        figures[f"{name}_eer"], figures[f"{name}_tar"] = rates.eer, rates.tar_at_far["0.01"]
        figures[f"{name}_faceless_accepts"] = float(
            (empty_scores > np.quantile(scores[~genuine], 0.99)).mean()
        )
    return figures


def beats_average(figures: dict[str, float]) -> bool:
    """Whether it accepts more of the right people, and empty clips do no better than strangers."""
    return (
        figures["aggregator_tar"] > figures["average_tar"]
        and figures["aggregator_eer"] <= figures["average_eer"]
        and figures["aggregator_faceless_accepts"] <= max(0.01, figures["average_faceless_accepts"])
    )


def _draw(views: Views, settings: Aggregation, random: Generator) -> tuple[Array, ...]:
    people, length = len(views.faces), int(random.integers(settings.frames)) + 1
    turn = random.integers(1 + settings.impostors) + np.arange(settings.batch_size)
    genuine, stills, clips = turn % (1 + settings.impostors) == 0, [], []
    empty = ~genuine & (random.random(len(genuine)) < _FACELESS_SHARE)
    for same, nobody in zip(genuine, empty, strict=True):
        person = int(random.integers(people))
        still, clip = views.still_and_clip(person, length, random)
        if nobody:
            clip = views.empty_clip(length, random)
        elif not same:
            clip = views.still_and_clip(
                (person + int(random.integers(1, people))) % people, length, random
            )[1]
        stills.append(still)
        clips.append(clip)
    # Without a margin, empty clips end up well below strangers and not just level with them.
    margins = np.where(empty, 0, settings.margin).astype(np.float32)
    return np.stack(stills), np.stack(clips), genuine, margins
