"""The first-door page, followed to the letter with a recording for the webcam."""

import os
import re
import shutil
import subprocess
import sys
from itertools import islice
from pathlib import Path

import cv2

from edgebio.media.read import read_video
from tests.access.kit import wait_for
from tests.test_docs import FIRST_DOOR, ROOT, blocks


def test_the_readme_opens_with_the_pages_commands():
    opening = re.findall(r"^\$ (edgebio .*)", (ROOT / "README.md").read_text(), re.MULTILINE)
    assert len(opening) == 3
    assert set(opening) <= {line for _, code in blocks(FIRST_DOOR) for line in code.splitlines()}


def test_photographs_become_a_door_that_admits_one_of_them(models, shared_data, tmp_path):
    """`EDGEBIO_TEST_BIN` names another install's folder of commands to follow it with."""
    clip = shared_data / "grid-video/swiz3n.mpg"
    frames = list(islice(read_video(clip), 70))
    shutil.copytree(shared_data / "london/001", tmp_path / "photos/Bob")
    (tmp_path / "photos/Ada").mkdir()
    for name, number in (("photos/Ada/1.jpg", 50), ("photos/Ada/2.jpg", 69), ("ada.jpg", 5)):
        cv2.imwrite(str(tmp_path / name), frames[number])
    commands = os.environ.get("EDGEBIO_TEST_BIN") or Path(sys.executable).parent
    environment = os.environ | models | {"PATH": f"{commands}:{os.environ['PATH']}"}
    where = {"cwd": tmp_path, "env": environment, "text": True}

    def run(code):
        return subprocess.run(["bash", "-euc", code], capture_output=True, **where)

    *before, serve, look = (code for _, code in blocks(FIRST_DOOR))
    for code in before:
        assert (done := run(code)).returncode == 0, code + done.stdout + done.stderr
    assert done.stdout.startswith("accepted: Ada")
    serve = "exec " + serve.replace("--camera 0", f"--camera {clip}")
    with subprocess.Popen(["bash", "-c", serve], **where) as service:
        try:
            # One line is that of the photograph.
            wait_for(lambda: len(re.findall(r"identify +Ada +match", run(look).stdout)) > 1)
        finally:
            service.terminate()
    assert service.returncode == 0
