"""Put kernels in place of a portable graph's POC attention."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.attention.blocks import Block
from edgebio.graph.attention.layout import View, positions, sources, targets
from edgebio.graph.edit import initializer, new_node, serialise, sizes, with_shapes
from edgebio.graph.plugin.views import buffer_of, furthest
from edgebio.kernels.correlation import (
    Correlation,
    correlation_launch,
    correlation_obstacle,
    correlation_table,
)
from edgebio.kernels.launch import DOMAIN, Buffer, Launch, plugin_node
from edgebio.kernels.poc import poc_launch, poc_obstacle, poc_tables

Values = Mapping[str, ir.Value]


class _Fusion(NamedTuple):
    launch: Launch
    inputs: list[ir.Value]
    tables: list[Array]
    result: ir.Value


def with_kernels(portable: onnx.ModelProto, blocks: Sequence[Block]) -> onnx.ModelProto | None:
    """One node for each block that a kernel takes, with the same types at its ends; or None."""
    parsed = with_shapes(portable)
    tables: dict[str, ir.Value] = {}
    for block in blocks:
        # Anew, since an earlier block's kernel may now make this one's input.
        fusion = _fusion(block, ir.convenience.create_value_mapping(parsed.graph))
        if isinstance(fusion, str):
            continue
        name, last = kernel_name(block), fusion.result.producer()
        assert last is not None
        inputs, nodes = [], []
        for role, value, buffer in zip("qkv", fusion.inputs, fusion.launch.inputs, strict=False):
            if value.dtype != (dtype := _dtype(buffer)):
                nodes.append(new_node("Cast", [value], f"{name}/{role}", to=dtype))
                value = nodes[-1].outputs[0]
            inputs.append(value)
        for table in fusion.tables:
            label = f"dft/{table.dtype}/{hashlib.sha256(table.tobytes()).hexdigest()[:8]}"
            inputs.append(tables.setdefault(label, initializer(label, table)))
        nodes.append(kernel_node(fusion.launch, name, inputs, str(fusion.result.name)))
        last.append(nodes)
        fusion.result.name = f"{name}/replaced"
        fusion.result.replace_all_uses_with(nodes[-1].outputs[0], replace_graph_outputs=True)
    return serialise(parsed) if tables else None


def obstacles(portable: onnx.ModelProto, blocks: Sequence[Block]) -> list[str | None]:
    """For each block, why no kernel takes it at the sizes and types that it has in this graph."""
    values = ir.convenience.create_value_mapping(with_shapes(portable).graph)
    fusions = (_fusion(block, values) for block in blocks)
    return [fusion if isinstance(fusion, str) else None for fusion in fusions]


def kernel_name(block: Block) -> str:
    """The name of the node that takes a block's place."""
    return f"{block.scope}poc/kernel"


def kernel_node(launch: Launch, name: str, inputs: Sequence[ir.Value], output: str) -> ir.Node:
    """The plugin node that runs `launch`. It states its output's type, which ONNX cannot infer."""
    proto, (result,) = plugin_node(launch, name, [], output), launch.outputs
    value = ir.val(output, _dtype(result), result.shape)
    attributes = map(ir.serde.deserialize_attribute, proto.attribute)
    return ir.Node(DOMAIN, proto.op_type, inputs, attributes, outputs=[value], name=name)


def _fusion(block: Block, values: Values) -> _Fusion | str:
    *inputs, result = (values[name] for name in block.tensors)
    return (_by_matrix if block.matrix else _by_element)(block, inputs, result)


def _by_matrix(block: Block, inputs: list[ir.Value], result: ir.Value) -> _Fusion | str:
    views: list[View] = [(value, positions(value)) for value in inputs]
    if len(inputs) == 1:  # Packed, as streams x 3 x heads x channels x length.
        ((qkv, index),) = views
        views = [(qkv, part.reshape(-1, *part.shape[2:])) for part in index.swapaxes(0, 1)]
    ends = targets((result, positions(result).reshape(*views[2][1].shape[:2], -1)))
    chosen = furthest([*(list(sources(view)) for view in views), list(ends)])
    (*tensors, last), (q, k, v, out) = zip(*chosen, strict=True)
    if obstacle := poc_obstacle(q, k, v):
        return obstacle
    return _Fusion(poc_launch(q, k, v, out, block.scores), tensors, poc_tables(q, k), last)


def _by_element(block: Block, inputs: list[ir.Value], result: ir.Value) -> _Fusion | str:
    (q, k, *values), scores = inputs, block.scores
    step = Correlation(
        max(map(buffer_of, (q, k)), key=lambda buffer: buffer.nbytes),
        len(sizes(q)) - 1,
        scores.form,
        scores.epsilon,
        scale=scores.scale,
        absolute=scores.absolute,
        times_values=bool(values),
    )
    if obstacle := correlation_obstacle(step):
        return obstacle
    # This kernel conjugates its second input.
    tensors = [*((q, k) if scores.reversed else (k, q)), *(values or [q])]
    launch = correlation_launch(step, buffer_of(result))
    return _Fusion(launch, tensors, [correlation_table(step)], result)


def _dtype(buffer: Buffer) -> ir.DataType:
    return ir.DataType.from_numpy(np.dtype(buffer.dtype))
