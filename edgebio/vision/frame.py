"""A camera frame, on the host or on a GPU, and the eye points in it."""

import math
from dataclasses import dataclass
from typing import Any, Literal, NamedTuple

import numpy as np

from edgebio.arrays import Array
from edgebio.errors import InputError
from edgebio.limits import MAX_PIXELS, MAX_SIDE

PixelFormat = Literal["grey", "bgr", "bgrx", "nv12"]
Part = tuple[slice, slice]
"""Some rows and columns of a frame."""

CHANNELS: dict[PixelFormat, int] = {"grey": 1, "bgr": 3, "bgrx": 4, "nv12": 1}
_BY_CHANNELS: dict[tuple[int, ...], PixelFormat] = {
    (): "grey",
    (1,): "grey",
    (3,): "bgr",
    (4,): "bgrx",
}


def check_size(source: object, width: int, height: int) -> None:
    """Refuse a picture that is past the limits."""
    if width * height > MAX_PIXELS or max(width, height) > MAX_SIDE:
        raise InputError(
            f"{source}: {width}x{height} is past the limit of {MAX_PIXELS:,} pixels, or of "
            f"{MAX_SIDE:,} on a side. Scale it down"
        )


class Eyes(NamedTuple):
    """Pupil centres in pixels, left as seen in the image. A pixel's centre is a whole number."""

    left_x: float
    left_y: float
    right_x: float
    right_y: float

    @property
    def distance(self) -> float:
        return math.hypot(self.right_x - self.left_x, self.right_y - self.left_y)


@dataclass(frozen=True)
class Frame:
    """Rows of packed uint8 pixels, `pitch` bytes apart.

    `pixels` is a NumPy array or has `__cuda_array_interface__`. For NV12 it holds the luma rows
    and then the chroma rows, and `height` counts the luma alone.
    """

    pixels: Any
    format: PixelFormat
    height: int
    width: int
    pitch: int

    @classmethod
    def of(cls, pixels: Any, format: PixelFormat | None = None) -> "Frame":
        """Describe an array. Its shape tells grey, BGR and BGRx apart; NV12 must be named."""
        if isinstance(pixels, Frame):
            return pixels
        on_host = isinstance(pixels, np.ndarray)
        view = getattr(pixels, "__array_interface__" if on_host else "__cuda_array_interface__", {})
        shape = tuple(view.get("shape", ()))
        found = _BY_CHANNELS.get(shape[2:]) if len(shape) >= 2 else None
        if found is None or view["typestr"][1:] != "u1" or 0 in shape:
            raise InputError(
                "a frame is a uint8 NumPy or CUDA array of height x width, with 1, 3 or 4 channels"
            )
        format = format or found
        height, width, channels = shape[0], shape[1], CHANNELS[found]
        if CHANNELS.get(format) != channels or (format == "nv12" and (height % 3 or width % 2)):
            raise InputError(f"an array of shape {shape} is not a {format} frame")
        check_size("the frame", width, height)
        packed = (width * channels, channels, 1)[: len(shape)]
        strides = tuple(view.get("strides") or packed)
        if strides[1:] != packed[1:] or strides[0] < packed[0]:
            if not on_host:
                raise InputError("a CUDA frame's rows must hold packed pixels. Make it contiguous")
            pixels, strides = np.ascontiguousarray(pixels), packed
        return cls(
            pixels, format, height * 2 // 3 if format == "nv12" else height, width, strides[0]
        )

    @property
    def on_host(self) -> bool:
        return isinstance(self.pixels, np.ndarray)

    @property
    def image(self) -> Array:
        """A host frame as height x width (grey, or NV12's luma) or height x width x 3 or 4."""
        rows = self.pixels[: self.height]
        return rows[..., 0] if rows.shape[2:] == (1,) else rows

    @property
    def whole(self) -> Part:
        return slice(0, self.height), slice(0, self.width)

    def clipped(self, rows: slice, columns: slice) -> Part:
        """As much of these as lies in the frame."""
        return (
            slice(max(0, rows.start), min(rows.stop, self.height)),
            slice(max(0, columns.start), min(columns.stop, self.width)),
        )

    def part(self, rows: slice, columns: slice) -> "Frame":
        """A rectangle of a host frame. In NV12 its edges must be even."""
        pixels = self.pixels_in(rows, columns)
        return Frame(
            pixels, self.format, rows.stop - rows.start, pixels.shape[1], pixels.strides[0]
        )

    def pixels_in(self, rows: slice, columns: slice) -> Array:
        """The `pixels` of `part`."""
        if self.format != "nv12":
            return self.pixels[rows, columns]
        chroma = self.pixels[self.height :][rows.start // 2 : rows.stop // 2, columns]
        return np.concatenate([self.pixels[rows, columns], chroma])

    def holds(self, eyes: Eyes) -> bool:
        """Whether both points lie in this frame, with the left one on the left."""
        return (
            0 <= eyes.left_x <= eyes.right_x - 1 < self.width - 1
            and 0 <= eyes.left_y < self.height
            and 0 <= eyes.right_y < self.height
        )
