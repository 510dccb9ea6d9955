"""What the door's tests and benchmarks share, with a client written from docs/firmware.md."""

import os
import shutil
import socket
import struct
import subprocess
import sys
import time
from contextlib import contextmanager
from typing import NamedTuple

import cv2
import numpy as np

from edgebio.arrays import unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.thresholds import OperatingPoint, Threshold, Thresholds
from edgebio.gallery.card import Card
from edgebio.gallery.person import Person, Template
from edgebio.media.read import read_image
from edgebio.media.samples import open_sample

PING, VERIFY, IDENTIFY, ENROLL, REMOVE, STATUS, SUBSCRIBE = range(1, 8)
WIDE = 8
FACE, HINT, DECISION = 1, 2, 3
ADA, BOB, STRANGER = "person-01", "person-03", "person-04"
CARD, BOBS_CARD = Card(0xD4, 0x1B81), Card(0x89D4, 0x1B81)
NOBODY = 65534


def calibration(*points):
    """From (threshold, false match rate) pairs; the first is for 1:1."""
    curve = tuple(OperatingPoint(*point) for point in points)
    return Threshold(curve[0], curve, people=100, precision="fp32")


CALIBRATION = calibration((0.55, 1e-3), (0.6, 1e-4), (0.65, 1e-7))


def set_thresholds(bundle, still=CALIBRATION, video=CALIBRATION):
    with Bundle.open(bundle).edit() as draft:
        draft.update(thresholds=Thresholds(still, video))


def break_self_test(bundle):
    with Bundle.open(bundle).edit() as draft:
        model = draft.path(draft.graph("model", "fp32").file).read_bytes()
        draft.put_graph("model", "fp32", "portable", model, tolerance=-1)


def calibrated(source, target, **thresholds):
    shutil.copytree(source, target)
    set_thresholds(target, **thresholds)
    return target


def remember_networks(pipeline):
    """Have a CPU pipeline run each network once for each input, as tests repeat a few frames."""
    run, seen = pipeline.backend.run, {}

    def remembered(network, inputs):
        key = network, *(hash(value.tobytes()) for value in inputs.values())
        return seen[key] if key in seen else seen.setdefault(key, run(network, inputs))

    pipeline.backend.run = remembered
    return pipeline


def made_up(name, card=None, dimensions=64):
    """A person whose template follows from the name."""
    templates = {"model": Template(1, 1.0, vector(name, dimensions))}
    return Person(name, None, os.urandom(16), 0, templates, os.urandom(16)).with_card(card)


def vector(seed, dimensions=64):
    return unit(np.random.default_rng(list(seed.encode())).normal(size=dimensions))


def add(gallery, *people):
    """Their templates go under the gallery's model."""
    with gallery.write() as records:
        for person in people:
            templates = {gallery.model_id or "model": person.templates["model"]}
            records.put(person._replace(templates=templates))


def face(people, person, file="5.png"):
    """Pixels and eye points."""
    sample = open_sample(people / person / file)
    return read_image(sample.path), sample.eyes[sample.path]


def write_video(path, frames, rate=50):
    height, width = frames[0].shape[:2]
    writer = cv2.VideoWriter(str(path), cv2.VideoWriter_fourcc(*"MJPG"), rate, (width, height))
    for frame in frames:
        writer.write(frame)
    writer.release()
    return str(path)


def wait_for(condition, seconds=60):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "timed out"
        time.sleep(0.01)
    return found


@contextmanager
def as_user(uid):
    """Root passes every permission check, so tests of permissions run as someone else."""
    os.seteuid(uid)
    try:
        yield
    finally:
        os.seteuid(0)


def wide_card(card):
    return struct.pack("<IIB10s", card.facility, card.number, len(card.raw or b""), card.raw or b"")


def request(operation, *faces, card=None, name="", flags=0, number=7):
    """The parts of one request."""
    name, numbers, wide = name.encode(), (card.facility, card.number) if card else (0, 0), b""
    if card and flags & WIDE:
        numbers, wide = (0, 0), wide_card(card)
    head = bytes([1, operation, flags | bool(card), len(faces)])
    parts = [b"EBIO" + head + struct.pack("<IHHH", number, *numbers, len(name)) + wide + name]
    for pixels, eyes in faces:
        height, width, channels = np.atleast_3d(pixels).shape
        parts.append(struct.pack("<HHBB4f", width, height, channels, bool(eyes), *eyes or [0] * 4))
        parts.append(pixels.reshape(-1).data)
    return parts


class Answer(NamedTuple):
    status: int
    number: int
    card: Card | None
    score: float
    name: str
    detail: str
    health: tuple | None
    event: tuple | None
    """Kind, hint, watched, milliseconds, the box, and the size of the frame."""


def read_answer(stream):
    """None if the service has hung up."""
    if not (head := stream.read(22)):
        return None
    start, status, flags, detail, number, *card, name, score = struct.unpack("<5sBBBIHHHf", head)
    assert start == b"EBIO\x01"
    wide, health, event = (
        struct.unpack(layout, stream.read(struct.calcsize(layout))) if flags & flag else None
        for flag, layout in ((8, "<IIB10s"), (16, "<5B3I2f12s"), (32, "<3BQ6H"))
    )
    card = Card(*card) if flags & 1 else None
    card = Card(*wide[:2], wide[3][: wide[2]] or None) if wide else card
    texts = stream.read(name).decode(), stream.read(detail).decode()
    return Answer(status, number, card, score, *texts, health, event)


class Client:
    def __init__(self, path):
        self.socket = socket.socket(socket.AF_UNIX)
        self.stream = self.socket.makefile("rb")
        self.socket.connect(str(path))
        self.socket.setsockopt(socket.SOL_SOCKET, socket.SO_SNDBUF, 1 << 20)
        self.socket.settimeout(60)

    def send(self, parts):
        for part in parts:
            self.socket.sendall(part)

    def ask(self, *arguments, **options):
        self.send(request(*arguments, **options))
        return read_answer(self.stream)

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self.stream.close()
        self.socket.close()


@contextmanager
def served(bundle, gallery, path, *options, env=None):
    """`edgebio serve` in a process of its own, once it listens."""
    command = ["serve", bundle, "--gallery", gallery, "--socket", path, "--allow-demo", *options]
    inherited = {name: value for name, value in os.environ.items() if name != "NOTIFY_SOCKET"}
    with subprocess.Popen(
        [sys.executable, "-m", "edgebio", *map(str, command)],
        stderr=subprocess.PIPE,
        text=True,
        env=inherited | (env or {}),
    ) as process:
        try:
            said = []
            while not (said and said[-1].startswith("listening")):
                said.append(process.stderr.readline())
                assert said[-1], said
            yield process
        finally:
            process.terminate()
            process.wait(60)
