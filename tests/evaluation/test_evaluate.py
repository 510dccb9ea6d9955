import json
import os
import shutil
from html.parser import HTMLParser
from itertools import combinations

import numpy as np
import pytest
from scipy.optimize import brentq
from sklearn.metrics import roc_curve

from edgebio import CheckError, Door, InputError, Pipeline
from edgebio.access.decision import Policy
from edgebio.arrays import unit
from edgebio.bundle.folder import TRAINING_FILE, Bundle
from edgebio.calibration import revalidate
from edgebio.calibration.revalidate import store_thresholds
from edgebio.evaluation import intervals
from edgebio.evaluation.evaluate import evaluate
from edgebio.media.samples import list_samples
from edgebio.vision.synthetic import write_people
from tests.access.kit import calibrated, calibration

MARKUP = '<img src=x onerror="go()">{{ 7 * 7 }}.png'


@pytest.fixture(autouse=True)
def few_resamples(monkeypatch):
    monkeypatch.setattr(intervals, "RESAMPLES", 50)


@pytest.fixture(scope="module")
def ten(made_once):
    return made_once("ten people", lambda folder: write_people(folder, 10, 3, seed=11, frames=6))


@pytest.fixture
def data(ten, tmp_path):
    return shutil.copytree(ten, tmp_path / "data")


@pytest.fixture
def bundle(cs_vit_bundle, tmp_path):
    return shutil.copytree(cs_vit_bundle, tmp_path / "bundle")


def embed(pipeline, data):
    return [(sample, pipeline.stream().read(sample).embeddings) for sample in list_samples(data)]


def eer(same, scores):
    far, tar, _ = roc_curve(same, scores)
    return brentq(lambda x: 1 - x - np.interp(x, far, tar), 0, 1)


class Page(HTMLParser):
    def __init__(self, path):
        super().__init__()
        self.addresses, self.text = [], ""
        self.feed(path.read_text())

    def handle_starttag(self, tag, attributes):
        assert tag not in ("script", "link")
        self.addresses += [value.split(";")[0] for key, value in attributes if key == "src"]

    def handle_data(self, text):
        self.text += text


def test_the_command_agrees_with_the_pipeline_and_scikit_learn(cli, bundle, people):
    done = cli("evaluate", bundle, people, "--json")
    result = json.loads(done.stdout)
    stills = [(s.person, v[0]) for s, v in embed(Pipeline.load(bundle), people) if not s.is_video]
    labels, vectors = map(np.array, zip(*stills, strict=True))
    i, j = np.triu_indices(len(labels), 1)
    assert result["eer"] == pytest.approx(eer(labels[i] == labels[j], (vectors @ vectors.T)[i, j]))
    faces, own = vectors.reshape(24, 6, -1), np.arange(24)[:, None]
    assert result["rank1"] == pytest.approx(
        np.mean((faces[:, 1:] @ faces[:, 0].T).argmax(2) == own)
    )
    found = (faces[:, 3:] @ unit(faces[:, :3].mean(axis=1)).T).argmax(2)
    assert result["closed_set_accuracy"]["value"] == pytest.approx(np.mean(found == own))
    assert list(result["tar_at_far"]) == ["0.1", "0.01", "0.001"]
    assert (result["failed_to_acquire"], result["video"]["deployed"]) == (0, "average")


def test_the_aggregator_is_scored_as_at_the_door(periocular_bundle, ten, tmp_path):
    result = evaluate(periocular_bundle, ten, report=tmp_path / "report.html")
    pipeline = Pipeline.load(periocular_bundle)
    found = embed(pipeline, ten)
    stills = np.array([v[0] for s, v in found if s.path.name == "1.png"])
    clips = [v for s, v in found if s.is_video]
    scores = np.array([pipeline.matcher.score(stills, clip, video=True) for clip in clips])
    methods = result.video.methods
    assert list(methods) == ["aggregator", "average", "max", "random", "pairwise"]
    assert methods["aggregator"].rates.value.eer == pytest.approx(
        eer(np.eye(10).ravel(), scores.ravel()), abs=1e-9
    )
    firsts = [pipeline.matcher.search(stills, clip, video=True).indexes[0] for clip in clips]
    assert result.shortlist.rank1 == np.mean(firsts == np.arange(10))

    page = Page(tmp_path / "report.html")
    assert page.addresses == ["data:image/svg+xml"] * 6
    assert "person-01/clip, score" in page.text
    evaluate(periocular_bundle, ten, report=tmp_path / "report.html", pictures=True)
    assert Page(tmp_path / "report.html").addresses.count("data:image/jpeg") == 8 * 6


