"""Faces and rough eye points from YuNet, run on a reduced frame."""

import os
import threading
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np

from edgebio.arrays import Array, require_numbers
from edgebio.download import PublishedFile
from edgebio.errors import MissingError
from edgebio.vision.crop import shrink
from edgebio.vision.frame import Eyes, Part

SIDE = 320
"""The detector sees every frame inside one square, because engines have static shapes."""

MIN_SCORE = 0.7
VOTING_SCORE = 0.5
SAME_FACE, FULL_VOTE = 0.3, 0.5
"""Overlaps with a face's best box: above which an anchor shows that face, and votes in full."""

STRIDES = (8, 16, 32)
OUTPUTS = [f"{head}_{stride}" for head in ("cls", "obj", "bbox", "kps") for stride in STRIDES]
YUNET = PublishedFile(
    "https://github.com/opencv/opencv_zoo/raw/966be4cb6eefc2a4f586ed0581bf4bbaa2533070/models/"
    "face_detection_yunet/face_detection_yunet_2023mar.onnx",
    "8f2383e4dd3cfbb4553ea8718107fc0423210dc964f9f4280604804ed2552fa4",
)

Detector = Callable[[Array], Mapping[str, Array]]
"""YuNet: from 1 x 3 x SIDE x SIDE float32 BGR in 0..255 to `OUTPUTS` by name."""


class Detection(NamedTuple):
    """A face in the image's pixels; see `Face`."""

    box: Array
    score: float
    landmarks: Array
    zoom: float
    """The detector's pixels for each of the image's."""

    @property
    def eyes(self) -> Eyes:
        return Eyes(*self.landmarks[:2].ravel().tolist())

    @classmethod
    def of(cls, found: Array, part: Part) -> "Detection":
        """From a row of `decode`, for this part of a frame."""
        height, width = (side.stop - side.start for side in part)
        rows, columns = shrunk_size(height, width)
        scale, corner = np.array([columns / width, rows / height]), (part[1].start, part[0].start)
        pairs = found[1:15].reshape(7, 2) / scale
        box = np.concatenate([pairs[0] + corner, pairs[1]])
        return cls(box, float(found[0]), pairs[2:] + (0.5 / scale - 0.5 + corner), columns / width)


def decode(outputs: Mapping[str, Array]) -> list[Array]:
    """Each face's score, box and five landmarks, in the detector's pixels. The best is first."""
    found = []
    for stride in STRIDES:
        squared = (outputs[f"cls_{stride}"] * outputs[f"obj_{stride}"]).ravel()
        anchors = np.flatnonzero(squared > VOTING_SCORE**2)
        cells = np.stack(np.divmod(anchors, SIDE // stride)[::-1], axis=1)
        boxes = outputs[f"bbox_{stride}"].reshape(-1, 4)[anchors]
        sizes = np.exp(boxes[:, 2:])
        points = outputs[f"kps_{stride}"].reshape(-1, 10)[anchors] + np.tile(cells, 5)
        places = np.hstack([cells + boxes[:, :2] - sizes / 2, sizes, points]) * stride
        require_numbers(squared.sum() + places.sum(), "the face detector")
        found.append(np.column_stack([np.sqrt(squared[anchors]), places]))
    scores, places = np.hsplit(np.concatenate(found), [1])
    faces = []
    for best in cv2.dnn.NMSBoxes(
        places[:, :4].tolist(), scores[:, 0].tolist(), MIN_SCORE, SAME_FACE
    ):
        # Neighbouring anchors score almost alike, so rounding decides which is the best. Their
        # weighted mean does not jump when it does.
        overlap = _overlap(places[:, :4], places[best, :4]).clip(SAME_FACE, FULL_VOTE) - SAME_FACE
        weights = (scores[:, 0] - VOTING_SCORE) ** 2 * overlap
        faces.append(np.append(scores[best], weights @ places / weights.sum()))
    return faces


def _overlap(boxes: Array, box: Array) -> Array:
    """Intersection over union."""
    ends = np.minimum(boxes[:, :2] + boxes[:, 2:], box[:2] + box[2:])
    shared = (ends - np.maximum(boxes[:, :2], box[:2])).clip(0).prod(axis=1)
    return shared / (boxes[:, 2:].prod(axis=1) + box[2:].prod() - shared)


def shrunk_size(height: int, width: int) -> tuple[int, int]:
    """The rows and columns that an image of this size takes in YuNet's input."""
    scale = min(1.0, SIDE / max(height, width))
    return max(1, round(height * scale)), max(1, round(width * scale))


def detector_input(image: Array) -> Array:
    """A grey, BGR or BGRx image, shrunk into the top left of YuNet's input."""
    rows, columns = shrunk_size(*image.shape[:2])
    small = shrink(image, rows, columns)
    blob = np.zeros((1, 3, SIDE, SIDE), np.float32)
    blob[0, :, :rows, :columns] = small if small.ndim == 2 else small.transpose(2, 0, 1)[:3]
    return blob


def detector_file() -> Path:
    """The file that `EDGEBIO_DETECTOR` names, or else the published YuNet."""
    if not (named := os.environ.get("EDGEBIO_DETECTOR")):
        return YUNET.path()
    if not Path(named).is_file():
        raise MissingError(f"EDGEBIO_DETECTOR names {named}, which is not a file. {YUNET.advice}")
    return Path(named)


def opencv_network() -> Detector:
    """YuNet in OpenCV, for where no bundle holds it. Each thread loads it on first use."""
    local = threading.local()

    def run(blob: Array) -> dict[str, Array]:
        if not hasattr(local, "network"):
            file = detector_file()
            try:
                local.network = cv2.dnn.readNetFromONNX(np.fromfile(file, np.uint8))
            except cv2.error:
                raise MissingError(
                    f"{file} is not the YuNet face detector. {YUNET.advice}"
                ) from None
        local.network.setInput(blob)
        return dict(zip(OUTPUTS, local.network.forward(OUTPUTS), strict=True))

    return run
