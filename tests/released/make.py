"""Store what a release writes, for every later one to open: python -m tests.released.make ARCHIVE

Run it in a checkout of that release. The people are synthetic.
"""

import json
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

from edgebio import Pipeline
from edgebio.vision.synthetic import render, write_people
from tests.runs.train import MODELS, save_run


def edgebio(*arguments, status=0):
    command = [sys.executable, "-m", "edgebio", *map(str, arguments), "--json"]
    done = subprocess.run(command, stdout=subprocess.PIPE, text=True)
    assert done.returncode == status, done.stdout
    return json.loads(done.stdout)


def make(out, data):
    write_people(data, 30, 6, seed=7, frames=8)
    expected = {}
    for name in MODELS:
        run, bundle = out / f"{name}-run", out / f"{name}-bundle"
        save_run(run, name)
        edgebio("export", run, "--out", bundle)
        edgebio("evaluate", bundle, data, "--set-threshold", "--false-match-rate", 0.007)
        edgebio("calibrate", bundle, data)
        with Pipeline.load(bundle) as pipeline:
            expected[name] = {"embedding": pipeline.embed(*render(1, 0)).tolist()}
        expected[name]["inspect"] = edgebio("inspect", bundle)

    bundle, gallery = out / "cs-vit-bundle", ["--gallery", out / "people.db"]
    for number, name in enumerate(("Ada", "Zoë O'Neil", "Cy", "Dee"), 1):
        card = ["--card", f"212:704{number}"] if name != "Cy" else []
        stills = [data / f"person-0{number}/{still}.png" for still in (1, 2, 3)]
        edgebio("enroll", bundle, name, *stills, *card, *gallery)
    edgebio("gallery", "backup", out / "backup.db", *gallery)
    edgebio("gallery", "rotate", *gallery)
    edgebio("gallery", "remove", "Dee", *gallery)
    expected["score"] = edgebio("verify", bundle, "Ada", data / "person-01/5.png", *gallery)[
        "score"
    ]
    edgebio("verify", bundle, "Cy", data / "person-09/5.png", *gallery, status=1)
    expected |= edgebio("gallery", "list", *gallery) | edgebio("gallery", "log", *gallery)
    (out / "expected.json").write_text(json.dumps(expected))
    shutil.copytree(data / "person-01", out / "data/person-01")
    shutil.copytree(data / "person-09", out / "data/person-09")
    rows = (data / "eyes.csv").read_text().splitlines(keepends=True)
    kept = [row for row in rows if row.startswith(("path", "person-01/5", "person-09/5"))]
    (out / "data/eyes.csv").write_text("".join(kept))
    for file in (out / "data").rglob("*.png"):
        if file.name != "5.png" or file.parent.name == "clip":
            file.unlink()
    for folder in (out / "data").glob("*/clip"):
        folder.rmdir()


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "made")
        make(made, Path(scratch, "data"))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(made, ".")
