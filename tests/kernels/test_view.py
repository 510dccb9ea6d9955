"""The kernels that find a face, against OpenCV and NumPy."""

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from edgebio.kernels.view import DECODE, MEASURE, MOST_FACES
from edgebio.vision.detect import OUTPUTS, decode, detector_input, shrunk_size
from edgebio.vision.frame import Frame


@settings(max_examples=4)
@given(st.integers(1, 700), st.integers(1, 700), st.sampled_from([1, 3, 4]))
@example(40, 1280, 3)
@example(27, 1366, 1)
def test_shrinking_is_opencvs(machine, height, width, channels):
    wider = np.random.default_rng(0).integers(0, 256, (height, width + 3, channels), np.uint8)
    frame = Frame.of(wider[:, 2:-1])
    found, (rows, columns) = machine.shrink(frame), shrunk_size(height, width)
    assert np.abs(found - detector_input(frame.image)).max() <= 1
    exact = cv2.resize(
        frame.image.astype(np.float32), (columns, rows), interpolation=cv2.INTER_AREA
    )
    assert np.abs(found[0, 0, :rows, :columns] - np.atleast_3d(exact)[..., 0]).max() < 0.6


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
