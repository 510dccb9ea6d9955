import shutil
import time
from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebio.access import enrolment
from edgebio.access.decision import Decision, Policy
from edgebio.access.door import Door
from edgebio.access.one_shot import decide_once
from edgebio.arrays import unit
from edgebio.errors import CheckError, InputError, MissingError
from edgebio.gallery import admin, audit
from edgebio.gallery.card import Card
from edgebio.gallery.keys import Cipher
from edgebio.recognition.pipeline import Pipeline
from tests.access.kit import (
    ADA,
    BOB,
    CARD,
    STRANGER,
    add,
    break_self_test,
    calibrated,
    calibration,
    face,
    made_up,
    set_thresholds,
)
from tests.gallery.kit import sql


def reopened(door, **options):
    return Door.open(door.pipeline.bundle.root, door.gallery.path, **options)


@pytest.mark.parametrize("model", ["cs_vit_bundle", "periocular_bundle"])
def test_both_models_on_stills_and_clips(model, request, people, tmp_path, offline):
    bundle = calibrated(request.getfixturevalue(model), tmp_path / "bundle")
    stills = [people / ADA / f"{n}.png" for n in range(1, 5)]
    with Door.open(bundle, tmp_path / "people.db") as door:
        assert door.identify(stills[0]).reason == "not enrolled"
        door.enroll("Ada", *stills[:1], card=CARD)
        door.enroll("Ada", *stills[1:])
        add(door.gallery, *(made_up(f"p{n}") for n in range(30)))
        for probe in ("5.png", "clip"):
            for decision in (
                door.verify("Ada", people / ADA / probe),
                door.verify(CARD, str(people / ADA / probe)),
                door.identify(people / ADA / probe),
            ):
                assert (bool(decision), decision.subject, decision.card) == (True, "Ada", CARD)
            stranger = people / STRANGER / probe
            for decision in (door.verify("Ada", stranger), door.identify(stranger)):
                assert (bool(decision), decision.subject, decision.reason) == (
                    False,
                    None,
                    "no match",
                )
        mean = np.mean([door.pipeline.embed(*face(people, ADA, s.name)) for s in stills], axis=0)
        expected = door.pipeline.embed(*face(people, ADA)) @ mean / np.linalg.norm(mean)
        assert door.verify("Ada", *face(people, ADA)).score == pytest.approx(expected, abs=1e-5)


def test_a_template_works_at_another_precision(door, bundle, people):
    with Door.open(Pipeline.load(bundle, precision="fp16"), door.gallery.path) as other:
        assert other.verify("Ada", *face(people, ADA))


def test_no_threshold_no_decision(door, bundle, people):
    set_thresholds(bundle, None, None)
    with reopened(door) as bare:
        for refused in (
            lambda: bare.verify("Ada", *face(people, ADA)),
            lambda: bare.identify(*face(people, ADA)),
            lambda: bare.enroll("Cy", people / ADA / "6.png"),
        ):
            with pytest.raises(InputError, match="--set-threshold"):
                refused()


def test_a_score_must_be_above_the_threshold(door, bundle, people):
    score = door.verify("Ada", *face(people, ADA)).score
    set_thresholds(bundle, calibration((score, 1e-3)))
    with reopened(door) as strict:
        assert not strict.verify("Ada", *face(people, ADA))


def test_the_search_threshold_rises_with_the_gallery(door, bundle, people):
    set_thresholds(bundle, calibration((0.55, 1e-3), (0.99, 1e-4)))
    with reopened(door) as door:
        for size, reason in ((10, "match"), (11, "no match"), (101, "gallery too large")):
            add(door.gallery, *(made_up(f"p{n}") for n in range(size - 2)))
            decision = door.identify(*face(people, ADA))
            assert decision.reason == reason
        assert "supports 100 people, and 101" in decision.detail
        assert door.verify("Ada", *face(people, ADA))


@given(st.integers(1, 10**6), st.floats(1e-4, 0.5))
def test_the_search_threshold_holds_the_rate(size, rate):
    rates = {0.1: 0.1, 0.3: 1e-3, 0.5: 1e-5, 0.7: 1e-7}
    curve = calibration((0.3, 1e-3), *rates.items())
    threshold = Policy(rate).search_threshold(curve, size)
    if threshold is None:
        assert size * 1e-7 > rate * 0.999
    else:
        assert threshold >= 0.3
        assert 1 - (1 - rates[threshold]) ** size <= rate * 1.001


