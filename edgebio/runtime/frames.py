"""Put a frame where kernels can read it: a CUDA frame stays, and of a host frame only parts go."""

from collections.abc import Sequence

import numpy as np

from edgebio.arrays import Array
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
        self._staging = Staging(device, PINNED_BYTES, shareable=True)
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
            staged = Placed.of(frame, self._device.borrow(frame.pixels)), 0, 0
        self._staged = staged if frame is self._held else None
        return staged

    def _upload(self, frame: Frame, rows: slice, columns: slice) -> Placed:
        pixels, staging = frame.pixels_in(rows, columns), self._staging
        if pixels.size <= PINNED_BYTES:
            staging.host[: pixels.size].reshape(pixels.shape)[:] = pixels
            staging.upload(pixels.size)
            address = staging.address
        else:
            address = self._upload_large(np.ascontiguousarray(pixels))
        height, width, channels = rows.stop - rows.start, pixels.shape[1], CHANNELS[frame.format]
        return Placed(address, width * channels, height, width, channels, frame.format == "nv12")

    def _upload_large(self, pixels: Array) -> int:
        """A picture from a stills camera goes in a buffer of its own, which only ever grows."""
        if pixels.size > self._overflow_size:
            size = max(pixels.size, 2 * self._overflow_size)
            self._overflow, self._overflow_size = self._device.allocate(size), size
        self._device.copy(self._overflow, pixels.ctypes.data, pixels.size)
        self._device.wait()
        return self._overflow


def _even(side: slice) -> slice:
    return slice(side.start - side.start % 2, side.stop + side.stop % 2)


def download_frame(device: Device, frame: Frame) -> Frame:
    """A CUDA frame's pixels in new host memory."""
    shape = tuple(frame.pixels.__cuda_array_interface__["shape"])
    channels = CHANNELS[frame.format]
    memory = np.empty((shape[0] - 1) * frame.pitch + frame.width * channels, np.uint8)
    device.copy(memory.ctypes.data, device.borrow(frame.pixels), memory.size)
    device.wait()
    strides = (frame.pitch, channels, 1)[: len(shape)]
    return Frame.of(np.ndarray(shape, np.uint8, memory, strides=strides), frame.format)
