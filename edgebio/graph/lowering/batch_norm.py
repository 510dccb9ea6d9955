"""Fold BatchNormalization away: TensorRT 10.3 cannot parse it in a mixed-precision graph."""

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.errors import InputError
from edgebio.graph.edit import Splice, constant, rewrite


def fold_batch_norm(model: onnx.ModelProto) -> onnx.ModelProto:
    """Fold each one into the convolution or Gemm before it, or else make it a Mul and an Add."""
    from onnxscript import rewriter
    from onnxscript.rewriter.rules import common

    if any(node.op_type == "BatchNormalization" for node in model.graph.node):
        refuse_training(model)
        rules = [
            common.fuse_batchnorm_into_conv_rule,
            common.fuse_batchnorm_into_conv_transpose_rule,
            common.fuse_batchnorm_into_gemm_rule,
        ]
        model = rewriter.rewrite(model, rules)
    return rewrite(model, "fold", _scale_and_shift)


def refuse_training(model: onnx.ModelProto) -> None:
    """Batch statistics would make one person's result depend on who else is in the batch."""
    for node in model.graph.node:
        if any(a.name == "training_mode" and a.i for a in node.attribute):
            raise InputError(
                f"node {node.name} ({node.op_type}) is in training mode. "
                "Call model.eval() and export the model again"
            )


def _scale_and_shift(splice: Splice) -> list[ir.Value] | None:
    node = splice.node
    if node.op_type != "BatchNormalization":
        return None
    x, *statistics = node.inputs
    known = [array.astype(np.float64) for array in map(constant, statistics) if array is not None]
    if len(known) < 4:
        return None
    weight, bias, mean, variance = (
        array.reshape(-1, *[1] * (len(splice.shape(x)) - 2)) for array in known
    )
    scale = weight / np.sqrt(variance + node.attributes.get_float("epsilon", 1e-5))
    return [splice.op("Add", splice.op("Mul", x, scale), bias - mean * scale)]
