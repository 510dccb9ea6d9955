"""Build, edit and query ONNX graphs, on onnx-ir."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from edgebio.arrays import Array
from edgebio.errors import InputError

OPSET = 20
IR_VERSION = 9


class Builder:
    """Collects new nodes, whose names start with `scope`.

    An operand is a value, the name of a graph input, an array or a number. Arrays and numbers
    become float32 or int64 constants.
    """

    def __init__(self, scope: str = "") -> None:
        self.scope = scope
        self.nodes: list[ir.Node] = []
        self._inputs: dict[str, ir.Value] = {}
        self._constants: dict[tuple[Any, ...], ir.Value] = {}

    def op(self, kind: str, *operands: Any, name: str = "", **attributes: Any) -> ir.Value:
        """Add a node with one output, called `name` if given, and return that output."""
        inputs = [self.value(x) if x is not None else None for x in operands]
        fresh = f"{self.scope}{kind}_{len(self.nodes)}"
        output = ir.Value(name=name or fresh)
        label = name if name and name.startswith(self.scope) else fresh
        self.nodes.append(ir.node(kind, inputs, attributes, name=label, outputs=[output]))
        return output

    def split(self, tensor: ir.Value, parts: int, axis: int) -> Sequence[ir.Value]:
        """Cut a tensor into equal parts."""
        names = [f"{self.scope}Split_{len(self.nodes)}.{part}" for part in range(parts)]
        outputs, options = [ir.val(name) for name in names], {"axis": axis, "num_outputs": parts}
        self.nodes.append(ir.node("Split", [tensor], options, name=names[0], outputs=outputs))
        return outputs

    def reshape(self, tensor: ir.Value | None, *shape: int, name: str = "") -> ir.Value:
        return self.op("Reshape", tensor, shape, name=name)

    def linear(self, rows: ir.Value, weight: Array, bias: Array, name: str) -> ir.Value:
        """`rows @ weight.T + bias`, in the one form that ONNX Runtime has integer kernels for."""
        return self.op("Add", self.op("Gemm", rows, weight.T, name=f"{self.scope}{name}"), bias)

    def value(self, operand: Any) -> ir.Value:
        """The value that an operand stands for."""
        if isinstance(operand, ir.Value):
            return operand
        if isinstance(operand, str):
            return self._inputs.setdefault(operand, ir.val(operand))
        array = np.asarray(operand)
        dtype = np.float32 if array.dtype.kind == "f" and array.size else np.int64
        return self._constant(array.astype(dtype, order="C"))

    def model(
        self, inputs: Mapping[str, Sequence[int]], outputs: Mapping[str, Sequence[int]]
    ) -> onnx.ModelProto:
        """The nodes as a model, with float32 inputs and outputs of these names and shapes."""
        values = self._inputs | {key(node): node.outputs[0] for node in self.nodes}
        for name, shape in {**inputs, **outputs}.items():
            values[name].dtype, values[name].shape = ir.DataType.FLOAT, ir.Shape(shape)
        ends = ([values[name] for name in side] for side in (inputs, outputs))
        graph = ir.Graph(*ends, nodes=self.nodes, opset_imports={"": OPSET}, name="edgebio")
        return serialise(ir.Model(graph, ir_version=IR_VERSION))

    def _constant(self, array: Array) -> ir.Value:
        new = initializer(f"{self.scope}constant_{len(self._constants)}", array)
        return self._constants.setdefault((array.dtype, array.shape, array.tobytes()), new)


class Splice(Builder):
    """The nodes that replace `node`."""

    def __init__(self, node: ir.Node, label: str) -> None:
        super().__init__(f"{node.name or node.outputs[0].name}/{label}/")
        self.node = node

    def copy(self, node: ir.Node, *operands: Any) -> ir.Value:
        """Add a copy of a node, with other operands."""
        attributes = {name: attribute.value for name, attribute in node.attributes.items()}
        return self.op(node.op_type, *operands, **attributes)

    def shape(self, value: ir.Value | None) -> tuple[int, ...]:
        """The static shape of a value of the original graph."""
        if (shape := static_shape(value)) is None:
            raise InputError(
                f"node {self.node.name} ({self.node.op_type}) works on a tensor whose shape "
                "depends on the data. Give it a fixed size in the model"
            )
        return shape

    def setting(self, index: int, name: str, default: int) -> int:
        """The node's optional whole-number input, which an engine needs to be a constant."""
        if (value := operand(self.node, index)) is None:
            return default
        if (array := constant(value)) is None:
            raise InputError(
                f"node {self.node.name} ({self.node.op_type}) takes its {name} from "
                f"{value.name}, which changes at run time. Make it a constant in the model"
            )
        return int(array.item())

    def _constant(self, array: Array) -> ir.Value:
        # A node, unlike an initializer, can go into the body of a loop or a branch.
        return self.op("Constant", value=ir.tensor(array))


