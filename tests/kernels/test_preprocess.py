import cv2
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.face_input import ARCFACE_POINTS, FaceInput, Region
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.synthetic import render

REGIONS = (
    Region("forehead", 1.6, 0.8, -0.8),
    Region("periocular", 2.0, 1.0, -0.05),
    Region("past the frame", 8, 6, 1),
    Region("enlarged", 0.4, 0.3, 0),
)
BASE = FaceInput(REGIONS[:2], 128, 128)
SMALL = FaceInput(REGIONS[:2], 32, 32, blur_scale=12)


def check(machine, frame, eyes, crops):
    expected = normalise(align(Face(frame, eyes), crops), crops)
    found = machine.preprocess(Face(frame, eyes), crops)
    assert found.min() >= 0 and found.max() <= 1
    assert np.abs(found - expected).mean(axis=(1, 2)).max() <= 1e-4
    return found


@pytest.mark.parametrize("format", ["grey", "bgr", "bgrx", "nv12"])
def test_reads_each_format_with_padded_rows(machine, format):
    image, eyes = render(3, 1)
    codes = {"grey": cv2.COLOR_BGR2GRAY, "bgrx": cv2.COLOR_BGR2BGRA, "nv12": cv2.COLOR_BGR2YUV_I420}
    image = cv2.cvtColor(image, codes[format]) if format in codes else image
    height, width, *channels = image.shape
    wider = np.random.default_rng(0).integers(0, 256, (height, width + 7, *channels), np.uint8)
    wider[:, 3:-4] = image
    frame = Frame.of(wider[:, 3:-4], format)
    assert frame.pitch > image[0].size
    assert check(machine, frame, eyes, FaceInput(REGIONS, 32, 32, blur_scale=12)).std() > 0.3


def test_matches_at_the_base_size(machine):
    image, eyes = render(1, 2)
    check(machine, Frame.of(image), eyes, BASE)


def test_matches_on_a_real_face(machine, shared_data):
    path, *eyes = (shared_data / "london" / "eyes.csv").read_text().splitlines()[1].split(",")
    image = cv2.imread(str(shared_data / "london" / path))
    check(machine, Frame.of(image), Eyes(*map(float, eyes)), BASE)


def test_matches_on_a_real_infrared_picture(machine, shared_data):
    image = cv2.imread(str(min((shared_data / "veindeep-nir").rglob("*.png"))), -1)
    image = cv2.normalize(image, None, 0, 255, cv2.NORM_MINMAX, cv2.CV_8U)
    check(machine, Frame.of(image), Eyes(34, 62, 94, 66), FaceInput(REGIONS[1:2], 64, 128))


def test_pads_a_crop_that_is_not_enhanced(machine):
    image, eyes = render(2, 0)
    crops = FaceInput(REGIONS[1:2], 112, 224, enhance=False, pad_rows=56)
    found = check(machine, Frame.of(image), eyes, crops)
    assert not found[0, :56].any() and not found[0, -56:].any()


@pytest.mark.parametrize("enhance", [True, False])
@pytest.mark.parametrize("colour", [0, 255, (37, 201, 113)])
def test_a_flat_frame_gives_zeros(machine, colour, enhance):
    frame = Frame.of(np.full((90, 120, 3), colour, np.uint8))
    crops = FaceInput(REGIONS[:1], 20, 24, enhance)
    assert not check(machine, frame, Eyes(40.3, 44.1, 77.7, 51.9), crops).any()


