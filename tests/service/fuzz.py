"""Feed the service arbitrary bytes. Nothing may crash it, hang it or be accepted.

python -m tests.service.fuzz BUNDLE -max_total_time=600 -timeout=60
"""

import io
import sys
import tempfile
from collections import Counter
from contextlib import suppress
from pathlib import Path
from types import SimpleNamespace

import cv2

from edgebio.access.decision import Policy
from edgebio.access.door import Door
from edgebio.errors import InputError, MissingError
from edgebio.service.protocol import Status, read_status
from edgebio.service.reload import CurrentDoor
from edgebio.service.requests import Service
from edgebio.vision.synthetic import render
from tests.access import kit


class Script:
    """Stands in for a `Peer` that sends these bytes and hangs up."""

    def __init__(self, data, uid):
        self.data, self.uid, self.statuses = io.BytesIO(data), uid, []

    def read(self, size):
        assert size <= 16 << 20
        if len(chunk := self.data.read(size)) < size:
            raise ConnectionAbortedError
        return memoryview(chunk)

    def write(self, reply):
        stream = io.BytesIO(reply)
        self.statuses.append(Status(kit.read_answer(stream).status))
        assert not stream.read()

    offer = write

    def wait(self):
        pass

    wait_for_end = wait

    def gone(self):
        return False


class Target:
    """A member of the door's group against one gallery, and an administrator against another."""

    def __init__(self, bundle, folder):
        def no_detector(blob):
            raise MissingError("no detector")

        # A lockout would hide a wrong acceptance.
        self.guarded = Door.open(bundle, folder / "guarded.db", policy=Policy(attempts=10**12))
        self.guarded.allow_demo = True
        self.guarded.pipeline.detector = no_detector
        self.scratch = Door.open(self.guarded.pipeline, folder / "scratch.db", allow_demo=True)
        kit.add(
            self.guarded.gallery, kit.made_up("Ada", kit.CARD, self.guarded.pipeline.dimensions)
        )
        self.seen = Counter()

    def __call__(self, data):
        with suppress(InputError, ConnectionAbortedError):
            read_status(Script(data, 0).read)
        statuses = self.converse(self.guarded, data, kit.NOBODY - 1)
        self.seen.update(status.name for status in statuses)
        assert Status.MATCH not in statuses
        if Status.FORBIDDEN in statuses:
            self.converse(self.scratch, data, 0)
            with self.guarded.gallery.read() as records:
                assert [person.name for _, person in records.people()] == ["Ada"]

    def converse(self, door, data, uid):
        peer, loop = Script(data, uid), SimpleNamespace(call=lambda job: job())
        with suppress(ConnectionAbortedError):
            Service(CurrentDoor(door), loop, face_only=True).converse(peer)
        return peer.statuses

    def close(self):
        self.guarded.close()
        self.scratch.close()


def seeds():
    pixels, eyes = render(5, 0, 80, 80)
    stranger = cv2.cvtColor(pixels, cv2.COLOR_BGR2GRAY), eyes
    tiny = pixels[:2, :2].copy(), None
    requests = (
        kit.request(kit.PING) * 2,
        kit.request(kit.VERIFY, card=kit.CARD),
        kit.request(kit.VERIFY, stranger, card=kit.CARD),
        kit.request(kit.VERIFY, tiny, tiny, card=kit.CARD),
        kit.request(kit.IDENTIFY, stranger),
        kit.request(kit.ENROLL, stranger, name="Ada", card=kit.CARD, flags=6),
        kit.request(kit.REMOVE, name="Ada"),
        kit.request(kit.STATUS) + kit.request(kit.SUBSCRIBE),
        kit.request(kit.VERIFY, tiny, card=kit.Card(1234, 567890), flags=kit.WIDE),
        kit.request(kit.ENROLL, stranger, name="Cy", card=kit.Card(raw=b"uid"), flags=kit.WIDE),
        [b"EBIO\x01\x40\x10" + bytes(15 + 37)],
    )
    return [b"".join(parts) for parts in requests]


def main():
    import logging

    import atheris

    logging.disable()
    with tempfile.TemporaryDirectory() as folder:
        target, corpus = Target(sys.argv[1], Path(folder)), Path(folder, "corpus")
        corpus.mkdir()
        for index, seed in enumerate(seeds()):
            (corpus / str(index)).write_bytes(seed)
        for name, module in list(sys.modules.items()):
            if name.startswith(("edgebio.access.", "edgebio.service.", "edgebio.vision.frame")):
                classes = [c for c in vars(module).values() if isinstance(c, type)]
                for owner in [module, *(c for c in classes if c.__module__ == name)]:
                    for function in list(vars(owner).values()):
                        if hasattr(function, "__code__") and function.__module__ == name:
                            atheris.instrument_func(function)
        atheris.Setup([sys.argv[0], str(corpus), "-max_len=16384", *sys.argv[2:]], target)
        atheris.Fuzz()


if __name__ == "__main__":
    main()
