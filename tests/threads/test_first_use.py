"""Whatever a thread pool is first to use must neither hang nor give threads different results."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest
from PIL import Image

from tests.access.kit import write_video
from tests.media.test_read import BGR, heic

HERE = Path(__file__).parent
SUFFIXES = "avif", "bmp", "gif", "jpg", "png", "ppm", "tif", "webp"
FRAMES = 3
RESULTS = {"openvino": 1, "onnxruntime": 1, "opencv": 1, "pillow": len(SUFFIXES) + 1, "av": FRAMES}


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    if not shutil.which("gcc"):
        pytest.skip("needs gcc")
    folder = tmp_path_factory.mktemp("first-use")
    compile_it = ["gcc", "-shared", "-fPIC", HERE / "slow_statics.c", "-o", folder / "slow.so"]
    subprocess.run(compile_it, check=True)
    for suffix in SUFFIXES:
        Image.fromarray(BGR).save(folder / f"picture.{suffix}")
    (folder / "picture.heic").write_bytes(heic(folder, BGR, 0))
    write_video(folder / "video.avi", [BGR] * FRAMES)
    return folder


@pytest.mark.parametrize(("case", "results"), list(RESULTS.items()))
def test_threads_that_line_up_all_finish_alike(folder, case, results):
    done = subprocess.run(
        [sys.executable, HERE / "first_use.py", case, folder],
        env=os.environ | {"LD_PRELOAD": str(folder / "slow.so")},
        capture_output=True,
        text=True,
    )
    assert (done.returncode, done.stdout) == (0, f"{results}\n"), done.stderr
