"""Remove arithmetic on imaginary parts that are zero."""

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.graph.edit import Splice, constant, producer, rewrite, source, static_shape


def drop_zero_parts(model: onnx.ModelProto) -> onnx.ModelProto:
    """Undo an exporter's promotion of a real operand to a complex one. Needs folded constants.

    Dividing by |C| that way squares it, which is slow and can overflow FP16.
    """
    return rewrite(model, "real", _without_zeros)


def _without_zeros(splice: Splice) -> list[ir.Value] | None:
    node, shape = splice.node, static_shape(splice.node.outputs[0])
    kind = node.op_type
    if (
        kind not in ("Add", "Sub", "Mul", "Div")
        or shape is None
        or node.outputs[0].dtype != ir.DataType.FLOAT
    ):
        return None
    first, second = node.inputs
    if kind == "Mul" and (_is_zero(first) or _is_zero(second)):
        return [splice.op("Constant", value=ir.tensor(np.zeros(shape, np.float32)))]
    if kind in ("Add", "Sub"):
        for kept, other in ((first, second), (second, first)):
            if _is_zero(other) and static_shape(kept) == shape:
                return [splice.op("Neg" if kind == "Sub" and kept is second else "Identity", kept)]
    above, below = producer(source(first), "Mul"), producer(source(second), "Mul")
    if kind == "Div" and above and below and below.inputs[0] is below.inputs[1] is above.inputs[1]:
        return [splice.op("Div", *above.inputs)]
    return None


def _is_zero(value: ir.Value | None) -> bool:
    array = constant(value)
    return array is not None and not array.any()