def test_a_short_or_frozen_clip_does_not_get_the_video_threshold(door, bundle, people):
    set_thresholds(bundle, video=calibration((-0.99, 1e-3)))
    frames = [face(people, STRANGER, f"clip/{n}.png") for n in range(1, 9)]
    dark = (frames[0][0] // 32, frames[0][1])
    with reopened(door) as door:
        for clip, accepted in (
            (frames[:5], True),
            (frames[:4], False),
            (frames[:1] * 30, False),
            (frames[:2] + [dark] * 20, False),
        ):
            attempt = door.attempt()
            for frame in clip:
                attempt.add(*frame)
            assert door.verify("Ada", attempt).accepted is accepted
            assert not door.verify("Ada", attempt), "an attempt is used once"


def test_with_no_video_threshold_a_typical_frame_is_judged(door, bundle, people):
    set_thresholds(bundle, video=None)
    with reopened(door) as door:
        for usual, odd, accepted in ((ADA, STRANGER, True), (STRANGER, ADA, False)):
            attempt = door.attempt()
            for n in range(1, 8):
                attempt.add(*face(people, odd if n == 4 else usual, f"clip/{n}.png"))
            assert door.verify("Ada", attempt).accepted is accepted


def test_one_lucky_frame_does_not_carry_a_clip(door, people):
    attempt = door.attempt()
    for n in range(1, 9):
        attempt.add(*face(people, STRANGER, f"clip/{n}.png"))
    attempt.add(*face(people, ADA))
    assert door.verify("Ada", attempt).reason == "no match"
    assert [event.action for event in admin.read_log(door.gallery, 9)].count("verify") == 1


def test_lockouts_last_across_restarts_grow_and_end(door, people, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(audit.time, "time", lambda: now[0])
    ada, stranger = face(people, ADA), face(people, STRANGER)
    assert {door.verify("Ada", *stranger).reason for _ in range(4)} == {"no match"}
    assert door.verify("Ada", *ada)
    assert {door.verify(claim, *stranger).reason for claim in [CARD] * 3 + ["Ada"] * 2} == {
        "no match"
    }
    with reopened(door) as restarted:
        locked = restarted.verify("Ada", *ada)
        assert (locked.reason, locked.score, locked.detail) == (
            "locked out",
            None,
            "try again in 60 s",
        )
        assert restarted.verify("Bob", *face(people, BOB, "clip/1.png")).reason != "locked out"
    now[0] += 61
    assert door.verify("Ada", *stranger).reason == "no match"
    now[0] -= 10**9
    assert door.verify("Ada", *ada).detail == "try again in 120 s"
    now[0] += 121
    assert door.verify("Ada", *ada)


def test_a_stranger_locks_out_only_their_own_face(door, people, monkeypatch):
    now = [time.time()]
    monkeypatch.setattr(audit.time, "time", lambda: now[0])
    ada, looks = face(people, ADA), [face(people, STRANGER, f"clip/{n}.png") for n in range(1, 7)]

    def lock_out():
        assert [door.identify(*look).reason for look in looks] == ["no match"] * 5 + ["locked out"]

    def remembered():
        return len(sql(f"{door.gallery.path}.audit", "SELECT * FROM refused_faces"))

    lock_out()
    with reopened(door) as restarted:
        assert restarted.identify(*ada)
        assert restarted.identify(*looks[0]).detail == "try again in 60 s"
    stored = b"".join(path.read_bytes() for path in door.gallery.path.parent.glob("*.audit*"))
    assert door.pipeline.embed(*looks[0]).tobytes()[:3] not in stored
    for forget in (
        lambda: admin.unlock(door.gallery, None),
        lambda: door.remove("Bob"),
        lambda: now.insert(0, now[0] + 80 * 60) or door.identify(*ada),
    ):
        assert remembered() == 1
        forget()
        assert remembered() == 0
        lock_out()


def test_a_photograph_gets_no_more_tries_than_a_stranger(door, people):
    door.liveness = lambda faces: False
    reasons = [door.identify(*face(people, ADA)).reason for _ in range(6)]
    assert reasons == ["not live"] * 5 + ["locked out"]
    door.liveness = None
    assert door.verify(CARD, *face(people, ADA))


def test_racing_doors_share_one_allowance(door, people):
    stranger = face(people, STRANGER)
    with reopened(door) as other, ThreadPoolExecutor(8) as pool:
        reasons = pool.map(lambda d: d.verify("Ada", *stranger).reason, [door, other] * 12)
        assert list(reasons).count("no match") == 5


def lost_device(*_):
    raise MissingError("CUDA error 700")


@pytest.mark.parametrize(
    "embed", [lambda *_: np.full(64, np.nan, np.float32), lost_device, lambda *_: 1 / 0]
)
def test_a_faulty_model_denies_the_whole_attempt(door, people, monkeypatch, embed):
    attempt = door.attempt()
    attempt.add(*face(people, ADA))
    monkeypatch.setattr(door.pipeline.backend, "embed", embed)
    attempt.add(*face(people, ADA))
    assert door.verify("Ada", attempt).reason == "model fault"
    assert door.identify(people / ADA / "clip").reason == "model fault"
    with pytest.raises(Exception, match="model fault"):
        door.enroll("Cy", people / STRANGER / "1.png")


@pytest.mark.parametrize("level", [0, 128, 255])
def test_a_flat_frame_denies(door, people, level):
    pixels, eyes = face(people, ADA)
    assert door.verify("Ada", np.full_like(pixels, level), eyes).reason in ("no face", "too dark")


def test_a_failed_self_test_denies(door, bundle, people):
    break_self_test(bundle)
    decision = decide_once(bundle, door.gallery.path, None, "Ada", people / ADA / "5.png")
    assert (decision.reason, decision.detail[:16]) == ("model fault", "self-test failed")


@pytest.mark.parametrize("damage", ["overwrite", "delete", "log"])
def test_a_damaged_gallery_or_log_denies(door, people, damage):
    ada, path = face(people, ADA), door.gallery.path
    assert door.identify(*ada)
    if damage == "log":
        door.gallery.audit.close()
        path = path.with_suffix(".db.audit")
    path.unlink() if damage == "delete" else path.write_bytes(b"junk" * 4000)
    assert {door.verify("Ada", *ada).reason, door.identify(*ada).reason} == {"gallery fault"}


def test_verify_decrypts_one_row_beside_a_sample_for_the_threshold(door, people, monkeypatch):
    add(door.gallery, *(made_up(f"p{n}") for n in range(500)))
    calls, unseal = [], Cipher.unseal
    monkeypatch.setattr(Cipher, "unseal", lambda *args: calls.append(1) or unseal(*args))
    with reopened(door) as cold:
        assert len(calls) == 1 + 400, "the header and the sample"
        assert cold.verify("Ada", *face(people, ADA))
    assert len(calls) == 1 + 400 + 1, "and Ada"


def test_someone_removed_during_an_attempt_is_denied(door, people):
    assert door.identify(*face(people, ADA))
    attempt = door.attempt().load(*face(people, ADA))
    with reopened(door) as other:
        other.remove("Ada")
    assert door.verify(CARD, attempt).reason == "not enrolled"
    assert door.identify(*face(people, ADA)).reason == "no match"
    assert "Ada" not in {event.subject for event in admin.read_log(door.gallery, 99)}


@pytest.mark.parametrize(
    ("answer", "accepted"), [(True, True), (np.True_, True), (False, False), (0.1, False)]
)
def test_liveness_has_a_veto(door, people, answer, accepted):
    seen = []
    door.liveness = lambda faces: seen.extend(faces) or answer
    pixels, eyes = face(people, ADA)
    assert door.verify("Ada", pixels, eyes).reason == ("match" if accepted else "not live")
    assert door.identify(people / ADA / "clip").accepted is accepted
    assert len(seen) == 9
    assert np.array_equal(seen[0].frame.image, pixels)
    assert not np.shares_memory(seen[0].frame.image, pixels)
    door.liveness = lambda faces: 1 / 0
    assert door.verify("Ada", pixels, eyes).reason == "not live"


def test_enrolment_refuses_the_wrong_face(door, people):
    ada, stranger = people / ADA / "clip", people / STRANGER / "clip"
    with pytest.raises(CheckError, match="already belongs to Ada"):
        door.enroll("Mallory", ada)
    with pytest.raises(CheckError, match="already belongs to Ada"):
        door.enroll("Bob", ada, replace=True)
    with pytest.raises(CheckError, match="--replace"):
        door.enroll("Ada", stranger)
    with pytest.raises(InputError, match="belongs to Ada"):
        door.enroll("Cy", stranger, card=CARD)
    door.enroll("Twin", ada, allow_lookalike=True)
    assert door.enroll("Ada", stranger, replace=True).card == CARD
    assert not door.verify("Ada", ada)
    assert [person.name for person in admin.list_people(door.gallery)] == ["Ada", "Bob", "Twin"]


def test_enrolment_refuses_poor_samples(door, people):
    pixels, eyes = face(people, STRANGER)
    for poor, why in ((pixels // 32, "too dark"), (cv2.GaussianBlur(pixels, (0, 0), 9), "blurred")):
        with pytest.raises(CheckError, match=why):
            door.enroll("Cy", poor, eyes=eyes)
    report = door.enroll("Cy", pixels, pixels // 32, eyes=eyes)
    assert (report.embeddings, report.skipped) == (1, ["sample 2: too dark"])


@pytest.mark.parametrize("batch", [1, 64])
def test_a_folder_is_enrolled_with_every_problem_counted(
    bundle, people, tmp_path, monkeypatch, batch
):
    monkeypatch.setattr(enrolment, "BATCH", batch)
    data = tmp_path / "data"
    for source, name in ((ADA, ADA), (BOB, BOB), (ADA, "zz-copy")):
        shutil.copytree(people / source, data / name)
    rows = (people / "eyes.csv").read_text().splitlines()
    ours = [row for row in rows if row.startswith(("path", ADA, BOB))]
    copied = [row.replace(ADA, "zz-copy") for row in rows if row.startswith(ADA)]
    (data / "eyes.csv").write_text("\n".join(ours + copied))
    (data / "cards.csv").write_text(f"name,facility,number\n{BOB},3,4\n")
    (data / ADA / "empty.jpg").touch()
    with Door.open(bundle, tmp_path / "people.db") as door:
        for _ in range(2):
            ada, bob, copy = door.enroll_folder(data)
            assert (ada.embeddings, ada.refused, bob.card) == (14, None, Card(3, 4))
            assert "empty.jpg" in ada.skipped[0]
            assert f"belongs to {ADA}" in copy.refused
        assert door.verify(Card(3, 4), people / BOB / "clip")


def test_the_log_is_bounded(door, people, monkeypatch):
    monkeypatch.setattr(audit, "MAX_EVENTS", 5)
    for _ in range(9):
        door.verify("Ada", *face(people, ADA))
    monkeypatch.undo()
    events = admin.read_log(door.gallery, 99)
    assert [(e.action, e.subject, e.reason) for e in events] == [("verify", "Ada", "match")] * 5


def test_a_strangers_picture_is_kept_out_of_a_template(cs_vit_bundle, people, tmp_path, offline):
    own = [people / ADA / f"{n}.png" for n in (1, 2, 3)]
    stray = people / STRANGER / "1.png"
    with Door.open(calibrated(cs_vit_bundle, tmp_path / "bundle"), tmp_path / "g.db") as door:
        with pytest.raises(CheckError, match="all show one person"):
            door.enroll("Ada", own[0], stray)
        report = door.enroll("Ada", stray, *own)
        assert report.embeddings == 3
        assert [line.partition(": ")[0] for line in report.skipped] == [str(stray)]
        assert not door.verify("Ada", stray)


def test_blank_and_covered_clips_match_nobody(periocular_bundle, people, tmp_path, offline):
    """Frames attend to the enrolled still, so a clip with no face must not borrow its likeness."""
    pixels, eyes = face(people, ADA)
    random = np.random.default_rng(0)
    blank = [np.full_like(pixels, level) for level in range(100, 108)]
    covered = [random.normal(120, 6, pixels.shape).astype(np.uint8) for _ in range(8)]
    with Door.open(calibrated(periocular_bundle, tmp_path / "bundle"), tmp_path / "g.db") as door:
        door.allow_demo = True
        door.enroll("Ada", *(people / ADA / f"{n}.png" for n in range(1, 5)))
        assert door.verify("Ada", people / ADA / "clip")
        assert door.verify("Ada", blank, eyes).reason == "no face"
        assert door.verify("Ada", covered, eyes).reason == "no match"
        assert door.identify(covered, eyes).reason == "no match"


def test_a_long_clip_has_one_vote_and_one_share_of_a_template(door, people):
    stills = [people / "person-05" / f"{n}.png" for n in (1, 2)]
    report = door.enroll("Cy", people / STRANGER / "clip", *stills)
    assert (report.embeddings, len(report.skipped)) == (2, 1)
    assert not door.verify("Cy", people / STRANGER / "clip")
    door.enroll("Cy", people / "person-05/clip", stills[0], replace=True)
    clip = [door.pipeline.embed(*face(people, "person-05", f"clip/{n}.png")) for n in range(1, 9)]
    still = door.pipeline.embed(*face(people, "person-05", "1.png"))
    expected = unit(unit(np.sum(clip, axis=0)) + still) @ still
    assert door.verify("Cy", stills[0]).score == pytest.approx(expected, abs=1e-5)


def test_with_no_threshold_no_faces_are_blended(bundle, people, tmp_path):
    set_thresholds(bundle, None, None)
    with Door.open(bundle, tmp_path / "people.db") as door:
        report = door.enroll("Ada", people / ADA / "clip", people / STRANGER / "clip")
    assert (report.embeddings, len(report.skipped)) == (1, 1)


def test_enrolment_checks_liveness_whatever_the_sample_is(door, people):
    door.liveness = lambda faces: False
    pixels, eyes = face(people, STRANGER)
    for sample in (
        people / STRANGER / "5.png",
        pixels,
        [pixels],
        door.attempt(enrolling=True).load(pixels, eyes),
    ):
        with pytest.raises(CheckError, match="not live"):
            door.enroll("Cy", sample, eyes=eyes)
    assert door.enroll("Cy", pixels, eyes=eyes, liveness=False).embeddings == 1


def test_liveness_sees_only_the_person_who_is_matched(door, people):
    seen = []
    door.liveness = lambda faces: seen.extend(faces) or True
    attempt = door.attempt()
    for person, frames in ((STRANGER, 8), (ADA, 4)):
        for n in range(frames):
            attempt.add(*face(people, person, f"clip/{n + 1}.png"))
    assert door.verify("Ada", attempt)
    assert [f.eyes for f in seen] == [face(people, ADA, f"clip/{n}.png")[1] for n in range(1, 5)]


def test_a_door_closes_only_a_pipeline_of_its_own(door, bundle, people):
    with Pipeline.load(bundle) as lent:
        Door.open(lent, door.gallery.path).close()
        assert lent.embed(*face(people, ADA)).shape == (64,)
    (own := reopened(door)).close()
    with pytest.raises(InputError, match="closed"):
        own.pipeline.embed(*face(people, ADA))


def test_the_log_says_so_when_a_match_could_not_be_delivered(door, people):
    def full(decision):
        assert admin.read_log(door.gallery, 1)[0].reason == "match", "logged before it is sent"
        return Decision.denied("panel fault", "its queue is full")

    assert not door.decide("Ada", door.attempt().load(*face(people, ADA)), full)
    assert admin.read_log(door.gallery, 1)[0].reason == "panel fault"


def test_a_synthetic_bundle_refuses_photographs(door, bundle, shared_data, cli):
    photograph, gallery = shared_data / "london/001/neutral.jpg", ["--gallery", door.gallery.path]
    pixels, eyes = face(shared_data / "london", "001", "neutral.jpg")
    for refused in (
        lambda: door.verify("Ada", photograph),
        lambda: door.identify(pixels, eyes),
        lambda: door.attempt().add(pixels, eyes),
        lambda: door.enroll("Cy", photograph),
    ):
        with pytest.raises(InputError, match="--allow-demo"):
            refused()
    for command in (["verify", bundle, "Ada"], ["identify", bundle], ["enroll", bundle, "Cy"]):
        assert cli(*command, photograph, *gallery).returncode == 2
        assert cli(*command, photograph, *gallery, "--allow-demo").returncode in (0, 1)
