"""An INT8 graph in ONNX Runtime's integer operators, which its own fusions do not reach.

Q/DQ is placed for TensorRT, whose kernels can end in float. ONNX Runtime's integer convolution
cannot, and its fast kernels want unsigned activations.

A bundle of format 1 has no CPU form, so this runs at each load and avoids onnx-ir's slow import.
"""

import json
from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import onnx
from onnx import helper, numpy_helper

from edgebio.arrays import Array
from edgebio.graph.precision.rounding import widen

LEVELS = 127

CPU_LEVELS = 63
"""Of a weight. Without VNNI an x86 CPU adds two uint8 x int8 products in 16 bits, which 8-bit
weights would overflow. With 7 bits, every CPU gives the result that the gate saw."""

OUTPUT_LIMITS = "edgebio.output_limits"
"""The metadata key of each INT8 convolution's output range, which only a CPU needs."""

CPU_RUNTIME = "edgebio.cpu_runtime"
"""The metadata key of the runtime whose form of this graph the gate judged."""

_RUNTIME = "com.microsoft"


class _Bytes(NamedTuple):
    """The names of a uint8 tensor, its scale and its zero point."""

    values: str
    scale: str
    zero: str


def cpu_runtime(model: onnx.ModelProto) -> str | None:
    """See `CPU_RUNTIME`. A graph that names none was gated with 8-bit weights, and keeps them."""
    return next((entry.value for entry in model.metadata_props if entry.key == CPU_RUNTIME), None)


def activation_grid(scale: float, *, signed: bool) -> tuple[Array, Array]:
    """A uint8 step and zero point. With no negative values, 255 finer steps cover INT8's 127."""
    step = max(scale, 1e-20) * (1 if signed else LEVELS / 255)
    return np.array(step, np.float32), np.array(128 * signed, np.uint8)


def weight_levels(
    weight: Array, scales: Array, axis: int, most: int = CPU_LEVELS, least: Array | float = 0
) -> tuple[Array, Array]:
    """Levels up to `most`, and their steps of at least `least`, from the channels' INT8 scales."""
    steps = np.maximum(scales * (LEVELS / most), least).astype(np.float32)
    shape = [-1 if index == axis else 1 for index in range(weight.ndim)]
    return np.rint(weight / steps.reshape(shape)).astype(np.int8), steps


def integer_kernels(model: onnx.ModelProto) -> onnx.ModelProto:
    """The result of `to_int8` with integer kernels for its layers, and FP32 for the rest."""
    wide = widen(model)
    graph, lowering = wide.graph, _Lowering(wide)
    for node in graph.node:
        if _key(node) not in lowering.done:
            lowering.lower(node)
    needed, nodes = {output.name for output in graph.output}, []
    for node in reversed(lowering.nodes):
        if not needed.isdisjoint(filter(None, node.output)):
            needed.update(_reads(node))
            nodes.append(node)
    lowered = helper.make_model(
        helper.make_graph(nodes[::-1], graph.name, graph.input, graph.output),
        opset_imports=[*model.opset_import, helper.make_opsetid(_RUNTIME, 1)],
        ir_version=model.ir_version,
    )
    lowered.graph.initializer.extend(t for name, t in lowering.constants.items() if name in needed)
    return lowered


def _key(node: onnx.NodeProto) -> str:
    return next(filter(None, node.output))


def _attributes(node: onnx.NodeProto) -> dict[str, Any]:
    return {item.name: helper.get_attribute_value(item) for item in node.attribute}


def _reads(node: onnx.NodeProto) -> Iterator[str]:
    """The tensors that a node reads, in its branches or loop body too."""
    yield from node.input
    for body in (item.g for item in node.attribute):
        yield from (name for inner in body.node for name in _reads(inner))
        yield from (output.name for output in body.output)


