"""The INT8 form of a fused CS-ViT: the same launches, which read their large weights in 8 bits."""

from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir
from msgspec.structs import replace

from edgebio.graph.edit import initializer, key, operands, serialise
from edgebio.graph.plugin.nodes import kernel_node
from edgebio.kernels.encoder import STREAMS, in_8_bits
from edgebio.kernels.launch import DOMAIN, Buffer, node_launch

_LARGE = {
    "encoder.block": ("qkv_weight", [f"{stream}/{role}" for stream in STREAMS for role in "qkv"]),
    "encoder.head": ("weight", ["linear"]),
}
"""Each kernel's large constant, and the portable graph's layers that it holds."""


def with_8_bit_weights(half: onnx.ModelProto, int8: Collection[str]) -> onnx.ModelProto | None:
    """None unless `half` is fused. Only weights of the layers that `int8` names are rounded.

    It rounds them as the portable INT8 graph does, and rounds no activation to 8 bits.
    """
    if any(node.domain != DOMAIN for node in half.graph.node):
        return None
    parsed = ir.from_proto(half)
    for node in list(parsed.graph):
        launch, name = node_launch(ir.serde.serialize_node(node)), key(node)
        constant, layers = _LARGE.get(launch.kernel, ("", []))
        if not layers or any(f"{name}/{layer}" not in int8 for layer in layers):
            continue
        inputs, buffers = operands(node), list(launch.inputs)
        index = [value.name for value in inputs].index(f"{name}/{constant}")
        words = in_8_bits(launch.kernel, np.asarray(inputs[index].const_value))
        inputs[index], buffers[index] = initializer(f"{name}/levels", words), Buffer.of(words)
        node.append(
            new := kernel_node(replace(launch, inputs=tuple(buffers)), str(node.name), inputs, name)
        )
        node.outputs[0].replace_all_uses_with(new.outputs[0])
    return serialise(parsed)
