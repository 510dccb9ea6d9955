"""The layers of a graph: the precision of each, and the work that it does."""

from math import prod
from typing import Literal

import onnx_ir as ir

from edgebio.bundle.manifest import Precision
from edgebio.graph.edit import key, operands, producer, sizes
from edgebio.recipes import Record

_FLOATS: dict[object, Precision] = {ir.DataType.FLOAT: "fp32", ir.DataType.FLOAT16: "fp16"}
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


def layers_of(graph: ir.Graph) -> list[LayerReport]:
    """In order. The body of a loop or a branch counts as its one node."""
    return [
        LayerReport(node.name or key(node), node.op_type, _precision(node), _work(node))
        for node in graph
        if node.op_type not in _NO_ARITHMETIC
    ]


def bytes_moved(graph: ir.Graph) -> int:
    """The least memory traffic of one run: weights at their stored width, inputs and outputs."""
    total = 0
    for value in (*graph.initializers.values(), *graph.inputs, *graph.outputs):
        assert value.dtype is not None
        readers = {node.op_type for node in value.consumers()}
        quantised = value.is_initializer() and readers == {"QuantizeLinear"}
        total += prod(sizes(value)) * (1 if quantised else value.dtype.numpy().itemsize)
    return total


def _precision(node: ir.Node) -> Precision | Literal["other"]:
    if _work(node) and all(producer(value, "DequantizeLinear") for value in node.inputs[:2]):
        return "int8"
    found = {_FLOATS.get(value.dtype) for value in (*operands(node), *node.outputs)}
    # A fused kernel may take float32 crops, and compute with half-precision weights.
    return "fp16" if "fp16" in found else "fp32" if "fp32" in found else "other"


def _work(node: ir.Node) -> int:
    if node.op_type not in ("Conv", "ConvTranspose", "Gemm", "MatMul", "Einsum"):
        return 0
    shapes, result = [sizes(value) for value in operands(node)], prod(sizes(node.outputs[0]))
    match node.op_type:
        case "Conv":
            return result * prod(shapes[1][1:])
        case "ConvTranspose":
            return prod(shapes[0]) * prod(shapes[1][1:])
        case "Einsum":
            equation = node.attributes["equation"].as_string()
            terms, _, kept = equation.replace(" ", "").partition("->")
            summed: dict[str, int] = {}
            for term, shape in zip(terms.split(","), shapes, strict=True):
                head, _, tail = term.partition("...")
                summed |= dict(
                    [*zip(head, shape, strict=False), *zip(tail[::-1], shape[::-1], strict=False)]
                )
            kept = kept or "".join(letter for letter in summed if terms.count(letter) == 1)
            return result * prod(size for letter, size in summed.items() if letter not in kept)
    return result * (shapes[0] or (0,))[0 if node.attributes.get_int("transA") else -1]
