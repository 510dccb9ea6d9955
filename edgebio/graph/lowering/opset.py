"""Bring a model to the newest opset that TensorRT 10.3 reads."""

import onnx
import onnx.inliner
import onnx.version_converter
import onnx_ir as ir

from edgebio.errors import InputError
from edgebio.graph.edit import IR_VERSION, OPSET, with_shapes

# TensorRT lacks the first two. The last changed its meaning in 21, and ONNX refuses the older one.
_WRITTEN_OUT = {"AffineGrid", "CenterCropPad", "GroupNormalization"}


def to_opset(model: onnx.ModelProto) -> onnx.ModelProto:
    """The model at `OPSET`, with its own functions and newer composite operators written out."""
    model = onnx.inliner.inline_local_functions(model, convert_version=True)
    version = next((o.version for o in model.opset_import if o.domain in ("", "ai.onnx")), OPSET)
    while composite := [
        ("", kind)
        for kind in {node.op_type for node in model.graph.node if not node.domain}
        if (kind in _WRITTEN_OUT or not onnx.defs.has(kind, OPSET)) and _has_body(kind, version)
    ]:
        typed = ir.to_proto(with_shapes(model))
        model = onnx.inliner.inline_selected_functions(
            typed, composite, inline_schema_functions=True
        )
        if len(model.graph.node) == len(typed.graph.node):
            break
    if version < OPSET:
        try:
            model = onnx.version_converter.convert_version(model, OPSET)
        except (RuntimeError, onnx.version_converter.ConvertError) as error:
            # The reason follows the text of a C++ assertion.
            reason = " ".join(str(error).rpartition("failed: ")[2].split()).rstrip(".")
            raise InputError(
                f"the model's opset {version} cannot be raised to {OPSET} ({reason}). "
                "Export it again at opset 13 or later"
            ) from None
    elif version > OPSET:
        # ONNX's converter seldom goes down. Later versions of an operator only add types and
        # optional attributes, and the reference outputs catch any that did more.
        for node in model.graph.node:
            _drop_newer_defaults(node, version)
    used = {node.domain for node in model.graph.node} - {"", "ai.onnx"}
    others = [
        onnx.helper.make_opsetid(o.domain, o.version)
        for o in model.opset_import
        if o.domain in used
    ]
    del model.opset_import[:]
    model.opset_import.extend([onnx.helper.make_opsetid("", OPSET), *others])
    model.ir_version = IR_VERSION
    return model


def _has_body(kind: str, version: int) -> bool:
    if not onnx.defs.has(kind, version):
        return False
    schema = onnx.defs.get_schema(kind, version)
    return bool(schema.has_function or schema.has_context_dependent_function)  # type: ignore[attr-defined]


def _drop_newer_defaults(node: onnx.NodeProto, version: int) -> None:
    if node.domain or not onnx.defs.has(node.op_type, OPSET):
        return
    old, new = (onnx.defs.get_schema(node.op_type, v).attributes for v in (OPSET, version))
    value = onnx.helper.get_attribute_value
    for attribute in list(node.attribute):
        added = attribute.name in new and attribute.name not in old
        if added and value(attribute) == value(new[attribute.name].default_value):
            node.attribute.remove(attribute)
