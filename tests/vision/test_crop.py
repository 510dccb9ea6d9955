import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage

import edgebio
from edgebio import Eyes, Frame, InputError
from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput, Region
from edgebio.vision.synthetic import render

SETTINGS = FaceInput((Region("periocular", 2.0, 1.0, -0.25),), 24, 32, enhance=False)


def scipy_cut(grey, eyes):
    """The box in complex numbers, sampled finely by SciPy and averaged down."""
    left, right = complex(*eyes[:2]), complex(*eyes[2:])
    down, across = (
        max(1, int(np.ceil(abs(right - left) * step - 1e-3))) for step in (1 / 24, 2 / 32)
    )
    u = (np.arange(32 * across) + 0.5) / (32 * across) * 2 - 1
    v = (np.arange(24 * down) + 0.5) / (24 * down) - 0.75
    points = (left + right) / 2 + (right - left) * (u + 1j * v[:, None])
    fine = ndimage.map_coordinates(grey, [points.imag, points.real], order=1, mode="nearest")
    return fine.reshape(24, down, 32, across).mean(axis=(1, 3))


@given(st.floats(0, 60), st.floats(0, 119), st.floats(5, 99), st.floats(0, 119))
def test_resampler_matches_scipy_also_past_the_edges(x, y, distance, right_y):
    image = np.random.default_rng(0).integers(256, size=(120, 160, 3), dtype=np.uint8)
    eyes = Eyes(x, y, x + distance, right_y)
    expected = scipy_cut(image @ [0.114, 0.587, 0.299], eyes)
    np.testing.assert_allclose(align(Face(Frame.of(image), eyes), SETTINGS)[0], expected, atol=0.02)


def test_shrinking_does_not_alias():
    stripes = np.tile(127.5 + 127 * np.sin(np.arange(1200) * 2.1), (800, 1)).astype(np.uint8)
    assert align(Face(Frame.of(stripes), Eyes(350, 400, 853, 400)), SETTINGS).std() < 5


def test_every_layout_of_a_frame_gives_the_same_crop():
    image, eyes = render(0, 0)
    grey = cv2.cvtColor(image, cv2.COLOR_BGR2GRAY)
    frames = [
        Frame.of(grey[..., None]),
        Frame.of(np.dstack([grey] * 3)),
        Frame.of(np.dstack([grey] * 3 + [255 - grey])),
        Frame.of(np.vstack([grey, grey[:96]]), "nv12"),
        Frame.of(np.pad(grey, ((0, 0), (0, 64)))[:, :192]),
        Frame.of(np.asfortranarray(grey)),
    ]
    for frame in frames:
        np.testing.assert_allclose(
            align(Face(frame, eyes), SETTINGS),
            align(Face(Frame.of(grey), eyes), SETTINGS),
            atol=1e-3,
        )


@pytest.mark.parametrize(
    "bad",
    [None, "a.png", np.zeros((9, 9)), np.zeros((9, 9, 2), np.uint8), np.zeros((0, 9), np.uint8)],
)
def test_what_is_no_frame_is_refused(bad):
    with pytest.raises(InputError):
        Frame.of(bad)


@pytest.mark.parametrize("eyes", [(60, 9, 20, 9), (9, 9, 9, 9), (9, 9, 100, 9), (9, np.nan, 60, 9)])
def test_eye_points_must_fit_the_frame(eyes):
    with pytest.raises(InputError):
        Face.at(Frame.of(np.zeros((100, 100), np.uint8)), eyes)


def paper_enhance(crop):
    """The paper's steps in float64, with SciPy's Gaussian."""
    image = (crop - crop.min()) / np.ptp(crop)
    image **= np.clip(1 - image.std(), 0.2, 1)
    scale = 6 * crop.shape[1] / 128
    narrow, wide = (
        ndimage.gaussian_filter(
            image, k * scale * image.std(), mode="mirror", radius=int(3 * scale)
        )
        for k in (1, 2)
    )
    dog = narrow - wide
    clipped = ((dog - dog.mean()) / dog.std()).clip(-1.5 * dog.std(), 1.5 * dog.std())
    return (clipped - clipped.min()) / np.ptp(clipped)


@given(st.integers(0, 99), st.sampled_from([64, 128]))
def test_enhancement_matches_the_paper(person, side):
    crop = render(person, 0, side, side)[0][..., 1]
    found = edgebio.enhance(crop)
    assert found.dtype == np.float32
    assert (found.min(), found.max()) == (0, 1)
    assert np.abs(found - paper_enhance(crop.astype(float))).mean() < 1e-4


def test_enhancement_of_a_real_vein_image(shared_data):
    path = next((shared_data / "veindeep-nir" / "p01_l").glob("*.png"))
    crop = cv2.imread(str(path), cv2.IMREAD_UNCHANGED)
    assert np.abs(edgebio.enhance(crop) - paper_enhance(crop.astype(float))).mean() < 1e-4


@pytest.mark.parametrize("level", [0, 77, 255])
@pytest.mark.parametrize("enhance", [True, False])
def test_a_flat_frame_gives_zeros(level, enhance):
    settings = FaceInput(SETTINGS.regions, 24, 32, enhance=enhance, pad_rows=4)
    crops = align(
        Face(Frame.of(np.full((99, 99, 3), level, np.uint8)), Eyes(20.3, 40, 70, 47.7)), settings
    )
    np.testing.assert_array_equal(normalise(crops, settings), np.zeros((1, 32, 32)))


@pytest.mark.parametrize("bad", [np.zeros((4, 4, 3)), np.full((4, 4), np.nan), np.zeros((0, 4))])
def test_enhance_refuses_what_is_no_grey_crop(bad):
    with pytest.raises(InputError):
        edgebio.enhance(bad)
