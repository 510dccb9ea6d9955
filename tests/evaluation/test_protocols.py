from pathlib import Path

import numpy as np
import pytest

from edgebio.arrays import unit
from edgebio.evaluation.embed import Embedded
from edgebio.evaluation.pooling import pool
from edgebio.evaluation.protocols import closed_set, video_to_still
from edgebio.media.samples import Sample


def item(path, frames):
    person, name = path.split("/")
    sample = Sample(person, Path(path), "video" if "clip" in name else "image", ())
    frames = np.array(frames, np.float32).reshape(-1, 2)
    return Embedded(sample, frames, None if len(frames) else "no face")


def test_the_baselines_follow_their_definitions():
    random = np.random.default_rng(0)
    frames, still = unit(random.normal(size=(5, 8))), unit(random.normal(size=8))
    scores = {m: pool(m, [frames, frames[:0]]) @ still for m in ("average", "max", "pairwise")}
    assert scores["average"][0] == pytest.approx(unit(frames.sum(axis=0)) @ still, abs=1e-6)
    assert scores["max"][0] == pytest.approx(unit(frames.max(axis=0)) @ still, abs=1e-6)
    assert scores["pairwise"][0] == pytest.approx(np.mean(frames @ still), abs=1e-6)
    assert all(np.isnan(found[1]) for found in scores.values())
    assert set((pool("random", [frames] * 50) @ frames.T).argmax(axis=1)) == set(range(5))


def test_no_frame_is_both_enrolled_and_a_probe():
    probes = video_to_still(
        [
            item("a/clip", [[1, 1], [1, 2]]),
            item("a/1", []),
            item("a/2", [1, 3]),
            item("b/clip1", []),
            item("b/clip2", [[2, 1], [2, 2]]),
            item("b/clip3", [[2, 3], [2, 4]]),
            item("c/clip", [[3, 1], [3, 2], [3, 3], [3, 4]]),
            item("d/clip", []),
        ]
    )
    assert (probes.people, probes.templates.tolist()) == (list("abc"), [[1, 3], [2, 1], [3, 1]])
    assert {str(p.sample.path): p.frames[:, 1].tolist() for p in probes.samples} == {
        "a/clip": [1, 2],
        "b/clip1": [],
        "b/clip3": [3, 4],
        "c/clip": [3, 4],
        "d/clip": [],
    }
    assert probes.halved == 1
    assert np.isinf(probes.pooled("average").ranks).sum() == 2


def test_a_person_who_cannot_be_enrolled_still_counts_as_rejected():
    clips = [item("a/1", [1, 0]), item("a/clip", [1, 0]), item("b/1", [0, 1]), item("c/clip", [])]
    rates = video_to_still(clips).pooled("average").rates()
    assert rates.tar_at_far["0.1"] == rates.rank1 == 0.5


def test_closed_set_enrols_half_and_counts_failures_as_misses():
    stills = [item(f"a/{n}", f) for n, f in enumerate([[], [1, 0], [1, 0], [0, 1]])]
    stills += [item(f"b/{n}", [0, 1]) for n in range(4)]
    assert closed_set(stills).ranks.tolist() == [np.inf, 2, 1, 1]
