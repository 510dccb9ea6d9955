from concurrent.futures import ThreadPoolExecutor

import cv2
import numpy as np
import pytest
import torch

from edgebio import AcquisitionError, CheckError, Frame, InputError, Pipeline
from edgebio.arrays import unit
from edgebio.media.read import read_video
from edgebio.media.samples import open_sample
from edgebio.models.run import Run
from edgebio.recognition.matcher import NO_MATCH
from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.synthetic import render


@pytest.fixture(scope="module")
def video_pipeline(periocular_bundle):
    return Pipeline.load(periocular_bundle, device="cpu")


@pytest.fixture(scope="module")
def still_pipeline(cs_vit_bundle):
    return Pipeline.load(cs_vit_bundle, device="cpu")


def clip(pipeline, person, frames):
    return np.stack([pipeline.embed(*render(person, 1 + index)) for index in range(frames)])


def stills(pipeline, people):
    return np.stack([pipeline.embed(*render(person, 0)) for person in range(people)])


@pytest.mark.parametrize("model", ["cs_vit", "periocular"])
def test_embedding_matches_pytorch(request, model):
    run = Run.load(request.getfixturevalue(f"{model}_run"))
    image, eyes = render(50, 0)
    crops = normalise(align(Face(Frame.of(image), eyes), run.info.preprocess), run.info.preprocess)
    expected = run.embedder(torch.from_numpy(crops)[None])[0].detach().numpy()
    with Pipeline.load(request.getfixturevalue(f"{model}_bundle"), device="cpu") as pipeline:
        np.testing.assert_allclose(pipeline.embed(image, tuple(eyes)), expected, atol=1e-4)


def test_threads_get_their_own_results(still_pipeline):
    faces = [render(person, 0) for person in range(16)]
    with ThreadPoolExecutor(4) as pool:
        found = list(pool.map(lambda face: still_pipeline.embed(*face), faces))
    np.testing.assert_array_equal(found, stills(still_pipeline, 16))


def test_blank_input_gives_no_embedding(still_pipeline):
    image, eyes = render(0, 0)
    flat = np.full_like(image, 128)
    with pytest.raises(AcquisitionError, match="blank"):
        still_pipeline.embed(flat, eyes)
    with pytest.raises(AcquisitionError, match="blank"):
        still_pipeline.embed_face(Face(Frame.of(flat), eyes))
    with pytest.raises(AcquisitionError, match="blank"):
        still_pipeline.embed_crops(np.full((2, 32, 32), 9, np.float32))


def test_a_result_that_is_not_a_number_is_refused(still_pipeline, monkeypatch):
    monkeypatch.setattr(still_pipeline.backend, "embed", lambda *_: np.full(64, np.nan))
    with pytest.raises(CheckError):
        still_pipeline.embed(*render(0, 0))


def test_wrong_tensors_are_named(still_pipeline):
    with pytest.raises(InputError, match=r"crops \(1, 2, 32, 32\)"):
        still_pipeline.run({"crops": np.zeros((1, 2, 8, 8))})


def test_a_folder_of_frames_is_one_sample(video_pipeline, people):
    stream = video_pipeline.stream(5)
    found = stream.read(open_sample(people / "person-01" / "clip"))
    assert (found.embeddings.shape, stream.failures) == ((5, 64), [])


@pytest.mark.parametrize("frames", [1, 7, 32])
def test_clip_scores_match_pytorch_without_padding(video_pipeline, periocular_run, frames):
    gallery, probe = stills(video_pipeline, 11), clip(video_pipeline, 3, frames)
    inputs = torch.from_numpy(gallery), torch.from_numpy(probe)[None], torch.ones(1, frames)
    expected = Run.load(periocular_run).aggregator(*inputs)[0].detach().numpy()
    score = video_pipeline.matcher.score
    np.testing.assert_allclose(score(gallery, probe, video=True), expected, atol=1e-5)
    np.testing.assert_allclose(score(gallery[:1], probe, video=True), expected[:1], atol=1e-5)


@pytest.mark.parametrize("frames", [9, 50])
def test_frame_order_does_not_change_the_score(video_pipeline, frames):
    gallery, probe = stills(video_pipeline, 3), clip(video_pipeline, 1, frames)
    shuffled = np.random.default_rng(0).permutation(probe)
    scores = [video_pipeline.matcher.score(gallery, p, video=True) for p in (probe, shuffled)]
    np.testing.assert_allclose(*scores, atol=1e-5)


def test_a_fully_masked_clip_matches_nobody(video_pipeline):
    gallery = stills(video_pipeline, 1)
    inputs = {
        "still": gallery,
        "frames": np.repeat(gallery, 32, 0)[None],
        "mask": np.zeros((1, 32), np.float32),
    }
    assert video_pipeline.backend.run("aggregator", inputs)["score"].tolist() == [NO_MATCH]
    assert video_pipeline.matcher.score(gallery, gallery[:0], video=True).tolist() == [NO_MATCH]
    assert video_pipeline.matcher.score(gallery, gallery * np.nan, video=False).tolist() == [
        NO_MATCH
    ]


@pytest.mark.parametrize("people", [0, 1, 5, 40])
def test_search_ranks_as_scoring_everyone_does(video_pipeline, people):
    gallery, probe = stills(video_pipeline, 40)[:people], clip(video_pipeline, 0, 6)
    everyone = video_pipeline.matcher.score(gallery, probe, video=True)
    found = video_pipeline.matcher.search(gallery, probe, video=True)
    assert len(found.indexes) == min(people, 8)
    assert found.indexes[:1].tolist() == np.argsort(-everyone)[:1].tolist()
    np.testing.assert_allclose(found.scores, everyone[found.indexes], atol=1e-5)


def test_without_an_aggregator_a_clip_scores_by_its_mean(still_pipeline):
    gallery, probe = stills(still_pipeline, 3), clip(still_pipeline, 0, 4)
    found = still_pipeline.matcher.score(gallery, probe, video=True)
    np.testing.assert_allclose(found, gallery @ unit(probe.sum(axis=0)), atol=1e-6)


def test_the_window_keeps_the_newest_frames_until_a_decision(video_pipeline):
    stream = video_pipeline.stream(3)
    for variation in range(1, 6):
        stream.push(*render(0, variation))
    with pytest.raises(AcquisitionError, match="too dark"):
        stream.push(render(0, 9)[0] // 32, render(0, 9)[1])
    np.testing.assert_array_equal(stream.take(), clip(video_pipeline, 0, 5)[2:])
    assert stream.take().shape == (0, 64)


def test_the_window_empties_when_the_track_breaks(periocular_bundle, shared_data, detector):
    first, other = (
        list(read_video(shared_data / "grid-video" / name))[:3]
        for name in ("bbaf2n.mpg", "brbk7n.mpg")
    )
    stream = Pipeline.load(periocular_bundle, device="cpu").stream()
    for breaker in (first[0] * 0, np.hstack([first[0], other[0]])):
        for frame in first:
            stream.push(frame)
        assert len(stream) == 3
        with pytest.raises(AcquisitionError):
            stream.push(breaker)
        assert not len(stream)


def test_a_second_face_in_a_file_voids_the_frames_before_it(
    video_pipeline, speakers, detector, tmp_path
):
    face = speakers[0][0]
    alone, both = np.hstack([face, face * 0]), np.hstack([face, face])
    for index, image in enumerate([alone, alone, both, alone]):
        cv2.imwrite(str(tmp_path / f"{index}.png"), image)
    stream = video_pipeline.stream()
    assert len(stream.read(open_sample(tmp_path))) == 1
    assert [failure.failure for failure in stream.failures] == ["several faces"] * 3
