"""Read a user's ONNX file, with its external weights."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import onnx
import onnx_ir as ir
from onnx.external_data_helper import load_external_data_for_tensor, uses_external_data
from onnx_ir.passes.common import RemoveUnusedNodesPass

from edgebio.errors import InputError
from edgebio.graph.edit import operands, with_shapes
from edgebio.graph.foreign.refusal import check_size, refusing
from edgebio.graph.lowering.dequantise import dequantise_weights
from edgebio.graph.lowering.legacy import repair_legacy
from edgebio.graph.lowering.shapes import ShapeRule, Shapes, dimensions, resize, resolve_shapes
from edgebio.graph.lowering.supported import check_standard


def read_onnx(path: Path, shapes: Shapes | ShapeRule) -> onnx.ModelProto:
    """The model as its author wrote it, but in one piece and with static input shapes."""
    check_size(path, path.stat().st_size)
    with refusing(f"{path} is damaged or not an ONNX file", "Export it again"):
        model = onnx.load(path, format="protobuf", load_external_data=False)
    if not (model.graph.output and model.opset_import):
        raise InputError(f"{path} is damaged or not an ONNX file. Export it again")
    _load_external(path, model)
    check_standard(model, onnx.defs.onnx_opset_version())
    with refusing(f"{path}: its quantised weights cannot be read", "Export it again"):
        model = dequantise_weights(model)
    # Weights are listed as inputs in old files, and stay so after a tool has replaced them.
    read = {v.name for n in ir.from_proto(model).graph.all_nodes() for v in operands(n)}
    read |= {value.name for value in model.graph.output}
    read -= {tensor.name for tensor in model.graph.initializer}
    for value in [value for value in model.graph.input if value.name not in read]:
        model.graph.input.remove(value)
    # Before version 4 every weight had to be an input too.
    model.ir_version = max(model.ir_version, 4)
    declared = {
        value.name: dimensions(value)
        if value.type.tensor_type.HasField("shape")
        else ["?"] * (1 if callable(shapes) else len(shapes.get(value.name, (0,))))
        for value in model.graph.input
    }
    return repair_legacy(resize(model, resolve_shapes(declared, shapes)))


def with_outputs(model: onnx.ModelProto, names: Sequence[str]) -> onnx.ModelProto:
    """The model with these tensors as its outputs, and without what they do not need."""
    parsed = with_shapes(model)
    values = ir.convenience.create_value_mapping(parsed.graph)
    parsed.graph.outputs[:] = [values[name] for name in names]
    RemoveUnusedNodesPass()(parsed)
    return ir.to_proto(parsed)


def _load_external(path: Path, model: onnx.ModelProto) -> None:
    folder, size = path.parent.resolve(), path.stat().st_size
    external = [tensor for tensor in _tensors(model) if uses_external_data(tensor)]
    for tensor in external:
        entries = {entry.key: entry.value for entry in tensor.external_data}
        location = entries.get("location", "")
        file = folder / location
        if "\0" in location or not file.resolve().is_relative_to(folder):
            raise InputError(
                f"{path} takes weights from {location}, which is outside its folder. "
                "Put a real copy beside the model"
            )
        if not file.is_file():
            raise InputError(f"{path} needs its weights file {location}. Copy it beside the model")
        length = entries.get("length", "")
        size += int(length) if length.isdecimal() and int(length) else file.stat().st_size
    check_size(path, size)
    with refusing(f"{path}: its external weights cannot be read", "Copy them again"):
        for tensor in external:
            load_external_data_for_tensor(tensor, str(folder))


def _tensors(message: Any) -> Iterator[onnx.TensorProto]:
    """Every tensor at any depth: in attributes, branches, functions and sparse weights too."""
    if isinstance(message, onnx.TensorProto):
        yield message
        return
    for field, value in message.ListFields():
        if field.message_type:
            for item in [value] if hasattr(value, "ListFields") else value:
                yield from _tensors(item)
