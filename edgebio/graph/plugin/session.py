"""Run a plugin graph on the CPU: kernels in Triton's interpreter, the rest in ONNX Runtime."""

from collections.abc import Sequence
from itertools import groupby

import onnx
from onnx import TensorProto, helper

from edgebio.bundle.selftest import Inference, Tensors
from edgebio.graph.precision.rewrite import Rewrite, key
from edgebio.graph.precision.rounding import force_rounding
from edgebio.graph.session import open_session
from edgebio.kernels.interpret import interpret
from edgebio.kernels.launch import DOMAIN, node_launch


def open_plugin_session(model: onnx.ModelProto) -> Inference:
    """A function from named inputs to named outputs, with a GPU's FP16 rounding throughout."""
    graph = Rewrite(model)
    steps: list[Inference] = []
    for plugins, nodes in groupby(model.graph.node, lambda node: node.domain == DOMAIN):
        if plugins:
            steps.extend(_kernel(graph, node) for node in nodes)
        else:
            steps.append(_standard(graph, list(nodes)))

    def run(inputs: Tensors) -> Tensors:
        values = dict(inputs)
        for step in steps:
            values.update(step(values))
        return {output.name: values[output.name] for output in model.graph.output}

    return run


def _kernel(graph: Rewrite, node: onnx.NodeProto) -> Inference:
    launch = node_launch(node)

    def run(values: Tensors) -> Tensors:
        arrays = [
            graph.array(name) if name in graph.constants else values[name].astype(buffer.dtype)
            for name, buffer in zip(node.input, launch.inputs, strict=True)
        ]
        return {key(node): interpret([launch], arrays)[0]}

    return run


def _standard(graph: Rewrite, nodes: Sequence[onnx.NodeProto]) -> Inference:
    """A run of standard nodes as a model of its own."""
    made = {name for node in nodes for name in node.output}
    read = {name for node in nodes for name in node.input if name} - made
    leaving = [
        name
        for name in made
        if name in graph.pinned or any(key(reader) not in made for reader in graph.consumers[name])
    ]
    inputs = [
        helper.make_tensor_value_info(name, graph.dtype(name), graph.shape(name))
        for name in read - graph.constants.keys()
    ]
    outputs = [onnx.ValueInfoProto(name=name) for name in leaving]
    constants = [graph.constants[name] for name in read & graph.constants.keys()]
    model = force_rounding(
        helper.make_model(
            helper.make_graph(nodes, "part", inputs, outputs, constants),
            opset_imports=graph.source.opset_import,
            ir_version=graph.source.ir_version,
        )
    )
    dtypes = {}
    for value in model.graph.input:
        tensor = value.type.tensor_type
        if tensor.elem_type == TensorProto.FLOAT16:
            tensor.elem_type = TensorProto.FLOAT
        dtypes[value.name] = helper.tensor_dtype_to_np_dtype(tensor.elem_type)
    session = open_session(model.SerializeToString())
    return lambda values: session({name: values[name].astype(dtypes[name]) for name in dtypes})
