"""The door's rules on real faces, with the published model."""

from itertools import combinations, permutations

import cv2
import numpy as np
import pytest
from msgspec.structs import replace

from edgebio import CheckError, Door, Pipeline, read_image
from edgebio.access.decision import Policy
from edgebio.arrays import unit
from edgebio.bundle.thresholds import Thresholds
from edgebio.gallery import admin
from edgebio.recognition.acquire import Requirements
from edgebio.recognition.thresholds import site_raise
from edgebio.vision import locate
from tests.access.kit import calibration


@pytest.fixture(scope="module")
def pipeline(sface):
    """It remembers each frame's face and embedding, since every pair shows the same few frames."""
    with Pipeline.load(sface, device="cpu") as loaded, pytest.MonkeyPatch.context() as patch:
        embed, detector, seen = loaded.backend.embed, loaded.detector, {}

        def remembered(key, work):
            return seen[key] if key in seen else seen.setdefault(key, work())

        patch.setattr(locate, "DETECT_EVERY", 1)
        loaded.detector = lambda blob: remembered(hash(blob.tobytes()), lambda: detector(blob))
        loaded.backend.embed = lambda face, network="model": remembered(
            (network, face.eyes, hash(face.frame.pixels.tobytes())), lambda: embed(face, network)
        )
        yield loaded


@pytest.fixture
def door(pipeline, tmp_path):
    patient = Policy(attempts=10**6)
    with Door.open(pipeline, tmp_path / "people.db", policy=patient, liveness=False) as opened:
        yield opened


def test_every_cut_between_two_speakers_ends_the_track(door, speakers):
    for number, frames in enumerate(speakers):
        door.enroll(f"speaker {number}", frames[20])
    for first, second in permutations(range(10), 2):
        attempt = door.attempt().load(speakers[first][:4])
        assert len(attempt) == 4
        attempt.add(speakers[second][0])
        assert len(attempt) == 1
        assert not door.verify(f"speaker {first}", attempt)
        both = speakers[first][:4] + speakers[second][:3]
        assert door.identify(both).subject == f"speaker {second}"


def test_no_two_speakers_are_enrolled_under_one_name(door, speakers):
    for first, second in combinations(speakers, 2):
        for clip in (first[:4] + second[:3], [first[0], second[0], first[1], second[1]]):
            with pytest.raises(CheckError, match="more than one person"):
                door.enroll("Ada", clip)
    assert not admin.list_people(door.gallery)


@pytest.mark.parametrize("kind", ["video", "folder"])
def test_a_file_of_two_people_neither_enrols_nor_outvotes_stills(door, speakers, kind, tmp_path):
    def saved(name, frames):
        if kind == "folder":
            (path := tmp_path / name).mkdir()
            for number, frame in enumerate(frames):
                cv2.imwrite(str(path / f"{number}.png"), frame)
            return path
        path = tmp_path / f"{name}.avi"
        writer = cv2.VideoWriter(str(path), cv2.VideoWriter.fourcc(*"MJPG"), 25, (360, 288))
        for frame in frames:
            writer.write(frame)
        writer.release()
        return path

    ada, other = speakers[:2]
    with pytest.raises(CheckError, match="more than one person"):
        door.enroll("Ada", saved("both", [*other[:5], ada[0] * 0, *ada[:6]]))
    report = door.enroll("Ada", saved("other", other[:12]), ada[0], ada[20])
    assert (report.embeddings, len(report.skipped)) == (2, 1)
    assert door.verify("Ada", saved("leaves", [*ada[:3], ada[0] * 0]))
    assert not door.verify("Ada", other[:3])


def covered(file, pipeline):
    """Everyone in the same cap and mask."""
    image = cv2.resize(read_image(file), (300, 300), interpolation=cv2.INTER_AREA)
    eyes = pipeline.locate(image)
    image[: round(eyes.left_y - 0.3 * eyes.distance)] = 70, 30, 20
    image[round(eyes.left_y + 0.35 * eyes.distance) :] = 230, 190, 120
    return image, eyes


