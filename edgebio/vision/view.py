"""All that is read from a frame's pixels on the way to a usable face."""

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.vision.alignment import Grid
from edgebio.vision.detect import Detection, Detector, decode, detector_input
from edgebio.vision.frame import Eyes, Frame, Part
from edgebio.vision.quality import Look, eye_region, look_at
from edgebio.vision.refine import Peaks, PupilNetwork, find_pupils, opencv_pupils, refine

SCENE = 48
"""The side of the thumbnail of a whole frame."""


class View:
    """One frame, whose pixels must not change meanwhile.

    This class reads a host frame with NumPy and OpenCV, and is the reference for a GPU's, which
    overrides the methods that touch pixels. The rules that use the answers are the same for both.
    """

    def __init__(
        self, frame: Frame, detector: Detector | None = None, pupils: PupilNetwork = opencv_pupils
    ) -> None:
        self.frame, self._detector, self._pupils = frame, detector, pupils
        self._scene: Array | None = None
        self._look: tuple[Eyes, Look] | None = None

    @property
    def scene(self) -> Array:
        """The whole frame as `SCENE` x `SCENE` x 3 in BGR, with one tap for each pixel."""
        if self._scene is None:
            self._scene = self._read_scene()
        return self._scene

    def detect(self, part: Part | None = None) -> list[Detection]:
        """Each face in the frame, or in some of its rows and columns."""
        part = self.frame.clipped(*part) if part else self.frame.whole
        return [Detection.of(found, part) for found in self._find_faces(part)]

    def refine(self, eyes: Eyes) -> tuple[Eyes, float]:
        """See `vision.refine.refine`."""
        return refine(self.frame, eyes, self._find_pupils)

    def look(self, eyes: Eyes) -> Look:
        """The region around these eyes."""
        if not self._look or self._look[0] != eyes:
            self._look = eyes, self._look_at(eye_region(self.frame, eyes))
        return self._look[1]

    def thumbnail(self, part: Part, side: int) -> Array:
        """Some rows and columns in grey, averaged down to a `side` of at most `SCENE`."""
        pixels = self._read_part(self.frame.clipped(*part))
        small = cv2.resize(pixels, (side, side), interpolation=cv2.INTER_AREA)
        return np.atleast_3d(small)[..., :3].mean(axis=2)

    def on_host(self) -> Frame:
        """The frame with its pixels in host memory."""
        return self.frame

    def _read_scene(self) -> Array:
        frame = self.on_host()
        small = cv2.resize(frame.image, (SCENE, SCENE))
        if frame.format == "nv12":
            pairs = frame.pixels[frame.height :].reshape(frame.height // 2, -1, 2)
            # Doubled, so that each pixel has a chroma pair of its own.
            luma = cv2.resize(small, None, fx=2, fy=2, interpolation=cv2.INTER_NEAREST)
            chroma = cv2.resize(pairs, (SCENE, SCENE))
            return cv2.cvtColorTwoPlane(luma, chroma, cv2.COLOR_YUV2BGR_NV12)[::2, ::2].copy()
        return cv2.cvtColor(small, cv2.COLOR_GRAY2BGR) if small.ndim == 2 else small[..., :3]

    def _read_part(self, part: Part) -> Array:
        return self.on_host().image[part]

    def _find_faces(self, part: Part) -> list[Array]:
        assert self._detector
        return decode(self._detector(detector_input(self.on_host().image[part])))

    def _find_pupils(self, grids: list[Grid]) -> Peaks:
        return find_pupils(self.on_host(), grids, self._pupils)

    def _look_at(self, part: Part) -> Look:
        return look_at(self.on_host().image[part])
