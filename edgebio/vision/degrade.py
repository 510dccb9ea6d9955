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
CAP = ((-1.3, -0.3), (1.3, -0.3), (1.1, -1.8), (-1.1, -1.8))
SCARF = ((-1.3, 0.45), (1.3, 0.45), (1.3, 2.4), (-1.3, 2.4))
DARK_GLASSES = (
    *((-1, -0.25), (1, -0.25), (0.92, 0.2), (0.7, 0.36), (0.3, 0.34), (0.08, -0.05)),
    *((-0.08, -0.05), (-0.3, 0.34), (-0.7, 0.36), (-0.92, 0.2)),
)
_NOSE = (0, 0.5)


def places(eyes: Eyes, points: Outline) -> Array:
    """In pixels."""
    return np.reshape(eyes, (2, 2)).mean(axis=0) + eyes.distance * np.array(points)


def coordinates(image: Array, eyes: Eyes) -> tuple[Array, Array]:
    """Of each pixel: the inverse of `places`."""
    [(x, y)], (rows, columns) = places(eyes, [(0, 0)]), np.indices(image.shape[:2])
    return (columns - x) / eyes.distance, (rows - y) / eyes.distance


def remap(image: Array, eyes: Eyes, x: Array, y: Array) -> Array:
    """Each pixel is read from these coordinates."""
    source = places(eyes, [(0, 0)]) + eyes.distance * np.dstack([x, y])
    across, down = source.astype(np.float32).transpose(2, 0, 1)
    return cv2.remap(image, across, down, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def to_levels(values: Array) -> Array:
    return np.rint(values).clip(0, 255).astype(np.uint8)


def turn(image: Array, eyes: Eyes, degrees: float) -> Array:
    """Anticlockwise, about the nose."""
    [nose] = places(eyes, [_NOSE]).tolist()
    return _warp(image, cv2.getRotationMatrix2D(nose, degrees, 1))


def stretch(image: Array, eyes: Eyes, across: float, down: float) -> Array:
    [(x, y)] = places(eyes, [_NOSE])
    return _warp(image, np.array([[across, 0, x * (1 - across)], [0, down, y * (1 - down)]]))


def bulge(image: Array, eyes: Eyes, strength: float) -> Array:
    """As a wide lens does from close by."""
    x, y = coordinates(image, eyes)
    zoom = 1 + strength * (np.hypot(x, y - _NOSE[1]) - 7 / 6)
    return remap(image, eyes, x * zoom, _NOSE[1] + (y - _NOSE[1]) * zoom)


def cover(image: Array, eyes: Eyes, outline: Outline, colour: tuple[int, int, int]) -> Array:
    return cv2.fillPoly(image.copy(), [places(eyes, outline).round().astype(np.int32)], colour)


def add_spectacles(image: Array, eyes: Eyes) -> Array:
    """Dark rims around clear lenses."""
    rims = [places(eyes, DARK_GLASSES).round().astype(np.int32)]
    thickness = max(1, round(eyes.distance / 24))
    return cv2.polylines(image.copy(), rims, True, (40, 40, 50), thickness, cv2.LINE_AA)


def wrap(image: Array, eyes: Eyes, outline: Outline) -> Array:
    """Cover with wool, whose texture and shading no measure of flatness sees."""
    x, y = coordinates(image, eyes)
    knit = (1 + 0.25 * np.sin(22 * x) * np.sin(17 * y)) * (1 - 0.2 * x * x)
    covered = cover(np.zeros_like(image), eyes, outline, (1, 1, 1))
    return to_levels(np.where(covered, knit[..., None] * (90, 70, 110), image))


def expose(image: Array, eyes: Eyes, gain: float, noise: float = 0) -> Array:
    """`noise` is the sensor's deviation, in levels. It differs from picture to picture."""
    random = np.random.default_rng(int(image.sum()))
    return to_levels(image * float(gain) + noise * random.standard_normal(image.shape, np.float32))


def light_one_side(image: Array, eyes: Eyes) -> Array:
    ends = places(eyes, [(-0.3, 0), (0.3, 0)])[:, 0]
    return to_levels(image * np.interp(np.arange(image.shape[1]), ends, (0.08, 1.3))[:, None])


def flare(image: Array, eyes: Eyes, side: float) -> Array:
    """The sun in the lens, so far to the right of the nose."""
    x, y = coordinates(image, eyes)
    return to_levels(0.6 * image + 230 * np.exp(-((x - side) ** 2 + (y + 0.3) ** 2))[..., None])


def mist(image: Array, eyes: Eyes) -> Array:
    return to_levels(0.15 * image + 0.15 * defocus(image, eyes, 0.2) + 140)


def posterise(image: Array, eyes: Eyes, levels: int) -> Array:
    return to_levels(image // (256 / levels) * 255 / (levels - 1))


def negate(image: Array, eyes: Eyes) -> Array:
    return 255 - image


def defocus(image: Array, eyes: Eyes, sigma: float) -> Array:
    return cv2.GaussianBlur(image, (0, 0), sigma * eyes.distance)


def smear(image: Array, eyes: Eyes, length: float) -> Array:
    """As motion from side to side does."""
    return cv2.blur(image, (round(length * eyes.distance), 1))


def shake(image: Array, eyes: Eyes, length: float) -> Array:
    """Smear along a diagonal."""
    side = round(length * eyes.distance)
    return cv2.filter2D(image, -1, np.eye(side) / side)


def double(image: Array, eyes: Eyes, apart: float) -> Array:
    """As double glazing does, or interlacing."""
    return to_levels(0.5 * image + 0.5 * np.roll(image, round(apart * eyes.distance), axis=1))


def sharpen(image: Array, eyes: Eyes, amount: float) -> Array:
    return to_levels((1.0 + amount) * image - float(amount) * defocus(image, eyes, 0.06))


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
