import threading
from contextlib import closing
from time import monotonic, sleep
from unittest.mock import Mock

import cv2
import numpy as np
import pytest

from edgebio.errors import AcquisitionError, InputError, MissingError
from edgebio.gallery import admin
from edgebio.service import requests as service_module
from edgebio.service.camera import Camera
from edgebio.service.protocol import Status
from edgebio.vision import stream
from edgebio.vision.face import Face
from tests.access.kit import ADA, BOBS_CARD, CARD, ENROLL, VERIFY, face, wait_for


def write_video(path, frames):
    height, width = frames[0].shape[:2]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), 50, (width, height))
    for frame in frames:
        writer.write(frame)
    writer.release()
    return str(path)


@pytest.fixture
def footage(people, monkeypatch):
    """Frames of Ada standing still, with a tracker that needs no detector to find her."""
    pixels, eyes = face(people, ADA)

    def update(tracker, frame):
        if frame.image.std() < 5:
            raise AcquisitionError("no face")
        return Face(frame, eyes)

    monkeypatch.setattr(stream.Tracker, "update", update)
    return [cv2.convertScaleAbs(pixels, alpha=1 - n / 100) for n in range(20)]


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
    plugged.read.side_effect = lambda: sleep(0.01) or (True, np.zeros((8, 8, 3), np.uint8))
    unplugged.get.return_value = plugged.get.return_value = 30
    monkeypatch.setattr(
        cv2,
        "VideoCapture",
        lambda *how: opened.append(how) or (plugged if opened[1:] else unplugged),
    )
    with closing(Camera("2")) as camera:
        assert camera.newest(0, monotonic() + 30)
    assert opened == [("/dev/video2", cv2.CAP_V4L2)] * 2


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
    monkeypatch.setattr(service_module, "CAMERA_SECONDS", 0.1)
    assert client.ask(VERIFY, card=CARD).status == Status.NO_CAMERA, "its last frame is stale"


def test_watching_decides_once_for_each_visit(serve, door, footage, monkeypatch):
    monkeypatch.setattr(service_module, "CAMERA_SECONDS", 0.3)
    script = iter([footage * 3, None, footage * 3])

    class Visits:
        frames = iter(())

        def newest(self, after, deadline):
            while (frame := next(self.frames, None)) is None:
                if (visit := next(script, "end")) == "end":
                    ended.set()
                    threading.Event().wait()
                if visit is None:
                    return sleep(0.35)
                self.frames = iter(visit)
            return monotonic(), frame

    ended = threading.Event()
    service, _ = serve(camera=Visits(), face_only=True)
    threading.Thread(target=service.watch, daemon=True).start()
    assert ended.wait(60)
    assert [(e.subject, e.reason) for e in admin.read_log(door.gallery, 99)[2:]] == [
        ("Ada", "match")
    ] * 2
