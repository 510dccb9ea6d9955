"""Make the bundles that the slow tests run on, from real faces: python -m tests.real.bundles OUT"""

import os
import subprocess
import sys
from pathlib import Path
from tempfile import TemporaryDirectory

STEPS = 400


def edgebio(*arguments):
    subprocess.run([sys.executable, "-m", "edgebio", *map(str, arguments)], check=True)


def split_people(data, out):
    """Every other person of ORL and London is for training, and the rest are for the threshold."""
    halves = out / "known", out / "unseen"
    for half in halves:
        half.mkdir()
    for number, person in enumerate(sorted([*data.glob("orl/*/"), *data.glob("london/*/")])):
        (halves[number % 2] / person.name).symlink_to(person)
    return halves


def make(out, data, scratch):
    known, unseen = split_people(data, scratch)
    (recipe := scratch / "brief.toml").write_text(f"[classifier]\nsteps = {STEPS}\n")
    edgebio("train", "cs-vit", known, "--recipe", recipe, "--out", scratch / "run")
    edgebio("export", scratch / "run", "--out", out / "cs-vit")
    edgebio("evaluate", out / "cs-vit", unseen, "--set-threshold", "--false-match-rate", 0.002)
    edgebio("calibrate", out / "cs-vit", unseen)
    edgebio("export", "sface", "--out", out / "sface")
    edgebio("calibrate", out / "sface", data / "orl")


if __name__ == "__main__":
    shared = Path(os.environ["EDGEBIO_TEST_DATA"]).resolve()
    os.environ["EDGEBIO_MODELS"] = str(shared / "models")
    os.environ["EDGEBIO_DETECTOR"] = str(shared / "yunet/face_detection_yunet_2023mar.onnx")
    with TemporaryDirectory() as folder:
        make(Path(sys.argv[1]), shared, Path(folder))
