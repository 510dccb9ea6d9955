"""Get a face from a frame to the network's input: one small upload, then the crop kernels."""

from dataclasses import replace

import numpy as np

from edgebio.bundle.folder import Bundle
from edgebio.kernels.face import face_launches
from edgebio.kernels.preprocess import pack_parameters
from edgebio.kernels.store import load_kernel
from edgebio.runtime.buffers import ALIGNMENT, Staging
from edgebio.runtime.cuda import Device
from edgebio.vision.alignment import face_grids, window
from edgebio.vision.face import Face
from edgebio.vision.frame import CHANNELS, Frame

UPLOADS = (ALIGNMENT, *(1 << power for power in range(16, 24)))
"""Bytes. A graph's copy has a fixed size, so a discrete GPU gets a graph for each of these.

The first holds only the kernels' parameters, which lead the buffer; the last holds any 1080p frame.
"""


class FrameStage:
    """The frame's staging buffer and the preprocessing kernels that read it."""

    def __init__(self, device: Device, bundle: Bundle, network: str, crops: int) -> None:
        """`crops` is the address of the network's input."""
        self._device = device
        self._settings = bundle.face_input_of(network)
        self.staging = Staging(device, UPLOADS[-1], shareable=True)
        self._overflow = self._overflow_size = 0
        launches = face_launches(bundle, network, device.gpu.sm)
        workspace = [device.allocate(buffer.nbytes) for buffer in launches[0].outputs[1:]]
        self._arguments = self.staging.address, crops, *workspace
        self._kernels = [
            device.load(launch, load_kernel(bundle, launch, device.gpu.sm)) for launch in launches
        ]

    def put(self, face: Face) -> int:
        """Stage a face, and return which of `UPLOADS` must reach the GPU before `preprocess`."""
        frame, grids, staged = face.frame, face_grids(face, self._settings), 0
        if frame.on_host:
            # A face is a small part of a frame, and copying all of it would outlast the network.
            frame, grids = window(frame, grids, self._settings)
            pixels, frame = frame.pixels, replace(frame, pitch=frame.width * CHANNELS[frame.format])
            if ALIGNMENT + pixels.size <= UPLOADS[-1]:
                staged, address = pixels.size, self.staging.address + ALIGNMENT
                self.staging.host[ALIGNMENT : ALIGNMENT + staged].reshape(pixels.shape)[:] = pixels
            else:
                address = self._put_large(frame)
        else:
            address = self._device.borrow(frame.pixels)
        parameters = pack_parameters(frame, address, grids, self._settings)
        self.staging.host.data[: len(parameters)] = parameters
        return next(size for size in UPLOADS if ALIGNMENT + staged <= size)

    def preprocess(self) -> None:
        """Queue the kernels."""
        for kernel in self._kernels:
            kernel(*self._arguments)

    def _put_large(self, part: Frame) -> int:
        """A close-up from a stills camera goes in a buffer of its own, which only ever grows."""
        pixels = np.ascontiguousarray(part.pixels)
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
