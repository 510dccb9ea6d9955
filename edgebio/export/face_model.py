"""Read a user's network that looks at a face, and give it the interface that ours have."""

import hashlib
import math
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.bundle.selftest import Case
from edgebio.errors import InputError
from edgebio.export.description import FaceDescription
from edgebio.export.writer import REFERENCE_PEOPLE, synthetic_input
from edgebio.graph.edit import Builder, serialise
from edgebio.graph.foreign.load import load_foreign
from edgebio.graph.lowering.shapes import ONLY_INPUT
from edgebio.graph.lowering.simplify import simplify
from edgebio.graph.session import open_session
from edgebio.vision.face_input import FaceInput

_TO_NHWC = (0, 2, 3, 1)


class FaceModel(NamedTuple):
    """A graph from `crops`, which are float32 and NCHW, to one output of 1 x N."""

    graph: onnx.ModelProto
    face_input: FaceInput
    cases: list[Case]


def load_face_model(source: Path, description: FaceDescription, output: str) -> FaceModel:
    """The `.onnx` or `.pt2` with its result named `output`. The cases are the original's own."""
    face_input = description.face_input()
    crops = [synthetic_input(person, face_input) for person in range(REFERENCE_PEOPLE)]
    order = _TO_NHWC if description.layout == "nhwc" else (0, 1, 2, 3)
    given = [np.ascontiguousarray(face.transpose(order)) for face in crops]
    graph, cases = load_foreign(source, {ONLY_INPUT: given[0].shape}, faces=given)
    sizes = {name: value.size for name, value in cases[0][1].items()}
    chosen = [description.output] if description.output else [n for n in sizes if sizes[n] > 1]
    if len(sizes) == 1 and not description.output:
        chosen = list(sizes)
    if len(chosen) != 1 or chosen[0] not in sizes:
        raise InputError(
            f"{source} has the outputs {', '.join(sizes)}. Set `output` in the description"
        )
    results = [outputs[chosen[0]].reshape(1, -1) for _, outputs in cases]
    return FaceModel(
        _wrapped(graph, face_input, order, chosen[0], output),
        face_input,
        [({"crops": face}, {output: result}) for face, result in zip(crops, results, strict=True)],
    )


def own_reference(graph: onnx.ModelProto, face_input: FaceInput) -> FaceModel:
    """A graph that we wrote, and that has no original but itself in ONNX Runtime."""
    run = open_session(graph.SerializeToString())
    feeds = [{"crops": synthetic_input(person, face_input)} for person in range(REFERENCE_PEOPLE)]
    return FaceModel(graph, face_input, [(feed, run(feed)) for feed in feeds])


def weights_digest(source: Path) -> bytes:
    """Of the model as its author stored it, so that nothing we do to it can change its id."""
    if source.suffix.lower() == ".onnx":
        return hashlib.sha256(onnx.load(source, "protobuf").SerializeToString()).digest()
    return hashlib.sha256(source.read_bytes()).digest()


def _wrapped(
    model: onnx.ModelProto, face_input: FaceInput, order: tuple[int, ...], kept: str, output: str
) -> onnx.ModelProto:
    parsed = ir.from_proto(onnx.compose.add_prefix(model, "model/", rename_nodes=False))
    graph, before, after = parsed.graph, Builder("input/"), Builder("output/")
    [old] = graph.inputs
    [result] = (value for value in graph.outputs if value.name == f"model/{kept}")
    assert result.shape is not None
    crops = ir.val("crops", ir.DataType.FLOAT, (1, *face_input.shape))
    old.replace_all_uses_with(
        before.op("Cast", before.op("Transpose", crops, perm=order), to=old.dtype)
    )
    size = math.prod(result.shape.numpy())
    flat = after.reshape(after.op("Cast", result, to=ir.DataType.FLOAT), 1, size, name=output)
    flat.dtype, flat.shape = ir.DataType.FLOAT, ir.Shape((1, size))
    graph.insert_before(graph[0], before.nodes)
    graph.extend(after.nodes)
    graph.inputs[:], graph.outputs[:] = [crops], [flat]
    return simplify(serialise(parsed))
