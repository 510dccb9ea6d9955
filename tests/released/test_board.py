"""The kernels that release 0.2.0 stored, on the pretend board. Its `shrink` divides inexactly."""

import shutil
import tarfile
from pathlib import Path

import cv2
import msgspec
import numpy as np
import pytest

from edgebio import CheckError, Frame, Pipeline
from edgebio.bundle.folder import Bundle
from edgebio.export import writer
from edgebio.kernels import view
from edgebio.vision.synthetic import render
from edgebio.vision.view import View
from tests.board.board import open_board
from tests.board.driver import array_at

pytestmark = pytest.mark.usefixtures("detector")


@pytest.fixture(scope="module")
def stored(tmp_path_factory, shared_data):
    """The archive holds no detector, whose weights are not ours, so it gets one here."""
    folder = tmp_path_factory.mktemp("stored")
    with tarfile.open(Path(__file__).with_name("f008021.tar.xz")) as archive:
        archive.extractall(folder, filter="tar")
    bundle = Bundle.open(folder / "cs-vit-bundle")
    with pytest.MonkeyPatch.context() as patch, bundle.edit() as draft:
        patch.setenv(
            "EDGEBIO_DETECTOR", str(shared_data / "yunet/face_detection_yunet_2023mar.onnx")
        )
        writer._add_detector(draft)
    shutil.move(folder / "ptx", bundle.root)
    return bundle.root


@pytest.fixture(scope="module")
def board(stored, tmp_path_factory):
    with open_board(stored, tmp_path_factory.mktemp("board")) as board:
        board.pretend_torch()
        yield board


@pytest.mark.parametrize("rounding", ["down", "nearest", "up"])
def test_it_finds_faces_on_the_gpu_at_the_sizes_that_it_got_wrong(board, rounding, speakers):
    board.driver.rounding = rounding
    cpu = Pipeline.load(board.bundle, device="cpu", precision="fp32")
    with Pipeline.load(board.bundle, backend="torch") as gpu:
        assert gpu.embed(*render(1, 0)) @ cpu.embed(*render(1, 0)) > 0.999
        for size in (320, 244), (1280, 720):
            frame = Frame.of(cv2.resize(speakers[0][0], size))
            with gpu.view(frame) as seen:
                [found], [expected] = seen.detect(), View(frame, cpu.detector).detect()
            np.testing.assert_allclose(found.landmarks, expected.landmarks, atol=0.5)


def test_the_self_test_would_catch_that_kernel_without_its_spare_tap(board, speakers, monkeypatch):
    file = board.bundle.path("kernels/view.json")
    assert msgspec.json.decode(file.read_bytes(), type=view.ViewLaunches).shrink != view.SHRINK
    monkeypatch.setattr(view, "_INEXACT_SHRINK", None)
    board.driver.rounding = "nearest"
    with Pipeline.load(board.bundle, backend="torch") as gpu:
        gpu.locate(speakers[0][0])
        with pytest.raises(CheckError, match=r"self-test failed.* a frame of 320x244"):
            gpu.locate(speakers[0][0][:244, :320])


def test_nan_in_the_pupil_patches_is_a_fault(board, speakers, monkeypatch):
    def spoil(launch, addresses):
        if launch == view.PUPIL_CROPS:
            array_at(addresses[1], "float32", launch.outputs[0].shape)[...] = np.nan

    with Pipeline.load(board.bundle, backend="torch") as gpu:
        monkeypatch.setattr(board.driver, "sabotage", spoil)
        with pytest.raises(CheckError, match="not a number"):
            gpu.locate(speakers[0][0])