def test_shrinking_does_not_alias(machine):
    """Stripes two pixels apart must average out, and leave only the slope beneath them."""
    x = np.arange(400)
    image = np.tile(x * 100 // 400 + x % 2 * 150, (300, 1)).astype(np.uint8)
    crops = FaceInput(REGIONS[1:2], 16, 16, enhance=False)
    found = check(machine, Frame.of(image), Eyes(130, 150, 265, 150), crops)
    assert np.abs(found - np.linspace(0, 1, 16)).max() < 0.15


def test_is_as_exact_in_the_far_corner_of_a_4k_frame(machine):
    face, eyes = render(4, 0)
    image = np.zeros((2160, 3840, 3), np.uint8)
    image[-face.shape[0] :, -face.shape[1] :] = face
    shift = np.tile(np.subtract(image.shape, face.shape)[1::-1], 2)
    check(machine, Frame.of(image), Eyes(*np.add(eyes, shift)), SMALL)


@settings(max_examples=8)
@given(st.data())
def test_matches_at_any_crop_size(machine, data):
    height, width = data.draw(st.integers(8, 70)), data.draw(st.integers(8, 70))
    radius = data.draw(st.integers(3, min(height, width, 9) - 1))
    crops = FaceInput(
        REGIONS[: data.draw(st.integers(1, 2))],
        height,
        width,
        enhance=data.draw(st.booleans()),
        blur_scale=(radius - 0.1) / 3 * 128 / width,
        pad_rows=data.draw(st.integers(0, 40)),
    )
    image, eyes = render(data.draw(st.integers(0, 9)), 1)
    tilted = eyes._replace(right_y=eyes.right_y + data.draw(st.floats(-30, 30)))
    check(machine, Frame.of(image), tilted, crops)


PLAIN = {
    "five points": {"points": tuple((x / 4, y / 4) for x, y in ARCFACE_POINTS), "colour": "rgb"},
    "eyes": {"points": ((9, 13), (19, 13)), "colour": "bgr", "blank_rows": 9},
    "box": {"box_scale": 1.5, "square_box": True, "colour": "bgr"},
    "grey": {"points": ((9, 13), (19, 13))},
}


@pytest.mark.parametrize("format", ["grey", "bgr", "bgrx", "nv12"])
@pytest.mark.parametrize("kind", PLAIN)
def test_plain_crops_match_the_cpu_in_every_format(machine, kind, format):
    channels = 3 if "colour" in PLAIN[kind] else 1
    levels = {"mean": (90.0, 110.0, 130.0)[:channels], "scale": (50.0, 60.0, 70.0)[:channels]}
    crops = FaceInput((), 28, 30, enhance=False, **levels, **PLAIN[kind])
    blotches = np.random.default_rng(0).integers(0, 256, (12, 15, 3), np.uint8)
    image = pixels = cv2.resize(blotches, (120, 96))
    if format == "nv12":
        planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
        pixels = np.vstack([planes[:96], planes[96:].reshape(2, -1).T.reshape(48, 120)])
    elif format != "bgr":
        pixels = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY if format == "grey" else cv2.COLOR_BGR2BGRA)
    landmarks = np.array([[75, 31], [99, 35], [86, 47], [75, 60], [96, 63]], float)
    known = Eyes(*landmarks[:2].ravel()), np.array([65.0, 10, 45, 65]), 1.0, landmarks
    face = Face(Frame.of(pixels, format), *known)
    found = machine.preprocess(face, crops)
    scale = np.reshape(crops.scale, (-1, 1, 1))
    assert np.abs((found - normalise(align(face, crops), crops)) * scale).max() < 2.5
    if format != "grey" and channels == 3:
        true = normalise(align(Face(Frame.of(image), *known), crops), crops)
        assert np.abs((found - true) * scale).mean() < 8, "chroma is at half the size"


@pytest.mark.parametrize(("colour", "mean"), [("grey", (9.0,)), ("rgb", (9.0, 40.0, 70.0))])
def test_several_regions_take_a_fixed_mean_and_scale(machine, colour, mean):
    crops = FaceInput(
        REGIONS[:2], 20, 28, False, colour=colour, mean=mean * 2, scale=(2.0,) * len(mean) * 2
    )
    image, eyes = render(3, 1, 120, 90)
    face = Face(Frame.of(image), eyes)
    expected = normalise(align(face, crops), crops)
    np.testing.assert_allclose(machine.preprocess(face, crops), expected, atol=1)


@settings(max_examples=4)
@given(st.integers(8, 90), st.integers(8, 90), st.sampled_from(["grey", "rgb", "bgr"]))
def test_plain_crops_match_at_any_size(machine, height, width, colour):
    levels = (
        {"mean": (100.0,), "scale": (1.0,)}
        if colour == "grey"
        else {"mean": (100.0,) * 3, "scale": (1.0,) * 3}
    )
    points = (0.3 * width, 0.4 * height), (0.7 * width, 0.4 * height)
    crops = FaceInput((), height, width, enhance=False, points=points, colour=colour, **levels)
    image, eyes = render(height % 7, 1)
    face = Face(Frame.of(cv2.GaussianBlur(image, (0, 0), 2)), eyes)
    assert (
        np.abs(machine.preprocess(face, crops) - normalise(align(face, crops), crops)).max() < 2.5
    )
