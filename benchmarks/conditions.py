"""Poor conditions for `benchmarks.quality`, each applied to a picture of a real person."""

from functools import partial

import numpy as np

from edgebio.arrays import Array
from edgebio.vision import degrade
from edgebio.vision.degrade import Degradation, coordinates, remap, to_levels
from edgebio.vision.frame import Eyes

_mask = partial(degrade.cover, outline=degrade.MASK, colour=(225, 200, 150))
_glasses = partial(degrade.cover, outline=degrade.DARK_GLASSES, colour=(18, 18, 18))

_cap = partial(degrade.wrap, outline=degrade.CAP)


def _red_light(image: Array, eyes: Eyes) -> Array:
    return to_levels(image * np.array([0.05, 0.1, 1.3]))


def _blinds(image: Array, eyes: Eyes) -> Array:
    _, y = coordinates(image, eyes)
    return to_levels(image * (0.65 + 0.35 * np.tanh(3 * np.sin(12 * y)))[..., None])


def _rippled(image: Array, eyes: Eyes) -> Array:
    x, y = coordinates(image, eyes)
    return remap(image, eyes, x + 0.07 * np.sin(9 * y + 4 * x), y + 0.07 * np.sin(8 * x))


def _dead_pixels(image: Array, eyes: Eyes) -> Array:
    chance = np.random.default_rng(0).random(image.shape[:2])[..., None]
    return to_levels(np.where(chance < 0.06, 0, np.where(chance > 0.94, 255, image)))


def _wire_mesh(image: Array, eyes: Eyes) -> Array:
    x, y = coordinates(image, eyes)
    wire = ((x + y) % 0.5 < 0.06) | ((x - y) % 0.5 < 0.06)
    return to_levels(np.where(wire[..., None], 70, image))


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
    "woollen cap": _cap,
    "woollen cap and scarf": degrade.in_turn(_cap, partial(degrade.wrap, outline=degrade.SCARF)),
    "eye patch": partial(degrade.wrap, outline=((0.1, -0.35), (1, -0.35), (0.9, 0.4), (0.2, 0.4))),
    "mist": degrade.mist,
    "red light": _red_light,
    "lens flare": partial(degrade.flare, side=0.6),
    "shadows of blinds": _blinds,
    "wire mesh": _wire_mesh,
    "dead pixels": _dead_pixels,
    "over-sharpened": partial(degrade.sharpen, amount=5),
    "shaken": partial(degrade.shake, length=0.2),
    "double image": partial(degrade.double, apart=0.2),
    "fisheye": partial(degrade.bulge, strength=0.3),
    "rippled": _rippled,
}
"""The cohort and the limits were chosen with these in view."""


UNSEEN: dict[str, Degradation] = {}
