"""The launches that turn a frame into finished crops, and the parameters that they read.

Stored cubins read these parameters too, so their layout may gain meaning but never change.
"""

import math
import struct
from collections.abc import Sequence
from itertools import cycle
from typing import NamedTuple, get_args

from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.vision.alignment import Grid
from edgebio.vision.face_input import Colour, FaceInput, blur_radius
from edgebio.vision.frame import CHANNELS, Frame

FRAME = struct.Struct("<Qq4i")
"""Device address, pitch, height, width, bytes a pixel, and whether NV12's chroma follows."""

REGION = struct.Struct("<4i6f")
"""A whole pixel (x, y) near the centre, taps down and across, and the `Grid` about that pixel."""

PLANES = 5
_STRIP_PIXELS = 2048
"""Two 128 x 128 crops make 16 programs: two for each SM of the smallest Orin."""

_PLAIN_PIXELS = 512
"""Two for each thread, which holds twelve samples of each."""


def preprocess_launches(settings: FaceInput) -> tuple[Launch, ...]:
    """Launches to run in order, each on the same parameters, crops and workspace."""
    if settings.scale:
        return (plain_launch(settings),)
    regions, padded_height, width = settings.shape
    pitch = power_of_two(width)
    rows = min(_STRIP_PIXELS // pitch, power_of_two(settings.height))
    strips = power_of_two(math.ceil(settings.height / rows))
    sizes = {
        "HEIGHT": settings.height,
        "WIDTH": width,
        "ROWS": rows,
        "PITCH": pitch,
        "STRIPS": strips,
    }
    parameters = Buffer("int32", ((FRAME.size + regions * REGION.size) // 4,))
    crops = Buffer("float32", (1, *settings.shape))
    workspace = Buffer("float32", (PLANES, regions, strips * (rows * pitch + 4)))

    def step(name: str, height: int, **constants: float) -> Launch:
        grid = math.ceil(height / rows), regions, 1
        buffers = (parameters,), (crops, workspace)
        # Two programs of 256 threads then share an SM's 65,536 registers.
        return Launch(f"preprocess.{name}", sizes | constants, *buffers, grid, 8, registers=128)

    align = step("align", settings.height)
    normalise = step(
        "normalise", padded_height, PAD=settings.pad_rows, ENHANCE=int(settings.enhance)
    )
    if not settings.enhance:
        return align, normalise
    pixels = settings.blur_pixels
    blur = step("blur", settings.height, BLUR=pixels, RADIUS=blur_radius(pixels))
    return align, step("gamma", settings.height), blur, normalise


def plain_launch(settings: FaceInput, faces: int = 1, pixels: int = _PLAIN_PIXELS) -> Launch:
    """Crops with a fixed mean and scale need no statistics, and so only one launch."""
    pitch, count = power_of_two(settings.width), faces * settings.crop_count
    rows = max(1, pixels // pitch)
    constants: dict[str, float] = {
        "HEIGHT": settings.height,
        "WIDTH": settings.width,
        "ROWS": rows,
        "PITCH": pitch,
        "BLANK": settings.blank_rows,
        "COLOUR": get_args(Colour).index(settings.colour),
    }
    for index, mean, scale in zip(range(3), cycle(settings.mean), cycle(settings.scale)):
        constants |= {f"MEAN{index}": float(mean), f"SCALE{index}": float(scale)}
    parameters = Buffer("int32", ((FRAME.size + count * REGION.size) // 4,))
    crops = Buffer("float32", (faces, *settings.shape))
    grid = math.ceil(settings.height / rows), count, 1
    return Launch("preprocess.align_plain", constants, (parameters,), (crops,), grid, 8)


class Placed(NamedTuple):
    """A frame, or a part of one, where a GPU can read it. The fields are those of `FRAME`."""

    address: int
    pitch: int
    height: int
    width: int
    channels: int
    nv12: bool

    @classmethod
    def of(cls, frame: Frame, address: int) -> "Placed":
        """A whole frame whose pixels lie at `address`."""
        layout = CHANNELS[frame.format], frame.format == "nv12"
        return cls(address, frame.pitch, frame.height, frame.width, *layout)

    def part(self, top: int, left: int, height: int, width: int) -> "Placed":
        """A rectangle of it, which of NV12 has only the luma."""
        address = self.address + top * self.pitch + left * self.channels
        return Placed(address, self.pitch, height, width, self.channels, False)


def pack_parameters(
    placed: Placed, grids: Sequence[Grid], height: int, width: int, top: int = 0, left: int = 0
) -> bytes:
    """The parameter buffer for crops of this size. `placed` starts at `top` and `left`."""
    packed, row, column = FRAME.pack(*placed), height // 2, width // 2
    for grid in grids:
        # Counting from the crop's centre keeps float32 coordinates as fine in a 4K frame's corner.
        x, y, across_x, across_y, down_x, down_y, _ = grid
        x, part_x = divmod(x - left + column * across_x + row * down_x, 1)
        y, part_y = divmod(y - top + column * across_y + row * down_y, 1)
        packed += REGION.pack(int(x), int(y), *grid.taps, part_x, part_y, *grid[2:6])
    return packed
