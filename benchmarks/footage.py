"""The video that the benchmarks run on."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import MissingError
from edgebio.vision.synthetic import render


def frames_of(path: Path) -> Iterator[Array]:
    """Through OpenCV, so that `gpu.sh` runs on an image that has no PyAV."""
    if not (video := cv2.VideoCapture(str(path))).isOpened():
        raise MissingError(f"{path} is missing, or this OpenCV cannot read it")
    while (frame := video.read()[1]) is not None:
        yield frame


def clip(name: str, rows: int = 720) -> list[Array]:
    """A GRID speaker enlarged to so many rows at 16:9, or else a synthetic face that drifts."""
    columns = rows * 16 // 9
    if not (real := os.environ.get("EDGEBIO_TEST_DATA")):
        return [np.roll(render(0, 0, columns, rows)[0], shift, axis=1) for shift in range(75)]
    wide = rows * 5 // 4
    sides = 0, 0, (columns - wide) // 2, (columns - wide + 1) // 2
    return [
        cv2.copyMakeBorder(cv2.resize(frame, (wide, rows)), *sides, cv2.BORDER_REPLICATE)
        for frame in frames_of(Path(real, "grid-video", name))
    ]
