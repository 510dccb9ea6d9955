"""How old a network camera's frames are, against a server on loopback: python -m tests.service.rtsp

With GStreamer in OpenCV, as on a Jetson or Debian, it tries pipelines, and otherwise the URL.
"""

import subprocess
from contextlib import closing, contextmanager
from pathlib import Path
from statistics import median
from time import monotonic

import cv2

from edgebio.media.camera import Camera

_DECODE = (
    "protocols=tcp ! rtph264depay ! h264parse ! avdec_h264 max-threads=1 ! videoconvert "
    "! video/x-raw,format=BGR ! appsink"
)
PIPELINES = "rtspsrc location={} " + _DECODE, "rtspsrc location={} latency=2000 " + _DECODE


@contextmanager
def rtsp_server():
    """Its URL, or None if this machine lacks GStreamer's server."""
    command = ["/usr/bin/env", "/usr/bin/python3", "-I", Path(__file__).with_name("rtsp_server.py")]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as server:
        try:
            port = server.stdout.readline().strip()
            yield port and f"rtsp://127.0.0.1:{port}/door"
        finally:
            server.kill()


def requests(camera, count):
    """When each was made, when its first frame was really taken, and when that arrived."""
    assert camera.newest(0, monotonic() + 60)
    for _ in range(count):
        asked = monotonic()
        _, pixels = camera.newest(asked, asked + 60)
        bars = pixels[180, 8::16, 0] > 127
        yield asked, sum(int(bar) << bit for bit, bar in enumerate(bars)) / 1000, monotonic()


def main():
    has_gstreamer = cv2.videoio_registry.hasBackend(cv2.CAP_GSTREAMER)
    with rtsp_server() as url:
        assert url, "see rtsp_server.py for what it needs"
        for source in PIPELINES if has_gstreamer else ["{}"]:
            with closing(Camera(source.format(url))) as camera:
                times = list(requests(camera, 12))
            age = median(arrived - taken for _, taken, arrived in times)
            early = sum(taken < asked for asked, taken, _ in times)
            print(source.partition(" !")[0].format("URL"), end=": ")
            print(f"frames are {age * 1000:.0f} ms old; {early} of 12 predate their request")


if __name__ == "__main__":
    main()
