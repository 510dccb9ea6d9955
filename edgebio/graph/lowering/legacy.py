"""Repair what old exporters wrote outside the ONNX standard, MXNet's above all."""

import onnx

from edgebio.graph.edit import constant, key, static_shape, with_shapes


def repair_legacy(model: onnx.ModelProto) -> onnx.ModelProto:
    """Mend `spatial=0` and a `PRelu` slope without axes to broadcast on. Needs static inputs."""
    graph = model.graph
    marked = [
        (node, item)
        for node in graph.node
        for item in node.attribute
        if node.op_type == "BatchNormalization" and item.name == "spatial" and item.i == 0
    ]
    ranks = {tensor.name: len(tensor.dims) for tensor in graph.initializer}
    for node, item in marked:
        # It promises statistics for every position. These files have one for each channel.
        if ranks.get(node.input[1], 1) == 1:
            node.attribute.remove(item)
    if any(node.op_type == "PRelu" for node in graph.node):
        version = next(o.version for o in model.opset_import if o.domain in ("", "ai.onnx"))
        _repair_slopes(model, bool(marked) or version < 7)
    return model


def _repair_slopes(model: onnx.ModelProto, old: bool) -> None:
    """ONNX would spread a 1-D slope along the last axis. These files mean the channels."""
    slopes, fits_last = {}, True
    for node in with_shapes(model).graph:
        if node.op_type == "PRelu":
            shape, slope = static_shape(node.inputs[0]) or (), constant(node.inputs[1])
            if len(shape) > 2 and slope is not None and slope.shape == (shape[1],) != (1,):
                slopes[key(node)] = slope.reshape(-1, *[1] * (len(shape) - 2))
                fits_last &= shape[1] == shape[-1]
    # A file that is valid as it stands, and shows no other sign of age, means what it says.
    if fits_last and not old:
        return
    for proto in model.graph.node:
        if proto.op_type == "PRelu" and (name := proto.output[0]) in slopes:
            proto.input[1] = f"{name}/slope"
            tensor = onnx.numpy_helper.from_array(slopes[name], proto.input[1])
            model.graph.initializer.append(tensor)
