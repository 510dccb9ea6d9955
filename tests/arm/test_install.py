"""What JetPack 6's pip installs, and what an earlier release stored, on an Arm CPU."""

import json
from pathlib import Path

import pytest

from edgebio.bundle.folder import Bundle
from edgebio.vision.crop import align
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

JETPACK_6 = {
    "machine": "aarch64",
    "python": "3.10.",
    "numpy": "1.26.",
    "opencv": "4.8.",
    "cuda-bindings": "12.",
}


def test_pip_keeps_jetpacks_opencv_and_chooses_what_suits_it(arm):
    versions, workstation_only, package = arm.script("versions.py")
    assert all(versions[name].startswith(start) for name, start in JETPACK_6.items()), versions
    assert not workstation_only
    assert Path(package).is_relative_to(arm.commands.parent)


def test_the_doctor_loads_every_package(arm):
    checks = {check["name"]: check["status"] for check in arm.edgebio("doctor")["checks"]}
    assert (checks["packages"], checks["tensorrt"]) == ("ok", "ok")


@pytest.mark.parametrize(("model", "default"), [("cs-vit", "int8"), ("periocular", "fp32")])
def test_a_released_bundle_serves_int8_only_in_a_form_that_was_gated(
    arm, x86, released, model, default
):
    """The periocular model's only form was OpenVINO's."""
    bundle = released / f"{model}-bundle"
    then = json.loads((released / "expected.json").read_text())[model]["embedding"]
    image, eyes = render(1, 0)
    crops = [align(Face.at(Frame.of(image), eyes), Bundle.open(bundle).face_input)]
    (served, _), (_, [fp32]), (_, [int8]) = arm.embed(bundle, crops, "default", "fp32", "int8")
    [(_, [gated])] = x86.embed(bundle, crops, "int8")
    assert served == default
    assert fp32 @ then > 0.99999 and int8 @ gated > 0.999


def test_a_released_gallery_admits_with_the_score_that_it_had(arm, released):
    score = json.loads((released / "expected.json").read_text())["score"]
    door = released / "cs-vit-bundle", "Ada", "--gallery", released / "people.db"
    ada = arm.edgebio("verify", *door, released / "data/person-01/5.png")
    stranger = arm.edgebio("verify", *door, released / "data/person-09/5.png", status=1)
    assert (ada["score"], stranger["reason"]) == (pytest.approx(score, abs=0.01), "no match")
