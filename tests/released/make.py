"""Store what a release writes, for every later one to open: python -m tests.released.make ARCHIVE

Run it in a checkout of that release, with `EDGEBIO_TEST_DATA` and `EDGEBIO_MODELS` set. The people
are synthetic, but for the templates in `site`: those are of the Face Research Lab London Set
(DeBruine and Jones, 2017, CC BY 4.0), under made-up names.
"""

import hashlib
import json
import os
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import msgspec
import onnx

from edgebio import Pipeline
from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.launch import DOMAIN, Launch, node_launch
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
        with Pipeline.load(bundle, precision="fp32") as pipeline:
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
    expected["site"] = make_site(out / "site", data.with_name("sface"))
    save_ptx(out / "ptx", bundle)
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


def make_site(out, sface):
    """A master and a synced door, with a revoked person, card and face, and an earlier backup."""
    london = Path(os.environ["EDGEBIO_TEST_DATA"], "london")
    out.mkdir()
    master, door = (["--gallery", out / name] for name in ("master.db", "door.db"))
    edgebio("export", "sface", "--out", sface)
    for number, name in enumerate(("Ada", "Bob", "Cy", "Dee", "Zoë O'Neil"), 1):
        picture = london / f"00{number}/neutral.jpg"
        edgebio("enroll", sface, name, picture, "--card", f"212:704{number}", *master)
    edgebio("gallery", "backup", out / "backup.db", *master)
    edgebio("gallery", "sync", master[1], *door)
    edgebio("gallery", "set-card", "Bob", "212:9002", *master)
    edgebio("enroll", sface, "Cy", london / "006/neutral.jpg", "--replace", *master)
    edgebio("gallery", "remove", "Dee", *master)
    edgebio("gallery", "rotate", *master)
    edgebio("gallery", "sync", master[1], *door)
    edgebio("gallery", "remove", "Zoë O'Neil", *door)
    score = edgebio("verify", sface, "Ada", london / "001/smiling.jpg", *door)["score"]
    edgebio("verify", sface, "Cy", london / "003/smiling.jpg", *door, status=1)
    return {"score": score} | {
        gallery[1].name: edgebio("gallery", "list", *gallery) | edgebio("gallery", "log", *gallery)
        for gallery in (master, door)
    }


def save_ptx(out, bundle):
    """What a bundle's cubins for Orin were assembled from, each under its cubin's hash."""
    launches = [
        *msgspec.json.decode((bundle / "kernels/model.json").read_bytes(), type=list[Launch]),
        *msgspec.json.decode(
            (bundle / "kernels/view.json").read_bytes(), type=dict[str, Launch]
        ).values(),
    ]
    for graph in bundle.glob("graphs/*plugin*"):
        launches += [node_launch(n) for n in onnx.load(graph).graph.node if n.domain == DOMAIN]
    out.mkdir()
    for launch, binary in zip(launches, compile_kernels([(x, 87) for x in launches]), strict=True):
        assert binary.cubin == (bundle / f"kernels/{launch.key}-sm87.cubin").read_bytes()
        (out / f"{hashlib.sha256(binary.cubin).hexdigest()}.ptx").write_text(binary.ptx)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        made = Path(scratch, "made")
        make(made, Path(scratch, "data"))
        with tarfile.open(sys.argv[1], "w:xz") as archive:
            archive.add(made, ".")
