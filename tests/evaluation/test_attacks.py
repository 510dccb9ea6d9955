"""A user's own liveness network, from its description to APCER and a stored threshold."""

import json
import shutil

import cv2
import numpy as np
import onnx
import pytest

from edgebio import Door, InputError
from edgebio.access.decision import Policy
from edgebio.bundle.folder import Bundle
from edgebio.evaluation.evaluate import evaluate
from edgebio.export.model import export
from edgebio.vision.synthetic import write_people
from tests.access.kit import set_thresholds

BRIGHTNESS = """
<ir_version: 9, opset_import: ["": 20]>
brightness(float[N, 1, 32, 32] image) => (float[N, 1] live) {
    pooled = GlobalAveragePool(image)
    live = Flatten(pooled)
}
"""
DESCRIPTION = """
model = "brightness.onnx"
size = 32
box_scale = 0.8
colour = "grey"
scale = 255
live_index = 0
activation = "none"
threshold = 0.3
"""


@pytest.fixture(scope="module")
def site(cs_vit_run, tmp_path_factory):
    """The network calls a bright face live, and the attacks are dimmer and dimmer copies."""
    folder = tmp_path_factory.mktemp("liveness")
    onnx.save(onnx.parser.parse_model(BRIGHTNESS), folder / "brightness.onnx")
    (folder / "liveness.toml").write_text(DESCRIPTION)
    set_thresholds(export(cs_vit_run, folder / "bundle", liveness=folder / "liveness.toml").root)
    write_people(folder / "data", 6, 2, seed=3)
    rows = (folder / "data/eyes.csv").read_text().splitlines()
    listed = rows[:1]
    for kind, gain in (("dim", 0.4), ("bright", 0.8)):
        (folder / "attacks" / kind).mkdir(parents=True)
        for number, (file, points) in enumerate(row.split(",", 1) for row in rows[1:]):
            image = cv2.convertScaleAbs(cv2.imread(str(folder / "data" / file)), alpha=gain)
            cv2.imwrite(str(folder / "attacks" / kind / f"{number}.png"), image)
            listed.append(f"{kind}/{number}.png,{points}")
    (folder / "attacks/eyes.csv").write_text("\n".join(listed))
    return folder


def refused(door, files):
    return np.mean([door.identify(file).reason == "not live" for file in files])


def test_the_rates_are_those_of_a_door(site, cli, tmp_path):
    bundle = shutil.copytree(site / "bundle", tmp_path / "bundle")
    command = "evaluate", bundle, site / "data", "--attacks", site / "attacks", "--json"
    for options in ((), ("--set-liveness-threshold", "--apcer", 0, "--force")):
        found = json.loads(cli(*command, *options).stdout)["liveness"]
        assert Bundle.open(bundle).manifest.liveness_threshold == found["threshold"]
        with Door.open(
            bundle, tmp_path / "g.db", policy=Policy(attempts=999), allow_demo=True
        ) as door:
            assert found["bpcer"] == pytest.approx(refused(door, site.glob("data/*/*.png")))
            for kind, rate in found["apcer"].items():
                assert rate == pytest.approx(1 - refused(door, site.glob(f"attacks/{kind}/*")))
        assert (found["apcer"]["bright"] > 0.5) is not bool(options)
        assert found["apcer"]["dim"] == 0


def test_what_cannot_be_measured_is_refused(site, cs_vit_bundle, tmp_path):
    with pytest.raises(InputError, match="no liveness network"):
        evaluate(cs_vit_bundle, site / "data", attacks=site / "attacks")
    with pytest.raises(InputError, match="a sub-folder of samples for each kind"):
        evaluate(site / "bundle", site / "data", attacks=tmp_path)