def test_failures_are_named_and_counted_against_the_model(cli, bundle, data, tmp_path):
    clean = evaluate(bundle, data)
    (data / "person-01" / MARKUP).write_bytes(b"")
    (data / "person-02" / os.fsdecode(b"caf\xe9.jpg")).write_text("no picture")
    result = evaluate(bundle, data, report=tmp_path / "report.html")
    assert [(f.path, f.failure) for f in result.failures] == [
        (f"person-01/{MARKUP}", "unreadable"),
        (os.fsdecode(b"person-02/caf\xe9.jpg"), "unreadable"),
    ]
    assert result.failed_to_acquire == 2
    assert result.rank1 == pytest.approx(clean.rank1 * 20 / 22)
    assert result.tar_at_far["0.1"] == pytest.approx(clean.tar_at_far["0.1"] * 30 / 36)
    assert result.still.eer_acquired == pytest.approx(clean.eer)
    page = Page(tmp_path / "report.html")
    assert MARKUP in page.text
    assert "x" not in page.addresses
    assert f"failed: person-01/{MARKUP}: unreadable" in cli("evaluate", bundle, data).stdout


def test_keep_poor_lets_dark_frames_through(bundle, data):
    import cv2

    for file in (data / "person-01/1.png", data / "person-02/clip/3.png"):
        cv2.imwrite(str(file), cv2.imread(str(file)) // 25)
    strict, kept = evaluate(bundle, data), evaluate(bundle, data, keep_poor=True)
    assert [failed.failure for failed in strict.failures] == ["too dark"]
    assert strict.skipped_frames == {"too dark": 1}
    assert (kept.failures, kept.skipped_frames) == ([], {})
    with pytest.raises(InputError, match="without --keep-poor"):
        evaluate(bundle, data, keep_poor=True, store=store_thresholds, false_match_rate=0.1)


def test_thresholds_hold_for_each_way_that_the_door_scores(periocular_bundle, people, tmp_path):
    bundle = shutil.copytree(periocular_bundle, tmp_path / "bundle")
    result = evaluate(bundle, people, store=store_thresholds, false_match_rate=0.05)
    stored = Bundle.open(bundle).manifest.thresholds
    assert stored == result.thresholds
    pipeline = Pipeline.load(bundle)
    found = embed(pipeline, people)
    faces = np.array([v[0] for s, v in found if not s.is_video]).reshape(24, 6, -1)
    clips = np.array([v for s, v in found if s.is_video])
    for setting, probes, video in (
        (stored.still, faces[:, 5:], False),
        (stored.video, clips, True),
    ):
        assert setting.for_rate(0.05) == setting.verify.threshold <= setting.for_rate(3 / 276)
        assert setting.for_rate(0.01) is None
        for enrolled in (1, 3, 6):
            templates = unit(faces[:, :enrolled].mean(axis=1))
            scores = np.array([pipeline.matcher.score(templates, p, video=video) for p in probes])
            accepted = scores > setting.verify.threshold
            assert accepted[~np.eye(24, dtype=bool)].mean() < 0.05
            assert accepted.diagonal().mean() > 0.5


def test_videos_alone_set_both_and_stills_alone_remove_the_other(bundle, ten, data, monkeypatch):
    monkeypatch.setattr(revalidate, "revalidate", lambda draft, samples: [])
    for still in data.glob("*/*.png"):
        still.unlink()
    first = evaluate(bundle, data, store=store_thresholds, false_match_rate=0.09)
    assert (first.protocol, first.still, first.thresholds.still.people) == ("video", None, 10)
    assert any("one clip and no still" in note for note in first.notes)
    shutil.rmtree(data)
    shutil.copytree(ten, data, ignore=shutil.ignore_patterns("clip"))
    assert first.thresholds.video
    result = evaluate(bundle, data, store=store_thresholds, false_match_rate=0.1)
    assert Bundle.open(bundle).manifest.thresholds.video is None
    assert any("is removed" in note for note in result.notes)


@pytest.mark.parametrize("model", ["cs_vit_bundle", "periocular_bundle"])
@pytest.mark.parametrize("video", [None, calibration((0.3, 1e-3))], ids=["stills", "both"])
def test_clips_are_reported_as_a_door_decides_them(model, video, request, data, tmp_path):
    """With a short clip, a frozen one, and one that changes to another person."""
    eyes = (data / "eyes.csv").read_text().splitlines()
    points = dict(row.split(",", 1) for row in eyes)
    for file in data.glob("person-01/clip/[3-6].png"):
        file.unlink()
    swaps = [("02", n, "02", 1) for n in range(2, 7)] + [("03", n, "04", n) for n in range(4, 7)]
    for person, frame, other, taken in swaps:
        target, source = f"person-{person}/clip/{frame}.png", f"person-{other}/clip/{taken}.png"
        shutil.copy(data / source, data / target)
        points[target] = points[source]
    (data / "eyes.csv").write_text("\n".join(map(",".join, points.items())))
    still = calibration((0.45, 1e-3))
    bundle = calibrated(request.getfixturevalue(model), tmp_path / "b", still=still, video=video)
    names = [f"person-{number:02}" for number in range(1, 11)]
    with Door.open(bundle, tmp_path / "people.db", policy=Policy(attempts=999)) as door:
        for name in names:
            door.enroll(name, data / name / "1.png", allow_lookalike=True)
        decisions = [door.verify(name, data / probe / "clip") for probe in names for name in names]
    accepted, own = np.array(list(map(bool, decisions))), np.eye(10, dtype=bool).ravel()
    found = evaluate(bundle, data).video
    assert accepted[~own].any() and not accepted[own].all()
    assert found.at_threshold.false_match_rate == pytest.approx(accepted[~own].mean())
    assert found.at_threshold.false_reject_rate == pytest.approx(1 - accepted[own].mean())
    if not video:
        assert found.deployed == "typical frame"
        expected = eer(own, [decision.score for decision in decisions])
        assert found.methods["typical frame"].rates.value.eer == pytest.approx(expected)


def test_what_cannot_set_a_threshold_leaves_the_bundle_alone(bundle, data):
    def refused(rate, message, kind=InputError):
        before = (bundle / "manifest.json").read_bytes()
        with pytest.raises(kind, match=message):
            evaluate(bundle, data, store=store_thresholds, false_match_rate=rate)
        assert (bundle / "manifest.json").read_bytes() == before

    refused(1e-3, "needs 78 people .* has 10 usable. .* --false-match-rate 0.07$")
    for rate in (0, 0.5, float("nan")):
        refused(rate, "is a fraction")
    shutil.copytree(data / "person-01", data / "twin")
    rows = (data / "eyes.csv").read_text().splitlines()
    twin = [row.replace("person-01", "twin") for row in rows if "person-01" in row]
    (data / "eyes.csv").write_text("\n".join(rows + twin))
    refused(0.1, "(twin and person-01|person-01 and twin) have the same embedding", CheckError)
    for file in [*data.glob("twin/**/*.png"), *data.glob("person-02/**/*.png")]:
        file.write_bytes(b"")
    refused(0.07, "has 9 usable")
    with Bundle.open(bundle).edit() as draft:
        draft.update(files={f: h for f, h in draft.manifest.files.items() if f != TRAINING_FILE})
        draft.put_file(TRAINING_FILE, list_samples(data)[3].digests()[2].encode())
    refused(0.1, "1 samples were in training, such as .*person-01/clip")
    assert evaluate(bundle, data).seen_in_training == 1


def test_a_stray_file_does_not_make_a_still_protocol(bundle, data):
    for still in data.glob("*/[23].png"):
        still.unlink()
    (data / "person-01" / "notes.txt").write_text("glasses")
    result = evaluate(bundle, data)
    assert (result.protocol, result.failed_to_acquire) == ("video", 1)


def test_data_with_nothing_to_compare_is_refused(bundle, data):
    for clip in data.glob("*/clip"):
        shutil.rmtree(clip)
    for still in data.glob("*/[23].png"):
        still.unlink()
    with pytest.raises(InputError, match="nothing to compare"):
        evaluate(bundle, data)
    for still in data.glob("*/1.png"):
        still.write_bytes(b"")
    with pytest.raises(InputError, match=r"10 failed, such as person-01/1\.png: unreadable"):
        evaluate(bundle, data)


def test_a_threshold_that_refuses_many_is_the_first_thing_said(cli, cs_vit_bundle, ten, tmp_path):
    strict = calibrated(cs_vit_bundle, tmp_path / "strict", still=calibration((0.95, 1e-4)))
    first = cli("evaluate", strict, ten).stdout.splitlines()[0]
    assert first.startswith("warning: Still to still: the stored threshold refuses")
    assert "identify among 100 people" in first
    assert not evaluate(calibrated(cs_vit_bundle, tmp_path / "fair"), ten).warnings


def test_report_and_terminal_open_with_what_a_site_needs(cli, cs_vit_bundle, data, tmp_path):
    loose = calibrated(cs_vit_bundle, tmp_path / "loose", still=calibration((0.3, 1e-4)))
    (data / "Nobody").mkdir()
    result = evaluate(loose, data, report=tmp_path / "report.html")
    stills = [(s.person, v[0]) for s, v in embed(Pipeline.load(loose), data) if not s.is_video]
    pairs = sorted(((u @ v, a, b) for (a, u), (b, v) in combinations(stills, 2)), reverse=True)
    strangers = [(score, [a, b]) for score, a, b in pairs if a != b]
    closest = list({tuple(names): None for _, names in strangers})[:10]
    assert [tuple(pair.names) for pair in result.still.closest_pairs] == closest
    assert result.still.closest_pairs[0].score == pytest.approx(strangers[0][0], abs=1e-5)
    lowest, name, _ = min(pair for pair in pairs if pair[1] == pair[2])
    hardest = result.still.hardest_people[0]
    assert (hardest.name, hardest.lowest_score) == (name, pytest.approx(lowest, abs=1e-5))

    passed = f"{sum(score > 0.3 for score, _ in strangers)} of {len(strangers)} pairs"
    opening = ["of strangers pass", "Nobody: the folder is empty", "people refused", passed]
    for text in (Page(tmp_path / "report.html").text, cli("evaluate", loose, data).stdout):
        places = [text.index(words) for words in (*opening, "100 people", "Liveness", "EER")]
        assert places == sorted(places)


def test_only_what_is_wrong_is_coloured(cs_vit_bundle, ten, tmp_path):
    report = tmp_path / "report.html"
    for threshold, wrong in ((0.999, 2), (0.55, 0)):
        still = calibration((threshold, 0.1))
        evaluate(calibrated(cs_vit_bundle, tmp_path / f"{wrong}", still=still), ten, report=report)
        page = report.read_text()
        assert page.count('"fact wrong"') == page.count('class="warning"') == wrong


def test_a_report_replaces_only_a_report(cs_vit_bundle, ten, tmp_path):
    (gallery := tmp_path / "people.db").write_bytes(b"SQLite format 3")
    with pytest.raises(InputError, match="not an edgebio report"):
        evaluate(cs_vit_bundle, ten, report=gallery)
    assert gallery.read_bytes() == b"SQLite format 3"
