"""From a frame to finished crops; `vision.crop` and `vision.enhance` are the reference.

A program owns a strip of `ROWS` rows of one crop. Each step needs statistics of the whole crop
from the step before, so each is a launch: it reads the strips' statistics of the previous plane
and writes its own. No launch reads what another program of the same launch writes.
"""

import triton
import triton.language as tl

from edgebio.kernels import preprocess as layout
from edgebio.kernels.device.resample import resample_colour, resample_grey
from edgebio.vision import enhance, face_input

RAW, GAMMA, DOG, NARROW, WIDE = (tl.constexpr(plane) for plane in range(layout.PLANES))
BLANK_LEVEL = tl.constexpr(float(face_input.BLANK_LEVEL))
FLAT_RANGE = tl.constexpr(enhance.FLAT_RANGE)
FLAT_DEVIATION = tl.constexpr(enhance.FLAT_DEVIATION)


@triton.jit
def _plane(
    workspace: tl.tensor,
    index: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    STRIPS: tl.constexpr,
) -> tl.tensor:
    """A plane of this program's crop: whole strips of pixels, then four statistics a strip."""
    return workspace + (index * tl.num_programs(1) + tl.program_id(1)) * STRIPS * (ROWS * PITCH + 4)


@triton.jit
def _pixels(ROWS: tl.constexpr, PITCH: tl.constexpr) -> tuple[tl.tensor, tl.tensor]:
    """The row and column of each pixel of this program's strip, as flat vectors."""
    # This puts neighbouring pixels in neighbouring threads. Left alone, Triton gives a thread
    # four in a row, and each gather then spans four times the cache lines.
    index = tl.multiple_of(tl.max_contiguous(tl.arange(0, ROWS * PITCH), 1), 1)
    return tl.program_id(0) * ROWS + index // PITCH, index % PITCH


@triton.jit
def _write(
    plane: tl.tensor,
    strip: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    STRIPS: tl.constexpr,
) -> None:
    """Store this program's strip with its minimum, maximum, mean and squared deviations."""
    row, column = _pixels(ROWS, PITCH)
    tl.store(plane + row * PITCH + column, strip)
    inside = (row < HEIGHT) & (column < WIDTH)
    count = tl.minimum(HEIGHT - tl.program_id(0) * ROWS, ROWS) * WIDTH
    mean = tl.sum(tl.where(inside, strip, 0.0)) / count
    centred = tl.where(inside, strip - mean, 0.0)
    statistics = plane + STRIPS * ROWS * PITCH + 4 * tl.program_id(0)
    tl.store(statistics, tl.min(tl.where(inside, strip, float("inf"))))
    tl.store(statistics + 1, tl.max(tl.where(inside, strip, -float("inf"))))
    tl.store(statistics + 2, mean)
    tl.store(statistics + 3, tl.sum(centred * centred))


