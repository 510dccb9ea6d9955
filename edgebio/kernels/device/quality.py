"""What is measured on a thumbnail of the eye region. `vision.quality` is the reference."""

import triton
import triton.language as tl


@triton.jit
def _smoothed(
    pixels: tl.tensor, row: tl.tensor, column: tl.tensor, inside: tl.tensor, WIDTH: tl.constexpr
) -> tl.tensor:
    """Whole levels under Sobel's window along a row, reflected at its ends."""
    total = tl.zeros(inside.shape, tl.float32)
    for tap in tl.static_range(5):
        place = WIDTH - 1 - tl.abs(WIDTH - 1 - tl.abs(column + (tap - 2)))
        level = tl.floor(tl.load(pixels + row * WIDTH + place, inside, other=0.0) + 0.5)
        total += (6 if tap == 2 else 4 if tap % 2 else 1) * level
    return total


@triton.jit
def measure(
    pixels: tl.tensor,
    found: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
) -> None:
    """The lowest level, the highest, and the sharpness, in one program."""
    row, column = tl.arange(0, ROWS)[:, None], tl.arange(0, PITCH)[None, :]
    inside = (row < HEIGHT) & (column < WIDTH)
    levels = tl.floor(tl.load(pixels + row * WIDTH + column, inside, other=0.0) + 0.5)
    tl.store(found, tl.min(tl.where(inside, levels, 255.0)))
    tl.store(found + 1, tl.max(levels))

    # Sobel's slope down five rows, and its change to the next row's, each as weights of six rows.
    slope, change = tl.zeros((ROWS, PITCH), tl.float32), tl.zeros((ROWS, PITCH), tl.float32)
    for down in tl.static_range(6):
        line = _smoothed(pixels, row + down, column, inside & (row + down < HEIGHT), WIDTH)
        slope += (-1, -2, 0, 2, 1, 0)[down] * line
        change += (1, 1, -2, -2, 1, 1)[down] * line
    size = tl.sqrt(tl.sum(tl.where(row < HEIGHT - 4, slope * slope, 0.0)))
    bend = tl.sqrt(tl.sum(tl.where(row < HEIGHT - 5, change * change, 0.0)))
    tl.store(found + 2, bend / (size + 1e-6))
