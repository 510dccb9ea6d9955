"""Folders and names as people have them, through the commands."""

import json
import math
import os
import shutil
from dataclasses import dataclass
from pathlib import Path

import pytest

from edgebio import InputError
from edgebio.cli.output import print_json
from edgebio.export.description import FaceDescription, read_description
from tests.access.kit import calibrated

LATIN = os.fsdecode(b"caf\xe9")


@pytest.fixture
def staff(people, tmp_path):
    """A flat folder of Ada and Bob, with their eye points."""
    (folder := tmp_path / "staff").mkdir()
    rows = (people / "eyes.csv").read_text()
    for name, source in (("Ada.png", "person-01/1.png"), ("Bob.png", "person-02/1.png")):
        shutil.copy(people / source, folder / name)
        rows = rows.replace(source, name)
    kept = (row for row in rows.splitlines() if not row.startswith("person"))
    (folder / "eyes.csv").write_text("\n".join(kept))
    return folder


def test_a_flat_folder_enrols_and_nobody_is_dropped(cli, cs_vit_bundle, people, staff, tmp_path):
    bundle, gallery = calibrated(cs_vit_bundle, tmp_path / "b"), ["--gallery", tmp_path / "g.db"]
    (staff / "Cards.CSV").write_text("name,card\nAda,1:2\nCy,1:3")
    (staff / "Cy").mkdir()
    (staff / "Dee").symlink_to("unmounted")
    (staff / f"{LATIN}.jpg").write_text("no picture")
    (staff / "\x1b[2J.psd").touch()
    done = cli("enroll", bundle, staff, *gallery, "--json")
    found = {p["name"]: p["refused"] or p["card"] for p in json.loads(done.stdout)["people"]}
    assert (done.returncode, found.pop("Ada"), found.pop("Bob")) == (1, "1:2", None)
    assert list(found) == ["Cy", "Dee", "caf\\xe9"]
    assert "\\x1b[2J.psd" in done.stderr and "\x1b" not in done.stderr
    assert cli("verify", bundle, "Ada", people / "person-01/2.png", *gallery).returncode == 0


def test_one_persons_folder_is_not_taken_for_everyones(cli, cs_vit_bundle, people, tmp_path):
    bundle, gallery = calibrated(cs_vit_bundle, tmp_path / "b"), ["--gallery", tmp_path / "g.db"]
    shutil.copytree(people / "person-01", tmp_path / "Ada", ignore=shutil.ignore_patterns("clip"))
    header, *rows = (people / "eyes.csv").read_text().splitlines()
    own = (row.removeprefix("person-01/") for row in rows if row.startswith("person-01/"))
    (tmp_path / "Ada/eyes.csv").write_text("\n".join([header, *own]))
    done = cli("enroll", bundle, tmp_path / "Ada", *gallery)
    assert (done.returncode, "show one person" in done.stderr) == (2, True)


def test_training_says_who_is_left_out_and_needs_several_pictures(staff, people, caplog):
    from edgebio.training.train import gather

    (staff / "Cy").mkdir()
    assert gather([staff, people])[1][:4] == [0, 1, 2, 2]
    assert "Cy: the folder is empty" in caplog.text
    with pytest.raises(InputError, match="nobody has more than one picture"):
        gather([staff])


def test_json_holds_any_name(capsys):
    @dataclass
    class Result:
        path: Path
        rates: dict

    print_json(Result(Path(LATIN), {LATIN: (math.nan, "Zoë\x1b\ud800")}))
    assert json.loads(capsys.readouterr().out) == {
        "path": "caf\\xe9",
        "rates": {"caf\\xe9": [None, "Zoë\x1b\\ud800"]},
    }


@pytest.mark.parametrize(
    "text",
    [
        "size = " + "[" * 5000 + "]" * 5000,
        "a = " + "{a = " * 5000,
        "size = " + "9" * 5000,
        "a." * 30000 + "a = 1",
    ],
    ids=["arrays", "tables", "digits", "keys"],
)
def test_an_absurd_recipe_is_named(tmp_path, text):
    (tmp_path / "face.toml").write_text(text)
    with pytest.raises(InputError, match=r"face\.toml"):
        read_description(tmp_path / "face.toml", FaceDescription(), "--face", "arcface")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n", "is empty"),
        ("mean = 0.5\rscale = 0.5", "by 255"),
        ("box_scale = 2", 'need alignment = "box"'),
        ('alignment = "box"\npoints = [[30, 50], [70, 50]]', "points need alignment"),
    ],
)
def test_a_description_that_would_be_misread_is_refused(tmp_path, text, cause):
    (tmp_path / "face.toml").write_text(text)
    with pytest.raises(InputError, match=cause):
        read_description(tmp_path / "face.toml", FaceDescription(), "--face", "arcface")


def test_a_folder_is_no_recipe(tmp_path):
    with pytest.raises(InputError, match="a folder, where"):
        read_description(tmp_path, FaceDescription(), "--face", "arcface")