def test_people_who_look_alike_raise_the_threshold(
    door, pipeline, shared_data, caplog, monkeypatch
):
    people = [file.parent for file in sorted(shared_data.glob("london/*/neutral.jpg"))[:30]]
    shipped = pipeline.matcher.same_person_threshold
    # These covers stand for whatever the rules on quality miss.
    door.requirements = Requirements(keep_poor=True)
    for person in people:
        image, eyes = covered(person / "neutral.jpg", pipeline)
        door.enroll(person.name, image, eyes=eyes, allow_lookalike=True)
    assert "raises those by" in caplog.text
    probes = [covered(person / "smiling.jpg", pipeline) for person in people]
    tries = [door.verify(a.name, *probes[b]) for n, a in enumerate(people) for b in range(n)]
    at_first = np.mean([decision.score > shipped for decision in tries])
    assert at_first > 50 * 1e-4 and not any(tries)
    assert shipped < tries[0].threshold < 0.7
    for person in people[1:]:
        door.remove(person.name)
    assert door.verify(people[0].name, *probes[0]).threshold == shipped
    anew = replace(pipeline.bundle.manifest, thresholds=Thresholds(calibration((0.6, 1e-3))))
    monkeypatch.setattr(pipeline.bundle, "manifest", anew)
    assert door.verify(people[0].name, *probes[0]).threshold == 0.6


def test_ordinary_people_and_copies_of_them_raise_nothing(pipeline, shared_data):
    people = [sorted(folder.iterdir()) for folder in shared_data.glob("orl/*") if folder.is_dir()]
    files = [pictures[n] for n in (0, 1) for pictures in people]
    faces = unit(np.stack([pipeline.embed(read_image(file)) for file in files]))
    stored = pipeline.bundle.require_threshold()
    assert site_raise(stored, faces[:40]) == site_raise(stored, faces) == 0


def test_liveness_is_on_by_default_and_says_why_it_refuses(pipeline, speakers, tmp_path):
    frames = speakers[0][:5]
    grey = [cv2.cvtColor(frame, cv2.COLOR_BGR2GRAY) for frame in frames]
    left, top, width, height = pipeline.stream().add(frames[0]).box.astype(int)
    tight = frames[0][top : top + height, left : left + width]
    with Door.open(pipeline, tmp_path / "people.db") as door:
        door.enroll("Ada", frames)
        assert door.verify("Ada", speakers[0][10:15])
        for probe, reason in (
            (grey, "no colour"),
            (np.dstack([grey[0]] * 3), "no colour"),
            (tight, "too close"),
        ):
            decision = door.verify("Ada", probe)
            assert (decision.reason, "--no-liveness" in decision.detail) == (reason, True)
        door.liveness = False
        assert door.verify("Ada", grey) and door.verify("Ada", tight)


def test_a_whole_attempt_is_judged_for_liveness(pipeline, speakers, tmp_path, monkeypatch):
    with Door.open(pipeline, tmp_path / "people.db") as door:
        door.enroll("Ada", speakers[0][20])
        # One lucky frame of five; and a live stranger who then holds up Ada's photograph.
        for clip, scores in (
            (speakers[0][:5], [0.1, 0.1, 1, 0.1, 0.1]),
            (speakers[1][:9] + speakers[0][:3], [1] * 9 + [0.1] * 3),
        ):
            given = iter(scores)
            monkeypatch.setattr(
                pipeline.liveness, "probability", lambda _, given=given: next(given)
            )
            assert door.identify(clip).reason == "not live"
        monkeypatch.setattr(pipeline.liveness, "probability", lambda _: 0.1)
        with pytest.raises(CheckError, match="not live"):
            door.enroll("Bob", speakers[1][:3])
        assert door.enroll("Bob", speakers[1][:3], liveness=False).embeddings == 3


def test_a_long_clip_is_thinned_and_decided_on_its_last_person(pipeline, speakers, tmp_path):
    ada, stranger, dark = speakers[0], speakers[3], [frame // 16 for frame in speakers[0]]
    with Door.open(pipeline, tmp_path / "people.db", liveness=False) as door:
        door.enroll("Ada", ada[:5])
        attempt = door.attempt().load(stranger + ada)
        assert len(attempt) == 16 and door.verify("Ada", attempt)
        assert not door.verify("Ada", ada + ada[::-1] + stranger[:5])
        eyes = pipeline.locate(ada[0])
        assert len(door.attempt().load(ada[:6] + dark[:4], eyes)) == 6
        assert door.verify("Ada", ada[:6] + dark, eyes).reason == "too dark"
