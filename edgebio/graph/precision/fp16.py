"""FP16 as a property of the graph, which a strongly typed builder must follow."""

from collections.abc import Collection, Sequence

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.graph.edit import (
    initializer,
    is_scaled_gemm,
    key,
    new_node,
    operands,
    serialise,
    with_shapes,
)

_FLOAT, _HALF = ir.DataType.FLOAT, ir.DataType.FLOAT16
_FLOAT_CONSTANTS = frozenset(("Celu", "GRU", "IsInf", "LSTM", "RNN"))
"""TensorRT 10.3's parser builds these, and a scaled `Gemm`, with float32 constants of its own. A
strongly typed network then refuses them in FP16."""


def to_fp16(model: onnx.ModelProto, blocked: Collection[str]) -> onnx.ModelProto:
    """An FP32 model with every node in FP16, but for those `blocked` and those that cannot be.

    Inputs and outputs stay float32. Tensors keep their names, with their types in `value_info`,
    and a cast is named after the first node that needs it.
    """
    parsed = with_shapes(model)
    halved: set[ir.Value] = set()
    twins: dict[ir.Value, ir.Value] = {}  # The same tensor in the other precision.
    for node in list(parsed.graph):
        inputs, outputs = ([], []) if key(node) in blocked else _halvable(node, parsed)
        place = node.name if node.name == key(node) else f"{node.name or ''}/{key(node)}"
        for index, value in enumerate(node.inputs):
            if value is not None and (index in inputs) != (value in halved):
                if value not in twins:
                    dtype = _FLOAT if value in halved else _HALF
                    twins[value] = _convert(value, dtype, node, f"{place}/input{index}")
                node.replace_input_with(index, twins[value])
        for value in (node.outputs[index] for index in outputs):
            # The caller, and the body of a loop or a branch, expect float32 under this name.
            if value.is_graph_output() or any(n.graph is not node.graph for n in value.consumers()):
                twins[_restore(value, node)] = value
            else:
                halved.add(value)
    return onnx.shape_inference.infer_shapes(serialise(parsed))


def _convert(value: ir.Value, dtype: ir.DataType, reader: ir.Node, name: str) -> ir.Value:
    """A weight in FP16, or an activation through a cast that goes just before `reader`."""
    if value.const_value is not None:
        with np.errstate(over="ignore"):
            return initializer(f"{value.name}/fp16", value.const_value.numpy().astype(np.float16))
    reader.prepend(cast := new_node("Cast", [value], name, to=dtype))
    return cast.outputs[0]


def _restore(value: ir.Value, producer: ir.Node) -> ir.Value:
    """Hand the name and the readers of an FP16 result over to a cast to float32."""
    producer.append(cast := new_node("Cast", [None], str(value.name), to=_FLOAT))
    restored = cast.outputs[0]
    restored.type, restored.shape, value.name = value.type, value.shape, f"{value.name}/fp16"
    value.replace_all_uses_with(restored, replace_graph_outputs=True)
    cast.replace_input_with(0, value)
    return restored


def _halvable(node: ir.Node, model: ir.Model) -> tuple[list[int], list[int]]:
    """Which inputs and outputs change type if the node runs in FP16; none if it cannot."""
    typed = all(value.dtype for value in (*operands(node), *node.outputs) if value.name)
    if not typed or not onnx.defs.has(node.op_type, node.domain):
        return [], []
    if node.op_type in _FLOAT_CONSTANTS or is_scaled_gemm(node):
        return [], []
    schema = onnx.defs.get_schema(node.op_type, model.opset_imports[""], node.domain)

    def kinds(
        values: Sequence[ir.Value | None], formals: Sequence[onnx.defs.OpSchema.FormalParameter]
    ) -> dict[int, str]:
        slots = ((i, value, formals[min(i, len(formals) - 1)]) for i, value in enumerate(values))
        return {
            index: formal.type_str
            for index, value, formal in slots
            if value is not None and value.dtype == _FLOAT and "tensor(float16)" in formal.types
        }

    inputs, outputs = kinds(node.inputs, schema.inputs), kinds(node.outputs, schema.outputs)
    # An output whose type comes from an attribute or a subgraph would not follow the inputs.
    nested = any(a.type == ir.AttributeType.GRAPH for a in node.attributes.values())
    if nested or set(outputs.values()) - set(inputs.values()):
        return [], []
    return list(inputs), list(outputs)
