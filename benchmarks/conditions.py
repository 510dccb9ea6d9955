"""Poor conditions for `benchmarks.quality`, each applied to a picture of a real person."""

from functools import partial

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.vision import degrade
from edgebio.vision.degrade import Degradation, places, to_levels
from edgebio.vision.frame import Eyes

_mask = partial(degrade.cover, outline=degrade.MASK, colour=(225, 200, 150))
_glasses = partial(degrade.cover, outline=degrade.DARK_GLASSES, colour=(18, 18, 18))

SEEN: dict[str, Degradation] = {
    "clean": partial(degrade.expose, gain=1),
    **{f"turned {d} degrees": partial(degrade.turn, degrees=d) for d in (20, 35, 90, 180)},
    "burnt out": partial(degrade.expose, gain=3),
    "dim and noisy": partial(degrade.expose, gain=0.15, noise=4),
    "lit from one side": degrade.light_one_side,
    "posterised": partial(degrade.posterise, levels=4),
    "pixelated": partial(degrade.pixelate, eye_distance=9),
    "smeared sideways": partial(degrade.smear, length=0.35),
    "narrowed": partial(degrade.stretch, across=0.6, down=1),
    "negative": degrade.negate,
    "mask": _mask,
    "mask and dark glasses": degrade.in_turn(_mask, _glasses),
    "hat": partial(degrade.cover, outline=degrade.HAT, colour=(70, 40, 30)),
}
"""The limits were chosen with these in view."""


def _coordinates(image: Array, eyes: Eyes) -> tuple[Array, Array]:
    """Of each pixel, in eye distances from the midpoint of the eyes."""
    [(x, y)], (rows, columns) = places(eyes, [(0, 0)]), np.indices(image.shape[:2])
    return (columns - x) / eyes.distance, (rows - y) / eyes.distance


def _fog(image: Array, eyes: Eyes) -> Array:
    return to_levels(0.15 * image + 0.15 * degrade.defocus(image, eyes, 0.2) + 140)


def _red_light(image: Array, eyes: Eyes) -> Array:
    return to_levels(image * np.array([0.05, 0.1, 1.3]))


def _flare(image: Array, eyes: Eyes) -> Array:
    x, y = _coordinates(image, eyes)
    return to_levels(0.6 * image + 230 * np.exp(-((x - 0.6) ** 2 + (y + 0.3) ** 2))[..., None])


def _blinds(image: Array, eyes: Eyes) -> Array:
    _, y = _coordinates(image, eyes)
    return to_levels(image * (0.65 + 0.35 * np.tanh(3 * np.sin(12 * y)))[..., None])


def _wet_lens(image: Array, eyes: Eyes) -> Array:
    x, y = _coordinates(image, eyes)
    return _remap(image, eyes, x + 0.07 * np.sin(9 * y + 4 * x), y + 0.07 * np.sin(8 * x))


def _fisheye(image: Array, eyes: Eyes) -> Array:
    x, y = _coordinates(image, eyes)
    zoom = 0.65 + 0.3 * np.hypot(x, y - 0.5)
    return _remap(image, eyes, x * zoom, 0.5 + (y - 0.5) * zoom)


def _remap(image: Array, eyes: Eyes, x: Array, y: Array) -> Array:
    source = places(eyes, [(0, 0)]) + eyes.distance * np.dstack([x, y])
    across, down = source.astype(np.float32).transpose(2, 0, 1)
    return cv2.remap(image, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _shaken(image: Array, eyes: Eyes) -> Array:
    length = round(0.2 * eyes.distance)
    return cv2.filter2D(image, -1, np.eye(length) / length)


def _ghost(image: Array, eyes: Eyes) -> Array:
    return to_levels(0.5 * image + 0.5 * np.roll(image, round(0.2 * eyes.distance), axis=1))


def _over_sharpened(image: Array, eyes: Eyes) -> Array:
    return to_levels(6.0 * image - 5.0 * degrade.defocus(image, eyes, 0.06))


def _dead_pixels(image: Array, eyes: Eyes) -> Array:
    chance = np.random.default_rng(0).random(image.shape[:2])[..., None]
    return to_levels(np.where(chance < 0.06, 0, np.where(chance > 0.94, 255, image)))


def _wire_mesh(image: Array, eyes: Eyes) -> Array:
    x, y = _coordinates(image, eyes)
    wire = ((x + y) % 0.5 < 0.06) | ((x - y) % 0.5 < 0.06)
    return to_levels(np.where(wire[..., None], 70, image))


def _wool(image: Array, eyes: Eyes, outline: degrade.Outline) -> Array:
    """A cover with texture and shading, which no measure of flatness sees."""
    x, y = _coordinates(image, eyes)
    knit = (1 + 0.25 * np.sin(22 * x) * np.sin(17 * y)) * (1 - 0.2 * x * x)
    covered = degrade.cover(np.zeros_like(image), eyes, outline, (1, 1, 1))
    return to_levels(np.where(covered, knit[..., None] * (90, 70, 110), image))


_cap = partial(_wool, outline=((-1.3, -0.3), (1.3, -0.3), (1.1, -1.8), (-1.1, -1.8)))
_scarf = partial(_wool, outline=((-1.3, 0.45), (1.3, 0.45), (1.3, 2.4), (-1.3, 2.4)))

UNSEEN: dict[str, Degradation] = {
    "fog": _fog,
    "red light": _red_light,
    "lens flare": _flare,
    "shadows of blinds": _blinds,
    "wet lens": _wet_lens,
    "fisheye": _fisheye,
    "shaken": _shaken,
    "double image": _ghost,
    "over-sharpened": _over_sharpened,
    "dead pixels": _dead_pixels,
    "wire mesh": _wire_mesh,
    "eye patch": partial(_wool, outline=((0.1, -0.35), (1, -0.35), (0.9, 0.4), (0.2, 0.4))),
    "woollen cap": _cap,
    "woollen cap and scarf": degrade.in_turn(_cap, _scarf),
}
"""Written after the limits and the cohort were fixed. Move one to `SEEN` if it changes a rule."""
