"""The newest frame of a camera, a network stream, a GStreamer pipeline or a video file."""

import math
import os
import re
import threading
from pathlib import Path
from time import monotonic
from typing import Literal, NamedTuple

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import InputError, MissingError
from edgebio.media.read import read_video
from edgebio.progress import log

CameraState = Literal["none", "working", "no frames", "frozen"]
"""The protocol numbers them in this order."""

_RETRY_SECONDS = 0.5
_DEAD_SECONDS = 2.0
_FROZEN_SECONDS = 5.0
"""A compressed stream of an empty scene repeats itself too, until its next key frame."""

_CELLS, _OVERLAY_SHARE = 12, 0.15
"""Along each side. A change in no more than this share of them may be only a burnt-in clock."""

_TURNS = {90: cv2.ROTATE_90_CLOCKWISE, 180: cv2.ROTATE_180, 270: cv2.ROTATE_90_COUNTERCLOCKWISE}

_LOCAL_DELAY, _NETWORK_DELAY = 0.1, 0.4
"""Seconds allowed for the way from the sensor to us, which nothing in a frame tells."""

_JITTER_BUFFER_MS = 100
_SETTLE_SECONDS = 0.5
"""A stream opens with a burst of the frames that piled up while it was being probed."""

_MAX_BACKLOG_SECONDS = 5.0
_CLOCK_DRIFT = 1e-3


class _Source(NamedTuple):
    name: str
    api: int
    delay: float
    is_file: bool = False
    is_network: bool = False
    parameters: tuple[int, ...] = ()


class Camera:
    """Reads without pause, so that no frame goes stale in a driver's queue, and reconnects.

    A frame that repeats the one before is left out. A file plays at its own frame rate, again and
    again.
    """

    def __init__(self, source: str, delay: float | None = None, rotate: int = 0) -> None:
        """`rotate` is the degrees clockwise that turn its frames upright."""
        if not 0 <= (delay or 0) <= 10:
            raise InputError("--camera-delay is 0 to 10 seconds")
        if rotate and rotate not in _TURNS:
            raise InputError("a camera is turned by 0, 90, 180 or 270 degrees")
        self._source, self._rotate = _resolve(source), rotate
        self.delay = self._source.delay if delay is None else delay
        """Seconds from when a frame is taken until it arrives."""
        self._changed = threading.Condition()
        self._newest: tuple[float, Array] | None = None
        self._rows: Array | None = None
        self._arrived = self._moved = -math.inf
        self._closed = threading.Event()
        self._thread = threading.Thread(target=self._run, daemon=True)
        self._thread.start()

    @property
    def last(self) -> tuple[float, Array] | None:
        """The newest frame, and when it was taken."""
        return self._newest

    @property
    def last_taken(self) -> float:
        return self._newest[0] if self._newest else -math.inf

    @property
    def state(self) -> CameraState:
        if monotonic() - self._arrived > _DEAD_SECONDS:
            return "no frames"
        is_moving = monotonic() - self.delay - self._moved < _FROZEN_SECONDS
        return "working" if is_moving else "frozen"

    def newest(self, after: float, deadline: float) -> tuple[float, Array] | None:
        """The newest frame that was taken later than `after`, and when. Times are `monotonic`."""
        with self._changed:
            fresh = self._changed.wait_for(lambda: self.last_taken > after, deadline - monotonic())
            return self._newest if fresh else None

    def close(self) -> None:
        self._closed.set()
        self._thread.join(2)

    def _run(self) -> None:
        working = True
        while not self._closed.is_set():
            played = self._play_file() if self._source.is_file else self._play()
            if self._closed.is_set() or (played and self._source.is_file):
                working = True
                continue
            if working or played:
                log.warning("the camera gives no frames; reconnecting")
            working = False
            self._closed.wait(_RETRY_SECONDS)

    def _play_file(self) -> bool:
        """Play a recording once, as a player shows it; say whether it played to its end."""
        from edgebio.media.video import frame_rate

        path = Path(self._source.name)
        try:
            pause, due = 1 / frame_rate(path), monotonic()
            for pixels in read_video(path):
                due = max(due + pause, monotonic())
                if self._closed.wait(due - monotonic()):
                    break
                self._arrived = monotonic()
                self._publish(pixels, self._arrived - self.delay)
        except InputError:
            return False
        return True

    def _play(self) -> bool:
        """Read until the source ends, fails or falls far behind; say whether it gave any frame."""
        source, played = self._source, False
        capture = cv2.VideoCapture(source.name, source.api, source.parameters)
        try:
            backlog = Backlog()
            while not self._closed.is_set():
                good, pixels = capture.read()
                if not good:
                    break
                now, late, played = monotonic(), 0.0, True
                if source.is_network:
                    late = backlog.update(now, capture.get(cv2.CAP_PROP_POS_MSEC) / 1000)
                    if late > _MAX_BACKLOG_SECONDS:
                        break
                    if now - backlog.opened < _SETTLE_SECONDS:
                        continue
                self._publish(pixels, now - late - self.delay)
                self._arrived = now
        except cv2.error:
            pass
        finally:
            capture.release()
        return played

    def _publish(self, pixels: Array, taken: float) -> None:
        """The very first frame is left out too, since nothing yet says that it is not stuck."""
        before, self._rows = self._rows, pixels[::4]
        if before is None or not (share := _changed_share(before, self._rows)):
            return
        if share > _OVERLAY_SHARE:
            self._moved = taken
        upright = cv2.rotate(pixels, _TURNS[self._rotate]) if self._rotate else pixels
        with self._changed:
            self._newest = taken, upright
            self._changed.notify_all()


