"""`status` says ready only of a door that could admit someone. The faces are real."""

import threading
from contextlib import closing

import cv2
import numpy as np
import pytest

from edgebio import Door, Pipeline
from edgebio.media.camera import Camera
from edgebio.service import sight
from edgebio.service.health import Monitor
from edgebio.service.loop import InferenceLoop
from tests.access.kit import CARD, wait_for, write_video

RANDOM = np.random.default_rng(0)


@pytest.fixture(scope="module")
def door(sface, speakers, tmp_path_factory):
    with Door.open(sface, tmp_path_factory.mktemp("ready") / "g.db") as door:
        door.enroll("Ada", speakers[0][:3], card=CARD)
        yield door


def with_clock(frame, count=12):
    return [
        cv2.putText(frame.copy(), f"12:0{n}", (5, 15), 0, 0.5, (255,) * 3) for n in range(count)
    ]


def with_noise(frame, count=12):
    return [cv2.add(frame, RANDOM.integers(0, 4, frame.shape, np.uint8)) for _ in range(count)]


@pytest.mark.parametrize(
    ("scene", "reason"),
    [("grey", "no colour"), ("black", "too dark"), ("frozen face", "no camera"), ("live", None)],
)
def test_a_picture_that_can_admit_nobody(door, speakers, scene, reason):
    first = speakers[0][0]
    frames = {
        "grey": [np.dstack([frame[..., 1]] * 3) for frame in speakers[0]],
        "black": [with_clock(frame, 1)[0] for frame in with_noise(first * 0)],
        "frozen face": [with_clock(frame, 1)[0] for frame in with_noise(first)],
        "live": speakers[0],
    }[scene]
    watching = sight.Sight(door)
    *_, denial = (watching.denial(2.0 * n, frames[5 * n]) for n in range(3))
    assert (None if denial is None else denial.reason) == reason


def test_a_grey_camera_is_ready_for_a_door_that_needs_no_colour(door, speakers, monkeypatch):
    monkeypatch.setattr(door, "liveness", False)
    assert sight.Sight(door).denial(0, speakers[0][0][..., 1].copy()) is None


def test_a_running_clock_does_not_keep_an_empty_frozen_picture_ready(door, speakers, tmp_path):
    wall, monitor = cv2.resize(speakers[0][0][:60, :60], (360, 288)), Monitor()
    for frames, state in (with_clock(wall), "frozen"), (with_noise(wall), "working"):
        with closing(Camera(write_video(tmp_path / f"{state}.avi", frames))) as camera:
            wait_for(lambda camera=camera: camera.last)
            health, denial = monitor.check(door, camera, None, False, False)
        assert (health.camera, denial is None) == (state, state == "working")


@pytest.mark.parametrize("degrees", [90, 180, 270])
def test_a_turned_camera_is_turned_upright(door, speakers, tmp_path, degrees):
    turned = [np.ascontiguousarray(np.rot90(frame, degrees // 90)) for frame in speakers[0]]
    with closing(Camera(write_video(tmp_path / "turned.avi", turned), rotate=degrees)) as camera:
        assert door.verify(CARD, wait_for(lambda: camera.last)[1])


def test_a_worker_that_dies_ends_the_service(cs_vit_bundle):
    loop = InferenceLoop(Pipeline.load(cs_vit_bundle))
    loop.start_worker(threading.Event().wait)
    loop.start_worker(lambda: np.empty(1 << 60))
    with pytest.raises((MemoryError, ValueError)):
        loop.run()
