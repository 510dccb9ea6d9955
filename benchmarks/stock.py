"""The stock route in OpenCV: finding the face, preprocessing, and the published networks."""

from collections.abc import Callable
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx

from edgebio.arrays import Array, Floats
from edgebio.bundle.folder import Bundle
from edgebio.export.published import PUBLISHED
from edgebio.graph.foreign.onnx_file import read_onnx
from edgebio.vision.alignment import region_grid
from edgebio.vision.detect import MIN_SCORE, detector_file, shrunk_size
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


def opencv_finder(frame: Array) -> Callable[[Array], Array]:
    """OpenCV's YuNet on frames of this size, shrunk to 320. It gives the first face's row."""
    small = shrunk_size(*frame.shape[:2])[::-1]
    detector = cv2.FaceDetectorYN.create(str(detector_file()), "", small, MIN_SCORE)

    def find(image: Array) -> Array:
        faces = detector.detect(cv2.resize(image, small, interpolation=cv2.INTER_AREA))[1]
        return faces[0] * image.shape[1] / small[0]

    return find


def opencv_liveness(bundle: Bundle) -> Callable[[Array, Array], list[Array]]:
    """A bundle's liveness networks in OpenCV, each on its multiple of a face's box."""
    networks = [
        (
            cv2.dnn.readNetFromONNX(str(bundle.path(bundle.graph(name, "fp32").file))),
            bundle.face_input_of(name),
        )
        for name in bundle.networks_for("liveness")
    ]

    def scores(image: Array, face: Array) -> list[Array]:
        found = []
        for network, how in networks:
            centre, reach = face[:2] + face[2:4] / 2, face[2:4] * how.box_scale / 2
            (left, top), (right, bottom) = np.array([centre - reach, centre + reach], int).clip(0)
            crop = cv2.resize(image[top:bottom, left:right], (how.width, how.height))
            network.setInput(cv2.dnn.blobFromImage(crop))
            found.append(network.forward())
        return found

    return scores


def opencv_sface() -> cv2.FaceRecognizerSF:
    """OpenCV 5 refuses the maker's stale inputs, so it gets the file without them, in FP32."""
    with TemporaryDirectory() as folder:
        onnx.save(read_onnx(PUBLISHED["sface"].file.path(), {}), f"{folder}/sface.onnx")
        return cv2.FaceRecognizerSF.create(f"{folder}/sface.onnx", "")
