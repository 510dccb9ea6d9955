"""Make the bundles that the slow tests run on, from real faces: python -m tests.real.bundles OUT"""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from tempfile import TemporaryDirectory

STEPS = 400


def edgebio(*arguments):
    command = [sys.executable, "-m", "edgebio", *map(str, arguments)]
    subprocess.run(command, check=True, env=os.environ | {"OMP_NUM_THREADS": "1"})


def split_people(data, out):
    """Every other person of ORL and London is for training, and the rest are for the threshold."""
    halves = out / "known", out / "unseen"
    for half in halves:
        half.mkdir()
    for number, person in enumerate(sorted([*data.glob("orl/*/"), *data.glob("london/*/")])):
        (halves[number % 2] / person.name).symlink_to(person)
    return halves


def make_cs_vit(out, data, scratch):
    known, unseen = split_people(data, scratch)
    (recipe := scratch / "brief.toml").write_text(f"[classifier]\nsteps = {STEPS}\n")
    edgebio("train", "cs-vit", known, "--recipe", recipe, "--out", scratch / "run")
    edgebio("export", scratch / "run", "--out", out / "cs-vit")
    edgebio("evaluate", out / "cs-vit", unseen, "--set-threshold", "--false-match-rate", 0.002)
    edgebio("calibrate", out / "cs-vit", unseen)


def make_sface(out, data):
    edgebio("export", "sface", "--out", out / "sface")
    edgebio("calibrate", out / "sface", data / "orl")


if __name__ == "__main__":
    shared = Path(os.environ["EDGEBIO_TEST_DATA"]).resolve()
    os.environ["EDGEBIO_MODELS"] = str(shared / "models")
    os.environ["EDGEBIO_DETECTOR"] = str(shared / "yunet/face_detection_yunet_2023mar.onnx")
    with TemporaryDirectory() as folder, ThreadPoolExecutor() as pool:
        sface = pool.submit(make_sface, Path(sys.argv[1]), shared)
        make_cs_vit(Path(sys.argv[1]), shared, Path(folder))
        sface.result()
