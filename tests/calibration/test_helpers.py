"""The gate starts from the frame, so it judges the detector and the liveness networks too."""

import shutil

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgebio import Pipeline
from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import BUDGETS
from edgebio.calibration.data import CalibrationData
from edgebio.calibration.gate import Gate
from edgebio.calibration.graphs import judge_stored, settle_helpers
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.session import open_graph
from edgebio.media.read import read_image
from edgebio.media.samples import list_samples
from edgebio.vision.frame import Frame
from edgebio.vision.locate import find_face
from edgebio.vision.view import View


def spoil(draft, network, output, by):
    """Add to one output of the FP16 graph."""
    model = load_graph(draft, network, "fp16")
    last = next(node for node in model.graph.node if output in node.output)
    last.output[0] = f"{output} before"
    model.graph.initializer.append(numpy_helper.from_array(np.float32(by), f"{output} by"))
    model.graph.node.append(
        onnx.helper.make_node("Add", [f"{output} before", f"{output} by"], [output])
    )
    draft.put_graph(network, "fp16", "portable", model.SerializeToString(), 9)


def test_a_helper_that_strays_in_fp16_returns_to_fp32(sface, shared_data, tmp_path):
    samples = [s for s in list_samples(shared_data / "london") if not s.eyes][:6]
    bundle, budget = Bundle.open(shutil.copytree(sface, tmp_path / "b")), BUDGETS["fp16"]
    with bundle.edit() as draft, Pipeline.load(draft, device="cpu") as reference:
        gate = Gate(reference, CalibrationData(reference, samples).for_gate(""))
        assert not judge_stored(gate, draft, "fp16", budget).misses
        for stride in (16, 32):
            spoil(draft, "detector", f"kps_{stride}", 0.3)
        spoil(draft, "liveness-2", "scores", [0, -9, 0])
        misses = " ".join(judge_stored(gate, draft, "fp16", budget).misses)
        assert "cosine" in misses and "liveness-2's probability" in misses
        settle_helpers(gate, draft, budget)
        assert not judge_stored(gate, draft, "fp16", budget).misses
    serving = {name: bundle.precision_for(name, "fp16") for name in bundle.manifest.networks}
    assert serving == {
        "model": "fp16",
        "detector": "fp32",
        "liveness": "fp16",
        "liveness-2": "fp32",
    }


def test_the_fp16_detector_leaves_the_eye_points_where_they_are(sface, shared_data):
    bundle = Bundle.open(sface)
    runs = [open_graph(bundle, "detector", precision) for precision in ("fp32", "fp16")]
    for file in sorted(shared_data.glob("london/*/*.jpg"))[::5]:
        frame = Frame.of(read_image(file))
        exact, half = (find_face(View(frame, lambda x, run=run: run({"input": x}))) for run in runs)
        assert half.eyes == pytest.approx(exact.eyes, abs=0.1)
        np.testing.assert_allclose(half.landmarks, exact.landmarks, atol=0.2)
