"""Finding and judging real faces, against the CPU: on the pretend board, and on any GPU."""

from contextlib import ExitStack, closing
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from edgebio import AcquisitionError, CheckError, Door, Frame, Pipeline
from edgebio.access.arrivals import Arrivals
from edgebio.hardware.gpu import require_gpu
from edgebio.kernels.view import SHRINK
from edgebio.runtime.cuda import Device
from edgebio.vision.face import Face
from edgebio.vision.view import View
from tests.board.board import open_board
from tests.board.driver import array_at


@pytest.fixture(scope="module", params=["pretend", pytest.param("gpu", marks=pytest.mark.gpu)])
def rig(request, sface, tmp_path_factory):
    with ExitStack() as stack:
        bundle, driver, precision = sface, None, "fp16"
        if request.param == "pretend":
            board = stack.enter_context(open_board(sface, tmp_path_factory.mktemp("view")))
            board.pretend_torch()
            bundle, driver, precision = board.bundle, board.driver, "fp32"
        gpu = stack.enter_context(Pipeline.load(bundle, backend="torch", precision=precision))
        camera = stack.enter_context(closing(Device(require_gpu())))

        def to_cuda(frame):
            pixels = np.ascontiguousarray(frame.pixels)
            with camera:
                camera.copy(
                    address := camera.allocate(pixels.size), pixels.ctypes.data, pixels.size
                )
                camera.wait()
            interface = pixels.__array_interface__ | {"data": (address, False)}
            return Frame.of(SimpleNamespace(__cuda_array_interface__=interface), frame.format)

        cpu = Pipeline.load(sface, device="cpu")
        yield SimpleNamespace(gpu=gpu, cpu=cpu, driver=driver, to_cuda=to_cuda)


def in_format(image, format):
    if format == "nv12":
        planes, rows = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420), len(image)
        chroma = planes[rows:].reshape(2, -1).T.reshape(rows // 2, -1)
        return Frame.of(np.vstack([planes[:rows], chroma]), "nv12")
    if format == "bgrx":
        return Frame.of(np.pad(image, ((0, 0), (0, 7), (0, 1)))[:, :-7])
    return Frame.of(image[..., 1].copy() if format == "grey" else image)


@pytest.mark.parametrize(
    ("format", "in_cuda"), [("grey", True), ("bgrx", False), ("nv12", False), ("nv12", True)]
)
def test_each_reading_of_a_frame_is_the_hosts(rig, speakers, format, in_cuda):
    frame = in_format(speakers[1][0], format)
    host, part = View(frame, rig.cpu.detector), (slice(71, 999), slice(41, 301))
    with rig.gpu.view(rig.to_cuda(frame) if in_cuda else frame) as view:
        [found], [expected] = view.detect(part), host.detect(part)
        np.testing.assert_allclose(found.box, expected.box, atol=0.3)
        np.testing.assert_allclose(found.landmarks, expected.landmarks, atol=0.2)
        (eyes, certainty), (exact, due) = view.refine(expected.eyes), host.refine(expected.eyes)
        assert (*eyes, certainty) == pytest.approx((*exact, due), abs=0.02)
        look, reference = view.look(exact), host.look(exact)
        assert look.likeness(reference) > 0.9995
        assert look[1:3] == pytest.approx(reference[1:3], abs=1)
        assert look.sharpness == pytest.approx(reference.sharpness, abs=0.005)
        assert cv2.absdiff(view.scene, host.scene).mean() < (2 if format == "nv12" else 0.3)
        assert np.abs(view.thumbnail(part, 24) - host.thumbnail(part, 24)).mean() < 0.7
        face = Face(view.frame, exact, expected.box, expected.score, expected.landmarks)
        assert rig.gpu.embed_face(face) @ rig.cpu.embed_face(face._replace(frame=frame)) > 0.998


def test_a_door_decides_on_cuda_frames_and_never_downloads_one(rig, speakers, tmp_path):
    known, stranger = speakers[0], speakers[3]
    with Door.open(rig.cpu, tmp_path / "people.db") as door:
        door.enroll("Ada", known[:5])
        expected = door.verify("Ada", known[10:13])
    frames = [rig.to_cuda(Frame.of(image)) for image in (*known[10:13], stranger[0])]
    rig.gpu.locate(known[0])  # The first frame of its size brings a self-test.
    if rig.driver:
        rig.driver.downloaded = 0
    with Door.open(rig.gpu, tmp_path / "people.db") as door:
        found = door.verify("Ada", frames[:3])
        assert found and found.score == pytest.approx(expected.score, abs=0.01)
        assert door.verify("Ada", frames[3]).reason == "no match"
    # Four frames would be 1.2 MB. Thumbnails and the pupils' patches come down.
    assert not rig.driver or rig.driver.downloaded < 4 * 50_000


@pytest.mark.parametrize("moving", [True, False])
def test_arrivals_take_cuda_frames_and_see_whether_they_move(rig, speakers, tmp_path, moving):
    clip = speakers[0][10:16] if moving else speakers[0][10:11] * 6
    frames = [rig.to_cuda(Frame.of(image)) for image in clip]
    with Door.open(rig.cpu, tmp_path / "people.db") as door:
        door.enroll("Ada", speakers[0][:5])
    with Door.open(rig.gpu, tmp_path / "people.db", liveness=False) as door:
        arrivals = Arrivals(door)
        decisions = [arrivals.add(frame, index / 2) for index, frame in enumerate(frames)]
    [decision] = [each for each in decisions if each is not None]
    assert decision.reason == ("match" if moving else "no camera")


def test_a_kernel_that_is_wrong_at_one_frame_size_fails_there_each_time(rig, speakers, monkeypatch):
    def dim(launch, addresses):
        if launch == SHRINK:
            array_at(addresses[1], "float32", launch.outputs[0].shape)[...] *= 0.97

    monkeypatch.setattr(rig.driver or pytest.skip("spoils a kernel"), "sabotage", dim)
    for _ in range(2):
        with pytest.raises(CheckError, match=r"self-test failed.* a frame of 320x244"):
            rig.gpu.locate(speakers[0][0][:244, :320])
    frame = Frame.of(speakers[0][0][:250, :330])
    with rig.gpu.view(frame) as view, pytest.raises(CheckError, match="330x250"):
        view.detect((slice(0, 200), slice(0, 300)))


def test_liveness_is_the_cpus_and_a_reused_buffer_is_read_again(rig, speakers):
    buffer = speakers[0][0].copy()
    face = rig.cpu.stream().add(buffer)
    assert rig.gpu.liveness.probability(face) == pytest.approx(
        rig.cpu.liveness.probability(face), abs=0.02
    )
    buffer //= 16
    with pytest.raises(AcquisitionError, match="too dark"):
        rig.gpu.embed(face.frame, face.eyes)


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["sface", "sface_eyes"])
def test_a_real_gpu_follows_the_cpu_through_720p_video(model, request, speakers):
    bundle = request.getfixturevalue(model)
    with Pipeline.load(bundle, backend="torch") as gpu, Pipeline.load(bundle, device="cpu") as cpu:
        for frames in speakers:
            streams = gpu.stream(), cpu.stream()
            for frame in frames:
                found, expected = (s.push(cv2.resize(frame, (900, 720))) for s in streams)
                assert found == pytest.approx(expected, abs=0.5)
            assert (streams[0].take() * streams[1].take()).sum(axis=1).min() > 0.99
