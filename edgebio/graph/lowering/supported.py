"""Name what TensorRT 10.3, the oldest that we support, cannot build.

The lists follow `docs/operators.md` of onnx-tensorrt 10.1. TensorRT's changelog shows no
operator added between that and 10.3.
"""

from collections.abc import Callable, Iterable

import onnx
import onnx_ir as ir

from edgebio.errors import InputError
from edgebio.graph.edit import constant, operand, static_shape

_ABSENT = frozenset(
    """
    AffineGrid Bernoulli BitShift BitwiseAnd BitwiseNot BitwiseOr BitwiseXor BlackmanWindow
    CenterCropPad Col2Im Compress ConcatFromSequence ConvInteger DFT Det DynamicQuantizeLinear
    HammingWindow HannWindow ImageDecoder MatMulInteger MaxRoiPool MaxUnpool MelWeightMatrix
    Multinomial NegativeLogLikelihoodLoss Optional OptionalGetElement OptionalHasElement
    QLinearConv QLinearMatMul RegexFullMatch STFT SequenceAt SequenceConstruct SequenceEmpty
    SequenceErase SequenceInsert SequenceLength SequenceMap SoftmaxCrossEntropyLoss SplitToSequence
    StringConcat StringNormalizer StringSplit TfIdfVectorizer Unique
    """.split()  # noqa: SIM905
)
_NOT_REAL = (ir.DataType.STRING, ir.DataType.COMPLEX64, ir.DataType.COMPLEX128)


def _offset(node: ir.Node) -> bool:
    zero_point = constant(operand(node, 2))
    return zero_point is not None and bool(zero_point.any())


def _above_top_k(node: ir.Node) -> bool:
    count = constant(operand(node, 1))
    return count is not None and count.item() > 3840


_LIMITS: list[tuple[str, str, Callable[[ir.Node], object]]] = [
    (
        "AveragePool LpPool MaxPool",
        "with dilations",
        lambda n: max(n.attributes.get_ints("dilations") or [1]) > 1,
    ),
    (
        "MaxPool LayerNormalization",
        "with several outputs",
        lambda n: any(v.uses() or v.is_graph_output() for v in n.outputs[1:]),
    ),
    ("GridSample", "on a volume", lambda n: len(static_shape(n.inputs[0]) or ()) > 4),
    ("Resize", "with antialias", lambda n: n.attributes.get_int("antialias")),
    (
        "ScatterND",
        "with a reduction",
        lambda n: n.attributes.get_string("reduction", "none") != "none",
    ),
    ("QuantizeLinear DequantizeLinear", "with a zero point", _offset),
    ("TopK", "above 3840", _above_top_k),
]


def check_standard(model: onnx.ModelProto, opset: int) -> None:
    """Refuse operators that are not in `opset`, and inputs and outputs that are not numbers."""
    parsed = ir.from_proto(model)
    for value in (*parsed.graph.inputs, *parsed.graph.outputs):
        if not isinstance(value.type, ir.TensorType) or value.dtype in _NOT_REAL:
            raise InputError(
                f"{value.name} is a {value.type}, and an engine takes and gives only tensors of "
                "real numbers. Change the model's inputs and outputs"
            )
    graphs = (parsed.graph, *(function.graph for function in parsed.functions.values()))
    _refuse(
        (node, f"{node.domain}.{node.op_type}".lstrip("."))
        for graph in graphs
        for node in graph.all_nodes()
        if node.op_identifier() not in parsed.functions
        and (node.domain or not onnx.defs.has(node.op_type, opset))
    )


def check_buildable(model: onnx.ModelProto) -> None:
    """Refuse a prepared graph that the builder would, naming each operator with a node."""
    found = []
    for node in ir.from_proto(model).graph.all_nodes():
        kind = node.op_type
        if kind.startswith("Random"):
            raise InputError(
                f"node {node.name} ({kind}) draws random numbers, so no engine can be checked "
                "against it. Export the model in evaluation mode, or pass the noise as an input"
            )
        if kind in _ABSENT:
            found.append((node, kind))
        found += [
            (node, f"{kind} {limit}")
            for kinds, limit, applies in _LIMITS
            if kind in kinds.split() and applies(node)
        ]
    _refuse(found)


def _refuse(found: Iterable[tuple[ir.Node, str]]) -> None:
    nodes: dict[str, list[str]] = {}
    for node, what in found:
        nodes.setdefault(what, []).append(node.name or f"that makes {node.outputs[0].name}")
    if nodes:
        listed = ", ".join(
            f"{what} (node {first}{f' and {len(rest)} more' if rest else ''})"
            for what, (first, *rest) in nodes.items()
        )
        raise InputError(
            f"TensorRT 10.3 cannot build {listed}. Write that step with other operators, "
            "or move it out of the model"
        )
