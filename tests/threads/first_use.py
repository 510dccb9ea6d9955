"""Use one library for the first time on several threads at once: first_use.py CASE FOLDER"""

import faulthandler
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np

from edgebio.graph.session import open_session
from edgebio.media.read import read_image, read_video
from edgebio.vision.refine import NETWORK_FILE, opencv_pupils

THREADS = 4
PATCHES = np.random.default_rng(0).normal(size=(2, 1, 32, 32)).astype(np.float32)

line_up = threading.Barrier(THREADS).wait


def network(runtime, folder):
    run = open_session(NETWORK_FILE, 1, runtime)
    line_up()
    return list(run({"patches": PATCHES}).values())


def pictures(folder):
    found = []
    for file in sorted(folder.glob("picture.*")):
        line_up()
        found.append(read_image(file))
    return found


CASES = {
    "openvino": partial(network, "openvino"),
    "onnxruntime": partial(network, "onnxruntime"),
    "opencv": lambda folder: [opencv_pupils(PATCHES)],
    "pillow": pictures,
    "av": lambda folder: list(read_video(folder / "video.avi")),
}


def main(case, folder):
    def use(_):
        line_up()
        return CASES[case](Path(folder))

    # Its watchdog needs no GIL, and shows where each thread stands.
    faulthandler.dump_traceback_later(120, exit=True)
    sys.setswitchinterval(1e-4)
    with ThreadPoolExecutor(THREADS) as pool:
        first, *others = pool.map(use, range(THREADS))
    np.testing.assert_equal(others, [first] * len(others))
    print(len(first))


if __name__ == "__main__":
    main(*sys.argv[1:])
