"""The kernels that find a face, against OpenCV and NumPy."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgebio import CheckError
from edgebio.kernels import view
from edgebio.kernels.view import DECODE, MEASURE, MOST_FACES, PEAKS
from edgebio.vision.alignment import Grid
from edgebio.vision.crop import to_grey, warp
from edgebio.vision.detect import OUTPUTS, SIDE, decode, detector_input, shrunk_size
from edgebio.vision.frame import Frame
from edgebio.vision.refine import PATCH, SPAN, find_pupils, opencv_pupils, refine
from edgebio.vision.synthetic import render


@settings(max_examples=4)
@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([1, 3, 4]))
@example(40, 1280, 3)
@example(27, 1366, 1)
@example(244, 320, 3)
def test_shrinking_is_opencvs(machine, height, width, channels):
    wider = np.random.default_rng(0).integers(0, 256, (height, width + 3, channels), np.uint8)
    frame = Frame.of(wider[:, 2:-1])
    found, (rows, columns) = machine.shrink(frame), shrunk_size(height, width)
    assert np.abs(found - detector_input(frame.image)).max() <= 1
    exact = cv2.resize(
        frame.image.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA
    )
    assert np.abs(found[0, 0, :rows, :columns] - np.atleast_3d(exact)[..., 0]).max() < 0.6


@pytest.mark.slow
def test_a_flat_frame_keeps_its_level_at_every_side_length(machine, request):
    """Whether a quick division lands below a whole number depends on the size."""
    if "interpreter" in request.node.name:
        pytest.skip("the interpreter divides exactly")
    cameras = (480, 640), (720, 1280), (960, 1280), (1080, 1920), (1920, 1080)
    larger = np.random.default_rng(0).integers(SIDE, 1500, (12, 2)).tolist()
    for size in *((side, SIDE + 1 - side) for side in range(1, SIDE + 1)), *cameras, *larger:
        found = machine.shrink(Frame.of(np.full(size, 255, np.uint8)))
        assert np.count_nonzero(found == 255) == 3 * np.prod(shrunk_size(*size)), size


def anchors(seed, share, size):
    """Random outputs of YuNet, of which about `share` vote, in boxes of e ** `size` strides."""
    random, heads = np.random.default_rng(seed), {}
    for name, buffer in zip(OUTPUTS, DECODE.inputs, strict=True):
        values = random.uniform(0.4, 1, buffer.shape)
        if name.startswith("cls"):
            values *= random.random(buffer.shape) < share
        elif name.startswith("bbox"):
            values[..., 2:] += size
        heads[name] = values.astype(np.float32)
    return heads


@settings(max_examples=5)
@given(st.integers(0, 99), st.sampled_from([0.002, 0.01]), st.sampled_from([1, 2]))
@example(0, 0, 1)
def test_decoding_finds_the_hosts_faces(machine, seed, share, size):
    heads = anchors(seed, share, size)
    [faces], expected = machine.run([DECODE], list(heads.values())), decode(heads)
    assert faces[0, 0] == len(expected)
    np.testing.assert_allclose(
        faces[1:][: len(expected), :15], np.reshape(expected, (-1, 15)), atol=0.01
    )


@pytest.mark.parametrize("head", ["cls_8", "obj_32", "bbox_16", "kps_8"])
def test_nan_from_the_detector_is_a_fault_and_not_an_empty_scene(machine, head):
    heads = anchors(0, 0.01, 1)
    heads[head][...] = np.nan
    with pytest.raises(CheckError, match="not a number"):
        decode(heads)
    [faces] = machine.run([DECODE], list(heads.values()))
    assert np.isnan(faces[0, 0]) or np.isnan(faces[1:][: int(faces[0, 0]), :15]).any()


def eye_patches(seed):
    image, eyes = render(seed, 0)
    frame, step = Frame.of(image), eyes.distance * SPAN / PATCH
    shifts = np.random.default_rng(seed).uniform(-4, 4, (2, 2)) - (PATCH - 1) / 2
    grids = [Grid(*at, step, 0, 0, step) for at in np.reshape(eyes, (2, 2)) + shifts * step]
    patches = np.array([warp(to_grey(image), grid, PATCH, PATCH) for grid in grids], np.float32)
    return patches[:, None], find_pupils(frame, grids, opencv_pupils)


@settings(max_examples=3)
@given(st.integers(0, 99))
def test_the_pupils_are_opencvs(machine, seed):
    patches, expected = eye_patches(seed)
    peaks, _ = machine.run([PEAKS], [patches, *view._pack_pupils()])
    np.testing.assert_allclose(peaks, expected, atol=0.02)


@pytest.mark.parametrize("spoilt", ["a patch", "the weights"])
def test_nan_in_the_pupil_network_reaches_its_result(machine, spoilt):
    patches, (weights, vectors) = eye_patches(0)[0], view._pack_pupils()
    (patches if spoilt == "a patch" else weights)[1, 0, 3] = np.nan
    peaks, _ = machine.run([PEAKS], [patches, weights, vectors])
    image, eyes = render(0, 0)
    assert np.isnan(peaks[1]).all()
    with pytest.raises(CheckError, match="not a number"):
        refine(Frame.of(image), eyes, lambda grids: peaks.tolist())


def test_a_crowd_past_the_limit_stays_in_its_buffer(machine):
    launch = replace(DECODE, constants=DECODE.constants | {"MOST": 3})
    [faces] = machine.run([launch], list(anchors(0, 1, 0).values()))
    assert faces[0, 0] == 3 and np.isnan(faces[4:]).all()
    assert DECODE.outputs[0].shape[0] == 1 + MOST_FACES


@settings(max_examples=6)
@given(st.integers(0, 99), st.floats(0.3, 6))
def test_measures_are_opencvs(machine, seed, sigma):
    noise = np.random.default_rng(seed).uniform(0, 255, (24, 48)).astype(np.float32)
    pixels = cv2.GaussianBlur(noise, (0, 0), sigma)
    levels = np.rint(pixels)
    slopes = cv2.Sobel(levels, -1, 0, 1, ksize=5)[2:-2]
    sharpness = np.linalg.norm(np.diff(slopes, axis=0)) / np.linalg.norm(slopes)
    [found] = machine.run([MEASURE], [pixels[None, None]])
    assert found == pytest.approx([levels.min(), levels.max(), sharpness], abs=1e-4)
