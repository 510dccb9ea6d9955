"""Training settings, and the presets that a TOML recipe overrides."""

from pathlib import Path
from typing import Annotated, Any

from msgspec import Meta

from edgebio.errors import InputError
from edgebio.models.cs_vit import PAPER_INPUT, CsVitConfig
from edgebio.models.periocular import PeriocularConfig
from edgebio.recipes import Record, load_recipe
from edgebio.recognition.capture import CLIP_FRAMES
from edgebio.vision.face_input import PERIOCULAR, FaceInput, Region

Count = Annotated[int, Meta(ge=1)]
Share = Annotated[float, Meta(ge=0, le=1)]
Rate = Annotated[float, Meta(gt=0, le=1)]


class Augment(Record, frozen=True):
    """How far each training picture strays from the one on disk."""

    shift: Share = 0.03
    """The deviation of each eye point, in eye distances. It shifts, turns and scales the crops."""
    turn: Share = 0.1
    """The deviation of the shear and squeeze that stand in for turning the head."""
    blur: Share = 0.03
    """The largest Gaussian sigma, in eye distances."""
    light: Share = 0.25
    """The deviation of the logarithms of gamma and of shading."""
    noise: Share = 0.015
    """The largest deviation of sensor noise, as a share of white."""
    mirror: bool = True


class Classifier(Record, frozen=True):
    """The stage that trains the embedder to tell people apart, with a cosine margin."""

    steps: Count
    batch_size: Annotated[int, Meta(ge=2)] = 64
    """For each process."""
    learning_rate: Rate = 2e-3
    weight_decay: Share = 0.05
    margin: Share = 0.25
    scale: Annotated[float, Meta(gt=0)] = 16.0


class Aggregation(Record, frozen=True):
    """The stage that trains the aggregator. The first six defaults are the paper's."""

    epochs: Annotated[int, Meta(ge=0)] = 10
    """Zero leaves the aggregator out."""
    batch_size: Count = 16
    learning_rate: Rate = 1e-5
    weight_decay: Share = 0.1
    margin: Share = 0.5
    impostors: Count = 15
    """Impostor pairs for each genuine pair."""
    clips: Count = 3
    """Genuine pairs for each person in an epoch."""
    frames: Annotated[int, Meta(ge=1, le=CLIP_FRAMES)] = 12
    """The longest training clip."""
    views: Annotated[int, Meta(ge=2)] = 24
    """Clean frames embedded for each person, and as many damaged ones, to draw clips from."""


class _Recipe(Record, frozen=True, kw_only=True):
    preprocess: FaceInput
    classifier: Classifier
    augment: Augment = Augment()
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    validation_share: Annotated[float, Meta(gt=0, le=0.5)] = 0.1
    """Of the people; at least two are held out."""

    def __post_init__(self) -> None:
        if self.preprocess.scale:
            raise ValueError("training takes grey regions, with no mean and scale")


class CsVitRecipe(_Recipe, frozen=True, kw_only=True):
    """Everything that decides a CS-ViT run."""

    model: CsVitConfig
    prime: bool = False
    """Start from `priming.prime`. It suits a shallow model, and makes a deep one unfit for FP16."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.preprocess.shape != (2, self.model.size, self.model.size):
            raise ValueError("preprocess must give two square crops of model.size pixels")


class PeriocularRecipe(_Recipe, frozen=True, kw_only=True):
    """Everything that decides a periocular run."""

    model: PeriocularConfig
    aggregation: Aggregation = Aggregation()
    backbone: str = "imagenet"
    """`imagenet`, `none`, or the path of a ResNet's state dict."""

    def __post_init__(self) -> None:
        super().__post_init__()
        if len(self.preprocess.regions) != 1:
            raise ValueError("preprocess must have one region")


class AggregatorRecipe(Record, frozen=True, kw_only=True):
    """Everything that decides an aggregator for a bundle. Of `model`, it uses its own sizes."""

    model: PeriocularConfig = PeriocularConfig(layers=2, heads=8, mlp_ratio=2)
    aggregation: Aggregation = Aggregation(views=12)
    augment: Augment = Augment(shift=0.02, light=0.15)
    seed: Annotated[int, Meta(ge=0, lt=2**32)] = 0
    validation_share: Annotated[float, Meta(gt=0, le=0.5)] = 0.25


Recipe = CsVitRecipe | PeriocularRecipe

PRESETS: dict[str, dict[str, Recipe]] = {
    "cs-vit": {
        "small": CsVitRecipe(
            model=CsVitConfig(size=64, patch=8, channels=64, heads=2, blocks=2),
            # Ordinary cameras show no veins, so wider crops and a coarser filter do better.
            preprocess=FaceInput(
                (Region("forehead", 2.4, 1.2, -0.9), Region("periocular", 2.2, 1.3, 0.05)),
                64,
                64,
                blur_scale=12,
            ),
            classifier=Classifier(steps=2000, margin=0.15, scale=12),
            prime=True,
        ),
        "base": CsVitRecipe(
            model=CsVitConfig(),
            preprocess=PAPER_INPUT,
            classifier=Classifier(steps=3000, learning_rate=1e-3, margin=0.15, scale=12),
        ),
    },
    "periocular": {
        "small": PeriocularRecipe(
            model=PeriocularConfig(
                depth=18, stages=3, grid=(1, 2), dropout=0.2, embedding=256, mlp_ratio=2
            ),
            preprocess=FaceInput((PERIOCULAR,), 64, 128, enhance=False),
            classifier=Classifier(steps=1500),
        ),
        "paper": PeriocularRecipe(
            model=PeriocularConfig(),
            preprocess=FaceInput((PERIOCULAR,), 112, 224, enhance=False, pad_rows=56),
            classifier=Classifier(steps=10_000, learning_rate=1e-3),
        ),
    },
}


def choose_recipe(kind: str, preset: str, path: Path | None = None, **options: Any) -> Recipe:
    """A preset, overridden by a TOML file and then by `options`."""
    if preset not in PRESETS[kind]:
        raise InputError(f"{kind} has no preset {preset!r}. Choose {' or '.join(PRESETS[kind])}")
    if options.get("backbone") and kind != "periocular":
        raise InputError("--backbone is for the periocular model")
    return load_recipe(path, PRESETS[kind][preset], **options)
