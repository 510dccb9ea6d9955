"""What `manifest.json` holds."""

import hashlib
from typing import Any, Literal

import msgspec

from edgebio.bundle.gates import GateResult
from edgebio.bundle.thresholds import Thresholds
from edgebio.recipes import Record
from edgebio.vision.face_input import FaceInput

FORMAT = 3

Kind = str
"""`cs-vit`, `periocular`, a published model's name, `face` for a user's embedder, or `foreign`."""

Role = Literal["embedder", "detector", "liveness", "aggregator", "raw"]
"""What a network is for. A `raw` one takes the caller's tensors, and means nothing to a door."""

Precision = Literal["fp32", "fp16", "int8"]
Attention = Literal["portable", "plugin"]
CpuRuntime = Literal["onnxruntime", "openvino"]

MODEL = "model"
"""The main network. As an embedder: `crops` (1 x its face input's shape) to `embedding`."""

DETECTOR = "detector"
"""YuNet: `input` to `vision.detect.OUTPUTS`."""

LIVENESS = "liveness"
"""`crops` to `scores`; see `Readout`. Further ones are `liveness-2` and so on."""

AGGREGATOR = "aggregator"
"""`still` (1 x D), `frames` (1 x N x D) and `mask` (1 x N, 1 for a real frame) to `score` (1)
and `weights` (1 x N), the attention that the still pays each frame."""

RERANKER = "reranker"
"""The aggregator with a whole shortlist in `still`, against the same one clip."""

LIVENESS_THRESHOLD = 0.5


class Tensor(Record, frozen=True):
    """An input or output. It has the same type and static shape at every precision."""

    name: str
    dtype: str
    shape: tuple[int, ...]


class Graph(Record, frozen=True):
    """One ONNX form of a network."""

    precision: Precision
    attention: Attention
    file: str
    tolerance: float
    """The relative error from the reference outputs that the self-test allows."""
    cpu_runtime: CpuRuntime = "onnxruntime"
    """The faster one for this graph."""
    cpu_file: str | None = None
    """An INT8 graph in the form that this runtime has integer kernels for."""
    arm_file: str | None = None
    """The same sums for ONNX Runtime, if `cpu_file` is for OpenVINO, which an Arm CPU lacks."""

    @property
    def files(self) -> set[str]:
        return {file for file in (self.file, self.cpu_file, self.arm_file) if file}

    def integer_file(self, runtime: CpuRuntime) -> str | None:
        """The gated form that has integer kernels in a runtime, if there is one."""
        if runtime == self.cpu_runtime:
            return self.cpu_file
        return self.arm_file


class Readout(Record, frozen=True):
    """How a liveness network's `scores` give the probability of a live face."""

    live_index: int
    activation: Literal["softmax", "sigmoid", "none"]


class Network(Record, frozen=True):
    """One function, in every form that the bundle has of it."""

    role: Role
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    reference: str
    """An `.npz` file of synthetic inputs and their FP32 outputs."""
    graphs: tuple[Graph, ...]
    face_input: FaceInput | None = None
    """How a face becomes the input, for a network that looks at one."""
    threads: int | None = None
    """The most CPU threads that pay, where the operators are too short to share."""
    readout: Readout | None = None


class Manifest(Record, frozen=True):
    """Everything that decides a result, or the hash of the file that does."""

    kind: Kind
    """A label for people. Code asks a network for its role."""
    model_id: str
    """Equal ids give comparable embeddings; see `model_id`."""
    config: dict[str, Any] = {}
    networks: dict[str, Network] = {}
    files: dict[str, str] = {}
    """The SHA-256 of each file, by its path inside the bundle."""
    synthetic: bool = False
    """Trained on generated people, and so unfit for a real door."""
    notes: tuple[str, ...] = ()
    """Choices made for the user, such as average pooling in place of the aggregator."""
    thresholds: Thresholds = Thresholds()
    liveness_threshold: float = LIVENESS_THRESHOLD
    """An attempt is live if its mean probability, over frames and networks, is above this."""
    gates: dict[Precision, GateResult] = {}


def model_id(weights: bytes, face_input: FaceInput) -> str:
    """The id of an embedder. Templates are bound to it, so it must never come to differ."""
    return hashlib.sha256(weights + face_input.canonical()).hexdigest()


def upgraded(stored: dict[str, Any], version: int) -> Manifest:
    """The manifest that a release of this format stored."""
    if version == 1:
        face_input = stored.pop("preprocess")
        roles = {MODEL: "embedder" if face_input else "raw", DETECTOR: "detector"}
        for name, network in stored["networks"].items():
            network["role"] = roles.get(name, "aggregator")
        stored["notes"] = [note for note in stored["notes"] if "No kernels for Thor" not in note]
        threads = 1 if stored["kind"] == "cs-vit" else None
        stored["networks"][MODEL] |= {"face_input": face_input, "threads": threads}
    return msgspec.convert(stored, Manifest)
