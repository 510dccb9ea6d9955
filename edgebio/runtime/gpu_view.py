"""A frame as a GPU reads it, and the self-test that holds that to the host's reading."""

import cv2
import numpy as np
from numpy.typing import ArrayLike

from edgebio.arrays import Array
from edgebio.errors import CheckError
from edgebio.runtime.cuda import Device
from edgebio.runtime.frames import download_frame
from edgebio.runtime.view_jobs import ViewJobs
from edgebio.vision.alignment import Grid
from edgebio.vision.detect import Detector, decode, detector_input
from edgebio.vision.frame import Frame, Part
from edgebio.vision.quality import Look
from edgebio.vision.refine import Peaks
from edgebio.vision.synthetic import render
from edgebio.vision.view import View

_LEVELS = 3
"""OpenCV rounds to whole levels after each step, and not alike on every CPU."""

_BLOTCHES = np.random.default_rng(0).integers(64, 256, (48, 64, 3), np.uint8)


class GpuView(View):
    """Use it inside `with device:`. What has no job is done on the host, from a copy."""

    def __init__(
        self, frame: Frame, detector: Detector | None, device: Device, jobs: ViewJobs | None
    ) -> None:
        super().__init__(frame, detector)
        self._device, self._jobs = device, jobs
        self._host = frame if frame.on_host else None

    def on_host(self) -> Frame:
        self._host = self._host or download_frame(self._device, self.frame)
        return self._host

    def _read_scene(self) -> Array:
        # It reads so few pixels that an empty scene need never be uploaded.
        if self._jobs and not self._host:
            return self._jobs.scene(self.frame)
        return super()._read_scene()

    def _read_part(self, part: Part) -> Array:
        if self._jobs and not self._host:
            return self._jobs.thumbnail(self.frame, part)
        return super()._read_part(part)

    def _find_faces(self, part: Part) -> list[Array]:
        if self._jobs and self._jobs.detector:
            # Not the part's size, which is new at nearly every step of a person who walks up.
            size = self.frame.height, self.frame.width
            if size not in self._jobs.tested_sizes:
                self_test_size(self._device, self._jobs, *size)
            return self._jobs.faces(self.frame, part)
        return super()._find_faces(part)

    def _find_pupils(self, grids: list[Grid]) -> Peaks:
        return self._jobs.pupils(self.frame, grids) if self._jobs else super()._find_pupils(grids)

    def _look_at(self, part: Part) -> Look:
        return self._jobs.look(self.frame, part) if self._jobs else super()._look_at(part)


def self_test_view(device: Device, jobs: ViewJobs) -> None:
    """Each job must give what the host does for a synthetic face."""
    image, eyes = render(0, 0, 400, 160)
    frame = Frame.of(image)
    host, gpu = View(frame), GpuView(frame, None, device, jobs)
    _compare("scene", jobs.scene(frame), host.scene, _LEVELS)
    (found, certainty), (expected, due) = gpu.refine(eyes), host.refine(eyes)
    _compare("pupils", (*found, certainty), (*expected, due), 0.05)
    look, exact = gpu.look(eyes), host.look(eyes)
    _compare(
        "eye region",
        [*look.pixels.ravel(), *look[1:3]],
        [*exact.pixels.ravel(), *exact[1:3]],
        _LEVELS,
    )
    _compare("sharpness", look.sharpness, exact.sharpness, 0.02)
    if network := jobs.detector:
        faces = _test_shrinking(device, jobs, frame)
        network.outputs.download()
        device.wait()
        _compare("faces", faces, decode(network.outputs.arrays), 0.01)


def self_test_size(device: Device, jobs: ViewJobs, height: int, width: int) -> None:
    """Whether a picture shrinks rightly depends on its size, so each is tested before use."""
    _test_shrinking(device, jobs, Frame.of(cv2.resize(_BLOTCHES, (width, height))))


def _test_shrinking(device: Device, jobs: ViewJobs, frame: Frame) -> list[Array]:
    """Find a frame's faces, and hold what the detector was given to the host's."""
    assert jobs.detector
    faces, inputs = jobs.faces(frame, frame.whole), jobs.detector.inputs
    inputs.download()
    device.wait()
    name = f"detector's input for a frame of {frame.width}x{frame.height}"
    _compare(name, inputs.arrays["input"], detector_input(frame.image), _LEVELS)
    jobs.tested_sizes.add((frame.height, frame.width))
    return faces


def _compare(name: str, found: ArrayLike, expected: ArrayLike, allowed: float) -> None:
    ours, theirs = np.asarray(found, np.float32), np.asarray(expected, np.float32)
    if ours.shape != theirs.shape or not np.abs(ours - theirs).max(initial=0) <= allowed:
        raise CheckError(f"self-test failed: the GPU and the CPU differ in the {name}")
