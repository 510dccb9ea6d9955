"""Measure where an embedder puts poor faces; see `recognition.cohort`.

`cohort.jpg` holds reduced faces from the Face Research Lab London Set (DeBruine and Jones, 2017,
doi:10.6084/m9.figshare.5047666.v5, CC BY 4.0). `tools/fit_cohorts.py` cuts it.
"""

from collections.abc import Sequence
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any

import cv2
import numpy as np

from edgebio.arrays import Array, Floats, evenly, require_numbers, unit
from edgebio.bundle.folder import Bundle
from edgebio.errors import AcquisitionError, Failure
from edgebio.media.read import read_image
from edgebio.media.samples import Sample
from edgebio.parallel import on_all_cores
from edgebio.recognition.cohort import Cohort, Direction, published_cohorts
from edgebio.recognition.crops import crop_sample
from edgebio.recognition.pipeline import Pipeline
from edgebio.recognition.quality import ENROLMENT
from edgebio.vision import degrade
from edgebio.vision.degrade import Degradation
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.frame import Eyes, Frame

FACES_FILE = Path(__file__).with_name("cohort.jpg")
SIDE = 128
"""The faces are squares of this side, one below another, with their pupils at `EYES`."""

EYES = Eyes(47.5, 55.5, 79.5, 55.5)
_LANDMARKS = np.array([(47.0, 55.3), (80.5, 55.5), (62.7, 74.7), (49.0, 88.4), (77.6, 88.9)])
"""The detector's, on average. They serve a turned face too, which it takes for an upright one."""

_SITE_SAMPLES, _SITE_FRAMES = 500, 4

_TELLING_LENGTH = 0.9
"""Of a good face's output. A model that normalises its own gives poor faces no less."""

_USUAL_LEAN = 4.0
"""The limits were set for a model under which 99 good faces in 100 lean less than this."""


def _unchanged(image: Array, eyes: Eyes) -> Array:
    return image


def _as_infrared(image: Array, eyes: Eyes) -> Array:
    """Red is the nearest that a colour picture has, and infrared smooths the skin."""
    return degrade.defocus(cv2.cvtColor(image[..., 2], cv2.COLOR_GRAY2BGR), eyes, 0.02)


_HARMLESS: list[Degradation] = [_as_infrared, degrade.add_spectacles]
"""What these do to an embedding counts towards no condition."""

_mask = partial(degrade.cover, outline=degrade.MASK, colour=(225, 200, 150))
_dark_mask = partial(degrade.cover, outline=degrade.MASK, colour=(30, 30, 30))
_glasses = partial(degrade.cover, outline=degrade.DARK_GLASSES, colour=(18, 18, 18))
_hat = partial(degrade.cover, outline=degrade.HAT, colour=(70, 40, 30))
_cap = partial(degrade.wrap, outline=degrade.CAP)
_scarf = partial(degrade.wrap, outline=degrade.SCARF)

_CONDITIONS: list[tuple[str, Failure, Degradation]] = [
    *(("tilted", "not upright", partial(degrade.turn, degrees=d)) for d in (-45, -25, 25, 45)),
    *(("turned", "not upright", partial(degrade.turn, degrees=d)) for d in (-135, -90, 90, 135)),
    ("upside down", "not upright", partial(degrade.turn, degrees=180)),
    ("burnt out", "too bright", partial(degrade.expose, gain=3)),
    ("dim and noisy", "too dark", partial(degrade.expose, gain=0.12, noise=5)),
    ("lit from one side", "too dark", degrade.light_one_side),
    ("out of focus", "blurred", partial(degrade.defocus, sigma=0.125)),
    ("smeared", "blurred", partial(degrade.smear, length=0.35)),
    ("hidden by dark glasses", "covered", _glasses),
    ("hidden by a mask and dark glasses", "covered", degrade.in_turn(_mask, _glasses)),
    ("hidden by a hat", "covered", _hat),
    ("hidden by a mask and a hat", "covered", degrade.in_turn(_dark_mask, _hat)),
    *(("posterised", "poor quality", partial(degrade.posterise, levels=n)) for n in (2, 3)),
    ("noisy", "poor quality", partial(degrade.expose, gain=1, noise=35)),
    ("like a negative", "poor quality", degrade.negate),
    ("pixelated", "poor quality", partial(degrade.pixelate, eye_distance=9)),
    ("heavily compressed", "poor quality", partial(degrade.compress, quality=4)),
    ("narrowed", "poor quality", partial(degrade.stretch, across=0.8, down=1.25)),
    ("widened", "poor quality", partial(degrade.stretch, across=1.2, down=0.8)),
    ("bulged by the lens", "too close", partial(degrade.bulge, strength=0.25)),
    ("hidden by a cap", "covered", _cap),
    ("hidden by a cap and a scarf", "covered", degrade.in_turn(_cap, _scarf)),
    *(("lost in glare", "too bright", partial(degrade.flare, side=s)) for s in (-0.6, 0.6)),
    ("misty", "poor quality", degrade.mist),
    ("shaken", "blurred", partial(degrade.shake, length=0.2)),
    ("doubled", "blurred", partial(degrade.double, apart=0.2)),
    ("over-sharpened", "poor quality", partial(degrade.sharpen, amount=5)),
]


