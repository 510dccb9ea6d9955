"""The published face models that `export` knows by name."""

from dataclasses import dataclass
from pathlib import Path

import msgspec
from msgspec.structs import replace

from edgebio.bundle.thresholds import Threshold, Thresholds
from edgebio.download import PublishedFile
from edgebio.export.description import FaceDescription
from edgebio.export.face_model import FaceModel, load_face_model, own_reference
from edgebio.graph.top_rows import top_rows
from edgebio.vision.face_input import ARCFACE_POINTS

THRESHOLDS = Path(__file__).with_name("thresholds.json")
"""Written by `tools/fit_thresholds.py`."""

_SFACE = PublishedFile(
    "https://github.com/opencv/opencv_zoo/raw/966be4cb6eefc2a4f586ed0581bf4bbaa2533070/models/"
    "face_recognition_sface/face_recognition_sface_2021dec_int8bq.onnx",
    "fb143eea07838aa532d1c95df5f69899974ea0140e1fba05e94204be13ed74ee",
)
_SFACE_INPUT = FaceDescription(mean=0.0, scale=1.0)
_SFACE_TERMS = (
    "SFace (Zhong et al., 2021) is from OpenCV Zoo, under Apache-2.0. "
    "Its makers do not say what these weights were trained on."
)
_EYE_ROWS, _NOSE_BRIDGE = 64, 62
"""Of 112. The network halves its input four times, so it keeps a multiple of 16 rows."""


@dataclass(frozen=True)
class Published:
    """A maker's file, and what we make of it."""

    name: str
    file: PublishedFile
    description: FaceDescription
    terms: str
    eyes_only: bool = False

    def load(self) -> FaceModel:
        whole = load_face_model(self.file.path(), self.description, "embedding")
        if not self.eyes_only:
            return whole
        face_input = replace(
            whole.face_input,
            height=_EYE_ROWS,
            blank_rows=_EYE_ROWS - _NOSE_BRIDGE,
            points=ARCFACE_POINTS[:2],
        )
        return own_reference(top_rows(whole.graph, _EYE_ROWS), face_input)

    def thresholds(self) -> Thresholds:
        stored = msgspec.json.decode(THRESHOLDS.read_bytes(), type=dict[str, Threshold])
        return Thresholds(stored.get(self.name))


PUBLISHED = {
    model.name: model
    for model in (
        Published("sface", _SFACE, _SFACE_INPUT, _SFACE_TERMS),
        Published("sface-eyes", _SFACE, _SFACE_INPUT, _SFACE_TERMS, eyes_only=True),
    )
}
