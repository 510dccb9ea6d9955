"""Where a crop's pixels lie in the frame. The CPU and the GPU kernels both start from here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput, Region
from edgebio.vision.frame import Eyes, Frame, Part


class Grid(NamedTuple):
    """Output pixel (row, column) is centred on `origin + column * across + row * down`.

    Its taps lie at offsets of `(i + 0.5) / taps - 0.5` steps along each of the two axes.
    """

    origin_x: float
    origin_y: float
    across_x: float
    across_y: float
    down_x: float
    down_y: float
    fixed_taps: int = 0
    """Along each axis. Zero takes as many as keep shrinking from aliasing."""

    @property
    def taps(self) -> tuple[int, int]:
        """Taps down and across. The slack keeps a step of exactly n pixels at n taps."""
        if self.fixed_taps:
            return self.fixed_taps, self.fixed_taps
        steps = math.hypot(self.down_x, self.down_y), math.hypot(self.across_x, self.across_y)
        return max(1, math.ceil(steps[0] - 1e-3)), max(1, math.ceil(steps[1] - 1e-3))

    def within(self, top: int, left: int) -> "Grid":
        """The same grid, in a part of the frame that starts at this row and column."""
        return Grid(self.origin_x - left, self.origin_y - top, *self[2:])


def whole_grid(source: tuple[int, int], height: int, width: int, fixed_taps: int = 0) -> Grid:
    """The grid that spreads `height` x `width` pixels over all of a source's rows and columns."""
    down, across = source[0] / height, source[1] / width
    return Grid((across - 1) / 2, (down - 1) / 2, across, 0, 0, down, fixed_taps)


def region_grid(eyes: Eyes, region: Region, height: int, width: int) -> Grid:
    """The grid that spreads `height` x `width` pixels over `region` of this face."""
    dx, dy = eyes.right_x - eyes.left_x, eyes.right_y - eyes.left_y
    across, down = region.width / width, region.height / height
    left = 0.5 - across * (width - 1) / 2
    top = region.below_eyes - down * (height - 1) / 2
    origin = eyes.left_x + left * dx - top * dy, eyes.left_y + left * dy + top * dx
    return Grid(*origin, across * dx, across * dy, -down * dy, down * dx)


def face_grids(face: Face, face_input: FaceInput) -> list[Grid]:
    """A grid for each crop."""
    height, width = face_input.height, face_input.width
    if face_input.points:
        return [_template_grid(face, face_input.points)]
    if face_input.box_scale:
        return [_box_grid(face, face_input)]
    return [region_grid(face.eyes, region, height, width) for region in face_input.regions]


def window(frame: Frame, grids: Sequence[Grid], height: int, width: int, margin: float = 0) -> Part:
    """The rows and columns of a frame that crops of this size read, and a margin around them."""
    left, right, top, bottom = math.inf, -math.inf, math.inf, -math.inf
    row, column = (height - 1) / 2, (width - 1) / 2
    for x, y, across_x, across_y, down_x, down_y, _ in grids:
        x, y = x + column * across_x + row * down_x, y + column * across_y + row * down_y
        wide = (width * abs(across_x) + height * abs(down_x)) / 2 + margin
        tall = (width * abs(across_y) + height * abs(down_y)) / 2 + margin
        left, right = min(left, x - wide), max(right, x + wide)
        top, bottom = min(top, y - tall), max(bottom, y + tall)
    # NV12 has one pair of chroma values for each 2 x 2 pixels.
    step = 2 if frame.format == "nv12" else 1
    return _covering(top, bottom, frame.height, step), _covering(left, right, frame.width, step)


def _covering(low: float, high: float, size: int, step: int) -> slice:
    first = min(max(math.floor(low), 0), size - 1)
    end = max(min(math.ceil(high) + 1, size), first + 1)
    return slice(first - first % step, end + end % step)


def _template_grid(face: Face, points: Sequence[tuple[float, float]]) -> Grid:
    """The similarity that best takes the landmarks to the template, or the eyes if they are all."""
    found = (face.eyes[:2], face.eyes[2:]) if face.landmarks is None else face.landmarks.tolist()
    source = target = product = 0j
    count, power = min(len(found), len(points)), 0.0
    for (x, y), place in zip(found, points, strict=False):
        a, b = complex(x, y), complex(*place)
        source, target = source + a / count, target + b / count
        power, product = power + x * x + y * y, product + a.conjugate() * b
    step = (power - count * abs(source) ** 2) / (product - count * source.conjugate() * target)
    origin = source - step * target
    return Grid(origin.real, origin.imag, step.real, step.imag, -step.imag, step.real)


def _box_grid(face: Face, face_input: FaceInput) -> Grid:
    """One tap a pixel, since a liveness network reads the fine texture that averaging removes."""
    frame, (x, y, wide, tall) = face.frame, face.box_or_usual.tolist()
    width, height = (math.sqrt(wide * tall),) * 2 if face_input.square_box else (wide, tall)
    scale = min(face_input.box_scale, frame.width / width, frame.height / height)
    width, height = width * scale, height * scale
    left = min(max(x + (wide - width) / 2, 0), frame.width - width)
    top = min(max(y + (tall - height) / 2, 0), frame.height - height)
    across, down = width / face_input.width, height / face_input.height
    return Grid(left + (across - 1) / 2, top + (down - 1) / 2, across, 0, 0, down, 1)
