"""Poor conditions for `benchmarks.quality`, each applied to a picture of a real person."""

from functools import partial

import cv2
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


def _lit_from_below(image: Array, eyes: Eyes) -> Array:
    _, y = coordinates(image, eyes)
    return to_levels(image * np.interp(y, (-0.8, 1.5), (0.1, 1.9))[..., None])


def _harsh_contrast(image: Array, eyes: Eyes) -> Array:
    return to_levels(255 / (1 + np.exp((100.0 - image) / 14)))


def _solarised(image: Array, eyes: Eyes) -> Array:
    return to_levels(np.where(image > 150, 300.0 - image, image))


def _swapped_colours(image: Array, eyes: Eyes) -> Array:
    return image[..., ::-1].copy()


def _dithered(image: Array, eyes: Eyes) -> Array:
    return to_levels(
        255 * (image > np.random.default_rng(0).uniform(0, 255, (*image.shape[:2], 1)))
    )


def _interlaced(image: Array, eyes: Eyes) -> Array:
    combed = image.copy()
    combed[::2] = np.roll(image[::2], round(0.12 * eyes.distance), axis=1)
    return combed


def _bobbing(image: Array, eyes: Eyes) -> Array:
    return cv2.blur(image, (1, round(0.2 * eyes.distance)))


def _rolling_shutter(image: Array, eyes: Eyes) -> Array:
    x, y = coordinates(image, eyes)
    return remap(image, eyes, x + 0.25 * y, y)


def _smudge(image: Array, eyes: Eyes) -> Array:
    x, y = coordinates(image, eyes)
    grease = np.exp(-2 * (x * x + (y - 0.6) ** 2))[..., None]
    return to_levels(image * (1 - grease) + grease * degrade.defocus(image, eyes, 0.25))


def _rain(image: Array, eyes: Eyes) -> Array:
    drops = np.random.default_rng(int(image.sum())).random(image.shape[:2]) < 0.01
    return to_levels(0.8 * image + 2000 * cv2.blur(drops.astype(np.float32), (1, 15))[..., None])


def _chin_out_of_view(image: Array, eyes: Eyes) -> Array:
    return image[: round(eyes.left_y + 0.8 * eyes.distance)]


def _edges(image: Array, eyes: Eyes) -> Array:
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    return cv2.divide(grey, degrade.defocus(grey, eyes, 0.15), scale=230)


UNSEEN: dict[str, Degradation] = {
    "lit from below": _lit_from_below,
    "harsh contrast": _harsh_contrast,
    "solarised": _solarised,
    "red and blue swapped": _swapped_colours,
    "dithered": _dithered,
    "interlaced": _interlaced,
    "smeared up and down": _bobbing,
    "rolling shutter": _rolling_shutter,
    "smudged lens": _smudge,
    "rain": _rain,
    "chin out of view": _chin_out_of_view,
    "like a pencil sketch": _edges,
}
"""Written after the rules, none of which was chosen for these. Move one to `SEEN` if that ends."""
