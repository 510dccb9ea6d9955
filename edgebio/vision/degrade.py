"""Spoil a BGR picture of a face, as a poor camera, poor light or a cover would.

Each function takes the picture and its eye points, and returns a new picture of the same size.
Lengths are in eye distances, from the midpoint of the eyes.
"""

from collections.abc import Callable, Sequence

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.vision.frame import Eyes

Degradation = Callable[[Array, Eyes], Array]
Outline = Sequence[tuple[float, float]]

MASK = ((-1.05, 0.4), (0, 0.25), (1.05, 0.4), (0.9, 1.3), (0.4, 1.85), (-0.4, 1.85), (-0.9, 1.3))
HAT = ((-1.3, -0.2), (1.3, -0.2), (1.1, -1.8), (-1.1, -1.8))
DARK_GLASSES = (
    *((-1, -0.25), (1, -0.25), (0.92, 0.2), (0.7, 0.36), (0.3, 0.34), (0.08, -0.05)),
    *((-0.08, -0.05), (-0.3, 0.34), (-0.7, 0.36), (-0.92, 0.2)),
)
_NOSE = (0, 0.5)


def places(eyes: Eyes, points: Outline) -> Array:
    """In pixels."""
    return np.reshape(eyes, (2, 2)).mean(axis=0) + eyes.distance * np.array(points)


def to_levels(values: Array) -> Array:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def turn(image: Array, eyes: Eyes, degrees: float) -> Array:
    """Anticlockwise, about the nose."""
    [nose] = places(eyes, [_NOSE]).tolist()
    return _warp(image, cv2.getRotationMatrix2D(nose, degrees, 1))


def stretch(image: Array, eyes: Eyes, across: float, down: float) -> Array:
    [(x, y)] = places(eyes, [_NOSE])
    return _warp(image, np.array([[across, 0, x * (1 - across)], [0, down, y * (1 - down)]]))


def cover(image: Array, eyes: Eyes, outline: Outline, colour: tuple[int, int, int]) -> Array:
    return cv2.fillPoly(image.copy(), [places(eyes, outline).round().astype(np.int32)], colour)


def add_spectacles(image: Array, eyes: Eyes) -> Array:
    """Dark rims around clear lenses."""
    rims = [places(eyes, DARK_GLASSES).round().astype(np.int32)]
    thickness = max(1, round(eyes.distance / 24))
    return cv2.polylines(image.copy(), rims, True, (40, 40, 50), thickness, cv2.LINE_AA)


def expose(image: Array, eyes: Eyes, gain: float, noise: float = 0) -> Array:
    """`noise` is the sensor's deviation, in levels. It differs from picture to picture."""
    random = np.random.default_rng(int(image.sum()))
    return to_levels(image * float(gain) + noise * random.standard_normal(image.shape, np.float32))


def light_one_side(image: Array, eyes: Eyes) -> Array:
    ends = places(eyes, [(-0.3, 0), (0.3, 0)])[:, 0]
    return to_levels(image * np.interp(np.arange(image.shape[1]), ends, (0.08, 1.3))[:, None])


def posterise(image: Array, eyes: Eyes, levels: int) -> Array:
    return to_levels(image // (256 / levels) * 255 / (levels - 1))


def negate(image: Array, eyes: Eyes) -> Array:
    return 255 - image


def defocus(image: Array, eyes: Eyes, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma * eyes.distance)


def smear(image: Array, eyes: Eyes, length: float) -> Array:
    """As motion from side to side does."""
    return cv2.blur(image, (round(length * eyes.distance), 1))


def pixelate(image: Array, eyes: Eyes, eye_distance: float) -> Array:
    """Leave so many blocks between the eyes."""
    zoom = eye_distance / eyes.distance
    small = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
    return cv2.resize(small, (image.shape[1], image.shape[0]), interpolation=cv2.INTER_NEAREST)


def compress(image: Array, eyes: Eyes, quality: int) -> Array:
    encoded = cv2.imencode(".jpg", image, [cv2.IMWRITE_JPEG_QUALITY, quality])[1]
    return np.asarray(cv2.imdecode(encoded, cv2.IMREAD_COLOR))


def in_turn(*steps: Degradation) -> Degradation:
    def degrade(image: Array, eyes: Eyes) -> Array:
        for step in steps:
            image = step(image, eyes)
        return image

    return degrade


def _warp(image: Array, matrix: Array) -> Array:
    size = image.shape[1], image.shape[0]
    return cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE)
