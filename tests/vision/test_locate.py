import os
from dataclasses import replace

import cv2
import numpy as np
import pytest

from edgebio import AcquisitionError, Eyes, Frame, MissingError, read_image
from edgebio.media.eyes_csv import read_eyes_csv
from edgebio.media.read import read_video
from edgebio.vision import detect
from edgebio.vision.locate import DETECT_EVERY, Tracker, find_face
from edgebio.vision.synthetic import render
from edgebio.vision.view import View


def error(found, truth):
    """The worse eye's distance from the truth, in eye distances."""
    return np.linalg.norm(np.subtract(found, truth).reshape(2, 2), axis=1).max() / truth.distance


def tracking(detector):
    tracker = Tracker()
    return lambda frame: tracker.update(View(frame, detector))


@pytest.fixture
def face(shared_data):
    return cv2.resize(
        read_image(shared_data / "london/001/neutral.jpg"), (320, 320), interpolation=cv2.INTER_AREA
    )


def test_decoding_matches_opencvs_own(face, detector):
    """Without its suppression OpenCV gives every anchor, of which ours is the weighted mean."""
    model = os.environ["EDGEBIO_DETECTOR"]
    anchors = cv2.FaceDetectorYN.create(model, "", (320, 320), 0.5, 1.0).detect(face)[1]
    [found] = View(Frame.of(face), detector).detect()
    expected = np.average(anchors[:, :14], axis=0, weights=(anchors[:, 14] - 0.5) ** 2)
    np.testing.assert_allclose([*found.box, *found.landmarks.ravel()], expected, atol=0.01)
    assert found.score == pytest.approx(anchors[:, 14].max(), abs=1e-4)


def test_pupils_of_people_left_out_of_the_fit(shared_data, detector):
    held_out = sorted(read_eyes_csv(shared_data / "london").items())[::3]
    errors = [
        error(find_face(View(Frame.of(read_image(path)), detector)).eyes, eyes)
        for path, eyes in held_out
    ]
    rough = [
        error(View(Frame.of(read_image(path)), detector).detect()[0].eyes, eyes)
        for path, eyes in held_out
    ]
    print(f"median error {np.median(errors):.2%}, from YuNet's {np.median(rough):.2%}")
    assert np.median(errors) <= 0.04


def test_refining_needs_no_detector_and_leaves_covered_eyes_alone():
    image, eyes = render(3, 0)
    rough = Eyes(*np.add(eyes, (5, -4, -3, 5)))
    assert error(View(Frame.of(image)).refine(rough)[0], eyes) < 0.05
    unmoved, certainty = View(Frame.of(np.full_like(image, 90))).refine(rough)
    assert unmoved == rough
    assert certainty < 0.5


def test_no_face_and_several_faces(face, detector):
    for image, name in ((face * 0, "no face"), (np.hstack([face, face]), "several faces")):
        with pytest.raises(AcquisitionError) as caught:
            find_face(View(Frame.of(image), detector))
        assert caught.value.failure == name


def test_tracking_agrees_with_detection_and_seldom_detects(shared_data, detector):
    calls = []
    track = tracking(lambda blob: calls.append(1) or detector(blob))
    frames = [Frame.of(pixels) for pixels in read_video(shared_data / "grid-video/bbaf2n.mpg")]
    pairs = [(track(frame), find_face(View(frame, detector))) for frame in frames]
    assert np.median([error(tracked.eyes, found.eyes) for tracked, found in pairs]) < 0.02
    apart = [np.abs(t.landmarks - f.landmarks).max() / f.eyes.distance for t, f in pairs]
    assert np.median(apart) < 0.05
    assert len(frames) / DETECT_EVERY <= len(calls) < len(frames) / 3


def test_a_second_face_ends_the_track_at_once(face, detector):
    track, wall = tracking(detector), np.full_like(face, face[0, 0])
    for _ in range(2):
        track(Frame.of(np.hstack([face, wall])))
    with pytest.raises(AcquisitionError, match="several faces"):
        track(Frame.of(np.hstack([face, face])))


def test_a_download_with_the_wrong_hash_is_not_kept(tmp_path, monkeypatch):
    (tmp_path / "other.onnx").write_bytes(b"something else")
    monkeypatch.delenv("EDGEBIO_DETECTOR", raising=False)
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path / "cache"))
    monkeypatch.setattr(
        detect, "YUNET", replace(detect.YUNET, url=(tmp_path / "other.onnx").as_uri())
    )
    with pytest.raises(MissingError, match="wrong hash"):
        detect.detector_file()
    assert not list((tmp_path / "cache").rglob("*.onnx"))


def test_the_detector_is_downloaded_once(shared_data, tmp_path, monkeypatch):
    published = shared_data / "yunet/face_detection_yunet_2023mar.onnx"
    monkeypatch.delenv("EDGEBIO_DETECTOR", raising=False)
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path))
    for source in (published, tmp_path / published.name):
        monkeypatch.setattr(detect, "YUNET", replace(detect.YUNET, url=source.as_uri()))
        assert detect.detector_file().read_bytes() == published.read_bytes()


def test_an_empty_scene_is_searched_only_when_it_changes(face, detector):
    calls, random = [], np.random.default_rng(0)
    track = tracking(lambda blob: calls.append(1) or detector(blob))
    for _ in range(30):
        with pytest.raises(AcquisitionError, match="no face"):
            track(Frame.of(random.normal(90, 3, face.shape).astype(np.uint8)))
    assert len(calls) == 1
    assert track(Frame.of(face)).score > 0.9


@pytest.mark.parametrize("share", [0.2, 0.6, 0.85])
def test_the_largest_face_counts_unless_another_is_nearly_as_large(face, detector, share):
    behind = cv2.resize(face, None, fx=share, fy=share, interpolation=cv2.INTER_AREA)
    beside = np.full_like(face, face[0, 0])
    beside[: len(behind), : len(behind)] = behind
    frame = Frame.of(np.hstack([beside, face]))
    if share > 0.7:
        with pytest.raises(AcquisitionError, match="several faces"):
            find_face(View(frame, detector))
    else:
        assert find_face(View(frame, detector)).eyes.left_x > 320
