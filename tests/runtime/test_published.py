"""The published bundles on the stand-in board, with their crop kernels in the interpreter."""

import cv2
import numpy as np
import pytest

from edgebio import Frame, Pipeline
from edgebio.vision.face import Face
from tests.board.board import open_board


@pytest.mark.parametrize("model", ["sface", "sface_eyes"])
def test_the_torch_backend_follows_the_cpu(model, request, speakers, tmp_path):
    bundle, image = request.getfixturevalue(model), speakers[0][0]
    planes = cv2.cvtColor(image, cv2.COLOR_BGR2YUV_I420)
    nv12 = np.vstack([planes[:288], planes[288:].reshape(2, -1).T.reshape(144, 360)])
    with open_board(bundle, tmp_path) as board:
        board.pretend_torch()
        with (
            Pipeline.load(board.bundle, backend="torch", precision="fp32") as gpu,
            Pipeline.load(bundle, device="cpu") as cpu,
        ):
            face = cpu.stream().add(image)
            assert gpu.embed(image) @ cpu.embed(image) > 0.999
            assert gpu.embed_face(Face(Frame.of(nv12, "nv12"), *face[1:])) @ cpu.embed(image) > 0.99
            if cpu.liveness:
                expected = cpu.liveness.probability(face)
                assert gpu.liveness.probability(face) == pytest.approx(expected, abs=0.02)


@pytest.mark.gpu
@pytest.mark.parametrize("model", ["sface", "sface_eyes"])
def test_a_real_gpu_follows_the_cpu_in_fp16(model, request, speakers):
    bundle = request.getfixturevalue(model)
    with Pipeline.load(bundle, backend="torch") as gpu, Pipeline.load(bundle, device="cpu") as cpu:
        for frames in speakers:
            assert gpu.embed(frames[0]) @ cpu.embed(frames[0]) > 0.998
