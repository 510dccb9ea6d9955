"""Do what an error message says, and the command that failed then works."""

import re
import shlex
import shutil
import subprocess
import sys

import pytest

from edgebio.bundle.folder import Bundle
from edgebio.cli import app as cli_app
from edgebio.hardware.gpu import find_gpu
from edgebio.vision.synthetic import write_people
from tests.access.kit import calibrated
from tests.gallery.kit import flip_a_bit
from tests.graph.foreign_models import saved

G = "--gallery g.db"
ADA, BOB = "few/person-01", "few/person-02"
ENROL = f"enroll b Ada {ADA}/1.png {G}"
VERIFY = f"verify b Ada {ADA}/1.png {G}"


@pytest.fixture
def run(cs_vit_bundle, made_once, tmp_path, monkeypatch, capsys):
    """Runs a command line in this process, beside the bundles `b` and `bare` and the data `few`."""
    few = made_once("twelve people", lambda folder: write_people(folder, 12, 3, seed=5))
    shutil.copytree(few, tmp_path / "few")
    shutil.copytree(cs_vit_bundle, tmp_path / "bare")
    calibrated(cs_vit_bundle, tmp_path / "b")
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(cli_app, "_set_up_output", lambda: None)
    monkeypatch.setattr("edgebio.cli.door._skip_collections", lambda: None)
    monkeypatch.setattr("edgebio.evaluation.intervals.RESAMPLES", 20)

    def run(line, *, fails=False):
        monkeypatch.setattr(sys, "argv", ["edgebio", *shlex.split(line)])
        with pytest.raises(SystemExit) as ended:
            cli_app.main()
        said = "".join(capsys.readouterr())
        assert bool(ended.value.code) == fails, f"{line}\n{said}"
        return said

    return run


def suggested_command(said, **places):
    """The last command in a message, with its capitals filled in."""
    line = re.findall(
        r"edgebio ((?:export|evaluate|calibrate|bench|gallery|enroll) [^,\n]*)", said
    )[-1]
    return " ".join(places.get(word, word) for word in line.split(" "))


def suggested_option(said):
    return re.search(r"(?:use|Use|Add|with) (--[a-z-]+(?: [\d.]+| auto| cpu)?)", said)[1]


@pytest.mark.parametrize(
    ("before", "command"),
    [
        ([ENROL], f"enroll b Ada {BOB}/1.png {G}"),
        ([ENROL], f"enroll b Twin {ADA}/1.png {G}"),
        (
            [f"enroll b person-01 {ADA}/1.png {G}", f"gallery remove person-01 {G}"],
            f"enroll b few {G} --allow-lookalike",
        ),
        ([f"{ENROL} --card 1:2", f"gallery set-card Ada none {G}"], f"{ENROL} --card 1:2"),
        ([ENROL], f"gallery drop-model b {G}"),
        ([ENROL, f"enroll b Bob {BOB}/1.png --gallery m.db"], f"gallery sync m.db {G}"),
        (
            [ENROL, f"gallery backup old.db {G}"],
            "gallery restore old.db --gallery new.db --backup-key g.db.key",
        ),
        (
            [
                ENROL,
                f"gallery backup old.db {G}",
                f"enroll b Bob {BOB}/1.png {G}",
                "gallery sync g.db --gallery door.db",
            ],
            "gallery sync old.db --gallery door.db --master-key g.db.key --drop-local",
        ),
        ([], "bench b --runs 2 --device jetson"),
        ([], "bench b --runs 2 --device cuda"),
    ],
    ids=[
        "replace",
        "lookalike",
        "person",
        "card",
        "force",
        "local",
        "trust",
        "older",
        "jetson",
        "cuda",
    ],
)
def test_a_suggested_option_mends_the_command(run, before, command):
    for line in before:
        run(line)
    if "--device" in command and find_gpu():
        pytest.skip("is about a machine with no GPU")
    run(f"{command} {suggested_option(run(command, fails=True))}")


