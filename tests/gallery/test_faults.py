"""A quick share of the long trials in `faults.py` and `fuzz.py`."""

import json
import random
import shutil
import subprocess
import sys
from contextlib import closing
from pathlib import Path

import pytest

from tests.service.fuzz import Target, seeds


def trial(*arguments, prefix=()):
    command = [*prefix, sys.executable, "-m", "tests.gallery.faults", *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2])
    assert done.returncode == 0, done.stderr
    return json.loads(done.stdout)


def test_kills_lose_no_acknowledged_change(tmp_path, offline):
    tally = trial("kills", tmp_path, 21)
    assert sum(count for what, count in tally.items() if what.startswith("killed")) == 21


def test_kills_in_a_sync_or_a_migration_leave_the_old_state_or_the_new(tmp_path, offline):
    tally = trial("sync-kills", tmp_path, 15)
    assert sum(count for what, count in tally.items() if what.startswith("killed")) == 15


def test_a_full_disk_loses_no_acknowledged_change(tmp_path, offline):
    probe = ["unshare", "-rm", "mount", "-t", "tmpfs", "tmpfs", tmp_path]
    if not shutil.which("unshare") or subprocess.run(probe, capture_output=True).returncode:
        pytest.skip("cannot mount a small file system")
    tally = trial("full-disk", tmp_path, prefix=probe[:2])
    assert len(tally) == 10, "each action must be both refused and done"


def test_mutated_requests_are_never_accepted(bundle, tmp_path):
    rng, requests = random.Random(0), seeds()
    with closing(Target(bundle, tmp_path)) as target:
        for _ in range(1000):
            data = bytearray(rng.choice(requests) + rng.choice([b"", *requests]))
            for _ in range(rng.randrange(1, 4)):
                at, byte = (
                    rng.randrange(min(len(data), 48)),
                    rng.choice([0, 1, 255, rng.randrange(256)]),
                )
                data[at : at + rng.choice([0, 1, 1, 1, 2])] = [byte]
            target(bytes(data))
    assert {"BAD_REQUEST", "FORBIDDEN", "NO_MATCH", "NOT_ENROLLED", "DONE"} <= set(target.seen)
