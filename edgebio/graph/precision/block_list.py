"""The FP32 block list: the nodes of a graph that must not run in FP16."""

from collections.abc import Iterable

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.bundle.selftest import Tensors
from edgebio.graph.edit import constant, key, operands, with_shapes
from edgebio.graph.precision.activations import peaks
from edgebio.graph.precision.faint_bins import is_square, magnified_transforms

LARGEST = 65504 / 8
"""FP16's limit, with room for an input that the samples did not show."""

SMALLEST = 2.0**-10
"""A tensor that peaks below this lies mostly among FP16's subnormals, which lose digits."""

_ALWAYS = frozenset(
    """CumSum Exp GlobalAveragePool GlobalLpPool GroupNormalization InstanceNormalization
    LayerNormalization Log LogSoftmax LpNormalization MeanVarianceNormalization Pow Range
    Reciprocal ReduceL1 ReduceL2 ReduceLogSum ReduceLogSumExp ReduceMean ReduceProd ReduceSum
    ReduceSumSquare Softmax Sqrt""".split()  # noqa: SIM905
)
_RANGE_WIDENING = frozenset(("Exp", "Pow", "Reciprocal", "ReduceProd", "ReduceSumSquare"))
_LOWER_BOUNDS = frozenset(("Add", "Clip", "Max"))
_RANGE_KEEPING = frozenset(
    """Add Clip Concat Expand Flatten Gather Identity Max Min Neg ReduceMax ReduceMean ReduceSum
    Relu Reshape Slice Split Squeeze Sub Sum Transpose Unsqueeze""".split()  # noqa: SIM905
)


def fp32_block_list(model: onnx.ModelProto, samples: Iterable[Tensors]) -> set[str]:
    """The `key` of each reduction and normalisation, and of each node that FP16 cannot hold."""
    graph = with_shapes(model).graph
    values = ir.convenience.create_value_mapping(graph, include_subgraphs=False)
    floats = {name: value for name, value in values.items() if value.dtype == ir.DataType.FLOAT}
    found = peaks(model, samples, [name for name in floats if name not in graph.initializers])
    for name, value in floats.items():
        if name not in found and (weight := constant(value)) is not None:
            found[name] = float(np.abs(weight).max(initial=0))
    wide = {floats[n] for n, peak in found.items() if peak and not SMALLEST <= peak <= LARGEST}
    wide |= (_squared(graph) | _cross_products(graph) | _divisors(graph)) & set(floats.values())
    blocked = {key(node) for node in magnified_transforms(graph)}
    for node in graph:
        # A faint bias is harmless, and a huge one shows in the output.
        inputs = node.inputs[:2] if node.op_type in ("Conv", "Gemm") else node.inputs
        if node.op_type in _ALWAYS or not wide.isdisjoint((*inputs, *node.outputs)):
            blocked.add(key(node))
    return blocked


def _squared(graph: ir.Graph) -> set[ir.Value]:
    """Squares and reciprocals, and sums of them, such as a spectrum's power.

    They span twice the digits of their source, so no set of samples shows that they fit.
    """
    wide: set[ir.Value] = set()
    for node in graph:
        inputs = operands(node)
        if node.outputs[0].dtype == ir.DataType.FLOAT and (
            node.op_type in _RANGE_WIDENING
            or (node.op_type == "Mul" and inputs[0] is inputs[1])
            or (node.op_type == "Div" and inputs[0].is_initializer())
            or (node.op_type in _RANGE_KEEPING and not wide.isdisjoint(inputs))
        ):
            wide.update(node.outputs)
    return wide


def _cross_products(graph: ir.Graph) -> set[ir.Value]:
    """Products of two activations that go on to be squared, such as a cross-spectrum.

    In a CS-ViT, real faces drive these four times higher than synthetic faces do, to half of
    FP16's limit.
    """
    products: set[ir.Value] = set()
    for node in graph:
        weighted = any(value.is_initializer() for value in operands(node))
        follows = node.op_type in _RANGE_KEEPING and not products.isdisjoint(node.inputs)
        if follows or (node.op_type in ("MatMul", "Mul") and not weighted):
            products.update(node.outputs)
    wide: set[ir.Value] = set()
    for node in reversed(graph):
        if is_square(node) or (
            node.op_type in _RANGE_KEEPING and not wide.isdisjoint(node.outputs)
        ):
            wide.update(products.intersection(node.inputs))
    return wide


def _divisors(graph: ir.Graph) -> set[ir.Value]:
    """Each divisor, traced back to the epsilon that keeps it off zero and that FP16 would lose."""
    wide: set[ir.Value] = set()
    for node in reversed(graph):
        if node.op_type in ("Div", "Log", "Reciprocal", "Sqrt"):
            wide.add(operands(node)[-1])
        elif node.op_type in _RANGE_KEEPING - _LOWER_BOUNDS and node.outputs[0] in wide:
            wide.update(operands(node))
    return {value for value in wide if not value.is_initializer()}
