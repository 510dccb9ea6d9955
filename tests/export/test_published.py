import shutil

import cv2
import numpy as np
import pytest

from benchmarks.stock import opencv_sface
from edgebio import Frame, MissingError, Pipeline, read_image
from edgebio.arrays import unit
from edgebio.bundle.folder import Bundle
from edgebio.export.model import export
from edgebio.export.published import PUBLISHED
from edgebio.vision.face import Face
from edgebio.vision.locate import find_face
from edgebio.vision.view import View

SFACE = "models/face_recognition_sface_2021dec_int8bq.onnx"


@pytest.fixture(scope="module")
def london(shared_data):
    files = sorted(shared_data.glob("london/*/smiling.jpg"))[:6]
    return [cv2.resize(read_image(f), (300, 300), interpolation=cv2.INTER_AREA) for f in files]


def test_sface_gives_what_opencv_gives_for_the_same_landmarks(sface, models, london, monkeypatch):
    monkeypatch.setenv("EDGEBIO_MODELS", models["EDGEBIO_MODELS"])
    theirs = opencv_sface()
    with Pipeline.load(sface, device="cpu") as pipeline:
        for image in london:
            face = find_face(View(Frame.of(image), pipeline.detector))
            row = np.float32([[*face.box, *face.landmarks.ravel(), 1]])
            expected = unit(theirs.feature(theirs.alignCrop(image, row))[0])
            assert pipeline.embed(image) @ expected > 0.99
            assert pipeline.embed(image, face.eyes) @ expected > 0.8, "eye points alone will do"


def test_sface_eyes_reads_nothing_below_the_nose_bridge(sface_eyes, london):
    with Pipeline.load(sface_eyes, device="cpu") as pipeline:
        assert pipeline.face_input.shape == (3, 64, 112)
        face = find_face(View(Frame.of(london[0]), pipeline.detector))
        masked, landmarks = london[0].copy(), face.landmarks.copy()
        masked[round(landmarks[:2, 1].max() + 0.35 * face.eyes.distance) :] = 0
        landmarks[2:] += 20
        moved = Face(Frame.of(masked), face.eyes, face.box, face.score, landmarks)
        np.testing.assert_array_equal(pipeline.embed_face(moved), pipeline.embed_face(face))


@pytest.mark.parametrize("model", ["sface", "sface_eyes"])
def test_shipped_thresholds_part_strangers_and_support_a_thousand(model, request, shared_data):
    with Pipeline.load(request.getfixturevalue(model), device="cpu") as pipeline:
        stored = pipeline.bundle.require_threshold()
        people = sorted(shared_data.glob("london/*/"))[:24]
        first, second = (
            np.stack([pipeline.embed(read_image(p / file)) for p in people if p.is_dir()])
            for file in ("neutral.jpg", "smiling.jpg")
        )
    assert (stored.verify.false_match_rate, stored.capacity()) == (1e-4, 1000)
    assert np.array_equal(first @ second.T > stored.verify.threshold, np.eye(len(first)))
    assert "Apache-2.0" in pipeline.bundle.manifest.config["terms"]


def test_the_two_models_do_not_share_templates(sface, sface_eyes):
    assert Bundle.open(sface).manifest.model_id != Bundle.open(sface_eyes).manifest.model_id


def test_a_face_at_the_models_limit_is_found_at_1080p(sface, speakers):
    with Pipeline.load(sface, device="cpu") as pipeline:
        threshold, found = pipeline.matcher.same_person_threshold, []
        for index, frames in enumerate(speakers):
            zoom = 1.1 * pipeline.face_input.min_eye_distance / pipeline.locate(frames[0]).distance
            small = cv2.resize(frames[0], None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            frame, (top, left) = np.full((1080, 1920, 3), 110, np.uint8), (95 * index, 181 * index)
            frame[top : top + len(small), left : left + small.shape[1]] = small
            found.append(pipeline.embed(frame))
        own = np.stack([pipeline.embed(frames[20]) for frames in speakers])
    assert np.array_equal(np.array(found) @ own.T > threshold, np.eye(10))


def test_weights_with_the_wrong_hash_are_refused(models, tmp_path, monkeypatch):
    folder = shutil.copytree(models["EDGEBIO_MODELS"], tmp_path / "models")
    with (folder / SFACE.partition("/")[2]).open("ab") as file:
        file.write(b" ")
    monkeypatch.setenv("EDGEBIO_MODELS", str(folder))
    with pytest.raises(MissingError, match=r"wrong hash\. Fetch https://github\.com/opencv"):
        PUBLISHED["sface"].load()


def test_the_makers_file_exports_as_a_foreign_model_too(shared_data, tmp_path):
    [tensor] = export(shared_data / SFACE, tmp_path / "b").manifest.networks["model"].inputs
    assert (tensor.name, tensor.shape) == ("data", (1, 3, 112, 112))
