"""Launches and memory traffic, counted from a graph. Nothing here is a measurement."""

from math import prod

import onnx

from edgebio.graph.edit import operands, sizes, with_shapes

_VIEWS = {"Flatten", "Identity", "Reshape", "Squeeze", "Unsqueeze"}


def count_traffic(model: onnx.ModelProto, itemsize: int | None = None) -> tuple[int, int]:
    """The operators that touch memory, and the bytes that they read and write.

    Each counts as a launch of its own, although TensorRT joins some element-wise neighbours.
    Without an `itemsize`, each tensor has that of its type.
    """
    nodes = [node for node in with_shapes(model).graph if node.op_type not in _VIEWS]
    tensors = [value for node in nodes for value in {*operands(node), *node.outputs}]
    return len(nodes), sum(prod(sizes(v)) * (itemsize or v.dtype.numpy().itemsize) for v in tensors)
