"""Drop the last axis of one that splitting complex pairs leaves."""

import onnx
import onnx_ir as ir

from edgebio.graph.edit import Splice, constant, rewrite, source, static_shape
from edgebio.graph.lowering.complex_pairs import POINTWISE, RESHAPES


def drop_last_axis(model: onnx.ModelProto) -> onnx.ModelProto:
    """Compute without a last axis of one, along which ONNX Runtime broadcasts 50 times slower."""
    return rewrite(model, "flat", _without_last_axis)


def _without_last_axis(splice: Splice) -> list[ir.Value] | None:
    node, result = splice.node, static_shape(splice.node.outputs[0])
    if not result or None in map(static_shape, node.inputs):
        return None
    if node.op_type == "Slice" and result[-1] == 1 and _is_whole(node):
        return [splice.op("Identity", node.inputs[0])]
    if node.op_type not in {*POINTWISE, "Sqrt"} or len(result) < 2 or result[-1] != 1:
        return None
    operands = (
        splice.op("Reshape", source(value, *RESHAPES), splice.shape(value)[:-1])
        for value in node.inputs
    )
    return [splice.op("Reshape", splice.copy(node, *operands), result)]


def _is_whole(node: ir.Node) -> bool:
    starts = constant(node.inputs[1])
    return starts is not None and not starts.any() and node.inputs[0].shape == node.outputs[0].shape  # type: ignore[union-attr]
