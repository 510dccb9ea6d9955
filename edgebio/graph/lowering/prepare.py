"""Every lowering pass, in order."""

import onnx
import onnx_ir as ir

from edgebio.graph.attention.blocks import Found, keeping_blocks, set_found
from edgebio.graph.attention.find import find_attention
from edgebio.graph.edit import OPSET
from edgebio.graph.lowering.batch_norm import fold_batch_norm
from edgebio.graph.lowering.complex_pairs import split_pairs
from edgebio.graph.lowering.dft import lower_dft
from edgebio.graph.lowering.einsum import lower_einsum
from edgebio.graph.lowering.float32 import DOUBLES, HALVES, to_float32
from edgebio.graph.lowering.last_axis import drop_last_axis
from edgebio.graph.lowering.layer_norm import fuse_layer_norm
from edgebio.graph.lowering.opset import to_opset
from edgebio.graph.lowering.overlap_add import lower_overlap_add
from edgebio.graph.lowering.simplify import simplify
from edgebio.graph.lowering.supported import check_standard
from edgebio.graph.lowering.zero_parts import drop_zero_parts


def prepare(model: onnx.ModelProto, *, attention: bool = True) -> onnx.ModelProto:
    """From static inputs: float32 at opset 20, norms fused, no DFT, and a name on every node.

    Without `attention`, POC attention is lowered like any other use of a transform.
    """
    model = set_found(to_opset(model), Found())
    check_standard(model, OPSET)
    model = to_float32(model, (*HALVES, *DOUBLES))
    for step in (simplify, fold_batch_norm, fuse_layer_norm, lower_einsum, lower_overlap_add):
        model = step(model)
    if attention and _has_transforms(model):
        model = find_attention(model)
    return keeping_blocks(_lower_transforms, model)


def _lower_transforms(model: onnx.ModelProto) -> onnx.ModelProto:
    if _has_transforms(model):
        for step in (lower_dft, split_pairs, simplify, drop_zero_parts, drop_last_axis):
            model = step(model)
    return simplify(model)


def _has_transforms(model: onnx.ModelProto) -> bool:
    return any(node.op_type in ("DFT", "STFT") for node in ir.from_proto(model).graph.all_nodes())
