"""The same frames get the same result through every interface, or differ by the one rule.

That rule is in docs/door.md: a file may go on after its person has left, and live frames may not.
"""

import threading
from contextlib import ExitStack
from itertools import count
from types import SimpleNamespace

import cv2
import numpy as np
import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from edgebio import CheckError, Door, Frame, Pipeline
from edgebio.access.arrivals import Arrivals
from edgebio.access.decision import Policy
from edgebio.evaluation.embed import embed_samples, tracked
from edgebio.evaluation.genuine import clips_accepted
from edgebio.evaluation.protocols import Probes
from edgebio.media.samples import open_sample
from edgebio.service.listener import listening
from edgebio.service.loop import InferenceLoop
from edgebio.service.protocol import Status
from edgebio.service.reload import CurrentDoor
from edgebio.service.requests import Service
from edgebio.vision.view import View
from tests.access.kit import CARD, VERIFY, Client, remember_networks

SCRIPTS = st.lists(
    st.tuples(st.sampled_from(["Ada", "Ada", "stranger", "gap", "grey"]), st.integers(1, 6)),
    min_size=1,
    max_size=3,
)


@pytest.fixture(scope="module")
def site(sface, speakers, tmp_path_factory):
    folder, numbers = tmp_path_factory.mktemp("one"), count()
    with ExitStack() as stack:
        pipeline = remember_networks(stack.enter_context(Pipeline.load(sface, device="cpu")))
        door = Door.open(pipeline, folder / "g.db", policy=Policy(attempts=10**6))
        stack.enter_context(door).enroll("Ada", speakers[0][23], card=CARD)
        service = Service(CurrentDoor(door), InferenceLoop(pipeline))
        threading.Thread(target=service.loop.run, daemon=True).start()
        stack.callback(service.loop.stop)
        stack.enter_context(listening(folder / "s", service.converse))
        kinds = {
            "Ada": speakers[0],
            "stranger": speakers[3],
            "gap": [np.full_like(speakers[0][0], (90, 120, 60))] * 24,
            "grey": [np.dstack([frame[..., 1]] * 3) for frame in speakers[0]],
        }
        yield SimpleNamespace(
            door=door,
            client=stack.enter_context(Client(folder / "s")),
            play=lambda script: [
                kinds[who][n % 20] for who, length in script for n in range(length)
            ],
            place=lambda: folder / str(next(numbers)),
        )


def as_folder(site, frames):
    (folder := site.place() / "Ada" / "clip").mkdir(parents=True)
    for number, frame in enumerate(frames):
        cv2.imwrite(str(folder / f"{number}.bmp"), frame)
    return folder


def as_video(site, frames):
    (folder := site.place() / "Ada").mkdir(parents=True)
    writer = cv2.VideoWriter(str(folder / "a.avi"), cv2.VideoWriter.fourcc(*"FFV1"), 25, (360, 288))
    for frame in frames:
        writer.write(frame)
    writer.release()
    return folder / "a.avi"


def outcome(decision):
    return decision.reason, decision.score and pytest.approx(decision.score, abs=0.02)


def evaluated(site, path):
    """Whether `evaluate` counts this clip as accepted."""
    pipeline = site.door.pipeline
    with site.door.gallery.read() as records:
        template = records.named("Ada").templates[site.door.index.model].vector
    read = embed_samples(pipeline, [open_sample(path)], liveness=True)
    clips = Probes(tracked(read, pipeline.matcher.same_person_threshold), ["Ada"], template[None])
    least = pipeline.liveness.threshold
    return bool(clips_accepted(clips, pipeline.matcher, lambda item: item.mean_liveness > least))


