"""No command, without a flag, makes a ready door looser or shuts it. The faces are real."""

import shutil
import tempfile
import threading
from contextlib import suppress
from functools import cache
from pathlib import Path
from types import SimpleNamespace
from unittest.mock import patch

import cv2
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test

from edgebio import CheckError, Door, EdgebioError, InputError, Pipeline
from edgebio.access.decision import Policy
from edgebio.bundle.folder import MANIFEST, Bundle
from edgebio.evaluation import evaluate as evaluation
from edgebio.evaluation.embed import embed_samples
from edgebio.gallery import admin
from edgebio.gallery.sync import sync
from edgebio.service.loop import InferenceLoop
from edgebio.service.protocol import Status
from edgebio.service.reload import CurrentDoor, require_no_looser
from edgebio.service.requests import Service
from tests.access.kit import CARD, calibration, remember_networks, set_thresholds

PEOPLE = 16


@pytest.fixture(scope="module")
def world(sface, shared_data, speakers, tmp_path_factory):
    """Folders as sites have them, and an `evaluate` that embeds each picture once."""
    root = tmp_path_factory.mktemp("site")

    def put(path, image):
        (root / path).parent.mkdir(parents=True, exist_ok=True)
        cv2.imwrite(str(root / path), image)

    for number, person in enumerate(sorted(shared_data.glob("london/*/"))[:PEOPLE]):
        for name in ("neutral.jpg", "smiling.jpg"):
            image = cv2.resize(
                cv2.imread(str(person / name)), (300, 300), None, 0, 0, cv2.INTER_AREA
            )
            put(f"clean/{number}/{name}", image)
            # The same person in two folders.
            put(f"misfiled/{number if number or name[0] == 'n' else 1}/{number}{name}", image)
        put(f"grey attacks/print/{number}.png", image[..., 1])
        put(f"perfect attacks/screen/{number}.png", image)
    for number, file in enumerate(sorted((shared_data / "orl/s01").iterdir())):
        put(f"one person/{number}.png", cv2.imread(str(file)))
    shutil.copytree(sface, root / "bundle")
    with Bundle.open(shutil.copytree(sface, root / "no liveness")).edit() as draft:
        for network in draft.networks_for("liveness"):
            draft.drop_network(network)
    for name, points in ("small", [(0.6, 1e-2)]), ("loose", [(0.3, 1e-4), (0.4, 1e-6)]):
        set_thresholds(shutil.copytree(sface, root / name), calibration(*points), None)

    with remember_networks(Pipeline.load(sface, device="cpu")) as loaded:
        embedded = cache(lambda sample, live: embed_samples(loaded, [sample], liveness=live)[0])

        def load(bundle, **_):
            return Pipeline(Bundle.open(bundle), loaded.backend)

        def embed(pipeline, samples, keep_poor=False, liveness=False):
            return [embedded(sample, liveness) for sample in samples]

        with (
            patch.object(Pipeline, "load", load),
            patch.object(Pipeline, "close"),
            patch.object(evaluation, "embed_samples", embed),
        ):
            yield root


@pytest.fixture
def bundle(world, sface):
    shutil.copy(sface / MANIFEST, world / "bundle")
    return world / "bundle"


def store(bundle, thresholds, samples):
    with bundle.edit() as draft:
        draft.update(thresholds=thresholds)
    return []


def set_threshold(bundle, data, **options):
    return evaluation.evaluate(bundle, data, store=store, splits=2, **options)


def set_liveness(bundle, world, attacks, **options):
    data = world / "clean"
    return evaluation.evaluate(bundle, data, attacks=world / attacks, set_apcer=0.01, **options)


