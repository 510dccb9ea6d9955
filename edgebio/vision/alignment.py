"""Where a crop's pixels lie in the frame. The CPU and the GPU kernels both start from here."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput, Region
from edgebio.vision.frame import Eyes, Frame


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
    smooth: bool = True
    """Whether shrinking averages. Without that, a pixel is one tap."""

    @property
    def taps(self) -> tuple[int, int]:
        """Taps down and across. The slack keeps a step of exactly n pixels at n taps."""
        if not self.smooth:
            return 1, 1
        steps = math.hypot(self.down_x, self.down_y), math.hypot(self.across_x, self.across_y)
        return max(1, math.ceil(steps[0] - 1e-3)), max(1, math.ceil(steps[1] - 1e-3))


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


def window(frame: Frame, grids: Sequence[Grid], face_input: FaceInput) -> tuple[Frame, list[Grid]]:
    """The part of a host frame that these crops read, and their grids within it."""
    last_row, last_column = face_input.height - face_input.blank_rows - 0.5, face_input.width - 0.5
    xs, ys = [], []
    for grid in grids:
        for row, column in (
            (-0.5, -0.5),
            (-0.5, last_column),
            (last_row, -0.5),
            (last_row, last_column),
        ):
            xs.append(grid.origin_x + column * grid.across_x + row * grid.down_x)
            ys.append(grid.origin_y + column * grid.across_y + row * grid.down_y)
    # NV12 has one pair of chroma values for each 2 x 2 pixels.
    step = 2 if frame.format == "nv12" else 1
    rows, columns = _covering(ys, frame.height, step), _covering(xs, frame.width, step)
    return frame.part(rows, columns), [
        grid._replace(origin_x=grid.origin_x - columns.start, origin_y=grid.origin_y - rows.start)
        for grid in grids
    ]


def _covering(points: list[float], size: int, step: int) -> slice:
    first = min(max(math.floor(min(points)), 0), size - 1)
    end = max(min(math.ceil(max(points)) + 1, size), first + 1)
    return slice(first - first % step, end + end % step)


def _template_grid(face: Face, points: Sequence[tuple[float, float]]) -> Grid:
    """The similarity that best takes the landmarks to the template, or the eyes if they are all."""
    found = np.reshape(face.eyes, (2, 2)) if face.landmarks is None else face.landmarks
    found = found[: len(points)]
    source, target = found @ [1, 1j], np.array(points[: len(found)]) @ [1, 1j]
    centred = source - source.mean()
    step = np.vdot(centred, centred) / np.vdot(centred, target - target.mean())
    origin = source.mean() - step * target.mean()
    return Grid(origin.real, origin.imag, step.real, step.imag, -step.imag, step.real)


def _box_grid(face: Face, face_input: FaceInput) -> Grid:
    """Not smoothed, since a liveness network reads the fine texture that smoothing removes."""
    box, limits = face.box_or_usual, np.array([face.frame.width, face.frame.height])
    size = np.full(2, np.sqrt(box[2:].prod())) if face_input.square_box else box[2:]
    size = size * min(face_input.box_scale, *(limits / size))
    corner = (box[:2] + (box[2:] - size) / 2).clip(0, limits - size)
    across, down = size / (face_input.width, face_input.height)
    return Grid(corner[0] + (across - 1) / 2, corner[1] + (down - 1) / 2, across, 0, 0, down, False)
