"""A frame as YuNet's input, and its outputs as faces. `vision.detect` is the reference."""

import triton
import triton.language as tl

from edgebio.kernels.device.resample import FRAME_WORDS, frame_of
from edgebio.vision import detect

MIN_SCORE = tl.constexpr(detect.MIN_SCORE)
VOTING_SCORE = tl.constexpr(detect.VOTING_SCORE)
SAME_FACE = tl.constexpr(detect.SAME_FACE)
FULL_VOTE = tl.constexpr(detect.FULL_VOTE)


@triton.jit
def _first_pixel(
    place: tl.tensor, size: tl.tensor, shrunk: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """The source pixel in which an output pixel starts along one axis, and how far into it.

    A source pixel is `shrunk` long and an output pixel `size`, so that every edge is a whole
    number. A GPU's quick division would put some of them in the pixel before.
    """
    pixel = place * size // shrunk
    return pixel, (place * size - pixel * shrunk).to(tl.float32)


@triton.jit
def _covered(start: tl.tensor, tap: tl.tensor, size: tl.tensor, shrunk: tl.tensor) -> tl.tensor:
    """The length that an output pixel covers of the source pixel `tap` places after its first."""
    end = tl.minimum(start + size, (tap + 1) * shrunk)
    return tl.maximum(end - tl.maximum(start, tap * shrunk), 0.0)


@triton.jit
def shrink_by_area(
    parameters: tl.tensor, blob: tl.tensor, SIDE: tl.constexpr, PIXELS: tl.constexpr
) -> None:
    """Each pixel is the mean of the area that it covers, as in OpenCV's `INTER_AREA`."""
    frame, pitch, height, channels = frame_of(parameters)
    width, sizes = tl.load(parameters + 5), parameters + FRAME_WORDS
    rows, columns, taps_across = tl.load(sizes), tl.load(sizes + 1), tl.load(sizes + 3)
    # As in `preprocess._pixels`: neighbouring threads read neighbouring pixels.
    index = (
        tl.multiple_of(tl.max_contiguous(tl.arange(0, PIXELS), 1), 1) + tl.program_id(0) * PIXELS
    )
    row, column = index // SIDE, index % SIDE
    inside = (row < rows) & (column < columns)
    top, start_down = _first_pixel(row, height, rows)
    left, start_across = _first_pixel(column, width, columns)
    next_colour = tl.minimum(channels - 1, 1)
    blue = tl.zeros((PIXELS,), tl.float32)
    green, red = blue, blue
    tap = tl.where(tl.program_id(0) * PIXELS < rows * SIDE, tl.load(sizes + 2) * taps_across, 0)
    while tap > 0:
        tap -= 1
        down, across = tap // taps_across, tap % taps_across
        y, x = tl.minimum(top + down, height - 1), tl.minimum(left + across, width - 1)
        pixel = frame + y * pitch + x * channels
        area = _covered(start_down, down, height, rows)
        area *= _covered(start_across, across, width, columns)
        blue += area * tl.load(pixel, inside, other=0).to(tl.float32)
        green += area * tl.load(pixel + next_colour, inside, other=0).to(tl.float32)
        red += area * tl.load(pixel + 2 * next_colour, inside, other=0).to(tl.float32)
    scale = 1 / (height.to(tl.float32) * width)
    tl.store(blob + index, tl.floor(blue * scale + 0.5))
    tl.store(blob + SIDE * SIDE + index, tl.floor(green * scale + 0.5))
    tl.store(blob + 2 * SIDE * SIDE + index, tl.floor(red * scale + 0.5))


@triton.jit
def _head(
    fine: tl.tensor,
    middle: tl.tensor,
    coarse: tl.tensor,
    stride: tl.tensor,
    offset: tl.tensor,
    wanted: tl.tensor,
) -> tl.tensor:
    """One value for each anchor, from the output of its own stride."""
    return (
        tl.load(fine + offset, wanted & (stride == 8), other=0.0)
        + tl.load(middle + offset, wanted & (stride == 16), other=0.0)
        + tl.load(coarse + offset, wanted & (stride == 32), other=0.0)
    )


@triton.jit
def _of(values: tl.tensor, chosen: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(chosen, values, 0.0))


@triton.jit
def decode(
    cls_8: tl.tensor,
    cls_16: tl.tensor,
    cls_32: tl.tensor,
    obj_8: tl.tensor,
    obj_16: tl.tensor,
    obj_32: tl.tensor,
    bbox_8: tl.tensor,
    bbox_16: tl.tensor,
    bbox_32: tl.tensor,
    kps_8: tl.tensor,
    kps_16: tl.tensor,
    kps_32: tl.tensor,
    faces: tl.tensor,
    SIDE: tl.constexpr,
    ANCHORS: tl.constexpr,
    MOST: tl.constexpr,
) -> None:
    """Rows of 16 values: first the count of faces, and then each face. One program does all.

    The count is NaN if any score, or the box of an anchor that votes, is not finite.
    """
    FINE: tl.constexpr = (SIDE // 8) * (SIDE // 8)
    index = tl.arange(0, ANCHORS)
    stride = tl.where(index < FINE, 8, tl.where(index < FINE * 5 // 4, 16, 32))
    anchor = index - tl.where(stride == 8, 0, tl.where(stride == 16, FINE, FINE * 5 // 4))
    real = index < FINE * 21 // 16
    squared = _head(cls_8, cls_16, cls_32, stride, anchor, real)
    squared *= _head(obj_8, obj_16, obj_32, stride, anchor, real)
    votes = squared > VOTING_SCORE * VOTING_SCORE
    score = tl.where(votes, tl.sqrt(squared), 0.0)
    cell_x, cell_y = anchor % (SIDE // stride), anchor // (SIDE // stride)
    width = tl.exp(_head(bbox_8, bbox_16, bbox_32, stride, 4 * anchor + 2, votes)) * stride
    height = tl.exp(_head(bbox_8, bbox_16, bbox_32, stride, 4 * anchor + 3, votes)) * stride
    left = (
        cell_x + _head(bbox_8, bbox_16, bbox_32, stride, 4 * anchor, votes)
    ) * stride - width / 2
    top = (
        cell_y + _head(bbox_8, bbox_16, bbox_32, stride, 4 * anchor + 1, votes)
    ) * stride - height / 2

    broken = tl.sum(squared + left + top) * 0.0
    waiting, count = score, 0
    best_score = tl.max(waiting)
    while (best_score > MIN_SCORE) & (count < MOST):
        best = index == tl.min(tl.where(waiting == best_score, index, ANCHORS))
        x, y, wide, tall = _of(left, best), _of(top, best), _of(width, best), _of(height, best)
        shared = tl.maximum(tl.minimum(left + width, x + wide) - tl.maximum(left, x), 0.0)
        shared *= tl.maximum(tl.minimum(top + height, y + tall) - tl.maximum(top, y), 0.0)
        overlap = shared / (width * height + wide * tall - shared)
        voters = votes & (overlap > SAME_FACE)
        weight = (score - VOTING_SCORE) * (score - VOTING_SCORE)
        weight *= tl.minimum(overlap, FULL_VOTE) - SAME_FACE
        weight /= _of(weight, voters)
        count += 1
        face = faces + 16 * count
        tl.store(face, best_score)
        tl.store(face + 1, _of(weight * left, voters))
        tl.store(face + 2, _of(weight * top, voters))
        tl.store(face + 3, _of(weight * width, voters))
        tl.store(face + 4, _of(weight * height, voters))
        for value in range(10):
            place = _head(kps_8, kps_16, kps_32, stride, 10 * anchor + value, voters)
            place += tl.where(value % 2 == 0, cell_x, cell_y)
            tl.store(face + 5 + value, _of(weight * place * stride, voters))
        waiting = tl.where(voters | best, 0.0, waiting)
        best_score = tl.max(waiting)
    tl.store(faces, count + broken)