def test_a_suggested_rate_counts_only_usable_people(run, tmp_path):
    for file in tmp_path.glob("few/person-0[12]/*.png"):
        file.write_bytes(b"")
    command = "evaluate bare few --set-threshold"
    run(f"{command} {suggested_option(run(command, fails=True))}")
    assert Bundle.open("bare").manifest.thresholds.still.people == 10


def test_no_threshold(run):
    run(f"enroll bare Ada {ADA}/1.png {G}")
    said = run(verify := VERIFY.replace(" b ", " bare "), fails=True)
    command = suggested_command(said, DATA="few")
    run(f"{command} {suggested_option(run(command, fails=True))}")
    run(verify)


def test_no_such_precision(run, people):
    command = "evaluate b few --precision int8"
    run(suggested_command(run(command, fails=True), DATA=str(people)))
    run(command)


def test_a_gallery_under_a_retired_key(run, tmp_path):
    run(ENROL)
    run(f"gallery backup old.db {G}")
    run(f"gallery rotate {G}")
    shutil.copy(tmp_path / "old.db", tmp_path / "g.db")
    said = run(f"gallery list {G}", fails=True)
    subprocess.run(re.search("run: (.*) &&", said)[1], shell=True, check=True)
    run(suggested_command(said))
    run(VERIFY)


def test_no_bundle_and_a_foreign_one(run, tmp_path):
    saved(
        tmp_path,
        "g (float[1, 3, 112, 112] x) => (float[1, 147] y)"
        "{ p = MaxPool<kernel_shape=[16, 16], strides=[16, 16]>(x) y = Flatten(p) }",
    )
    run(suggested_command(run("inspect new", fails=True), SOURCE="model.onnx"))
    run(suggested_command(run("evaluate new few", fails=True), MODEL="model.onnx"))
    assert Bundle.open("new").takes_faces


def test_an_open_shape(run, tmp_path):
    saved(tmp_path, "g (float[1, N] x) => (float[1, N] y) { y = Relu(x) }")
    said = run(command := "export model.onnx --out new", fails=True)
    run(f"{command} --shape {re.sub('<N>', '8', re.findall('--shape (x=[^ ]+)', said)[-1])}")


def test_no_baseline(run, tmp_path):
    (tmp_path / "base.json").write_text("{}")
    said = run(command := "bench b --runs 2 --baseline base.json", fails=True)
    line, file = suggested_command(said, BUNDLE="b", FILE="base.json").split(" > ")
    (tmp_path / file).write_text(run(f"{line} --runs 2"))
    run(f"{command} --tolerance 1000")


def test_nobody_of_that_name(run):
    run(ENROL)
    assert "Ada" in run(suggested_command(run(f"gallery remove ada {G}", fails=True)))


def test_another_models_gallery(run, periocular_bundle, tmp_path):
    calibrated(periocular_bundle, tmp_path / "other")
    run(f"enroll other Bob {BOB}/1.png {G}")
    for folder in tmp_path.glob("few/person-*"):
        if folder.name != "person-01":
            shutil.rmtree(folder)
    run(suggested_command(run(VERIFY, fails=True), BUNDLE="b", DATA="few"))
    run(VERIFY.replace("Ada", "person-01"))


def test_a_damaged_record(run, tmp_path):
    run(ENROL)
    flip_a_bit(tmp_path / "g.db", "Ada")
    run(suggested_command(run(f"gallery list {G}", fails=True)))
    run(f"gallery check {G}")


def test_a_damaged_gallery(run, tmp_path):
    run(ENROL)
    run(f"gallery backup old.db {G}")
    (tmp_path / "g.db").write_bytes(b"x" * 5000)
    said = run(f"gallery list {G}", fails=True)
    (tmp_path / "g.db").rename(tmp_path / "aside")
    run(suggested_command(said, BACKUP="old.db"))
    run(VERIFY)


def test_attacks_with_no_liveness_network(run, models, cs_vit_run, monkeypatch):
    for name, value in models.items():
        monkeypatch.setenv(name, value)
    option = re.search("--liveness .*", run("evaluate b few --attacks few", fails=True))[0]
    run(f"export {cs_vit_run} --out live {option}")
    assert Bundle.open("live").networks_for("liveness")
