"""An Arm CPU decides on real faces as an x86 one does."""

import re
import subprocess
import sys

import cv2
import numpy as np
import pytest

from edgebio import Pipeline
from edgebio.vision.crop import align
from tests.access import kit
from tests.firmware.test_client import READER, build

MODELS = ["sface", "cs-vit"]
SCORE_TOLERANCE = 0.05
"""JetPack's OpenCV 4 rounds a warp otherwise than ours, which moves the eye points. That alone has
moved a score by 0.02, on one CPU. The embeddings of the same crops are held much closer."""


@pytest.mark.parametrize("model", MODELS)
def test_the_same_crops_give_the_same_embeddings(arm, x86, real, model, speakers):
    with Pipeline.load(real / model, device="cpu") as pipeline:
        crops = [align(pipeline.stream().add(clip[0]), pipeline.face_input) for clip in speakers]
    [(served, ours)], [(_, theirs)] = (
        on.embed(real / model, crops, "default") for on in (arm, x86)
    )
    assert served == "int8"
    # A last digit that differs before a rounding is a whole level after it.
    assert (ours * theirs).sum(axis=1).min() > 0.998
    [(_, ours)], [(_, theirs)] = (on.embed(real / model, crops[:2], "fp32") for on in (arm, x86))
    np.testing.assert_allclose(ours, theirs, atol=1e-4)


@pytest.mark.parametrize("model", MODELS)
def test_every_speaker_gets_the_same_decisions(arm, x86, real, model, speakers, tmp_path):
    np.save(clips := tmp_path / "clips.npy", [[clip[20], clip[5], clip[6]] for clip in speakers])
    ours = arm.script("decide.py", real / model, clips, "arm.db")
    theirs = x86.script("decide.py", real / model, clips, "x86.db")
    pairs = [pair for kind in ours for pair in zip(ours[kind], theirs[kind], strict=True)]
    gaps = [abs(found["score"] - expected["score"]) for found, expected in pairs]
    assert max(gaps) < SCORE_TOLERANCE and np.mean(gaps) < SCORE_TOLERANCE / 5
    for found, expected in pairs:
        if abs(expected["score"] - expected["threshold"]) > SCORE_TOLERANCE:
            assert all(found[key] == expected[key] for key in ("accepted", "subject", "reason"))
    accepted = {kind: sum(each["accepted"] for each in ours[kind]) for kind in ours}
    assert accepted["genuine"] > accepted["impostor"]
    if model == "sface":
        assert accepted == {"genuine": len(speakers), "impostor": 0, "search": len(speakers)}


def test_the_commands_enrol_a_folder_and_verify_a_video(arm, x86, real, speakers, tmp_path):
    for name, clip in zip(("Ada", "Bob"), speakers, strict=False):
        (tmp_path / "photos" / name).mkdir(parents=True)
        cv2.imwrite(str(tmp_path / "photos" / name / "1.jpg"), clip[20])
    video, gallery = kit.write_video(tmp_path / "ada.avi", speakers[0][:3]), ("--gallery", "a.db")
    assert arm.edgebio("enroll", real / "sface", "photos", *gallery)["enrolled"] == 2
    ours, theirs = (
        on.edgebio("verify", real / "sface", "Ada", video, *gallery) for on in (arm, x86)
    )
    assert ours["score"] == pytest.approx(theirs["score"], abs=SCORE_TOLERANCE)


def test_the_service_answers_the_c_client(
    arm, x86, real, speakers, tmp_path, run_folder, monkeypatch
):
    reader = build("aarch64-linux-gnu-gcc", tmp_path / "reader", READER, "-O2", "-static")
    socket, gallery = run_folder / "door.sock", tmp_path / "people.db"
    ada, stranger = tmp_path / "ada.ppm", tmp_path / "stranger.ppm"
    cv2.imwrite(str(ada), speakers[0][5])
    cv2.imwrite(str(stranger), speakers[1][5])

    def ask(*arguments):
        command = ["qemu-aarch64-static", reader, socket, *arguments]
        done = subprocess.run(command, capture_output=True, text=True)
        return done.returncode, done.stdout.strip()

    with monkeypatch.context() as patch:
        patch.setattr(sys, "executable", str(arm.commands / "python"))
        patch.delenv("PYTHONPATH", raising=False)
        patch.chdir(tmp_path)
        with kit.served(real / "sface", gallery, socket) as service, kit.Client(socket) as client:
            # The first face opens the liveness networks, which takes an emulator longer than the
            # C example waits.
            client.ask(kit.ENROLL, (speakers[0][20], None), name="Ada", card=kit.CARD)
            status, admitted = ask("verify", str(kit.CARD), ada)
            assert ask("verify", str(kit.CARD), stranger) == (1, "no match")
    assert (status, service.returncode) == (0, 0), admitted
    [score] = re.findall(r"^accepted: Ada \(score (.*)\)$", admitted)
    expected = x86.edgebio("verify", real / "sface", "Ada", ada, "--gallery", gallery)["score"]
    assert float(score) == pytest.approx(expected, abs=SCORE_TOLERANCE)
