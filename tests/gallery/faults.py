"""Kills and a full disk, in the middle of enrolment, removal and key rotation.

python -m tests.gallery.faults kills FOLDER 200
unshare -rm python -m tests.gallery.faults full-disk FOLDER
"""

import json
import os
import random
import select
import signal
import subprocess
import sys
import time
from collections import Counter
from contextlib import suppress
from pathlib import Path

import numpy as np

from edgebio.access.decision import Policy
from edgebio.access.enrolment import Enroller, Enrolment, PendingEnrolment
from edgebio.errors import EdgebioError
from edgebio.gallery import admin
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.store import Gallery
from tests.access.kit import add, made_up

ACTIONS = ("enroll", "remove", "rotate")


def perform(path, action, name):
    with Gallery(path, model_id="model", create=True) as gallery:
        if action == "enroll":
            pending = PendingEnrolment(Enrolment(name, embeddings=1), made_up(name).template)
            Enroller(None, gallery, TemplateIndex(64), Policy(), True, True).admit([pending])
            assert not pending.error
        elif action == "remove":
            gallery.remove([name])
        else:
            admin.rotate(gallery)


def after(people, action, name):
    return {"enroll": people | {name}, "remove": people - {name}, "rotate": people}[action]


def enrolled(path):
    """Who is there, after checking the file, every template and the log."""
    with Gallery(path) as gallery:
        assert not admin.check(gallery)["damaged"]
        with gallery.read() as records:
            people = [person for _, person in records.people()]
    assert all(np.allclose(p.template, made_up(p.name).template, atol=1e-6) for p in people)
    return {person.name for person in people}


def crowd(path):
    with Gallery(path, model_id="model", create=True) as gallery:
        add(gallery, *(made_up(f"first {n}") for n in range(100)))
    return enrolled(path)


def work(path, people, action, rng, pipe):
    while True:
        name = rng.choice(sorted(people)) if action == "remove" else f"new {rng.random()}"
        os.write(pipe, f"{json.dumps([action, name])}\n".encode())
        perform(path, action, name)
        os.write(pipe, b"null\n")
        people = after(people, action, name)
        action = rng.choice(ACTIONS) if len(people) > 50 else "enroll"


def kills(folder, count):
    path, rng, tally = folder / "people.db", random.Random(0), Counter()
    people, start = crowd(path), time.monotonic()
    perform(path, "rotate", "")
    span = 3 * (time.monotonic() - start)
    for turn in range(int(count)):
        reader, writer = os.pipe()
        if not (child := os.fork()):
            try:
                work(path, people, ACTIONS[turn % 3], random.Random(turn), writer)
            finally:
                os._exit(1)
        os.close(writer)
        select.select([reader], [], [])
        time.sleep(rng.uniform(0, span))
        os.kill(child, signal.SIGKILL)
        assert os.WIFSIGNALED(os.waitpid(child, 0)[1]), "the worker failed by itself"
        pending = None
        with os.fdopen(reader) as lines:
            for event in map(json.loads, lines):
                if event is None:
                    people = after(people, *pending)
                    tally["acknowledged"] += 1
                pending = event
        tally[f"killed in {pending[0] if pending else 'between'}"] += 1
        journal = Path(f"{path}-journal")
        tally["left a journal"] += journal.exists() and journal.stat().st_size > 0
        tally["left two active keys"] += Path(f"{path}.key").read_text().count("active") > 1
        found = enrolled(path)
        assert found in (people, after(people, *pending) if pending else people)
        people = found
    with Gallery(path) as gallery:
        assert admin.read_log(gallery, 1)
    return tally


def full_disk(folder):
    """Each action, with the room left on a real file system rising from none by a page."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], check=True)
    path, filler, tally = folder / "people.db", folder / "filler", Counter()
    people = crowd(path)
    for pages in range(24):
        for action in ACTIONS:
            with suppress(OSError):
                filler.write_bytes(bytes(2 << 20))
            os.truncate(filler, filler.stat().st_size - 4096 * pages)
            name = min(people) if action == "remove" else f"new {pages}"
            try:
                perform(path, action, name)
            except (EdgebioError, OSError) as error:
                assert "space" in str(error), error
                tally[f"{action} refused"] += 1
            else:
                people = after(people, action, name)
                tally[f"{action} done"] += 1
            assert enrolled(path) == people, "it must open while the disk is still full"
            filler.unlink()
    return tally


if __name__ == "__main__":
    trial = {"kills": kills, "full-disk": full_disk}[sys.argv[1]]
    print(json.dumps(trial(Path(sys.argv[2]), *sys.argv[3:]), sort_keys=True))
