"""Run a plugin graph on the CPU: kernels in Triton's interpreter, the rest in ONNX Runtime."""

import os
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from itertools import groupby

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.bundle.selftest import Inference, Tensors
from edgebio.graph.edit import constant, key, operands, with_shapes
from edgebio.graph.lowering.shapes import interface
from edgebio.graph.precision.rounding import force_rounding
from edgebio.graph.session import open_session
from edgebio.kernels.interpret import interpret
from edgebio.kernels.launch import DOMAIN, Launch, node_launch

_MOST_INTERPRETERS = 8


Executor = Callable[[Sequence[Launch], Sequence[Array]], list[Array]]


def open_plugin_session(model: onnx.ModelProto, execute: Executor = interpret) -> Inference:
    """A function from named inputs to named outputs, with a GPU's FP16 rounding throughout."""
    parsed = with_shapes(model)
    steps: list[Inference] = []
    for plugins, nodes in groupby(parsed.graph, lambda node: node.domain == DOMAIN):
        if plugins:
            steps.extend(_kernel(node, execute) for node in nodes)
        else:
            steps.append(_standard(parsed, list(nodes)))

    def run(inputs: Tensors) -> Tensors:
        values = dict(inputs)
        for step in steps:
            values.update(step(values))
        return {output.name: values[output.name] for output in model.graph.output}

    return run


def run_plugin_graph(model: onnx.ModelProto, samples: Sequence[Tensors]) -> list[Tensors]:
    """Its outputs for each sample. The interpreter takes seconds over one, so each gets a core."""
    with ThreadPoolExecutor(min(len(os.sched_getaffinity(0)), _MOST_INTERPRETERS)) as pool:
        return list(pool.map(open_plugin_session(model), samples))


def _kernel(node: ir.Node, execute: Executor) -> Inference:
    launch = node_launch(ir.serde.serialize_node(node))

    def run(values: Tensors) -> Tensors:
        arrays = [
            np.array(values.get(str(value.name), constant(value)), buffer.dtype)
            for value, buffer in zip(operands(node), launch.inputs, strict=True)
        ]
        return {key(node): execute([launch], arrays)[0]}

    return run


def _standard(model: ir.Model, nodes: Sequence[ir.Node]) -> Inference:
    """A run of standard nodes as a model of its own."""
    made = {value for node in nodes for value in node.outputs}
    read = {value for node in nodes for value in operands(node)} - made
    outputs = [v for v in made if v.is_graph_output() or set(v.consumers()).difference(nodes)]
    graph = ir.GraphView(
        [value for value in read if not value.is_initializer()],
        outputs,
        nodes=nodes,
        initializers=[value for value in read if value.is_initializer()],
        opset_imports=model.opset_imports,
    )
    rounded = force_rounding(ir.to_proto(ir.Model(graph.clone(), ir_version=model.ir_version)))
    session, inputs = open_session(rounded.SerializeToString()), interface(rounded.graph.input)
    return lambda values: session({end.name: values[end.name].astype(end.dtype) for end in inputs})
