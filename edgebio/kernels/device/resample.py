"""Read a crop's pixels from a frame of any format; `vision.crop` is the reference."""

import triton
import triton.language as tl

from edgebio.kernels import preprocess as layout
from edgebio.vision import crop

FRAME_WORDS = tl.constexpr(layout.FRAME.size // 4)
REGION_WORDS = tl.constexpr(layout.REGION.size // 4)
BLUE, GREEN, RED = (tl.constexpr(weight) for weight in crop.LUMA_BGR)


@triton.jit
def frame_of(parameters: tl.tensor) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The frame's first byte, its pitch, its height and its bytes a pixel."""
    longs = parameters.to(tl.pointer_type(tl.int64))
    first = tl.load(longs).to(tl.pointer_type(tl.uint8))
    return first, tl.load(longs + 1), tl.load(parameters + 4), tl.load(parameters + 6)


@triton.jit
def _taps(parameters: tl.tensor) -> tl.tensor:
    """How many taps make one pixel of this program's crop."""
    region = parameters + FRAME_WORDS + tl.program_id(1) * REGION_WORDS
    return tl.load(region + 2) * tl.load(region + 3)


@triton.jit
def _tap(
    parameters: tl.tensor, tap: tl.tensor, row: tl.tensor, column: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The frame's two rows and two columns around a tap, and how far it lies across and down.

    `row` and `column` count from the crop's centre.
    """
    last_row, last_column = tl.load(parameters + 4) - 1, tl.load(parameters + 5) - 1
    region = parameters + FRAME_WORDS + tl.program_id(1) * REGION_WORDS
    taps_down, taps_across = tl.load(region + 2), tl.load(region + 3)
    grid = region.to(tl.pointer_type(tl.float32)) + 4
    down = row + ((tap // taps_across + 0.5) / taps_down - 0.5)
    across = column + ((tap % taps_across + 0.5) / taps_across - 0.5)
    x = tl.load(grid) + down * tl.load(grid + 4) + across * tl.load(grid + 2)
    y = tl.load(grid + 1) + down * tl.load(grid + 5) + across * tl.load(grid + 3)
    whole_x, whole_y = tl.floor(x), tl.floor(y)
    i, j = tl.load(region + 1) + whole_y.to(tl.int32), tl.load(region) + whole_x.to(tl.int32)
    return (
        tl.minimum(tl.maximum(i, 0), last_row),
        tl.minimum(tl.maximum(i + 1, 0), last_row),
        tl.minimum(tl.maximum(j, 0), last_column),
        tl.minimum(tl.maximum(j + 1, 0), last_column),
        x - whole_x,
        y - whole_y,
    )


@triton.jit
def _bilinear(
    above: tl.tensor,
    below: tl.tensor,
    left: tl.tensor,
    right: tl.tensor,
    x: tl.tensor,
    y: tl.tensor,
) -> tl.tensor:
    """Interpolate one channel between two rows of bytes."""
    upper, lower = tl.load(above + left).to(tl.float32), tl.load(below + left).to(tl.float32)
    upper += (tl.load(above + right).to(tl.float32) - upper) * x
    lower += (tl.load(below + right).to(tl.float32) - lower) * x
    return upper + (lower - upper) * y


@triton.jit
def resample_grey(parameters: tl.tensor, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    """Resample: each pixel is the mean of a grid of bilinear taps."""
    frame, pitch, _, channels = frame_of(parameters)
    total = tl.zeros(row.shape, tl.float32)
    # Not `range`: with NumPy 2.4, Triton 3.6 cannot interpret one whose end is loaded.
    tap = _taps(parameters)
    while tap > 0:
        tap -= 1
        top, bottom, left, right, x, y = _tap(parameters, tap, row, column)
        above, below = frame + top * pitch, frame + bottom * pitch
        left, right = left * channels, right * channels
        if channels == 1:
            total += _bilinear(above, below, left, right, x, y)
        else:
            total += (
                _bilinear(above, below, left, right, x, y) * BLUE
                + _bilinear(above + 1, below + 1, left, right, x, y) * GREEN
                + _bilinear(above + 2, below + 2, left, right, x, y) * RED
            )
    return total / _taps(parameters)


@triton.jit
def _colour_at(
    parameters: tl.tensor, row: tl.tensor, column: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """Blue, green and red at whole pixels of a frame of any format."""
    frame, pitch, height, channels = frame_of(parameters)
    pixel = frame + row * pitch + column * channels
    blue = tl.load(pixel).to(tl.float32)
    green, red = blue, blue
    if tl.load(parameters + 7) != 0:
        # BT.601 with studio swing, as OpenCV reads NV12.
        chroma = frame + (height + row // 2) * pitch + column // 2 * 2
        u, v = tl.load(chroma).to(tl.float32) - 128, tl.load(chroma + 1).to(tl.float32) - 128
        luma = 1.164 * tl.maximum(blue - 16, 0.0)
        blue = tl.clamp(luma + 2.018 * u, 0.0, 255.0)
        green = tl.clamp(luma - 0.391 * u - 0.813 * v, 0.0, 255.0)
        red = tl.clamp(luma + 1.596 * v, 0.0, 255.0)
    elif channels > 1:
        green, red = tl.load(pixel + 1).to(tl.float32), tl.load(pixel + 2).to(tl.float32)
    return blue, green, red


@triton.jit
def resample_colour(
    parameters: tl.tensor, row: tl.tensor, column: tl.tensor
) -> tuple[tl.tensor, tl.tensor, tl.tensor]:
    """As `resample_grey`, for blue, green and red."""
    blue = tl.zeros(row.shape, tl.float32)
    green, red = blue, blue
    taps = _taps(parameters)
    tap = taps
    while tap > 0:
        tap -= 1
        top, bottom, left, right, x, y = _tap(parameters, tap, row, column)
        for corner in tl.static_range(4):
            weight = (y if corner // 2 else 1 - y) * (x if corner % 2 else 1 - x)
            b, g, r = _colour_at(
                parameters, bottom if corner // 2 else top, right if corner % 2 else left
            )
            blue, green, red = blue + weight * b, green + weight * g, red + weight * r
    return blue / taps, green / taps, red / taps
