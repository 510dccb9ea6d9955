"""The launches that turn a frame into finished crops, and the parameters that they read.

Stored cubins read these parameters too, so their layout may gain meaning but never change.
"""

import math
import struct

from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.vision.crop import region_grid
from edgebio.vision.face_input import FaceInput, blur_radius
from edgebio.vision.frame import CHANNELS, Eyes, Frame

FRAME = struct.Struct("<Qq3i4x")
"""Device address, pitch, height, width, and bytes a pixel."""

REGION = struct.Struct("<4i6f")
"""A whole pixel (x, y) near the centre, taps down and across, and the `Grid` about that pixel."""

PLANES = 5
_STRIP_PIXELS = 2048
"""Two 128 x 128 crops make 16 programs: two for each SM of the smallest Orin."""


def preprocess_launches(settings: FaceInput) -> tuple[Launch, ...]:
    """Launches to run in order, each on the same parameters, crops and workspace."""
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


def pack_parameters(frame: Frame, address: int, eyes: Eyes, settings: FaceInput) -> bytes:
    """The parameter buffer for a frame whose pixels the GPU finds at `address`."""
    packed = FRAME.pack(address, frame.pitch, frame.height, frame.width, CHANNELS[frame.format])
    row, column = settings.height // 2, settings.width // 2
    for region in settings.regions:
        grid = region_grid(eyes, region, settings.height, settings.width)
        # Counting from the crop's centre keeps float32 coordinates as fine in a 4K frame's corner.
        x, part_x = divmod(grid.origin_x + column * grid.across_x + row * grid.down_x, 1)
        y, part_y = divmod(grid.origin_y + column * grid.across_y + row * grid.down_y, 1)
        packed += REGION.pack(int(x), int(y), *grid.taps, part_x, part_y, *grid[2:])
    return packed
