"""Vary a cached crop as alignment, pose, focus and light vary at a door."""

from typing import Literal, get_args

import cv2
import numpy as np
from numpy.random import Generator

from edgebio.arrays import Array, Floats
from edgebio.training.cache import margins
from edgebio.training.recipe import Augment
from edgebio.vision.face_input import FaceInput

Damage = Literal["blurred", "dark", "covered"]
DAMAGES: tuple[Damage, ...] = get_args(Damage)


def centre(cached: Array, settings: FaceInput) -> Floats:
    """One face's crops as the door would cut them."""
    rows, columns = margins(settings)
    return cached[:, rows:-rows, columns:-columns].astype(np.float32)


def vary(cached: Array, settings: FaceInput, amount: Augment, random: Generator) -> Floats:
    """One face's crops, with the same change of pose in every region."""
    left, right = random.normal(0, amount.shift, (2, 2))
    (stretch, roll), (shear, squeeze) = right - left, random.normal(0, amount.turn, 2)
    side = random.choice([-1, 1]) if amount.mirror else 1
    # In eye distances from the midpoint of the eyes. Turning the head leaves the eye line alone.
    pose = np.array(
        [[side * (1 + stretch), shear / 2 - roll], [side * roll, 1 + stretch + squeeze]]
    )
    size = np.array([settings.width, settings.height])
    blur, gamma = amount.blur * random.random() ** 2, np.exp(random.normal(0, amount.light))
    noise = np.float32(255 * amount.noise * random.random())
    crops = []
    for wide, region in zip(cached, settings.regions, strict=True):
        pitch, middle = (
            np.array([region.width, region.height]) / size,
            np.array([0, region.below_eyes]),
        )
        linear = pose * pitch / pitch[:, None]
        shift = (pose @ middle - middle + (left + right) / 2) / pitch
        offset = shift + (np.array(wide.shape[::-1]) - 1) / 2 - linear @ (size - 1) / 2
        crop = cv2.warpAffine(
            wide.astype(np.float32) / 255,
            np.column_stack([linear, offset]),
            (settings.width, settings.height),
            flags=cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP,
            borderMode=cv2.BORDER_REPLICATE,
        )
        crop = cv2.GaussianBlur(crop, (0, 0), blur / pitch[0] + 0.1, sigmaY=blur / pitch[1] + 0.1)
        shade = np.exp(random.normal(0, amount.light, (2, 3))).astype(np.float32)
        crop = crop ** np.float32(gamma) * cv2.resize(255 * shade, crop.shape[::-1])
        crops.append(crop + noise * random.standard_normal(crop.shape, np.float32))
    return np.stack(crops)


def jitter(crop: Floats, eye_distance: float, amount: Augment, random: Generator) -> Floats:
    """A channels x height x width crop with no margin, a little moved and otherwise lit."""
    (shift_x, shift_y), (stretch, roll) = random.normal(0, amount.shift, (2, 2))
    size = crop.shape[:0:-1]
    pose = cv2.getRotationMatrix2D((size[0] / 2, size[1] / 2), np.degrees(roll), 1 + stretch)
    pose[:, 2] += eye_distance * np.array([shift_x, shift_y])
    moved = [cv2.warpAffine(plane, pose, size, borderMode=cv2.BORDER_REPLICATE) for plane in crop]
    gamma = np.exp(random.normal(0, amount.light))
    return (255 * (np.stack(moved).clip(0) / 255) ** gamma).astype(np.float32)


def damage(region: Floats, kind: Damage, eye_distance: float, random: Generator) -> Floats:
    """Spoil a crop (0..255; height x width, then any channels) as a bad video frame is spoilt."""
    if kind == "blurred":
        spoilt = cv2.GaussianBlur(region, (0, 0), eye_distance * random.uniform(0.08, 0.2))
        spoilt = spoilt.reshape(region.shape)
    elif kind == "dark":
        spoilt = region * random.uniform(0.03, 0.1)
    else:
        spoilt, width = region.copy(), round(region.shape[1] * random.uniform(0.5, 1))
        start = random.integers(region.shape[1] - width + 1)
        spoilt[:, start : start + width] = random.uniform(0, 255)
    return (spoilt + random.normal(0, 3, region.shape)).clip(0, 255).astype(np.float32)


def faceless(shape: tuple[int, ...], random: Generator) -> Floats:
    """What a covered or blinded camera shows: a plain field, blotches or noise."""
    grain = random.uniform(0, 255, random.integers(1, 5, 2) ** 2).astype(np.float32)
    field = cv2.resize(grain, shape[::-1], interpolation=cv2.INTER_CUBIC)
    return (field + random.normal(0, random.choice([0, 3, 60]), shape)).astype(np.float32)
