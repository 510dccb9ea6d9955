"""Put the POC kernel in place of a portable graph's attention."""

from collections.abc import Sequence

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.graph.edit import initializer, key, serialise, sizes, with_shapes
from edgebio.kernels.launch import DOMAIN, Buffer, Launch, plugin_node
from edgebio.kernels.poc import dft_table, poc_fits, poc_launch


def with_poc_nodes(portable: onnx.ModelProto, epsilon: float) -> onnx.ModelProto | None:
    """One node for each block's `block{i}/poc/...` nodes, with the same types at both ends.

    None if the kernel does not take heads of this shape.
    """
    parsed = with_shapes(portable)
    values = ir.convenience.create_value_mapping(parsed.graph)
    # Not by the name `attended`: with one head, that is a reshape which simplifying removes.
    last = {str(n.name).partition("/")[0]: n for n in parsed.graph if "/poc/" in str(n.name)}
    tables: dict[str, ir.Value] = {}
    for block, node in last.items():
        source = values[f"{block}/qkv"]
        if not poc_fits(qkv := _buffer(source)):
            return None
        table = initializer(f"dft/{qkv.dtype}", dft_table(qkv.shape[-1]).astype(qkv.dtype))
        inputs = [source, tables.setdefault(qkv.dtype, table)]
        launch = poc_launch(qkv, _buffer(node.outputs[0]), epsilon)
        node.append(kernel := kernel_node(launch, f"{block}/poc/kernel", inputs, key(node)))
        node.outputs[0].replace_all_uses_with(kernel.outputs[0])
    return serialise(parsed)


def kernel_node(launch: Launch, name: str, inputs: Sequence[ir.Value], output: str) -> ir.Node:
    """The plugin node that runs `launch`. It states its output's type, which ONNX cannot infer."""
    proto, (result,) = plugin_node(launch, name, [], output), launch.outputs
    value = ir.val(output, ir.DataType.from_numpy(np.dtype(result.dtype)), result.shape)
    attributes = map(ir.serde.deserialize_attribute, proto.attribute)
    return ir.Node(DOMAIN, proto.op_type, inputs, attributes, outputs=[value], name=name)


def _buffer(value: ir.Value) -> Buffer:
    assert value.dtype is not None
    return Buffer.of(np.empty(sizes(value), value.dtype.numpy()))
