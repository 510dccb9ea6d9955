"""A watching door on real faces, in video time."""

from itertools import cycle, islice

import cv2
import numpy as np
import pytest

from benchmarks import entrance
from edgebio import Door, InputError, Pipeline
from edgebio.access.arrivals import Arrivals
from edgebio.access.presentation import hint
from edgebio.gallery import admin
from tests.access import kit


@pytest.fixture(scope="module")
def pipeline(sface):
    with Pipeline.load(sface, device="cpu") as loaded:
        yield loaded


@pytest.fixture
def watched(pipeline, speakers, tmp_path):
    with Door.open(pipeline, tmp_path / "watched.db", liveness=False) as door:
        for name, clip in zip(("Ada", "Bob"), speakers, strict=False):
            door.enroll(name, clip[-1])
        yield door


def watch(door, frames, rate=10):
    arrivals = Arrivals(door)
    decisions = (arrivals.add(frame, index / rate) for index, frame in enumerate(frames))
    return [decision for decision in decisions if decision is not None]


def outcomes(decisions):
    return [decision.subject or decision.reason for decision in decisions]


def test_a_share_of_the_composed_video(pipeline, speakers, tmp_path):
    with Door.open(pipeline, tmp_path / "people.db") as door:
        arrivals = entrance.run(door, speakers[:4], count=4, stay=12)
    assert [arrival.is_right for arrival in arrivals] == [True] * 4
    assert np.median([arrival.delay_ms for arrival in arrivals]) <= 300


def test_each_of_two_who_alternate_gets_a_decision(watched, speakers):
    ada, bob, nobody = speakers[0][8:16], speakers[1][:8], [speakers[0][0] * 0] * 6
    frames = ada + bob + bob[::-1] + ada + nobody + ada
    assert outcomes(watch(watched, frames)) == ["Ada", "Bob", "Ada", "Ada"]


def test_strangers_lock_out_only_themselves(watched, speakers):
    assert {watched.identify(clip[0]).reason for clip in speakers[2:]} == {"no match"}
    again = [watched.identify(frame).reason for frame in speakers[2][4::4]]
    assert again == ["no match"] * 4 + ["locked out"]
    assert watched.identify(speakers[0][0]).subject == "Ada"


def masked(frame, pipeline):
    eyes, frame = pipeline.locate(frame), frame.copy()
    frame[: round(eyes.left_y - 0.15 * eyes.distance)] = 70, 30, 20
    frame[round(eyes.left_y + 0.4 * eyes.distance) :] = 230, 190, 120
    return frame


def test_uncovering_brings_a_hint_and_another_try(watched, pipeline, speakers):
    covered = [masked(frame, pipeline) for frame in speakers[0][:12]]
    assert hint(watched.attempt().load(covered[0])) == "uncover"
    assert hint(watched.attempt().load(speakers[0][0])) == "none"
    assert outcomes(watch(watched, covered + speakers[0][12:])) == ["Ada"]
    assert outcomes(watch(watched, covered * 2 + speakers[0][12:])) == ["poor quality", "Ada"]


def test_tries_are_few_and_share_the_false_positive_rate(door, footage, bundle):
    curve = kit.calibration((0.55, 1e-2), (0.6, 5e-3), (0.7, 2.5e-3), (0.8, 1.6e-3))
    kit.set_thresholds(bundle, curve, curve)
    door.remove("Ada")
    with Door.open(bundle, door.gallery.path, allow_demo=True) as door:
        for people, threshold, tries in ((1, 0.7, 2), (2, 0.8, 2), (4, 0.7, 1)):
            kit.add(door.gallery, *(kit.made_up(f"p{n}") for n in range(1, people)))
            admin.unlock(door.gallery, None)
            decisions = watch(door, islice(cycle(footage), 100))
            assert [(d.reason, d.threshold) for d in decisions] == [("no match", threshold)] * tries


def test_the_last_try_waits_for_a_change_of_look(door, footage, monkeypatch):
    """Five looks, each near enough to the others to be the same person."""
    door.allow_demo = True
    looks = (np.eye(64)[1:6] * 0.35**0.5 + np.eye(64)[0] * 0.65**0.5).astype(np.float32)
    shown = iter([looks[0]] * 100 + [look for look in looks[1:] for _ in range(20)])
    monkeypatch.setattr(door.pipeline, "embed_face", lambda _: next(shown))
    arrivals, frames = Arrivals(door), islice(cycle(footage), 180)
    times = [n / 10 for n, frame in enumerate(frames) if arrivals.add(frame, n / 10) is not None]
    assert len(times) == 3 and times[1] - times[0] >= 3 and 10 < times[2] < 12


def test_whoever_gives_no_usable_frame_is_told_why_once(watched, speakers):
    both = [np.hstack(pair) for pair in zip(speakers[0], speakers[1], strict=True)]
    assert outcomes(watch(watched, both[:12] + speakers[0][12:20], 2.5)) == ["several faces", "Ada"]


def test_a_picture_that_is_only_compressed_anew_admits_nobody(watched, speakers):
    def compressed(quality):
        return cv2.imdecode(cv2.imencode(".jpg", speakers[0][0], [1, quality])[1], 1)

    assert outcomes(watch(watched, map(compressed, range(75, 99, 2)), 5)) == ["no camera"]


@pytest.mark.parametrize("height", [130, 170, 230])
def test_a_clock_that_runs_over_a_frozen_face_admits_nobody(watched, speakers, height):
    frames = [
        cv2.putText(speakers[0][0].copy(), f"12:{second:02}", (135, height), 0, 0.6, (255,) * 3, 2)
        for second in range(12)
    ]
    assert outcomes(watch(watched, frames, 5)) == ["no camera"]


def test_only_faces_in_the_region_count(watched, pipeline, speakers):
    scenes = [entrance.scene(a, b, 0.5) for a, b in zip(speakers[0], speakers[1], strict=True)]
    for region, found in (("0.7,0,0.3,1", "Bob"), ((0, 0, 0.7, 1), "Ada"), ("0,0.9,1,0.1", None)):
        with Door.open(pipeline, watched.gallery.path, liveness=False, region=region) as door:
            assert door.identify(scenes[:3]).subject == found
    for wrong in ("", "1,2", "0,0,2,1", "0,0,nan,1", "0.5,0,0,1", 7):
        with pytest.raises(InputError, match="LEFT,TOP,WIDTH,HEIGHT"):
            Door.open(pipeline, watched.gallery.path, region=wrong)


def test_an_idle_door_seldom_runs_the_detector(watched, pipeline, monkeypatch):
    calls, detector = [], pipeline.detector
    monkeypatch.setattr(pipeline, "detector", lambda blob: calls.append(1) or detector(blob))
    empty = np.random.default_rng(0).normal(120, 3, (4, 240, 320, 3)).astype(np.uint8)
    assert watch(watched, islice(cycle(empty), 300), 25) == []
    assert len(calls) == 2
