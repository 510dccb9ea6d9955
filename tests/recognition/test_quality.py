"""The rules on poor faces, on the London people whom the cohort leaves out."""

import shutil
from functools import partial
from typing import get_args

import cv2
import numpy as np
import pytest

from benchmarks.conditions import SEEN
from benchmarks.quality import Trial, acquire
from edgebio import AcquisitionError, CheckError, Door, Pipeline, read_image
from edgebio.access.poor_templates import poor_templates, warn_of_poor_faces
from edgebio.access.presentation import hint
from edgebio.errors import Failure
from edgebio.evaluation import cohort as measuring
from edgebio.evaluation.evaluate import evaluate
from edgebio.recognition import cohort
from edgebio.recognition.acquire import Requirements
from edgebio.recognition.quality import DOOR, ENROLMENT, check_picture
from edgebio.vision import degrade
from edgebio.vision.view import View
from tests.gallery.kit import flip_a_bit


@pytest.fixture(scope="module")
def pipeline(sface):
    with Pipeline.load(sface, device="cpu", threads=1) as loaded:
        yield loaded


@pytest.fixture(scope="module")
def faces(pipeline, shared_data):
    files = sorted(shared_data.glob("london/*/neutral.jpg"))[::3][:20]
    images = [cv2.resize(read_image(f), (300, 300), interpolation=cv2.INTER_AREA) for f in files]
    return [(image, pipeline.locate(image)) for image in images]


@pytest.fixture
def door(pipeline, tmp_path):
    with Door.open(pipeline, tmp_path / "people.db", liveness=False) as opened:
        yield opened


def refusals(pipeline, faces, spoil, **options):
    return [acquire(pipeline, spoil(*face), **options).refusal for face in faces]


@pytest.mark.parametrize(
    ("spoil", "reason", "advice"),
    [
        (lambda image, _: cv2.resize(image, (70, 70)), "too small", "closer"),
        (partial(degrade.expose, gain=0.08), "too dark", "more light"),
        (degrade.light_one_side, "too dark", "more light"),
        (partial(degrade.expose, gain=3), "too bright", "less light"),
        (partial(degrade.defocus, sigma=0.15), "blurred", "hold still"),
        (partial(degrade.turn, degrees=30), "not upright", "head upright"),
        (SEEN["hat"], "poor quality", "uncover"),
    ],
)
def test_each_refusal_has_its_reason_and_hint(door, faces, spoil, reason, advice):
    attempts = [door.attempt().load(spoil(*face)) for face in faces[:8]]
    named = [(a.last_failure and a.last_failure.failure, hint(a)) for a in attempts]
    assert named.count((reason, advice)) >= 5


def test_every_failure_of_a_face_in_view_has_a_hint(door):
    attempt = door.attempt()
    for failure in set(get_args(Failure)) - {"no face", "unreadable", "no colour"}:
        attempt.last_failure = AcquisitionError(failure)
        assert hint(attempt) != "none"


def test_a_blank_picture_has_no_face(pipeline, faces):
    image, eyes = faces[0]
    with pytest.raises(AcquisitionError, match="no face"):
        pipeline.embed(image * 0 + 128, eyes)


def test_a_profile_is_turned_away_and_enrolment_is_stricter(pipeline, faces):
    face = pipeline.stream().add(faces[0][0])
    middle = face.landmarks[:2].mean(axis=0)[0]
    for degrees, refused in (
        (20, (None, None)),
        (47, (None, "turned away")),
        (70, ("turned away",) * 2),
    ):
        points, yaw = face.landmarks.copy(), np.radians(degrees)
        points[:, 0] = middle + (points[:, 0] - middle) * np.cos(yaw)
        points[2, 0] += 0.5 * face.eyes.distance * np.sin(yaw)
        turned = face._replace(landmarks=points)
        found = []
        for limits in (DOOR, ENROLMENT):
            try:
                found.append(check_picture(turned, View(face.frame).look(face.eyes), limits))
            except AcquisitionError as error:
                found.append(error.failure)
        assert tuple(found) == refused


