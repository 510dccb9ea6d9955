"""Synthetic people: for the demo, the reference inputs and benchmarks. None of them is real."""

from functools import lru_cache
from pathlib import Path

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.vision.frame import Eyes

_SIDE = 256
_TINT = (0.85, 0.95, 1.05)
"""Every pixel is a grey times these, which is how `is_synthetic` knows a picture again."""

_EYES = np.array([[92.0, 140.0], [164.0, 140.0]])
"""Where the pupils are on the square that each face is first drawn on."""


def render(person: int, variation: int, width: int = 192, height: int = 192) -> tuple[Array, Eyes]:
    """A BGR picture of `person`, in the pose and light that `variation` seeds."""
    random = np.random.default_rng([person, variation, 1])
    scale = min(width, height) / _SIDE * random.uniform(0.9, 1.1)
    centre = _EYES.mean(axis=0)
    pose = cv2.getRotationMatrix2D(tuple(centre), random.uniform(-8, 8), scale)
    pose[:, 2] += np.array([0.5, 0.55]) * (width, height) + random.normal(0, 4 * scale, 2) - centre
    slope = np.linspace(-1, 1, _SIDE, dtype=np.float32)
    across, down = random.uniform(-0.25, 0.25, 2).astype(np.float32)
    lit = _face(person) * (
        np.float32(random.uniform(0.7, 1)) + across * slope + down * slope[:, None]
    )
    grey: Array = cv2.warpAffine(lit, pose, (width, height), borderValue=(60,))
    grey += 2 * random.standard_normal(grey.shape, np.float32)
    image = cv2.merge([cv2.convertScaleAbs(grey.clip(0), alpha=tint) for tint in _TINT])
    # Nobody marks a pupil exactly, and a model that expects it is useless.
    points = _EYES @ pose[:, :2].T + pose[:, 2] + random.normal(0, 0.7 * scale, (2, 2))
    return image, Eyes(*points.ravel().round(2).tolist())


def is_synthetic(image: Array) -> bool:
    """Whether `render` drew this picture, or what it is a thumbnail of.

    No photograph keeps one tint to within those two roundings.
    """
    if image.ndim == 2:
        return False
    step = max(1, min(image.shape[:2]) // 24)
    greys = image[::step, ::step, :3].reshape(-1, 3) / np.array(_TINT)
    # In the dark any tint is within rounding of ours, and at white it is clipped.
    telling = greys[(greys[:, 1] > 20) & (greys[:, 1] < 235)]
    return bool(len(telling) and np.abs(np.diff(telling)).max() < 2.25)


def write_people(folder: Path, people: int, samples: int, seed: int, frames: int = 0) -> None:
    """Write a `DATA` folder with its `eyes.csv`. Folders of different seeds share nobody."""
    rows = ["path," + ",".join(Eyes._fields)]
    names = [f"{i + 1}.png" for i in range(samples)] + [f"clip/{i + 1}.png" for i in range(frames)]
    for person in range(people):
        for variation, name in enumerate(names):
            image, eyes = render(((seed + 1) << 24) + person, variation)
            file = f"person-{person + 1:02}/{name}"
            (folder / file).parent.mkdir(parents=True, exist_ok=True)
            (folder / file).write_bytes(cv2.imencode(".png", image)[1].tobytes())
            rows.append(",".join([file, *map(str, eyes)]))
    (folder / "eyes.csv").write_text("\n".join(rows) + "\n")


@lru_cache(maxsize=8)
def _face(person: int) -> Array:
    random = np.random.default_rng([person, 0])
    skin = int(random.uniform(120, 210))
    canvas = np.full((_SIDE, _SIDE), 60, np.uint8)
    _blob(canvas, (128, 135), (random.uniform(84, 98), 118), skin)
    for _ in range(7):
        start = random.uniform((70, 50), (186, 115))
        turns = random.uniform(0, 2 * np.pi) + random.normal(0, 0.5, 9).cumsum()
        vein = start + 6 * np.stack([np.cos(turns), np.sin(turns)], axis=1).cumsum(axis=0)
        _stroke(canvas, vein, skin * 0.78, random.integers(2, 5))
    eye, iris = random.uniform((13, 6), (19, 10)), random.uniform(30, 110)
    brow = np.stack(
        [np.linspace(-20, 24, 4) + random.normal(0, 3, 4), random.uniform(-30, -16, 4)], 1
    )
    thickness, crease = random.integers(3, 9), random.uniform(10, 18)
    for pupil, side in zip(_EYES, (-1, 1), strict=True):
        _stroke(
            canvas, pupil + brow * (side, 1) + random.normal(0, 1, (4, 2)), skin * 0.35, thickness
        )
        _stroke(
            canvas,
            pupil + np.array([[-14, crease - 4], [0, crease], [14, crease - 4]]),
            skin * 0.8,
            2,
        )
        for size, level in ((eye + 2, skin * 0.4), (eye, 225), ((6, 6), iris), ((3, 3), 15)):
            _blob(canvas, pupil, size, level)
    for _ in range(8):
        _blob(canvas, random.uniform((60, 60), (196, 175)), (2, 2), skin * 0.6)
    _stroke(canvas, np.array([[118, 186], [128, 191], [138, 186]]), skin * 0.6, 3)
    _stroke(canvas, np.array([[104, 212], [128, 218], [152, 212]]), skin * 0.5, 5)
    mottle: Array = random.normal(1, 0.05, (20, 20)).astype(np.float32)
    mottle = cv2.resize(mottle, (_SIDE, _SIDE), interpolation=cv2.INTER_CUBIC)
    return cv2.GaussianBlur(canvas * mottle, (0, 0), 0.8)


def _blob(
    canvas: Array, centre: Array | tuple[int, int], size: Array | tuple[float, int], level: float
) -> None:
    box = tuple(map(float, centre)), tuple(2 * float(radius) for radius in size), 0.0
    cv2.ellipse(canvas, box, (float(level),), cv2.FILLED, cv2.LINE_AA)


def _stroke(canvas: Array, points: Array, level: float, thickness: int | np.integer) -> None:
    cv2.polylines(canvas, [points.astype(np.int32)], False, (level,), int(thickness), cv2.LINE_AA)
