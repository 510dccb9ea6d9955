"""Put a network into a bundle, once it has shown that it matches its source."""

from collections.abc import Sequence

import onnx

from edgebio.bundle.folder import Draft
from edgebio.bundle.manifest import Network, Role
from edgebio.bundle.selftest import TOLERANCE, Case, check_cases, pack_cases
from edgebio.errors import CheckError, InputError
from edgebio.graph.cpu_runtime import fp32_runtime
from edgebio.graph.lowering.shapes import interface
from edgebio.graph.precision.fallback import add_fp16
from edgebio.graph.references import with_contrast
from edgebio.graph.session import open_session
from edgebio.kernels.face import put_face_kernels
from edgebio.vision.face_input import FaceInput


def add_network(
    draft: Draft,
    name: str,
    model: onnx.ModelProto,
    cases: Sequence[Case],
    role: Role = "raw",
    face_input: FaceInput | None = None,
    threads: int | None = None,
) -> None:
    """Add a portable FP32 graph with its reference cases, its FP16 form and any crop kernels.

    Where `cases` are too few or too alike to catch a constant, variations of them take their place.
    """
    content = model.SerializeToString()
    exact = open_session(content)
    check_cases(name, cases, exact, TOLERANCE["fp32"], embeds=role == "embedder")
    if not (telling := with_contrast(cases, exact)):
        raise InputError(
            f"the {name} gives the same outputs for every test input, so no self-test could tell "
            "it from a broken engine. Check its weights, and give typical inputs with --samples"
        )
    reference = draft.put_beside(f"reference/{name}.npz", pack_cases(telling))
    draft.drop_network(name, keep=reference)
    inputs, outputs = interface(model.graph.input), interface(model.graph.output)
    draft.put_network(name, Network(role, inputs, outputs, reference, (), face_input, threads))
    runtime = fp32_runtime(model)
    if runtime == "openvino" and not _runs_in_openvino(name, content, telling):
        runtime = "onnxruntime"
    draft.put_graph(name, "fp32", "portable", content, TOLERANCE["fp32"], runtime)
    add_fp16(draft, name)
    if face_input:
        put_face_kernels(draft, name, face_input)


def _runs_in_openvino(name: str, content: bytes, cases: Sequence[Case]) -> bool:
    """A user's graph may use an operator in a way that only ONNX Runtime has."""
    try:
        check_cases(name, cases, open_session(content, runtime="openvino"), TOLERANCE["fp32"])
    except (RuntimeError, CheckError):
        return False
    return True