@pytest.mark.parametrize(
    "change",
    [
        SEEN["clean"],
        degrade.add_spectacles,
        partial(degrade.expose, gain=0.3),
        lambda image, _: image[..., 2].copy(),
    ],
    ids=["clean", "clear glasses", "dim", "infrared"],
)
def test_good_faces_are_enrolled(pipeline, faces, change):
    assert not any(refusals(pipeline, faces, change, enrolling=True))


def test_a_mask_alone_brings_advice_and_no_refusal(pipeline, door, faces):
    assert not any(refusals(pipeline, faces, SEEN["mask"]))
    masked = SEEN["mask"](*faces[0])
    assert hint(door.attempt().load(masked)) == "uncover"
    assert "a mask may cover" in door.enroll("Ada", masked).warnings[0]
    assert not door.enroll("Bob", faces[1][0]).warnings


@pytest.mark.parametrize("name", ["turned 180 degrees", "negative", "woollen cap and scarf"])
def test_strangers_who_would_match_do_not(pipeline, faces, name):
    trial = Trial.of(pipeline, ([SEEN[name](*face)] * 2 for face in faces))
    assert trial.without_rules > 0 == trial.with_rules


@pytest.mark.parametrize("quarters", [1, 2, 3])
def test_a_turned_picture_is_refused_by_name(door, faces, quarters, tmp_path):
    advice = f"not upright: the picture must be turned {90 * quarters} degrees clockwise"
    for image, _ in faces[:6]:
        with pytest.raises(CheckError, match=advice):
            door.enroll("Ada", np.rot90(image, quarters))
    door.enroll("Ada", image)
    cv2.imwrite(str(file := tmp_path / "turned.png"), np.rot90(image, quarters))
    assert door.verify("Ada", file).reason == "not upright"


def test_templates_from_poor_faces_are_named(door, faces, caplog):
    assert not poor_templates(door)
    door.enroll("Ada", faces[0][0])
    door.requirements = Requirements(keep_poor=True)
    door.enroll("Bob", faces[1][0][::-1], eyes=faces[1][1])
    door.requirements = Requirements()
    assert list(poor_templates(door)) == ["Bob"]
    warn_of_poor_faces(door)
    assert "Bob (" in caplog.text
    door.enroll("Bob", faces[1][0], replace=True)
    assert not poor_templates(door)
    flip_a_bit(door.gallery.path, "Bob")
    warn_of_poor_faces(door)
    assert "damaged" in caplog.text and door.verify("Ada", faces[0][0])


def test_an_own_model_gets_its_cohort_with_its_threshold(
    sface_eyes, faces, tmp_path, monkeypatch, caplog
):
    bundle = shutil.copytree(sface_eyes, tmp_path / "own")
    for module in (cohort, measuring):
        monkeypatch.setattr(module, "published_cohorts", dict)
    cv2.imwrite(str(few := tmp_path / "few.png"), read_image(measuring.FACES_FILE)[: 12 * 128])
    monkeypatch.setattr(measuring, "FACES_FILE", few)
    for number, (image, _) in enumerate(faces):
        (folder := tmp_path / "site" / str(number)).mkdir(parents=True)
        cv2.imwrite(str(folder / "1.png"), image)
        cv2.imwrite(str(folder / "2.png"), image[:, ::-1])
    with Door.open(bundle, tmp_path / "people.db") as door:
        warn_of_poor_faces(door)
        assert "--set-threshold" in caplog.text
        # Given its eyes, no measure of the picture sees anything wrong with a negative.
        assert all(door.attempt().add(255 - image, eyes) for image, eyes in faces)

    def store(bundle, thresholds, samples):
        return []

    evaluate(bundle, tmp_path / "site", store=store, false_match_rate=0.1, force=True)
    with Pipeline.load(bundle, device="cpu") as own:
        assert not any(refusals(own, faces, SEEN["clean"]))
        with Door.open(own, tmp_path / "people.db") as door:
            assert sum(door.attempt().add(255 - image, eyes) for image, eyes in faces) <= 2
        with own.bundle.edit() as draft:
            cohort.Cohort(own.cohort.directions[:1], 0).put(draft)
        assert len(cohort.Cohort.of(own.bundle).directions) == 1
    assert len(list(bundle.glob("reference/cohort*"))) == 1