Rule = Callable[[Splice], Sequence[ir.Value] | None]
"""Gives the values that replace a node's outputs, or None to keep the node."""


def rewrite(model: onnx.ModelProto, label: str, rule: Rule) -> onnx.ModelProto:
    """Apply `rule` to each node in order, in loops and branches too, and drop what goes unused.

    Replaced tensors keep their names. New nodes are named `<old node>/<label>/...`.
    """
    typed = with_shapes(model)
    changed = False
    for node in list(typed.graph.all_nodes()):
        splice = Splice(node, label)
        if node.domain or (results := rule(splice)) is None:
            continue
        for old, new in zip(node.outputs, results, strict=True):
            if new.producer() not in splice.nodes:
                new = splice.op("Identity", new)
            new.name, new.shape, new.type = old.name, old.shape, old.type
            old.replace_all_uses_with(new, replace_graph_outputs=True)
        assert node.graph is not None
        node.graph.insert_before(node, splice.nodes)
        node.graph.remove(node, safe=True)
        changed = True
    if not changed:
        return model
    common.RemoveUnusedNodesPass()(typed)
    common.LiftConstantsToInitializersPass(size_limit=0)(typed)
    common.NameFixPass()(typed)
    return ir.to_proto(typed)


def new_node(kind: str, inputs: Sequence[ir.Value | None], name: str, **attributes: Any) -> ir.Node:
    """A node in no graph yet, with one output called `name`."""
    return ir.node(kind, inputs, attributes, name=f"{name}/{kind}", outputs=[ir.val(name)])


def initializer(name: str, array: Array) -> ir.Value:
    """A constant, which `serialise` adds to the graph that reads it."""
    return ir.Value(name=name, const_value=ir.tensor(array))


def serialise(model: ir.Model) -> onnx.ModelProto:
    """An edited model, without what is unused and without the types that ONNX can infer again."""
    common.RemoveUnusedNodesPass()(model)
    graph = model.graph
    for node in graph:
        graph.opset_imports.setdefault(node.domain, 1)
        for value in operands(node):
            if value.const_value is not None and value.graph is None:
                graph.register_initializer(value)
    inferable = [value for node in graph if not node.domain for value in node.outputs]
    for value in (*inferable, *graph.initializers.values()):
        if not value.is_graph_output() and not value.is_graph_input():
            value.type = value.shape = None
    return ir.to_proto(model)


def with_shapes(model: onnx.ModelProto) -> ir.Model:
    """The model with every shape that can be inferred. Its weights are not copied."""
    infer = common.ShapeInferencePass(check_type=False, strict_mode=False, data_prop=False)
    return infer(ir.from_proto(model)).model


def key(node: ir.Node) -> str:
    """The name of a node's first output, which is unique where node names need not be."""
    return next(value.name for value in node.outputs if value.name)


def operands(node: ir.Node) -> list[ir.Value]:
    """A node's inputs, less the optional ones that are left out."""
    return [value for value in node.inputs if value is not None]


def operand(node: ir.Node, index: int) -> ir.Value | None:
    """An optional input."""
    return node.inputs[index] if index < len(node.inputs) else None


def producer(value: ir.Value | None, *kinds: str) -> ir.Node | None:
    """The node that makes `value`, if it is of one of these kinds."""
    node = value.producer() if value is not None else None
    return node if node is not None and node.op_type in kinds else None


def source(value: ir.Value | None, *kinds: str) -> ir.Value | None:
    """What `value` is a copy of, through Identity and these kinds of node."""
    while node := producer(value, "Identity", *kinds):
        value = node.inputs[0]
    return value


def constant(value: ir.Value | None) -> Array | None:
    """The content of an initializer or a Constant."""
    tensor = ir.convenience.get_const_tensor(value) if value is not None else None
    return None if tensor is None else tensor.numpy()


def is_scaled_gemm(node: ir.Node) -> bool:
    """Whether a node is a Gemm whose alpha or beta is not 1."""
    factors = (node.attributes.get_float(name, 1) for name in ("alpha", "beta"))
    return node.op_type == "Gemm" and any(factor != 1 for factor in factors)


def static_shape(value: ir.Value | None) -> tuple[int, ...] | None:
    """The shape, where all of it is known."""
    if value is None or value.shape is None or not value.shape.is_static():
        return None
    return value.shape.numpy()


def sizes(value: ir.Value) -> tuple[int, ...]:
    """The shape, with 0 for a size that is not known."""
    return tuple(size if isinstance(size, int) else 0 for size in value.shape or ())
