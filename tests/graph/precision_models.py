"""Small FP32 graphs for the precision tests, and bundles that hold them."""

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.bundle.folder import Bundle, new_bundle
from edgebio.bundle.manifest import MODEL, Manifest
from edgebio.graph.edit import Builder
from edgebio.graph.publish import add_network
from edgebio.graph.session import open_session


def run(model):
    return open_session(model.SerializeToString())


def tensors(model):
    return ir.convenience.create_value_mapping(
        ir.from_proto(onnx.shape_inference.infer_shapes(model)).graph
    )


def feeds(shape, count, scale=1.0, seed=0):
    values = np.random.default_rng(seed).normal(0, scale, (count, *shape)).astype(np.float32)
    return [{"x": value} for value in values]


def parse(body, inputs="float[4, 16] x", outputs="float[4, 16] y"):
    header = '<ir_version: 9, opset_import: ["": 20]>'
    return onnx.parser.parse_model(f"{header} g({inputs}) => ({outputs}) {{ {body} }}")


def foreign_bundle(folder, model, samples):
    exact = run(model)
    with new_bundle(folder, Manifest("foreign", "test")) as draft:
        add_network(draft, MODEL, model, [(inputs, exact(inputs)) for inputs in samples])
    return Bundle.open(folder)


def perceptron(layers=3, gain=1.0, fragile=None):
    """1 x 32 to 1 x 32. The input of layer `fragile` has one feature 1,000 times the others."""
    rng, graph, rows = np.random.default_rng(1), Builder(), "x"
    for index in range(layers):
        weight = rng.normal(0, 0.25, (32, 32)) * (gain if index == 0 else 1)
        if index == fragile:
            loud = np.r_[1000.0, np.ones(31)]
            rows, weight = graph.op("Mul", rows, loud), weight / loud
        rows = graph.op("Relu", graph.linear(rows, weight, rng.normal(0, 0.1, 32), f"layer{index}"))
    graph.op("Mul", rows, 1 / gain, name="y")
    return graph.model({"x": (1, 32)}, {"y": (1, 32)})


def convolutions(fragile):
    """1 x 3 x 8 x 8 through four layers. Those in `fragile` read one channel that is far louder."""
    rng, graph, maps = np.random.default_rng(2), Builder(), "x"
    for index, inputs in enumerate((3, 16, 16, 16)):
        weight = rng.normal(0, (9 * inputs) ** -0.5, (16, inputs, 3, 3))
        if index in fragile:
            loud = np.r_[1000.0, np.ones(inputs - 1)].reshape(1, -1, 1, 1)
            maps, weight = graph.op("Mul", maps, loud), weight / loud
        maps = graph.op("Conv", maps, weight, pads=[1] * 4, name=f"layer{index}")
    graph.op("Relu", maps, name="y")
    return graph.model({"x": (1, 3, 8, 8)}, {"y": (1, 16, 8, 8)})


def residual_network(seed=0):
    """1 x 3 x 16 x 16 to 1 x 10: a stem, a projected and a plain residual unit, and a head."""
    rng, graph = np.random.default_rng(seed), Builder()

    def conv(source, inputs, size, name, group=1):
        weight = rng.normal(0, (inputs * size * size) ** -0.5, (16, inputs, size, size))
        bias, pads = rng.normal(0, 0.1, 16), [size // 2] * 4
        return graph.op("Conv", source, weight, bias, pads=pads, group=group, name=name)

    stem = graph.op("Relu", conv("x", 3, 3, "stem"))
    pooled = graph.op("MaxPool", stem, kernel_shape=[2, 2], strides=[2, 2])
    branch = conv(graph.op("Relu", conv(pooled, 16, 3, "first")), 16, 3, "second")
    joined = graph.op("Add", conv(pooled, 16, 1, "projection"), branch, name="join")
    unit = graph.op("Relu", joined, name="unit")
    branch = conv(conv(unit, 1, 3, "depthwise", group=16), 16, 1, "pointwise")
    summed = graph.op("Relu", graph.op("Add", branch, unit, name="sum"))
    features = graph.op("Flatten", graph.op("GlobalAveragePool", summed))
    graph.op("Gemm", features, rng.normal(0, 1, (10, 16)), rng.normal(0, 1, 10), transB=1, name="y")
    return graph.model({"x": (1, 3, 16, 16)}, {"y": (1, 10)})
