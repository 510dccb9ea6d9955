"""Put a frame in device memory: a frame that is there stays, and of a host frame only parts go.

A Jetson's GPU could read pinned memory in place, but it does not cache that, and the kernels ask
for each byte many times.
"""

from collections.abc import Sequence

import numpy as np

from edgebio.kernels.preprocess import Placed, pack_parameters
from edgebio.runtime.buffers import Staging
from edgebio.runtime.cuda import Device
from edgebio.vision.alignment import Grid, window
from edgebio.vision.frame import CHANNELS, Frame, Part

PINNED_BYTES = 1 << 23
"""Holds any 1080p frame."""


class FrameStage:
    """One staging buffer for all that reads frames. Use it inside `with device:`.

    Whoever places a frame must wait for the GPU before the next call, which may overwrite it.
    """

    def __init__(self, device: Device) -> None:
        self._device = device
        self._staging = Staging(device, PINNED_BYTES, shareable=False)
        self._overflow = self._overflow_size = 0
        self._held: Frame | None = None
        self._staged: tuple[Placed, int, int] | None = None

    def hold(self, frame: Frame | None) -> None:
        """While a frame is held its pixels cannot change, so what is staged of it serves again."""
        self._held, self._staged = frame, None

    def crops(
        self, frame: Frame, grids: Sequence[Grid], height: int, width: int, margin: float = 0
    ) -> bytes:
        """Place what these crops read, and return their kernel's parameters.

        A `margin` of so many pixels is placed too, for what will be read next.
        """
        part = window(frame, grids, height, width, margin) if frame.on_host else frame.whole
        placed, top, left = self._place(frame, *part)
        return pack_parameters(placed, grids, height, width, top, left)

    def part(self, frame: Frame, part: Part) -> Placed:
        """Place exactly these rows and columns, which of NV12 have only the luma."""
        rows, columns = part
        placed, top, left = self._place(
            frame, *(map(_even, part) if frame.format == "nv12" else part)
        )
        sizes = rows.stop - rows.start, columns.stop - columns.start
        return placed.part(rows.start - top, columns.start - left, *sizes)

    def _place(self, frame: Frame, rows: slice, columns: slice) -> tuple[Placed, int, int]:
        """At least these rows and columns, with the first row and column of what is placed."""
        if frame is self._held and self._staged:
            placed, top, left = self._staged
            if (
                top <= rows.start
                and left <= columns.start
                and rows.stop <= top + placed.height
                and columns.stop <= left + placed.width
            ):
                return self._staged
        if frame.on_host:
            staged = self._upload(frame, rows, columns), rows.start, columns.start
        else:
            staged = Placed.of(frame, self._borrow(frame)), 0, 0
        self._staged = staged if frame is self._held else None
        return staged

    def _upload(self, frame: Frame, rows: slice, columns: slice) -> Placed:
        pixels, staging = frame.pixels_in(rows, columns), self._staging
        if pixels.size <= PINNED_BYTES:
            staging.host[: pixels.size].reshape(pixels.shape)[:] = pixels
            staging.upload(pixels.size)
            address = staging.address
        else:
            pixels = np.ascontiguousarray(pixels)
            address = self._copy(pixels.ctypes.data, pixels.size)
            self._device.wait()
        height, width, channels = rows.stop - rows.start, pixels.shape[1], CHANNELS[frame.format]
        return Placed(address, width * channels, height, width, channels, frame.format == "nv12")

    def _borrow(self, frame: Frame) -> int:
        """A CUDA array may be a camera's pinned buffer."""
        address = self._device.borrow(frame.pixels)
        return self._copy(address, _span(frame)) if self._device.is_pinned(address) else address

    def _copy(self, source: int, size: int) -> int:
        """Queue a copy, and return its address. A large one has a buffer that only ever grows."""
        if size > max(PINNED_BYTES, self._overflow_size):
            room = max(size, 2 * self._overflow_size)
            self._overflow, self._overflow_size = self._device.allocate(room), room
        address = self._staging.address if size <= PINNED_BYTES else self._overflow
        self._device.copy(address, source, size)
        return address


def _span(frame: Frame) -> int:
    """The bytes from a CUDA frame's first pixel to its last."""
    rows = frame.pixels.__cuda_array_interface__["shape"][0]
    return (rows - 1) * frame.pitch + frame.width * CHANNELS[frame.format]


def _even(side: slice) -> slice:
    return slice(side.start - side.start % 2, side.stop + side.stop % 2)


def download_frame(device: Device, frame: Frame) -> Frame:
    """A CUDA frame's pixels in new host memory."""
    shape = tuple(frame.pixels.__cuda_array_interface__["shape"])
    memory = np.empty(_span(frame), np.uint8)
    device.copy(memory.ctypes.data, device.borrow(frame.pixels), memory.size)
    device.wait()
    strides = (frame.pitch, CHANNELS[frame.format], 1)[: len(shape)]
    return Frame.of(np.ndarray(shape, np.uint8, memory, strides=strides), frame.format)
