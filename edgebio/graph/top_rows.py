"""Run a convolutional embedder on only the top rows of its input."""

import onnx

from edgebio.graph.edit import constant, initializer, producer, serialise, sizes, with_shapes
from edgebio.graph.lowering.shapes import resize
from edgebio.graph.lowering.simplify import simplify


def top_rows(model: onnx.ModelProto, rows: int) -> onnx.ModelProto:
    """The network for inputs of so many rows. It must end in a Flatten and a Gemm.

    The Gemm loses the weights of the rows that go. Its inputs are centred by a normalisation, so
    that is as if those rows showed an average face.
    """
    parsed = with_shapes(model)
    [crops], last = parsed.graph.inputs, producer(parsed.graph.outputs[0], "Gemm")
    flatten = producer(last.inputs[0], "Flatten") if last else None
    assert last and flatten and flatten.inputs[0] and last.attributes.get_int("transB")
    (_, colours, height, width), (_, *features) = sizes(crops), sizes(flatten.inputs[0])
    weights = constant(last.inputs[1])
    assert weights is not None
    kept = weights.reshape(-1, *features)[:, :, : features[1] * rows // height]
    last.replace_input_with(1, initializer("top_rows/weights", kept.reshape(len(kept), -1)))
    return simplify(resize(serialise(parsed), {str(crops.name): (1, colours, rows, width)}))