@settings(max_examples=12)
@given(SCRIPTS)
@example([("Ada", 5), ("gap", 1)])
@example([("Ada", 5), ("grey", 4)])
@example([("Ada", 5), ("grey", 5)])
@example([("Ada", 6), ("stranger", 1)])
@example([("stranger", 6), ("gap", 2), ("Ada", 6)])
@example([("stranger", 20), ("Ada", 30)])
def test_one_result_from_every_interface(site, script):
    door, frames = site.door, site.play(script)
    folder = as_folder(site, frames)
    recorded, live = door.verify(CARD, folder), door.verify(CARD, frames)
    assert door.verify(CARD, as_video(site, frames)) == recorded
    assert evaluated(site, folder) == recorded.accepted
    if len(frames) <= 32:
        answer = site.client.ask(VERIFY, *((frame, None) for frame in frames), card=CARD)
        assert (Status(answer.status).words, answer.detail) == (live.reason, live.detail)
        assert not live or answer.score == pytest.approx(live.score)

    # Live frames count from the last gap or run of poor frames, and must end with their person.
    each = [who for who, length in script for _ in range(length)]
    gaps = [n for n, who in enumerate(each) if who == "gap" or each[: n + 1][-5:] == ["grey"] * 5]
    since = frames[gaps[-1] + 1 :] if gaps else frames
    if not since:
        assert not live and live.score is None
    elif "last frames do not match" in live.detail:
        usable = [part for part in script if part[0] in ("Ada", "stranger")]
        assert usable[-1][1] < 3 and {who for who, _ in usable} == {"Ada", "stranger"}
    elif live.score is not None or not gaps:
        assert outcome(live) == outcome(door.verify(CARD, as_folder(site, since)))


@pytest.mark.parametrize(
    "script", [[("Ada", 12)], [("stranger", 8)], [("stranger", 3), ("gap", 1), ("Ada", 12)]]
)
def test_arrivals_decide_as_a_list_of_the_frames_so_far_does(site, script):
    arrivals, frames = Arrivals(site.door), site.play(script)
    decisions = (arrivals.add(frame, index / 25) for index, frame in enumerate(frames))
    used, first = next((n, each) for n, each in enumerate(decisions, 1) if each is not None)
    listed = site.door.identify(frames[:used])
    assert (first.subject, first.score) == (listed.subject, listed.score)
    assert first.accepted == (script[-1][0] == "Ada")


@pytest.mark.parametrize("between", [0, 2])
def test_two_people_enrol_nobody_in_any_form(site, between):
    frames = site.play([("stranger", 60), ("gap", between), ("Ada", 32)])
    for clip in frames, as_folder(site, frames), as_video(site, frames):
        with pytest.raises(CheckError, match="more than one person"):
            site.door.enroll("Bob", clip, allow_lookalike=True)


def with_bystander(near, far, share):
    frame = cv2.copyMakeBorder(near, 0, 0, 0, 360, cv2.BORDER_REPLICATE)
    small = cv2.resize(far, None, fx=share, fy=share, interpolation=cv2.INTER_AREA)
    frame[: len(small), -small.shape[1] :] = small
    return frame


def test_enrolment_does_not_guess_that_the_nearer_person_is_meant(site, speakers):
    both = with_bystander(speakers[5][0], speakers[6][0], 0.55)
    with pytest.raises(CheckError, match="several faces: enrolment needs one person alone"):
        site.door.enroll("Bob", both, liveness=False)
    assert site.door.verify(CARD, with_bystander(speakers[0][0], speakers[6][0], 0.55))


def test_a_card_holder_in_the_background_opens_no_door(site, speakers):
    """The stranger at the reader has their eyes above the frame."""
    frame = cv2.resize(speakers[3][0][235:], (1280, 720))
    frame[:144, :180] = cv2.resize(speakers[0][0], (180, 144), interpolation=cv2.INTER_AREA)
    assert site.door.verify(CARD, frame).reason == "too small"
    assert site.client.ask(VERIFY, (frame, None), card=CARD).name == ""
    assert site.door.verify(CARD, site.door.attempt(liveness=False).load(frame)), "it is Ada"


def test_a_stranger_with_a_poor_face_does_not_enter_on_the_frames_before(site, speakers):
    burnt = [cv2.convertScaleAbs(frame, alpha=4) for frame in speakers[3][:8]]
    assert site.door.verify(CARD, speakers[0][:5] + burnt).reason == "too bright"


def test_a_webcam_that_over_exposes_still_admits(site, speakers):
    """Real ones whiten up to half of the eye region."""
    pipeline, gains = site.door.pipeline, np.arange(1.2, 3, 0.05)
    eyes = pipeline.locate(speakers[0][0])
    brighter = (cv2.convertScaleAbs(speakers[0][0], alpha=gain) for gain in gains)
    frame = next(each for each in brighter if View(Frame.of(each)).look(eyes).over_exposure > 0.35)
    assert site.door.verify(CARD, site.door.attempt(liveness=False).load(frame))


def test_darkness_has_its_own_reason(site, speakers):
    noise = np.random.default_rng(0).integers(0, 8, speakers[0][0].shape, np.uint8)
    assert site.door.verify(CARD, noise).reason == "too dark"
    assert site.door.verify(CARD, noise + 100).reason == "no face"