def test_no_sequence_of_commands_loosens_or_shuts_a_door(world, sface, speakers):
    shipped, ada, stranger = Pipeline.load(sface), speakers[0][10:12], speakers[3][:2]

    class Site(RuleBasedStateMachine):
        def __init__(self):
            super().__init__()
            self.folder, self.bundle = Path(tempfile.mkdtemp(dir=world)), world / "bundle"
            shutil.copy(sface / MANIFEST, self.bundle)
            self.master = Door.open(self.bundle, self.folder / "master.db")
            self.master.enroll("Ada", speakers[0][:5])
            self.master.enroll("Bob", speakers[1][:1])
            self.sync()
            door = self.open(self.bundle)
            self.service = Service(CurrentDoor(door), InferenceLoop(shipped), face_only=True)
            threading.Thread(target=self.service.loop.run, daemon=True).start()

        def open(self, bundle):
            return Door.open(bundle, self.folder / "door.db", policy=Policy(attempts=10**6))

        def teardown(self):
            self.service.loop.stop()
            self.service.doors.close()
            self.master.close()

        @rule(data=st.sampled_from(["clean", "misfiled", "one person"]))
        def enrol(self, data):
            with suppress(InputError):
                self.master.enroll_folder(world / data)

        @rule(count=st.integers(1, PEOPLE))
        def remove(self, count):
            names = [person.name for person in admin.list_people(self.master.gallery)]
            self.master.gallery.remove([name for name in names if name.isdecimal()][:count])

        @rule()
        def sync(self):
            sync(self.folder / "master.db", self.folder / "door.db")

        @rule(data=st.sampled_from(["clean", "misfiled"]), rate=st.sampled_from([None, 0.05]))
        def set_threshold(self, data, rate):
            with suppress(CheckError):
                set_threshold(self.bundle, world / data, false_match_rate=rate)

        @rule(attacks=st.sampled_from(["grey attacks", "perfect attacks"]))
        def set_liveness_threshold(self, attacks):
            with suppress(EdgebioError):
                set_liveness(self.bundle, world, attacks)

        @rule(name=st.sampled_from(["bundle", "bundle", "no liveness", "small", "loose"]))
        def reload(self, name):
            door = self.open(world / name)
            try:
                self.service.replace_door(door)
            except InputError:
                door.close()
                assert name != "bundle"

        @invariant()
        def it_admits_ada_and_is_no_looser_than_what_shipped(self):
            door = self.service.doors.door
            assert self.service.status().status is Status.DONE
            assert door.identify(ada).subject == "Ada" and not door.identify(stranger)
            assert door.verify("Ada", ada).threshold >= shipped.matcher.still.verify.threshold
            assert door.pipeline.liveness.threshold >= shipped.liveness.threshold
            assert door.checks_liveness and door.capacity >= shipped.matcher.still.capacity()

    run_state_machine_as_test(Site, settings=settings(max_examples=6, stateful_step_count=12))


def test_site_data_tightens_what_shipped_and_only_a_flag_loosens_it(world, bundle):
    shipped = Bundle.open(bundle).require_threshold()
    kept = set_threshold(bundle, world / "clean", false_match_rate=0.05).thresholds.still
    assert kept.verify.false_match_rate == 1e-4 and kept.capacity() == shipped.capacity() == 1000
    assert all(kept.for_rate(p.false_match_rate) >= p.threshold for p in shipped.curve)
    forced = set_threshold(bundle, world / "clean", false_match_rate=0.05, force=True)
    assert forced.thresholds.still.verify.threshold < shipped.verify.threshold


def test_a_threshold_that_shuts_people_out_is_not_stored(world, bundle):
    before = (bundle / MANIFEST).read_bytes()
    with pytest.raises(CheckError, match=r"nothing was stored.*misfiled picture of 0 or 1"):
        set_threshold(bundle, world / "misfiled")
    with pytest.raises(InputError, match=f"can be judged: {PEOPLE} no colour"):
        set_liveness(bundle, world, "grey attacks")
    with pytest.raises(CheckError, match=r"would refuse \d+% of live people.*cannot tell"):
        set_liveness(bundle, world, "perfect attacks")
    assert (bundle / MANIFEST).read_bytes() == before
    assert set_liveness(bundle, world, "perfect attacks", force=True).liveness.bpcer > 0.5


