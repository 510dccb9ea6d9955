import re
import shutil

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import Budget
from edgebio.bundle.manifest import Manifest
from edgebio.bundle.thresholds import OperatingPoint, Threshold, Thresholds
from edgebio.calibration.calibrate import calibrate
from edgebio.calibration.data import _hash
from edgebio.calibration.decisions import Scores, compare
from edgebio.calibration.revalidate import store_thresholds
from edgebio.calibration.sufficiency import face_shortfall
from edgebio.errors import InputError
from edgebio.media.samples import list_samples
from tests.graph.precision_models import feeds, foreign_bundle, perceptron


def threshold(*points):
    curve = tuple(OperatingPoint(*point) for point in points)
    return Threshold(curve[0], curve, 100, "fp32")


def judged(people, each):
    return np.repeat(range(people - people // 3), each).tolist()


@pytest.mark.parametrize(("people", "each"), [(40, 10), (102, 2)], ids=["ORL", "London"])
def test_the_public_sets_are_enough(people, each):
    assert not face_shortfall(Budget(), judged(people, each))


@given(st.floats(0.01, 2), st.floats(0.005, 0.1))
def test_the_data_that_the_message_asks_for_is_just_enough(accepts, rejects):
    budget = Budget(false_accepts=accepts, false_rejects=rejects)
    message = face_shortfall(budget, judged(3, 2))
    assert "and has 2 and 4." in message
    for people, each in re.findall(r"([\d,]+) (?:people )?with (\d)", message):
        count = int(people.replace(",", ""))
        assert not face_shortfall(budget, judged(count, int(each)))
        assert face_shortfall(budget, judged(count - 1, int(each)))


def test_too_few_samples_are_refused_with_the_number_needed(tmp_path):
    bundle = foreign_bundle(tmp_path / "bundle", perceptron(1), feeds((1, 32), 2))
    np.save(tmp_path / "few.npy", [inputs["x"] for inputs in feeds((1, 32), 6)])
    with pytest.raises(InputError, match=r"too little data.* Bring 7 different samples"):
        calibrate(bundle, tmp_path / "few.npy")
    assert not bundle.manifest.gates


def test_strangers_who_cross_only_a_search_threshold_fail_the_gate(tmp_path):
    stored = threshold((0.4, 1e-3), (0.6, 1e-4))
    bundle = Bundle(tmp_path, Manifest("cs-vit", "id", thresholds=Thresholds(stored)))
    genuine, impostor = np.full(100, 0.9), np.r_[np.full(9, 0.59), np.zeros(40_000)]
    exact, lifted = (Scores(genuine, impostor + rise, 0.0) for rise in (0, 0.02))
    decisions, misses = compare(bundle, "still", exact, lifted, Budget())
    assert (decisions.false_accepts, decisions.higher_thresholds) == (0, 1)
    assert misses == ["still: at the 1:N threshold 0.6000, 9 new false accepts, and 2 allowed"]
    assert not compare(bundle, "still", exact, exact, Budget())[1]


def test_a_threshold_too_strict_for_the_data_is_no_free_pass(tmp_path):
    stored = Thresholds(threshold((0.6, 1e-5)))
    bundle = Bundle(tmp_path, Manifest("cs-vit", "id", thresholds=stored))
    genuine, impostor = np.full(100, 0.9), np.linspace(0, 0.3, 10_000)
    exact, lifted = (Scores(genuine, impostor + rise, 0.0) for rise in (0, 0.003))
    [miss] = compare(bundle, "still", exact, lifted, Budget())[1]
    assert "stand-in threshold 0.2997, 100 new false accepts, and 3 allowed" in miss


@pytest.fixture(scope="module")
def calibrated(periocular_bundle, people, tmp_path_factory):
    root = shutil.copytree(periocular_bundle, tmp_path_factory.mktemp("gated") / "bundle")
    calibrate(root, people)
    return root


def test_an_aggregator_stays_in_fp16_on_too_few_clips(calibrated):
    bundle = Bundle.open(calibrated)
    served = [bundle.precision_for(name, "int8") for name in ("model", "aggregator", "reranker")]
    assert served == ["int8", "fp16", "fp16"]


@pytest.mark.parametrize("seen", [False, True])
def test_a_threshold_from_a_small_set_keeps_fp16_and_not_int8(calibrated, people, tmp_path, seen):
    bundle = Bundle.open(shutil.copytree(calibrated, tmp_path / "bundle"))
    cutoff, samples = bundle.manifest.gates["int8"].scales_cutoff, list_samples(people)
    names = sorted({s.person for s in samples if (_hash(s.person.encode()) <= cutoff) == seen})
    few = [s for s in samples if s.person in names[:3] and not s.is_video]
    notes = store_thresholds(bundle, Thresholds(threshold((0.5, 0.1))), few)
    assert bundle.find_graph("model", "fp16") and not bundle.find_graph("model", "int8")
    assert not any(gate.passed for gate in bundle.manifest.gates.values())
    assert ["undecided" in note for note in notes] == [True, True]
    assert ["withdrawn" in note for note in notes] == [False, True]


def test_thresholds_that_stay_keep_their_gates(calibrated, people, tmp_path):
    bundle = Bundle.open(shutil.copytree(calibrated, tmp_path / "bundle"))
    with bundle.edit() as draft:
        draft.update(thresholds=Thresholds(threshold((0.5, 0.01))))
    same = Thresholds(threshold((0.5, 0.01), (0.4, 0.1)))
    assert store_thresholds(bundle, same, list_samples(people)[:3]) == []
    assert bundle.manifest.thresholds == same and bundle.manifest.gates["int8"].passed
