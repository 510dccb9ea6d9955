"""Minivision's MiniFASNet liveness networks as ONNX, straight from their weights."""

import pickle
from collections import OrderedDict
from itertools import count, takewhile
from pathlib import Path
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.edit import Builder

SIDE = 80
_STAGES = ("conv_23", "conv_3"), ("conv_34", "conv_4"), ("conv_45", "conv_5")
"""Each halves the map in one bottleneck, and then has residual ones."""


def minifasnet_graph(checkpoint: Path) -> onnx.ModelProto:
    """From `crops` (BGR in 0..255) to three logits, `scores`. Sizes follow the weights."""
    weights, graph = _read_checkpoint(checkpoint), Builder()

    def folded(weight: Array, norm: str) -> tuple[Array, Array]:
        gain = weights[f"{norm}.weight"] / np.sqrt(weights[f"{norm}.running_var"] + 1e-5)
        bias = weights[f"{norm}.bias"] - gain * weights[f"{norm}.running_mean"]
        return (weight.T * gain).T, bias

    def conv(x: Any, name: str, norm: str, stride: int = 1) -> ir.Value:
        weight, bias = folded(weights[f"{name}.weight"], norm)
        group = len(weight) if weight.shape[1] == 1 else 1
        pads = [int(weight.shape[-1] == 3)] * 4
        return graph.op("Conv", x, weight, bias, group=group, pads=pads, strides=[stride] * 2)

    def block(x: Any, name: str, stride: int = 1) -> ir.Value:
        y, slope = (
            conv(x, f"{name}.conv", f"{name}.bn", stride),
            weights.get(f"{name}.prelu.weight"),
        )
        return y if slope is None else graph.op("PRelu", y, slope[:, None, None])

    def bottleneck(x: ir.Value, name: str, stride: int = 1) -> ir.Value:
        y = block(block(block(x, f"{name}.conv"), f"{name}.conv_dw", stride), f"{name}.project")
        excite = f"{name}.se_module"
        if f"{excite}.fc1.weight" in weights:
            gate = conv(graph.op("GlobalAveragePool", y), f"{excite}.fc1", f"{excite}.bn1")
            gate = conv(graph.op("Relu", gate), f"{excite}.fc2", f"{excite}.bn2")
            y = graph.op("Mul", y, graph.op("Sigmoid", gate))
        return graph.op("Add", x, y) if stride == 1 else y

    x = block(block("crops", "conv1", 2), "conv2_dw")
    for halving, residual in _STAGES:
        x = bottleneck(x, halving, 2)
        names = (f"{residual}.model.{index}" for index in count())
        for name in takewhile(lambda name: f"{name}.conv.conv.weight" in weights, names):
            x = bottleneck(x, name)
    x = graph.op("Flatten", block(block(x, "conv_6_sep"), "conv_6_dw"))
    weight, bias = folded(weights["linear.weight"], "bn")
    classes = weights["prob.weight"]
    graph.op("Gemm", x, (classes @ weight).T, classes @ bias, name="scores")
    return graph.model({"crops": (1, 3, SIDE, SIDE)}, {"scores": (1, len(classes))})


def _read_checkpoint(path: Path) -> dict[str, Array]:
    """A state dict in PyTorch's first format, without PyTorch. Only for files of a known hash."""
    types = {"FloatStorage": np.dtype("<f4"), "LongStorage": np.dtype("<i8")}
    known = {"OrderedDict": OrderedDict, "_rebuild_tensor_v2": lambda *parts: parts[:3], **types}
    storages: dict[str, Any] = {}

    class Reader(pickle.Unpickler):
        def find_class(self, module: str, name: str) -> Any:
            return known[name]

        def persistent_load(self, saved: Any) -> str:
            storages[saved[2]] = saved[1]
            return saved[2]

    with path.open("rb") as file:
        # A magic number, a version and the machine's description come first.
        *_, tensors, order = (Reader(file).load() for _ in range(5))
        for key in order:
            length = int.from_bytes(file.read(8), "little")
            storages[key] = np.frombuffer(file.read(length * storages[key].itemsize), storages[key])
    return {
        name.removeprefix("module."): storages[key][start:][: np.prod(shape, dtype=int)].reshape(
            shape
        )
        for name, (key, start, shape) in tensors.items()
    }
