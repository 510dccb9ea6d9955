"""PRelu as ONNX Runtime's CPU kernels like it. Plain protobuf, since a door runs this at load."""

import math

import numpy as np
import onnx
from onnx import helper, numpy_helper


def prelu_as_convolutions(model: onnx.ModelProto) -> onnx.ModelProto:
    """Write each per-channel PRelu as `a x + (1 - a) relu(x)`, with depthwise 1 x 1 convolutions.

    PRelu has no kernel in the blocked layout that convolutions use, so every layer would leave
    that layout and come back, which takes as long as the convolutions. In place.
    """
    graph = model.graph
    stored = {tensor.name: tensor for tensor in graph.initializer}
    ranks = {name: len(tensor.dims) for name, tensor in stored.items()}
    images = {n.output[0] for n in graph.node if n.op_type == "Conv" and ranks.get(n.input[1]) == 4}
    nodes = []
    for node in graph.node:
        slope = stored.get(node.input[1]) if node.op_type == "PRelu" else None
        if not (slope and node.input[0] in images and _per_channel(list(slope.dims))):
            nodes.append(node)
            continue
        (x, _), [y] = node.input, node.output
        a = numpy_helper.to_array(slope).reshape(-1, 1, 1, 1)
        nodes.append(helper.make_node("Relu", [x], [f"{y}/relu"]))
        for part, source, weights in (("rest", f"{y}/relu", 1 - a), ("leak", x, a)):
            name = f"{y}/{part}"
            graph.initializer.append(
                numpy_helper.from_array(np.asarray(weights), f"{name}/weights")
            )
            nodes.append(
                helper.make_node("Conv", [source, f"{name}/weights"], [name], group=len(a))
            )
        nodes.append(helper.make_node("Add", [f"{y}/rest", f"{y}/leak"], [y]))
    rewritten = onnx.GraphProto(node=nodes)
    del graph.node[:]
    graph.node.extend(rewritten.node)
    return model


def _per_channel(dims: list[int]) -> bool:
    return len(dims) > 2 and math.prod(dims) == dims[-3] > 1
