"""The captured graphs that find and judge a face, each from a frame to a small record."""

import math
from collections.abc import Sequence
from functools import partial

import cv2
import numpy as np

from edgebio.arrays import Array, require_numbers
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Tensor
from edgebio.errors import AcquisitionError
from edgebio.kernels.launch import Launch
from edgebio.kernels.preprocess import pack_parameters
from edgebio.kernels.store import load_kernel
from edgebio.kernels.view import MOST_FACES, ViewLaunches, pack_shrink, pupil_weights
from edgebio.runtime.buffers import StagedTensors, Staging
from edgebio.runtime.cuda import Device, Step
from edgebio.runtime.frames import FrameStage
from edgebio.runtime.job import Job
from edgebio.runtime.network import BoundNetwork, Executor
from edgebio.vision.alignment import Grid, whole_grid
from edgebio.vision.detect import OUTPUTS
from edgebio.vision.frame import Frame, Part
from edgebio.vision.quality import THUMBNAIL, Look
from edgebio.vision.refine import PATCH, Peaks
from edgebio.vision.view import SCENE

_EYE_MARGIN = 8
"""Pixels of a patch. With these around both, the eye region is nearly always on the GPU already."""


class ViewJobs:
    """Use it inside `with device:`."""

    def __init__(
        self,
        bundle: Bundle,
        launches: ViewLaunches,
        device: Device,
        executor: Executor,
        frames: FrameStage,
        detector: BoundNetwork | None,
    ) -> None:
        self._bundle, self._device, self._executor, self._frames = bundle, device, executor, frames
        self.detector, self._shrink = detector, launches.shrink
        self.tested_sizes: set[tuple[int, int]] = set()
        """The heights and widths at which shrinking has passed the self-test."""

        record, [address], [[self._scene]] = self._record(launches.scene)
        self._scene_job = self._job(launches.scene, address, [], record)

        record, [patches, address], [self._patches, self._peaks] = self._record(
            launches.pupil_crops, launches.peaks
        )
        workspace = device.allocate(launches.peaks.outputs[-1].nbytes)
        weights = map(self._constant, pupil_weights(bundle))
        network = self._step(launches.peaks, patches, *weights, address, workspace)
        self._pupils_job = self._job(launches.pupil_crops, patches, [network], record)

        record, addresses, [[[self._eyes]], self._measures] = self._record(
            launches.eye_crop, launches.measure
        )
        measure = self._step(launches.measure, *addresses)
        self._look_job = self._job(launches.eye_crop, addresses[0], [measure], record)

        if detector:
            record, [address], [self._faces] = self._record(launches.decode)
            heads = (detector.outputs.addresses[name] for name in OUTPUTS)
            steps = [detector.enqueue, self._step(launches.decode, *heads, address)]
            blob = detector.inputs.addresses["input"]
            self._faces_job = self._job(launches.shrink, blob, steps, record)

    def scene(self, frame: Frame) -> Array:
        """See `View.scene`."""
        grid = whole_grid((frame.height, frame.width), SCENE, SCENE, fixed_taps=1)
        return cv2.convertScaleAbs(self._resample(self._frames.crops(frame, [grid], SCENE, SCENE)))

    def thumbnail(self, frame: Frame, part: Part) -> Array:
        """A part of the frame as `SCENE` x `SCENE` x 3, each pixel the mean of what it covers."""
        placed = self._frames.part(frame, part)
        grid = whole_grid((placed.height, placed.width), SCENE, SCENE)
        return self._resample(pack_parameters(placed, [grid], SCENE, SCENE))

    def faces(self, frame: Frame, part: Part) -> list[Array]:
        """See `vision.detect.decode`."""
        self._faces_job.run(pack_shrink(self._frames.part(frame, part), self._shrink))
        require_numbers(count := self._faces[0, 0], "the face detector")
        if count == MOST_FACES:
            raise AcquisitionError("several faces")
        found = self._faces[1 : 1 + int(count), :15].astype(np.float64)
        require_numbers(found.sum(), "the face detector")
        return list(found)

    def pupils(self, frame: Frame, grids: list[Grid]) -> Peaks:
        """See `vision.refine.find_pupils`."""
        margin = _EYE_MARGIN * math.hypot(grids[0].across_x, grids[0].across_y)
        self._pupils_job.run(self._frames.crops(frame, grids, PATCH, PATCH, margin))
        # The network's kernel in a bundle from release 0.2.0 turns NaN into numbers.
        require_numbers(self._patches.sum(), "the GPU")
        return self._peaks.tolist()

    def look(self, frame: Frame, part: Part) -> Look:
        """See `vision.quality.look_at`."""
        placed = self._frames.part(frame, part)
        grid = whole_grid((placed.height, placed.width), *THUMBNAIL, fixed_taps=2)
        self._look_job.run(pack_parameters(placed, [grid], *THUMBNAIL))
        measures = self._measures.tolist()
        require_numbers(sum(measures), "the GPU")
        return Look(self._eyes.copy(), *measures)

    def _resample(self, parameters: bytes) -> Array:
        self._scene_job.run(parameters)
        require_numbers(self._scene.sum(), "the GPU")
        return cv2.merge(list(self._scene))

    def _record(self, *writers: Launch) -> tuple[Staging, list[int], list[Array]]:
        """Room for the first output of each launch, with its address and its array on the host."""
        tensors = [Tensor(each.kernel, "float32", each.outputs[0].shape) for each in writers]
        record = StagedTensors(self._device, tensors, shareable=False)
        return record, list(record.addresses.values()), list(record.arrays.values())

    def _job(self, reader: Launch, crops: int, steps: Sequence[Step], record: Staging) -> Job:
        """A launch that reads the frame and writes at `crops`, and the steps after it."""
        parameters = Staging(self._device, reader.inputs[0].nbytes, shareable=False)
        first = self._step(reader, parameters.address, crops)
        return Job(self._device, self._executor, parameters, [first, *steps], record)

    def _step(self, launch: Launch, *addresses: int) -> Step:
        binary = load_kernel(self._bundle, launch, self._device.gpu.sm)
        return partial(self._device.load(launch, binary), *addresses)

    def _constant(self, array: Array) -> int:
        address = self._device.allocate(array.nbytes)
        self._device.copy(address, array.ctypes.data, array.nbytes)
        self._device.wait()
        return address
