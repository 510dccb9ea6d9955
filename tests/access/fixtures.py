"""Fixtures for every test that needs a door."""

import tempfile
import threading
from contextlib import ExitStack, closing
from pathlib import Path

import cv2
import pytest

from edgebio.access.door import Door
from edgebio.errors import AcquisitionError
from edgebio.media.camera import Camera
from edgebio.service.listener import listening
from edgebio.service.loop import InferenceLoop
from edgebio.service.reload import CurrentDoor
from edgebio.service.requests import Service
from edgebio.vision import locate
from edgebio.vision.face import Face
from tests.access.kit import ADA, BOB, BOBS_CARD, CARD, Client, calibrated, face, write_video

__all__ = ["bundle", "camera", "door", "footage", "offline", "run_folder", "serve"]


@pytest.fixture
def offline(monkeypatch):
    """No test may download the detector, or talk to a systemd that runs the tests."""
    monkeypatch.setenv("EDGEBIO_DETECTOR", "no-detector.onnx")
    for name in ("NOTIFY_SOCKET", "WATCHDOG_USEC", "CREDENTIALS_DIRECTORY"):
        monkeypatch.delenv(name, raising=False)


@pytest.fixture
def bundle(cs_vit_bundle, tmp_path, offline):
    return calibrated(cs_vit_bundle, tmp_path / "bundle")


@pytest.fixture
def door(bundle, people, tmp_path):
    """With Ada and Bob enrolled."""
    with Door.open(bundle, tmp_path / "people.db") as door:
        for name, person, card in (("Ada", ADA, CARD), ("Bob", BOB, BOBS_CARD)):
            door.enroll(name, *(people / person / f"{n}.png" for n in range(1, 5)), card=card)
        yield door


@pytest.fixture
def footage(people, monkeypatch):
    """Frames of Ada standing still, with a tracker that needs no detector to find her."""
    pixels, eyes = face(people, ADA)

    def update(tracker, view):
        if view.frame.image.std() < 5:
            raise AcquisitionError("no face")
        return Face(view.frame, eyes)

    monkeypatch.setattr(locate.Tracker, "update", update)
    return [cv2.convertScaleAbs(pixels, alpha=1 - n / 100) for n in range(20)]


@pytest.fixture
def camera(tmp_path):
    """`camera(frames)` plays them again and again."""
    with ExitStack() as stack:
        yield lambda frames: stack.enter_context(
            closing(Camera(write_video(tmp_path / "camera.avi", frames)))
        )


@pytest.fixture
def run_folder():
    """Short enough for a socket's path, and open to other users."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder).chmod(0o755)
        yield Path(folder)


@pytest.fixture
def serve(door, run_folder):
    """`serve(**settings)` starts the service in this process, and gives it with a client."""
    with ExitStack() as stack:

        def start(**settings):
            door.allow_demo = True
            service = Service(CurrentDoor(door), InferenceLoop(door.pipeline), **settings)
            thread = threading.Thread(target=service.loop.run, daemon=True)
            thread.start()
            stack.callback(thread.join)
            stack.callback(service.loop.stop)
            stack.enter_context(listening(run_folder / "door.sock", service.converse))
            return service, stack.enter_context(Client(run_folder / "door.sock"))

        yield start
