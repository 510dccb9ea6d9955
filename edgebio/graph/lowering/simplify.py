"""Fold constants and remove what does nothing, with onnxscript and onnxsim."""

import io
import logging
from contextlib import redirect_stdout

import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from edgebio.graph.attention.blocks import keeping_blocks
from edgebio.graph.edit import with_shapes

_SKIPPED = [
    # These make operators that only ONNX Runtime has.
    "fuse_attention",
    "fuse_gqa",
    "fuse_rope",
    # These lose the node names that keep transforms out of INT8, and runtimes do the same anyway.
    "fuse_matmul_add_bias_into_gemm",
    "fuse_matmul_add_bias_into_gemm_batched",
    "fuse_qkv",
]


def simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    """The same function in fewer nodes, with input and output names kept and shapes inferred.

    Every constant ends as an initializer, and every node with a name of its own.
    """
    return keeping_blocks(_simplify, model)


def _simplify(model: onnx.ModelProto) -> onnx.ModelProto:
    import onnxsim
    from onnxscript import optimizer

    parsed = with_shapes(model)
    # onnxsim leaves CastLike and sequences, and fails on a Transpose with no `perm`.
    logging.getLogger("onnxscript").setLevel(logging.ERROR)
    optimizer.fold_constants(parsed, onnx_shape_inference=True)
    for node in parsed.graph.all_nodes():
        if node.op_type == "Transpose" and (shape := node.outputs[0].shape) is not None:
            node.attributes.setdefault("perm", ir.AttrInt64s("perm", range(len(shape))[::-1]))
    with redirect_stdout(io.StringIO()):  # Standard output is kept for results.
        simple = onnxsim.simplify(_tidy(parsed), skipped_optimizers=_SKIPPED, certify=False)[0]
    # It lists its changes in the metadata, which would then count towards the model's hash.
    del simple.metadata_props[:]
    simple.metadata_props.extend(model.metadata_props)
    return _tidy(ir.from_proto(simple))


def _tidy(model: ir.Model) -> onnx.ModelProto:
    for node in model.graph.all_nodes():
        node.name = node.name or node.outputs[0].name
    common.RemoveUnusedNodesPass()(model)
    common.LiftConstantsToInitializersPass(lift_all_constants=True, size_limit=0)(model)
    # An exporter's notes hold paths and source lines of the author's machine.
    common.ClearMetadataAndDocStringPass()(model)
    common.NameFixPass()(model)
    return ir.to_proto(model)