def _changed_share(before: Array, after: Array) -> float:
    """The share of a picture's cells in which anything differs, as sensor noise does in all."""
    if before.shape != after.shape:
        return 1.0
    differs = cv2.absdiff(before, after).reshape(len(after), -1)
    bands = [band.max(axis=0) for band in np.array_split(differs, _CELLS) if len(band)]
    starts = np.linspace(0, differs.shape[1], _CELLS, endpoint=False).astype(int)
    return float(np.mean(np.maximum.reduceat(bands, starts, axis=1) > 0))


class Backlog:
    """How much later than its promptest frames a stream is running, by its own timestamps.

    After a stall in the network or the decoder, old frames arrive as if they were new.
    """

    def __init__(self) -> None:
        self.opened = math.inf
        self._offset = self._position = math.inf

    def update(self, now: float, position: float) -> float:
        """Seconds, for the frame at `position` in the stream that has just arrived."""
        self.opened = min(self.opened, now)
        step, self._position = position - self._position, position
        allowed = self._offset + _CLOCK_DRIFT * step if step > 0 else math.inf
        self._offset = min(allowed, now - position)
        return now - position - self._offset


def _resolve(source: str) -> _Source:
    if source.isdecimal() or source.startswith(("/dev/video", "/dev/v4l/")):
        device = f"/dev/video{source}" if source.isdecimal() else source
        return _Source(device, cv2.CAP_V4L2, _LOCAL_DELAY)
    if source.lower().startswith(("rtsp://", "rtsps://")):
        # Each further decoding thread would hold back one frame.
        parameters = (
            *(cv2.CAP_PROP_N_THREADS, 1),
            *(cv2.CAP_PROP_OPEN_TIMEOUT_MSEC, 10_000),
            *(cv2.CAP_PROP_READ_TIMEOUT_MSEC, 5000),
        )
        return _Source(source, cv2.CAP_FFMPEG, _NETWORK_DELAY, False, True, parameters)
    if os.path.isfile(source):  # noqa: PTH113 (Path raises for a long pipeline)
        next(read_video(Path(source)))
        return _Source(str(Path(source).resolve()), cv2.CAP_FFMPEG, 0.0, is_file=True)
    if "!" not in source:
        raise InputError(
            f"{source} is not a camera number, an rtsp:// URL, a video file or a GStreamer pipeline"
        )
    if not cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER):
        raise MissingError("this OpenCV lacks GStreamer. Use JetPack's OpenCV, and not pip's")
    return _pipeline(source)


def _pipeline(text: str) -> _Source:
    """Left alone, `rtspsrc` holds frames for two seconds, and `appsink` waits for the clock."""
    if not re.search(r"rtspsrc\b|rtsps?://", text):
        return _Source(text, cv2.CAP_GSTREAMER, _LOCAL_DELAY)
    if not re.search(r"\ssync\s*=", text):
        text = re.sub(r"!\s*appsink\b", "! appsink sync=false", text)
    if not re.search(r"\slatency\s*=", text):
        text = re.sub(r"(?<!\S)rtspsrc\s", f"rtspsrc latency={_JITTER_BUFFER_MS} ", text)
    # Other elements, such as uridecodebin, keep rtspsrc's own default.
    stated = re.search(r"\slatency\s*=\s*(\d+)", text)
    delay = _NETWORK_DELAY + (int(stated[1]) if stated else 2000) / 1000
    return _Source(text, cv2.CAP_GSTREAMER, delay, is_network=True)
