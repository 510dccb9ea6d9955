"""The stock route's preprocessing."""

from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx

from edgebio.arrays import Array, Floats
from edgebio.export.published import PUBLISHED
from edgebio.graph.foreign.onnx_file import read_onnx
from edgebio.vision.alignment import region_grid
from edgebio.vision.enhance import normalise
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Eyes


def opencv_crops(image: Array, eyes: Eyes, settings: FaceInput) -> Floats:
    """A batch of one, by OpenCV at its fastest: one uint8 warp a crop, with no anti-aliasing."""
    crops = []
    for region in settings.regions:
        grid = region_grid(eyes, region, settings.height, settings.width)
        matrix = np.array([grid[2:4], grid[4:6], grid[0:2]]).T
        flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
        warped = cv2.warpAffine(image, matrix, (settings.width, settings.height), flags=flags)
        crops.append(cv2.cvtColor(warped, cv2.COLOR_BGR2GRAY))
    return normalise(np.array(crops, np.float32), settings)[None]


def opencv_sface() -> cv2.FaceRecognizerSF:
    """OpenCV 5 refuses the maker's stale inputs, so it gets the file without them, in FP32."""
    with TemporaryDirectory() as folder:
        onnx.save(read_onnx(PUBLISHED["sface"].file.path(), {}), f"{folder}/sface.onnx")
        return cv2.FaceRecognizerSF.create(f"{folder}/sface.onnx", "")