class _Lowering:
    """Makes every tensor in float as well as in bytes. The caller drops the unused form."""

    def __init__(self, model: onnx.ModelProto) -> None:
        # 8-bit weights go unsigned, through slower kernels that never overflow.
        self.unsigned = cpu_runtime(model) is None
        notes = {entry.key: entry.value for entry in model.metadata_props}
        self.limits: dict[str, float] = json.loads(notes[OUTPUT_LIMITS])
        self.outputs = {output.name for output in model.graph.output}
        self.constants = {tensor.name: tensor for tensor in model.graph.initializer}
        self.producers = {name: node for node in model.graph.node for name in node.output}
        self.consumers: dict[str, list[onnx.NodeProto]] = defaultdict(list)
        for node in model.graph.node:
            for name in _reads(node):
                self.consumers[name].append(node)
        self.nodes: list[onnx.NodeProto] = []
        self.bytes: dict[str, _Bytes] = {}
        self.done: set[str] = set()

    def lower(self, node: onnx.NodeProto) -> None:
        known = [self.bytes.get(name) for name in node.input]
        if node.op_type == "QuantizeLinear" and node.input[0] not in self.constants:
            self._quantise(node)
        elif node.op_type == "Conv" and _key(node) in self.limits:
            self._convolve(node)
        elif node.op_type in ("Gemm", "MatMul") and self._is_dequantised(node.input[1]):
            self._multiply(node)
        elif node.op_type == "Add" and all(known) and self._path_to_quantise(_key(node)):
            inputs = [name for form in known if form for name in form]
            self._emit("QLinearAdd", inputs, node, domain=_RUNTIME)
        else:
            self.nodes.append(node)

    def _quantise(self, node: onnx.NodeProto) -> None:
        form = self._activation_grid(node)
        self._add("QuantizeLinear", [node.input[0], form.scale, form.zero], form.values)
        self._dequantise(form, self._dequantised_name(node))

    def _convolve(self, node: onnx.NodeProto) -> None:
        source = self.bytes[node.input[0]]
        steps = np.zeros(())
        if len(node.input) > 2 and node.input[2]:
            steps = self._array(node.input[2]) / float(self._array(source.scale))
        # The bias is an int32 on the product's grid, which a dead channel makes too fine for it.
        levels, scales = self._weight(node.input[1], least=np.abs(steps) / 2**30)
        bias = [self._constant(f"{_key(node)}/bias", np.rint(steps / scales).astype(np.int32))]
        inputs = [*source, *self._weight_names(node, levels, scales)]
        self._emit("QLinearConv", inputs, node, bias, **_attributes(node))

    def _multiply(self, node: onnx.NodeProto) -> None:
        source = self.bytes[node.input[0]]
        levels, scales = self._weight(node.input[1])
        levels = levels.T if _attributes(node).get("transB") else levels
        # For a stack of matrices, ONNX Runtime wants the column scales of each.
        stacked = np.broadcast_to(scales, (*levels.shape[:-2], 1, len(scales)))
        weight, scale, zero = self._weight_names(
            node, levels, stacked if levels.ndim > 2 else scales
        )
        rows = source.values
        if _attributes(node).get("transA"):
            rows = self._add("Transpose", [rows], f"{_key(node)}/rows", perm=[1, 0])
        inputs = [rows, weight, source.scale, scale, source.zero, zero]
        output, addends = _key(node), [name for name in node.input[2:] if name]
        if not addends and (add := self._sole_consumer(output)) and add.op_type == "Add":
            other = add.input[add.input[0] == output]
            if other in self.constants:
                output, addends = _key(add), [other]
                self.done.add(output)
        if all(n in self.constants and self._array(n).shape == scales.shape for n in addends):
            self._add("MatMulIntegerToFloat", inputs + addends, output, domain=_RUNTIME)
        else:
            product = self._add(
                "MatMulIntegerToFloat", inputs, f"{output}/product", domain=_RUNTIME
            )
            self._add("Add", [product, *addends], output)

    def _emit(
        self,
        kind: str,
        inputs: list[str],
        node: onnx.NodeProto,
        last: list[str] | None = None,
        **options: object,
    ) -> None:
        """Add an operator with a uint8 output, on the scale of the next layer's input if it can."""
        if path := self._path_to_quantise(_key(node)):
            form, name = self._activation_grid(path[-1]), self._dequantised_name(path[-1])
            self.done.update(map(_key, path))
        else:
            name = _key(node)
            form = self._grid(f"{name}/output", self.limits[name] / LEVELS, signed=True)
        # A zero point of 0 does the work of a `Relu`, and pooling keeps the scale.
        pools = [step for step in path if step.op_type == "MaxPool"]
        stages = [*(f"{_key(pool)}/unpooled" for pool in pools), form.values]
        self._add(kind, [*inputs, form.scale, form.zero, *(last or [])], stages[0], **options)
        for index, pool in enumerate(pools):
            self._add("MaxPool", [stages[index]], stages[index + 1], **_attributes(pool))
        self._dequantise(form, name)

    def _path_to_quantise(self, name: str) -> list[onnx.NodeProto]:
        """The nodes from a tensor to its `QuantizeLinear`, if each of them can run on uint8."""
        path = []
        while (node := self._sole_consumer(name)) and len(node.output) == 1:
            path.append(node)
            if node.op_type == "QuantizeLinear":
                return path
            if node.op_type not in ("Relu", "MaxPool"):
                break
            name = _key(node)
        return []

    def _activation_grid(self, quantise: onnx.NodeProto) -> _Bytes:
        source = self.producers.get(quantise.input[0])
        while source and source.op_type == "MaxPool":
            source = self.producers.get(source.input[0])
        signed = source is None or source.op_type != "Relu"
        return self._grid(_key(quantise), float(self._array(quantise.input[1])), signed=signed)

    def _grid(self, name: str, scale: float, *, signed: bool) -> _Bytes:
        step, zero = activation_grid(scale, signed=signed)
        return _Bytes(
            f"{name}/bytes",
            self._constant(f"{name}/step", step),
            self._constant(f"{name}/origin", zero),
        )

    def _dequantise(self, form: _Bytes, name: str) -> None:
        self.bytes[name] = form
        self.done.add(name)
        self._add("DequantizeLinear", form, name)

    def _dequantised_name(self, quantise: onnx.NodeProto) -> str:
        return _key(self.consumers[_key(quantise)][0])

    def _is_dequantised(self, name: str) -> bool:
        node = self.producers.get(name)
        return node is not None and node.op_type == "DequantizeLinear"

    def _weight(self, name: str, least: Array | float = 0) -> tuple[Array, Array]:
        """The levels and the channel scales of a weight behind its Q/DQ pair."""
        quantise = self.producers[self.producers[name].input[0]]
        weight, scales = map(self._array, quantise.input[:2])
        most = LEVELS if self.unsigned else CPU_LEVELS
        return weight_levels(weight, scales, _attributes(quantise)["axis"], most, least)

    def _weight_names(self, node: onnx.NodeProto, levels: Array, scales: Array) -> list[str]:
        if self.unsigned:
            levels = levels.view(np.uint8) ^ np.uint8(128)
        zero = np.array(128 * self.unsigned, levels.dtype)
        parts = {"levels": levels, "scales": scales, "zeros": zero}
        return [self._constant(f"{_key(node)}/{name}", part) for name, part in parts.items()]

    def _sole_consumer(self, name: str) -> onnx.NodeProto | None:
        readers = self.consumers[name]
        return readers[0] if len(readers) == 1 and name not in self.outputs else None

    def _array(self, name: str) -> Array:
        return numpy_helper.to_array(self.constants[name])

    def _constant(self, name: str, array: Array) -> str:
        self.constants[name] = numpy_helper.from_array(array, name)
        return name

    def _add(self, kind: str, inputs: Sequence[str], output: str, **options: Any) -> str:
        self.nodes.append(helper.make_node(kind, inputs, [output], f"{output}/{kind}", **options))
        return output
