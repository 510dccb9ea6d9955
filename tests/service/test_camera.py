from contextlib import closing
from time import monotonic, sleep
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from edgebio.errors import InputError, MissingError
from edgebio.gallery import admin
from edgebio.media import camera as camera_module
from edgebio.media.camera import Backlog, Camera
from edgebio.service import requests as service_module
from edgebio.service.protocol import Status
from tests.access import kit
from tests.access.kit import BOBS_CARD, CARD, ENROLL, PING, STATUS, VERIFY, wait_for, write_video
from tests.service.rtsp import requests, rtsp_server


def test_a_slow_reader_gets_the_newest_frame_and_a_lost_source_returns(tmp_path):
    path = tmp_path / "ramp!.avi"
    write_video(path, [np.full((32, 32, 3), 5 * n, np.uint8) for n in range(25)])
    with closing(Camera(str(path))) as camera:
        first, _ = camera.newest(0, monotonic() + 30)
        sleep(0.3)
        later, _ = camera.newest(first, monotonic() + 30)
        assert later - first > 0.1
        away = path.rename(tmp_path / "away.avi")
        wait_for(lambda: camera.newest(monotonic(), monotonic() + 0.3) is None)
        away.rename(path)
        assert camera.newest(monotonic(), monotonic() + 30)


def test_a_camera_that_is_plugged_in_late_is_found(monkeypatch):
    unplugged, plugged, opened = Mock(), Mock(), []
    unplugged.read.return_value = False, None
    plugged.read.side_effect = lambda: (
        sleep(0.01) or (True, np.full((8, 8, 3), plugged.read.call_count % 256, np.uint8))
    )
    unplugged.get.return_value = plugged.get.return_value = 30
    monkeypatch.setattr(
        cv2,
        "VideoCapture",
        lambda *how: opened.append(how) or (plugged if opened[1:] else unplugged),
    )
    with closing(Camera("2")) as camera:
        assert camera.newest(0, monotonic() + 30)
    assert opened == [("/dev/video2", cv2.CAP_V4L2, ())] * 2


def test_bad_sources_are_explained(tmp_path):
    (junk := tmp_path / "junk.mp4").write_text("junk")
    for source in (tmp_path / "absent.mp4", junk):
        with pytest.raises(InputError, match=source.name):
            Camera(str(source))
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        with pytest.raises(MissingError, match="GStreamer"):
            Camera("videotestsrc ! " + "queue ! " * 50 + "appsink")


def test_attempts_from_the_camera(serve, footage, tmp_path, monkeypatch):
    with closing(Camera(write_video(tmp_path / "ada.avi", footage))) as camera:
        _, client = serve(camera=camera)
        assert client.ask(VERIFY, card=CARD).name == "Ada"
        assert client.ask(VERIFY, card=BOBS_CARD).status == Status.NO_MATCH
        assert "belongs to Ada" in client.ask(ENROLL, name="Cy").detail
    monkeypatch.setattr(service_module, "PATIENCE", 0.1)
    assert client.ask(VERIFY, card=CARD).status == Status.NO_CAMERA, "its last frame is stale"
    monkeypatch.setattr(camera_module, "_DEAD_SECONDS", 0)
    assert {client.ask(PING).status, client.ask(STATUS).status} == {Status.NO_CAMERA}


def test_enrolment_at_the_camera_checks_liveness(serve, door, camera, footage):
    door.remove("Ada")
    door.liveness = lambda faces: False
    _, client = serve(camera=camera(footage))
    assert "not live" in client.ask(ENROLL, name="Cy").detail
    door.liveness = lambda faces: len(faces) >= 12
    assert client.ask(ENROLL, name="Cy").status == Status.DONE


def test_one_frame_over_and_over_is_no_camera(serve, camera, footage):
    service, client = serve(camera=camera(footage[:1] * 5))
    wait_for(lambda: service.camera.state == "frozen")
    for answer in (client.ask(VERIFY, card=CARD), client.ask(PING), client.ask(ENROLL, name="Cy")):
        assert (answer.status, "repeats one" in answer.detail) == (Status.NO_CAMERA, True)


def test_noise_on_one_picture_is_no_camera_either(serve, camera, footage):
    noise = np.random.default_rng(0).integers(0, 3, (9, *footage[0].shape), np.uint8)
    _, client = serve(camera=camera([cv2.add(footage[0], grain) for grain in noise]))
    assert client.ask(VERIFY, card=CARD).status == Status.NO_CAMERA


def test_a_frame_from_before_the_request_does_not_count(serve, footage, monkeypatch):
    """Ada has left when the request is made, but her frames are still on their way."""
    left, capture = [float("inf")], Mock()
    capture.get.return_value = 30

    def read():
        sleep(0.01)
        frame = footage[capture.read.call_count % len(footage)]
        return True, frame if monotonic() < left[0] + 0.9 else frame // 64

    capture.read.side_effect = read
    monkeypatch.setattr(cv2, "VideoCapture", lambda *_: capture)
    with closing(Camera("0", delay=1)) as camera:
        _, client = serve(camera=camera)
        assert client.ask(VERIFY, card=CARD).status == Status.MATCH
        left[0] = monotonic()
        assert client.ask(VERIFY, card=CARD).status == Status.TOO_DARK


def test_frames_that_pile_up_in_a_network_keep_their_age():
    backlog = Backlog()
    assert max(backlog.update(100 + n / 25, n / 25) for n in range(25)) < 0.002
    assert [round(backlog.update(103, n), 1) for n in (1, 2, 3)] == [2, 1, 0]
    slow_clock = [backlog.update(103 + n * 1.0005, 3 + n) for n in range(1, 10_000)]
    assert max(slow_clock) < 0.002
    assert backlog.update(20_000, 0) == 0, "the stream has started again"


@pytest.mark.parametrize(
    ("given", "used", "delay"),
    [
        (
            "rtspsrc location=x ! appsink",
            "rtspsrc latency=100 location=x ! appsink sync=false",
            0.5,
        ),
        ("rtspsrc latency=700 ! appsink sync=true", None, 1.1),
        ("uridecodebin uri=rtsp://x ! appsink sync=0", None, 2.4),
        ("v4l2src ! appsink", None, 0.1),
    ],
)
def test_a_pipelines_delay_is_cut_or_counted(given, used, delay):
    source = camera_module._pipeline(given)
    assert (source.name, source.delay) == (used or given, pytest.approx(delay))


def test_hanging_up_cancels_and_counts_as_no_failure(serve, door, camera, footage, run_folder):
    serve(camera=camera([frame // 64 for frame in footage]))
    with kit.Client(run_folder / "door.sock") as client:
        client.send(kit.request(VERIFY, card=CARD))
    wait_for(lambda: admin.read_log(door.gallery, 1)[0].reason == "cancelled")


def test_an_rtsp_camera_on_loopback():
    with rtsp_server() as url:
        if not url:
            pytest.skip("needs GStreamer's RTSP server")
        with closing(Camera(url, delay=2)) as camera:
            ((asked, taken, arrived),) = requests(camera, 1)
            assert asked < taken < arrived and camera.state == "working"