def takes_own_cohort(bundle: Bundle) -> bool:
    """A published model keeps the one that goes with the threshold that it shipped with."""
    return not bundle.manifest.synthetic and bundle.manifest.model_id not in published_cohorts()


def store_cohort(pipeline: Pipeline, samples: Sequence[Sample]) -> None:
    """Give a bundle its cohort, for a threshold that was measured on these usable samples."""

    def outputs(sample: Sample) -> list[Floats]:
        face_input = pipeline.face_input
        try:
            crops = crop_sample(sample, face_input, pipeline.detector, _SITE_FRAMES)
        except AcquisitionError:
            return []
        inputs = ({"crops": normalise(each, face_input)[None]} for each in crops)
        return [pipeline.run(each)["embedding"][0] for each in inputs]

    chosen = [samples[index] for index in evenly(len(samples), _SITE_SAMPLES)]
    site = list(chain(*on_all_cores(outputs, chosen, "Embedding good faces")))
    cohort = measure_cohort(pipeline, np.array(site) if site else None)
    with pipeline.bundle.edit() as draft:
        cohort.put(draft)


def measure_cohort(pipeline: Pipeline, site: Floats | None = None, slack: float = 1) -> Cohort:
    """`site` holds the outputs for a site's own faces, which must not be refused.

    Without them, the cohort's good faces stand in, and `slack` loosens every limit.
    """
    plain, harmless, poor = np.split(_embed_faces(pipeline), [1, 1 + len(_HARMLESS)])
    shifts = _shifts(unit(plain), unit(harmless), unit(poor))
    along = unit(np.concatenate([*plain, *harmless])) @ shifts.T
    centres, spreads = along.mean(axis=0), slack * along.std(axis=0) + 1e-6
    good_length, poor_length = (np.median(np.linalg.norm(each, axis=-1)) for each in (plain, poor))
    if poor_length > _TELLING_LENGTH * good_length:
        poor_length = 0
    poor_length /= slack
    if site is not None:
        centres, spreads = _around(unit(site) @ shifts.T, spreads)
        shortest = np.quantile(np.linalg.norm(site, axis=-1), 0.01)
        poor_length = min(poor_length, shortest / ENROLMENT.length)
    directions = (
        Direction(name, failure, tuple(_rounded(shift / spread)), _rounded(centre / spread))
        for (name, failure, _), shift, centre, spread in zip(
            _CONDITIONS, shifts, centres, spreads, strict=True
        )
    )
    return Cohort(tuple(directions), _rounded(poor_length))


def _embed_faces(pipeline: Pipeline) -> Floats:
    """Changes x people x dimensions: none, the harmless ones, and then the poor conditions."""
    faces = read_image(FACES_FILE).reshape(-1, SIDE, SIDE, 3)

    def embed(change: Degradation) -> list[Floats]:
        changed = (Face(Frame.of(change(face, EYES)), EYES, landmarks=_LANDMARKS) for face in faces)
        return [pipeline.backend.embed(face) for face in changed]

    changes = [_unchanged, *_HARMLESS, *(change for _, _, change in _CONDITIONS)]
    outputs = np.array(on_all_cores(embed, changes, "Embedding poor faces"))
    require_numbers(float(outputs.sum()), "the model")
    return outputs


def _shifts(plain: Floats, harmless: Floats, poor: Floats) -> Floats:
    """The way in which each condition moves an embedding, at unit length."""
    # Every condition leads away from the cohort's own studio, and so does any other camera.
    ignored = unit(np.vstack([plain.mean(axis=1), (harmless - plain).mean(axis=1)])).T
    shifts = (poor - plain).mean(axis=1)
    return unit(shifts - shifts @ ignored @ np.linalg.pinv(ignored))


def _around(along: Array, least_spreads: Array) -> tuple[Array, Array]:
    """The centres and spreads of a site's faces. A few people understate the spread of others."""
    centres, spreads = along.mean(axis=0), np.maximum(along.std(axis=0), least_spreads)
    leans = ((along - centres) / spreads).max(axis=1)
    return centres, spreads * max(1.0, np.quantile(leans, 0.99) / _USUAL_LEAN)


def _rounded(values: Array) -> Any:
    return np.round(np.asarray(values, float), 3).tolist()
