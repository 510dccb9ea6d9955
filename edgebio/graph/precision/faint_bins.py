"""Find the transforms whose faint bins a logarithm or a division magnifies.

FP16 rounding spreads over a whole spectrum at about a thousandth of the signal's level, which
buries every bin that is fainter. Noise has no such bins, so no reference input shows the harm.
"""

import math
from collections.abc import Callable, Iterable

import onnx_ir as ir

from edgebio.graph.edit import constant, operands, sizes

_PRODUCTS = frozenset(("Conv", "ConvTranspose", "Einsum", "Gemm", "MatMul"))
_REDUCTIONS = frozenset(("ReduceL1", "ReduceL2", "ReduceMax", "ReduceMean", "ReduceSum"))
_RESCALING = frozenset(
    """Exp GRU GroupNormalization InstanceNormalization LSTM LayerNormalization RNN Sigmoid Softmax
    Softplus""".split()  # noqa: SIM905
)
"""After these, a small value no longer stands for a faint bin."""


def magnified_transforms(graph: ir.Graph) -> set[ir.Node]:
    """Each such transform, with the nodes that feed it and those on to the log or division."""
    learned: set[ir.Value] = set()
    for node in graph:
        if _is_layer(node) or not learned.isdisjoint(operands(node)):
            learned.update(node.outputs)
    found: set[ir.Node] = set()
    for node in graph:
        if (value := _magnified(node)) is None:
            continue
        path = _behind([value], _keeps_level if node.op_type == "Log" else _keeps_bins)
        # A layer's FP16 result already carries such noise, and POC attention has an FP16 kernel.
        transforms = {
            step
            for step in path
            if _is_fourier(step)
            and ("/poc/" not in str(step.name) or learned.isdisjoint(step.inputs))
        }
        if node.op_type == "Log":
            # Audio libraries write an STFT as a first convolution, and then square its result.
            squares = set(filter(is_square, path))
            steps = squares | _behind((square.inputs[0] for square in squares), _keeps_bins)
            feeding = {value.producer() for step in steps for value in operands(step)}
            transforms |= {n for n in feeding if n and _is_layer(n) and n.inputs[0] not in learned}
        if transforms:
            sources = (value for step in transforms for value in operands(step))
            found |= path | transforms | _behind(sources, _keeps_level)
    return found


def _magnified(node: ir.Node) -> ir.Value | None:
    if node.op_type in ("Div", "Log", "Reciprocal"):
        return operands(node)[-1]
    if node.op_type == "Pow" and (power := constant(node.inputs[1])) is not None:
        return node.inputs[0] if power.min() < 0.5 else None
    return node.inputs[0] if node.op_type in ("LpNormalization", "Sign") else None


def _behind(values: Iterable[ir.Value | None], follows: Callable[[ir.Node], bool]) -> set[ir.Node]:
    """The nodes that lead to `values`, as far back as `follows` allows."""
    reached, waiting = set[ir.Node](), list(values)
    while waiting:
        node = value.producer() if (value := waiting.pop()) is not None else None
        if node is not None and node not in reached and follows(node):
            reached.add(node)
            waiting += node.inputs
    return reached


def _keeps_level(node: ir.Node) -> bool:
    return not _is_layer(node) and node.op_type not in _RESCALING


def _keeps_bins(node: ir.Node) -> bool:
    """A divisor that sums many bins, as a normalisation's does, is as loud as the loudest."""
    if node.op_type in _REDUCTIONS:
        return math.prod(sizes(operands(node)[0])) <= 2 * math.prod(sizes(node.outputs[0]))
    return _keeps_level(node)


def _is_fourier(node: ir.Node) -> bool:
    return "/dft/" in (node.name or "")


def _is_layer(node: ir.Node) -> bool:
    """A product with learned weights. A filter bank, such as the mel one, has none below zero."""
    if node.op_type not in _PRODUCTS or _is_fourier(node):
        return False
    weights = (array for array in map(constant, node.inputs[:2]) if array is not None)
    return any(array.min(initial=0) < 0 for array in weights)


def is_square(node: ir.Node) -> bool:
    """Whether a node raises a tensor to a power, or multiplies it by itself."""
    return node.op_type == "Pow" or (node.op_type == "Mul" and len(set(node.inputs)) == 1)
