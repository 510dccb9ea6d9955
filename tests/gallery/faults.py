"""Kills and a full disk, in the middle of enrolment, removal, rotation, sync and migration.

python -m tests.gallery.faults kills FOLDER 200
python -m tests.gallery.faults sync-kills FOLDER 200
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

from edgebio.errors import EdgebioError
from edgebio.gallery import admin
from edgebio.gallery.store import Gallery
from edgebio.gallery.sync import sync
from tests.access.kit import add, made_up, vector
from tests.gallery.kit import enroll, write_format_1

ACTIONS = ("enroll", "remove", "rotate")


def perform(path, action, name):
    with Gallery(path, model_id="model", create=True) as gallery:
        if action == "enroll":
            assert not enroll(path, name).refused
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
    assert all(np.allclose(p.templates["model"].vector, vector(p.name), atol=1e-6) for p in people)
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


def killed(job, delay):
    """Whether a kill after `delay` came before `job` had finished in a process of its own."""
    if not (child := os.fork()):
        try:
            job()
            os._exit(0)
        finally:
            os._exit(1)
    time.sleep(delay)
    os.kill(child, signal.SIGKILL)
    status = os.waitpid(child, 0)[1]
    assert os.WIFSIGNALED(status) or not status, "the job failed by itself"
    return os.WIFSIGNALED(status)


def sync_kills(folder, count):
    """Until `count` kills have landed in a sync, in setting up a door or in a migration."""
    master, door, old = folder / "master.db", folder / "door.db", folder / "old.db"
    rng, tally, spans = random.Random(0), Counter(), {}
    people, names = crowd(master), {f"old {n}" for n in range(300)}
    sync(master, door)
    turn = -1
    while sum(n for what, n in tally.items() if what.startswith("killed")) < int(count):
        turn += 1
        action = ("sync", "migration", "first sync", "migration", "sync")[turn % 5]
        if action == "migration":
            erase(old)
            write_format_1(old, names)
            target, job, outcomes = old, lambda: Gallery(old).close(), [names]
        else:
            if action == "first sync":
                erase(door)
            outcomes = [people if door.exists() else None, people := changed(master, people, turn)]
            target, job = door, lambda: sync(master, door)
        start = time.monotonic()
        if action not in spans:
            job()
            spans[action] = 3 * (time.monotonic() - start)
        elif killed(job, rng.uniform(0, spans[action])):
            tally[f"killed in {action}"] += 1
            journal = Path(f"{target}-journal")
            tally["left a journal"] += journal.exists() and journal.stat().st_size > 0
        else:
            outcomes = outcomes[-1:]
        assert (enrolled(target) if target.exists() else None) in outcomes
        job()
        assert enrolled(target) == outcomes[-1]
    return tally


def erase(path):
    for file in path.parent.glob(f"{path.name}*"):
        file.unlink()


def changed(master, people, turn):
    gone, new = sorted(people)[:10], [f"turn {turn:04} {n}" for n in range(10)]
    with Gallery(master) as gallery:
        gallery.remove(gone)
        add(gallery, *map(made_up, new))
    return people - set(gone) | set(new)


def fill(filler, pages):
    with suppress(OSError):
        filler.write_bytes(bytes(2 << 20))
    os.truncate(filler, filler.stat().st_size - 4096 * pages)


def full_disk_sync(folder, tally):
    """A refused migration leaves format 1 byte for byte."""
    master, door, old = folder / "master.db", folder / "door.db", folder / "old.db"
    people, names = crowd(master), {f"old {n}" for n in range(30)}
    for pages in range(0, 60, 3):
        sync(master, door)
        before, people = people, changed(master, people, pages)
        erase(old)
        write_format_1(old, names)
        content = old.read_bytes()
        for action, job in (
            ("sync", lambda: sync(master, door)),
            ("migration", lambda: enrolled(old)),
        ):
            fill(folder / "filler", pages)
            try:
                job()
            except (EdgebioError, OSError) as error:
                assert "space" in str(error), error
                done = False
            else:
                done = True
            tally[f"{action} {'done' if done else 'refused'}"] += 1
            if action == "sync":
                assert enrolled(door) == (people if done else before)
            elif not done:
                assert old.read_bytes() == content
            (folder / "filler").unlink()
        assert enrolled(old) == names


def full_disk(folder):
    """Each action, with the room left on a real file system rising from none by a page."""
    subprocess.run(["mount", "-t", "tmpfs", "-o", "size=2m", "tmpfs", folder], check=True)
    path, filler, tally = folder / "people.db", folder / "filler", Counter()
    people = crowd(path)
    for pages in range(32):
        for action in ACTIONS:
            fill(filler, pages)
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
    full_disk_sync(folder, tally)
    return tally


if __name__ == "__main__":
    trial = {"kills": kills, "sync-kills": sync_kills, "full-disk": full_disk}[sys.argv[1]]
    print(json.dumps(trial(Path(sys.argv[2]), *sys.argv[3:]), sort_keys=True))
