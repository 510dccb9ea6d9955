"""Get a face from a frame to the network's input: one small upload, then the crop kernels."""

import math

import numpy as np

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.kernels.face import face_launches
from edgebio.kernels.preprocess import pack_parameters
from edgebio.kernels.store import load_kernel
from edgebio.runtime.buffers import ALIGNMENT, Staging
from edgebio.runtime.cuda import Device
from edgebio.vision.crop import region_grid
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import CHANNELS, Eyes, Frame

UPLOADS = (ALIGNMENT, *(1 << power for power in range(16, 24)))
"""Bytes. A graph's copy has a fixed size, so a discrete GPU gets a graph for each of these.

The first holds only the kernels' parameters, which lead the buffer; the last holds any 1080p frame.
"""


def face_window(frame: Frame, eyes: Eyes, settings: FaceInput) -> tuple[slice, slice]:
    """The rows and columns of a frame that the crops read."""
    xs, ys = [], []
    for region in settings.regions:
        box = region_grid(eyes, region, 1, 1)
        reach_x = (abs(box.across_x) + abs(box.down_x)) / 2
        reach_y = (abs(box.across_y) + abs(box.down_y)) / 2
        xs += [box.origin_x - reach_x, box.origin_x + reach_x]
        ys += [box.origin_y - reach_y, box.origin_y + reach_y]
    return _covering(ys, frame.height), _covering(xs, frame.width)


def _covering(points: list[float], size: int) -> slice:
    first = min(max(math.floor(min(points)), 0), size - 1)
    return slice(first, max(min(math.ceil(max(points)) + 1, size), first + 1))


class FrameStage:
    """The frame's staging buffer and the preprocessing kernels that read it."""

    def __init__(self, device: Device, bundle: Bundle, crops: int) -> None:
        """`crops` is the address of the network's input."""
        self._device = device
        self._settings = bundle.face_input
        self.staging = Staging(device, UPLOADS[-1], shareable=True)
        self._overflow = self._overflow_size = 0
        launches = face_launches(bundle, MODEL, device.gpu.sm)
        workspace = device.allocate(launches[0].outputs[1].nbytes)
        self._arguments = self.staging.address, crops, workspace
        self._kernels = [
            device.load(launch, load_kernel(bundle, launch, device.gpu.sm)) for launch in launches
        ]

    def put(self, face: Face) -> int:
        """Stage a face, and return which of `UPLOADS` must reach the GPU before `preprocess`."""
        frame, eyes, staged = face.frame, face.eyes, 0
        if frame.on_host:
            # A face is a small part of a frame, and copying all of it would outlast the network.
            rows, columns = face_window(frame, eyes, self._settings)
            window = frame.pixels[rows, columns]
            height, width = window.shape[:2]
            x, y = columns.start, rows.start
            eyes = Eyes(eyes.left_x - x, eyes.left_y - y, eyes.right_x - x, eyes.right_y - y)
            frame = Frame(window, frame.format, height, width, width * CHANNELS[frame.format])
            if ALIGNMENT + window.size <= UPLOADS[-1]:
                staged, address = window.size, self.staging.address + ALIGNMENT
                self.staging.host[ALIGNMENT : ALIGNMENT + staged].reshape(window.shape)[:] = window
            else:
                address = self._put_large(frame)
        else:
            address = self._device.borrow(frame.pixels)
        parameters = pack_parameters(frame, address, eyes, self._settings)
        self.staging.host.data[: len(parameters)] = parameters
        return next(size for size in UPLOADS if ALIGNMENT + staged <= size)

    def preprocess(self) -> None:
        """Queue the kernels."""
        for kernel in self._kernels:
            kernel(*self._arguments)

    def _put_large(self, window: Frame) -> int:
        """A close-up from a stills camera goes in a buffer of its own, which only ever grows."""
        pixels = np.ascontiguousarray(window.pixels)
        if pixels.size > self._overflow_size:
            size = max(pixels.size, 2 * self._overflow_size)
            self._overflow, self._overflow_size = self._device.allocate(size), size
        self._device.copy(self._overflow, pixels.ctypes.data, pixels.size)
        self._device.wait()
        return self._overflow


def download_frame(device: Device, frame: Frame) -> Frame:
    """A CUDA frame's pixels in new host memory."""
    shape = tuple(frame.pixels.__cuda_array_interface__["shape"])
    channels = CHANNELS[frame.format]
    memory = np.empty((shape[0] - 1) * frame.pitch + frame.width * channels, np.uint8)
    device.copy(memory.ctypes.data, device.borrow(frame.pixels), memory.size)
    device.wait()
    strides = (frame.pitch, channels, 1)[: len(shape)]
    return Frame.of(np.ndarray(shape, np.uint8, memory, strides=strides), frame.format)
