"""The newest frame of a camera, a GStreamer pipeline or a video file."""

import os
import threading
from pathlib import Path
from time import monotonic

import cv2

from edgebio.arrays import Array
from edgebio.errors import InputError, MissingError
from edgebio.progress import log
from edgebio.vision.read import read_video

_RETRY_SECONDS = 0.5


class Camera:
    """Reads without pause, so that no frame goes stale in a driver's queue, and reconnects.

    A file plays at its own frame rate, again and again.
    """

    def __init__(self, source: str) -> None:
        self._source, self._api = _resolve(source)
        self._changed = threading.Condition()
        self._newest: tuple[float, Array] | None = None
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    def newest(self, after: float, deadline: float) -> tuple[float, Array] | None:
        """The newest frame that arrived later than `after`, and when. Times are `monotonic`."""
        with self._changed:
            fresh = self._changed.wait_for(
                lambda: self._newest is not None and self._newest[0] > after,
                deadline - monotonic(),
            )
            return self._newest if fresh else None

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)

    def _run(self) -> None:
        working = True
        while not self._closed.is_set():
            played = self._play()
            if played and self._api == cv2.CAP_FFMPEG:
                working = True
                continue
            if working or played:
                log.warning("the camera gives no frames; reconnecting")
            working = False
            self._closed.wait(_RETRY_SECONDS)

    def _play(self) -> bool:
        """Read until the source ends or fails, and say whether it gave any frame."""
        capture, played = cv2.VideoCapture(self._source, self._api), False
        try:
            rate = capture.get(cv2.CAP_PROP_FPS)
            pause = 1 / (rate if 1 <= rate <= 240 else 30) if self._api == cv2.CAP_FFMPEG else 0
            while not self._closed.wait(pause):
                good, pixels = capture.read()
                if not good:
                    break
                with self._changed:
                    self._newest, played = (monotonic(), pixels), True
                    self._changed.notify_all()
        except cv2.error:
            pass
        finally:
            capture.release()
        return played


def _resolve(source: str) -> tuple[str, int]:
    if source.isdecimal() or source.startswith(("/dev/video", "/dev/v4l/")):
        return f"/dev/video{source}" if source.isdecimal() else source, cv2.CAP_V4L2
    is_file = os.path.isfile(source)  # noqa: PTH113 (Path raises for a long pipeline)
    if is_file or "!" not in source:
        if not is_file:
            raise InputError(
                f"{source} is not a camera number, a video file or a GStreamer pipeline"
            )
        next(read_video(Path(source)))
        return str(Path(source).resolve()), cv2.CAP_FFMPEG
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise MissingError("this OpenCV lacks GStreamer. Use JetPack's OpenCV, and not pip's")
    return source, cv2.CAP_GSTREAMER