def test_a_threshold_that_only_one_sitting_reaches_is_not_stored(
    bundle, speakers, shared_data, tmp_path
):
    """Frames of one clip match each other far better than a person does on another day."""
    for number, clip in enumerate(speakers):
        (folder := tmp_path / str(number)).mkdir()
        for index in range(3):
            cv2.imwrite(str(folder / f"{index}.png"), clip[index])
    for name, file in zip("ab", sorted(shared_data.glob("orl/s01/*")), strict=False):
        (tmp_path / name).mkdir()
        shutil.copy(file, tmp_path / name)
    with pytest.raises(CheckError, match=r"far above today's.*picture of a or b"):
        set_threshold(bundle, tmp_path)


@pytest.mark.parametrize(
    ("still", "video", "cause"),
    [
        ([(0.55, 1e-3), (0.58, 1e-7)], None, "lower threshold"),
        ([(0.55, 1e-3)], [(0.5, 1e-3)], "lower threshold"),
        ([(0.55, 1e-3)], [(0.7, 1e-2)], "higher false match rate"),
    ],
)
def test_a_reload_loosens_neither_a_search_nor_a_clip(bundle, tmp_path, still, video, cause):
    set_thresholds(bundle)
    with Door.open(bundle, tmp_path / "g.db") as old:
        set_thresholds(bundle, calibration(*still), video and calibration(*video))
        with Door.open(bundle, tmp_path / "g.db") as new, pytest.raises(InputError, match=cause):
            require_no_looser(old, new)


def test_a_passing_fault_lets_in_no_bundle_that_would_admit_nobody(bundle, speakers, tmp_path):
    old = Door.open(bundle, tmp_path / "g.db")
    old.enroll("Ada", speakers[0][:5], card=CARD)
    offline = SimpleNamespace(online=False)
    service = Service(CurrentDoor(old), InferenceLoop(old.pipeline), face_only=True, panel=offline)
    threading.Thread(target=service.loop.run, daemon=True).start()
    strict = Door.open(bundle, tmp_path / "g.db", policy=Policy(false_positive_rate=1e-6))
    with old, strict, pytest.raises(InputError, match=r"admit nobody \(gallery too large"):
        service.replace_door(strict)
    service.loop.stop()


def test_pictures_of_one_person_under_many_names_raise_nothing(world, bundle, speakers, tmp_path):
    with Door.open(bundle, tmp_path / "g.db") as door:
        door.enroll("Ada", speakers[0][:5])
        for file in (world / "one person").iterdir():
            door.enroll(file.stem, file, allow_lookalike=True, liveness=False)
        decision = door.verify("Ada", speakers[0][10])
        assert decision and decision.threshold == door.pipeline.matcher.still.verify.threshold


def test_a_stored_liveness_threshold_of_zero_does_not_turn_the_check_off(bundle):
    with Bundle.open(bundle).edit() as draft:
        draft.update(liveness_threshold=0.0)
    assert Pipeline.load(bundle).liveness.threshold == 0.5


def test_evaluate_counts_the_refusals_that_a_door_would_give(world, bundle, shared_data, tmp_path):
    for person in ("s01", "s02"):
        (tmp_path / person).symlink_to(shared_data / "orl" / person)
    result = evaluation.evaluate(bundle, tmp_path)
    found = result.still.at_threshold
    assert found.door_reject_rate == 1 and found.false_reject_rate < 0.3
    assert any("Liveness refuses 100%" in w and "no colour" in w for w in result.warnings)
    plain = evaluation.evaluate(bundle, tmp_path, liveness=False).still.at_threshold
    assert plain.door_reject_rate == plain.false_reject_rate == found.false_reject_rate
