"""The layers of a graph: the precision of each, and the work that it does."""

from math import prod
from typing import Literal

import onnx
from onnx.helper import tensor_dtype_to_np_dtype

from edgebio.bundle.manifest import Precision
from edgebio.graph.precision.rewrite import Rewrite, attributes, key
from edgebio.recipes import Record

_FLOATS: dict[int, Precision] = {onnx.TensorProto.FLOAT: "fp32", onnx.TensorProto.FLOAT16: "fp16"}
_NO_ARITHMETIC = frozenset(
    """
    Cast Concat Constant DequantizeLinear Expand Flatten Gather Identity Pad QuantizeLinear Reshape
    Slice Split Squeeze Tile Transpose Unsqueeze
    """.split()  # noqa: SIM905
)


class LayerReport(Record, frozen=True):
    """A node that computes, as opposed to one that moves or converts."""

    name: str
    operator: str
    precision: Precision | Literal["other"]
    multiply_adds: int
    """Counted for convolutions and matrix products only."""


def layers_of(graph: Rewrite) -> list[LayerReport]:
    """In order. The body of a loop or a branch counts as its one node."""
    return [
        LayerReport(
            node.name or key(node), node.op_type, _precision(graph, node), _work(graph, node)
        )
        for node in graph.source.graph.node
        if node.op_type not in _NO_ARITHMETIC
    ]


def bytes_moved(graph: Rewrite) -> int:
    """The least memory traffic of one run: weights at their stored width, inputs and outputs."""
    source = graph.source.graph
    total = 0
    for name in (*graph.constants, *(end.name for end in (*source.input, *source.output))):
        readers = {node.op_type for node in graph.consumers[name]}
        quantised = name in graph.constants and readers == {"QuantizeLinear"}
        width = 1 if quantised else tensor_dtype_to_np_dtype(graph.dtype(name)).itemsize
        total += prod(graph.shape(name)) * width
    return total


def _precision(graph: Rewrite, node: onnx.NodeProto) -> Precision | Literal["other"]:
    makers = [graph.producers.get(name) for name in node.input[:2]]
    if _work(graph, node) and all(m and m.op_type == "DequantizeLinear" for m in makers):
        return "int8"
    found = {_FLOATS.get(graph.dtype(name)) for name in (*node.input, *node.output) if name}
    # A fused kernel may take float32 crops, and compute with half-precision weights.
    return "fp16" if "fp16" in found else "fp32" if "fp32" in found else "other"


def _work(graph: Rewrite, node: onnx.NodeProto) -> int:
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"):
        return 0
    shapes, result = [graph.shape(name) for name in node.input], prod(graph.shape(key(node)))
    match node.op_type:
        case "Conv":
            return result * prod(shapes[1][1:])
        case "ConvTranspose":
            return prod(shapes[0]) * prod(shapes[1][1:])
        case "Einsum":
            terms, _, kept = attributes(node)["equation"].decode().replace(" ", "").partition("->")
            summed: dict[str, int] = {}
            for term, shape in zip(terms.split(","), shapes, strict=True):
                head, _, tail = term.partition("...")
                summed |= dict(
                    [*zip(head, shape, strict=False), *zip(tail[::-1], shape[::-1], strict=False)]
                )
            kept = kept or "".join(letter for letter in summed if terms.count(letter) == 1)
            return result * prod(size for letter, size in summed.items() if letter not in kept)
    return result * (shapes[0] or (0,))[0 if attributes(node).get("transA") else -1]
