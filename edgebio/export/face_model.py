"""Read a user's network that looks at a face, and give it the interface that ours have."""

import hashlib
import math
from pathlib import Path
from typing import NamedTuple

import onnx
import onnx_ir as ir

from edgebio.bundle.selftest import Case
from edgebio.errors import InputError
from edgebio.export.description import Description
from edgebio.export.face_feed import FaceFeed
from edgebio.export.inner_tensors import candidates, find_tensor
from edgebio.export.writer import REFERENCE_PEOPLE, synthetic_input
from edgebio.graph.attention.blocks import with_prefix
from edgebio.graph.edit import Builder, serialise
from edgebio.graph.foreign.load import load_foreign
from edgebio.graph.lowering.shapes import interface
from edgebio.graph.lowering.simplify import simplify
from edgebio.graph.session import open_session
from edgebio.vision.face_input import FaceInput


class FaceModel(NamedTuple):
    """A graph from `crops`, which are float32 and NCHW, to one output of 1 x N."""

    graph: onnx.ModelProto
    face_input: FaceInput
    cases: list[Case]


def load_face_model(source: Path, description: Description, output: str) -> FaceModel:
    """The `.onnx` or `.pt2` with its result named `output`. The cases are the original's own."""
    face_input, feed, wanted = description.face_input(), FaceFeed(description), description.output
    end = find_tensor(source, feed.shapes, wanted) if wanted else ""
    if end is None:
        raise InputError(f'{source} has no tensor "{wanted}". {output_advice(source, description)}')
    crops = [synthetic_input(person, face_input) for person in range(REFERENCE_PEOPLE)]
    graph, cases = load_foreign(
        source,
        feed.shapes,
        faces=lambda inputs: [feed.arrays(face, inputs) for face in crops],
        output=end,
    )
    sizes = {name: value.size for name, value in cases[0][1].items()}
    chosen = [end] if end else [name for name in sizes if sizes[name] > 1 or len(sizes) == 1]
    if len(chosen) != 1:
        raise InputError(
            f"{source} has the outputs {', '.join(sizes)}. {output_advice(source, description)}"
        )
    if not graph.graph.node:
        raise InputError(f"{chosen[0]} is a constant. {output_advice(source, description)}")
    results = [outputs[chosen[0]].reshape(1, -1) for _, outputs in cases]
    return FaceModel(
        _wrapped(graph, feed, chosen[0], output),
        face_input,
        [({"crops": face}, {output: result}) for face, result in zip(crops, results, strict=True)],
    )


def output_advice(source: Path, description: Description) -> str:
    """How to choose another tensor, and from which."""
    found = candidates(source, FaceFeed(description).shapes)
    return f"Set `output` in the description. The model's last vectors are: {found}"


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


def _wrapped(model: onnx.ModelProto, feed: FaceFeed, kept: str, output: str) -> onnx.ModelProto:
    parsed = ir.from_proto(with_prefix(model, "model/"))
    graph, added = parsed.graph, Builder("input/")
    [result] = (value for value in graph.outputs if value.name == f"model/{kept}")
    assert result.shape is not None
    crops = ir.val("crops", ir.DataType.FLOAT, (1, *feed.description.face_input().shape))
    given = feed.values(added, crops, interface(model.graph.input))
    for old, new in zip(graph.inputs, given, strict=True):
        old.replace_all_uses_with(new)
    graph.insert_before(graph[0], added.nodes)
    first, added.scope = len(added.nodes), "output/"
    size = math.prod(result.shape.numpy())
    flat = added.reshape(added.op("Cast", result, to=ir.DataType.FLOAT), 1, size, name=output)
    flat.dtype, flat.shape = ir.DataType.FLOAT, ir.Shape((1, size))
    graph.extend(added.nodes[first:])
    graph.inputs[:], graph.outputs[:] = [crops], [flat]
    return simplify(serialise(parsed))