@triton.jit
def _statistics(
    plane: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    STRIPS: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """Minimum, maximum, mean and standard deviation of a whole plane, from those of its strips."""
    strip = tl.arange(0, STRIPS)
    count = tl.maximum(tl.minimum(HEIGHT - strip * ROWS, ROWS), 0) * WIDTH
    statistics = plane + STRIPS * ROWS * PITCH + 4 * strip
    low = tl.min(tl.load(statistics, count > 0, other=float("inf")))
    high = tl.max(tl.load(statistics + 1, count > 0, other=-float("inf")))
    means = tl.load(statistics + 2, count > 0, other=0.0)
    mean = tl.sum(means * count) / (HEIGHT * WIDTH)
    squares = tl.load(statistics + 3, count > 0, other=0.0)
    squares += count * (means - mean) * (means - mean)
    return low, high, mean, tl.sqrt(tl.sum(squares) / (HEIGHT * WIDTH))


@triton.jit
def _stretch(low: tl.tensor, high: tl.tensor) -> tl.tensor:
    """What to divide by to scale low..high to 0..1; infinite for a flat range, to give zeros."""
    flat = high - low <= tl.maximum(tl.abs(low), tl.abs(high)) * FLAT_RANGE
    return tl.where(flat, float("inf"), high - low)


@triton.jit
def align_plain(
    parameters: tl.tensor,
    crops: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    BLANK: tl.constexpr,
    COLOUR: tl.constexpr,
    MEAN0: tl.constexpr,
    SCALE0: tl.constexpr,
    MEAN1: tl.constexpr,
    SCALE1: tl.constexpr,
    MEAN2: tl.constexpr,
    SCALE2: tl.constexpr,
) -> None:
    """Whole inputs with a fixed mean and scale. `COLOUR` is 0 for grey, 1 RGB and 2 BGR."""
    row, column = _pixels(ROWS, PITCH)
    crops += tl.program_id(1) * ((3 if COLOUR else 1) * HEIGHT * WIDTH)
    target, inside = crops + row * WIDTH + column, (row < HEIGHT) & (column < WIDTH)
    read = row < HEIGHT - BLANK
    if COLOUR == 0:
        first = resample_grey(parameters, row - HEIGHT // 2, column - WIDTH // 2)
    else:
        first, second, third = resample_colour(parameters, row - HEIGHT // 2, column - WIDTH // 2)
        if COLOUR == 1:
            first, third = third, first
        second, third = tl.where(read, second, BLANK_LEVEL), tl.where(read, third, BLANK_LEVEL)
        tl.store(target + HEIGHT * WIDTH, (second - MEAN1) / SCALE1, inside)
        tl.store(target + 2 * HEIGHT * WIDTH, (third - MEAN2) / SCALE2, inside)
    tl.store(target, (tl.where(read, first, BLANK_LEVEL) - MEAN0) / SCALE0, inside)


@triton.jit
def align(
    parameters: tl.tensor,
    crops: tl.tensor,
    workspace: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    STRIPS: tl.constexpr,
) -> None:
    """Grey crops with their statistics, for the launches that follow."""
    row, column = _pixels(ROWS, PITCH)
    strip = resample_grey(parameters, row - HEIGHT // 2, column - WIDTH // 2)
    _write(_plane(workspace, RAW, ROWS, PITCH, STRIPS), strip, HEIGHT, WIDTH, ROWS, PITCH, STRIPS)


@triton.jit
def gamma(
    parameters: tl.tensor,
    crops: tl.tensor,
    workspace: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    STRIPS: tl.constexpr,
) -> None:
    """Scale to 0..1 and raise to a power set by the contrast (equation 3)."""
    raw = _plane(workspace, RAW, ROWS, PITCH, STRIPS)
    low, high, _, deviation = _statistics(raw, HEIGHT, WIDTH, ROWS, PITCH, STRIPS)
    span = _stretch(low, high)
    power = tl.clamp(1 - deviation / span, 0.2, 1.0)
    row, column = _pixels(ROWS, PITCH)
    x = (tl.load(raw + row * PITCH + column) - low) / span
    image = tl.where(x > 0, tl.exp2(power * tl.log2(tl.maximum(x, 1e-30))), 0.0)
    _write(_plane(workspace, GAMMA, ROWS, PITCH, STRIPS), image, HEIGHT, WIDTH, ROWS, PITCH, STRIPS)


@triton.jit
def blur(
    parameters: tl.tensor,
    crops: tl.tensor,
    workspace: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    STRIPS: tl.constexpr,
    BLUR: tl.constexpr,
    RADIUS: tl.constexpr,
) -> None:
    """The difference of Gaussians: down the columns first, which leaves the rest to one strip."""
    image = _plane(workspace, GAMMA, ROWS, PITCH, STRIPS)
    _, _, _, deviation = _statistics(image, HEIGHT, WIDTH, ROWS, PITCH, STRIPS)
    sigma = tl.maximum(BLUR * deviation, 1e-3)
    falloff = -0.5 / (sigma * sigma)
    row, column = _pixels(ROWS, PITCH)
    # The radius is below both sides, so one reflection brings any tap of a real pixel inside.
    # Padding repeats the last real row or column, for the same bound.
    y, x = tl.minimum(row, HEIGHT - 1), tl.minimum(column, WIDTH - 1)

    narrow = tl.load(image + y * PITCH + column)
    wide = narrow
    narrow_sum, wide_sum = 1.0, 1.0
    for tap in range(1, RADIUS + 1):
        pair = tl.load(image + tl.abs(y - tap) * PITCH + column)
        pair += tl.load(image + (HEIGHT - 1 - tl.abs(HEIGHT - 1 - tap - y)) * PITCH + column)
        narrow_tap, wide_tap = tl.exp(falloff * (tap * tap)), tl.exp(falloff * (tap * tap) / 4)
        narrow += narrow_tap * pair
        wide += wide_tap * pair
        narrow_sum += 2 * narrow_tap
        wide_sum += 2 * wide_tap
    narrow_rows = _plane(workspace, NARROW, ROWS, PITCH, STRIPS) + row * PITCH
    wide_rows = _plane(workspace, WIDE, ROWS, PITCH, STRIPS) + row * PITCH
    tl.store(narrow_rows + column, narrow)
    tl.store(wide_rows + column, wide)
    # Other threads of this program read those rows next. `bar.sync` also orders global memory.
    tl.debug_barrier()

    for tap in range(1, RADIUS + 1):
        left, right = tl.abs(x - tap), WIDTH - 1 - tl.abs(WIDTH - 1 - tap - x)
        narrow_tap, wide_tap = tl.exp(falloff * (tap * tap)), tl.exp(falloff * (tap * tap) / 4)
        narrow += narrow_tap * (tl.load(narrow_rows + left) + tl.load(narrow_rows + right))
        wide += wide_tap * (tl.load(wide_rows + left) + tl.load(wide_rows + right))
    dog = narrow / (narrow_sum * narrow_sum) - wide / (wide_sum * wide_sum)
    _write(_plane(workspace, DOG, ROWS, PITCH, STRIPS), dog, HEIGHT, WIDTH, ROWS, PITCH, STRIPS)


@triton.jit
def normalise(
    parameters: tl.tensor,
    crops: tl.tensor,
    workspace: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    PITCH: tl.constexpr,
    STRIPS: tl.constexpr,
    PAD: tl.constexpr,
    ENHANCE: tl.constexpr,
) -> None:
    """Clip (equations 4 and 5), scale to 0..1 and pad. Its strips cover the padded rows."""
    plane = _plane(workspace, DOG if ENHANCE else RAW, ROWS, PITCH, STRIPS)
    low, high, mean, deviation = _statistics(plane, HEIGHT, WIDTH, ROWS, PITCH, STRIPS)
    row, column = _pixels(ROWS, PITCH)
    inside = (row >= PAD) & (row < PAD + HEIGHT)
    x = tl.load(plane + (row - PAD) * PITCH + column, inside, other=0.0)
    if ENHANCE:
        # The bound on a z-score is tau = 1.5 deviations; the last scaling undoes the division.
        bound = tl.where(deviation < FLAT_DEVIATION, 0.0, 1.5 * deviation * deviation)
        x = tl.clamp(x - mean, -bound, bound)
        low, high = tl.clamp(low - mean, -bound, bound), tl.clamp(high - mean, -bound, bound)
    # A GPU's quick division can be two units out in the last place.
    x = tl.where(inside, tl.minimum((x - low) / _stretch(low, high), 1.0), 0.0)
    rows: tl.constexpr = HEIGHT + 2 * PAD
    target = crops + (tl.program_id(1) * rows + row) * WIDTH + column
    tl.store(target, x, (row < rows) & (column < WIDTH))
