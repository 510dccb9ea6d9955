"""A `.pt2` at fixed shapes: run in PyTorch for reference, and converted to ONNX."""

import re
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import onnx
import torch
from torch.utils._pytree import tree_map_only

from edgebio.bundle.manifest import Tensor
from edgebio.bundle.selftest import Tensors
from edgebio.errors import InputError
from edgebio.graph.foreign.pt2_archive import DTYPES, Json, read_archive
from edgebio.graph.foreign.pt2_graph import Function, ending_at, run_graph, tensor_names, widened
from edgebio.graph.foreign.pt2_trace import Tracing
from edgebio.graph.foreign.refusal import refusing
from edgebio.graph.lowering.shapes import ShapeRule, Shapes, resolve_shapes
from edgebio.graph.trace import trace

_SYMBOL = re.compile(r"Symbol\('(\w+)'[^()]*\)")
_BRANCHED = frozenset(
    "acos acosh asin atanh log log10 log1p log2 pow rsqrt sqrt".split()  # noqa: SIM905
)
"""Functions of a complex number that jump where it crosses the real axis, as its angle does."""


class Program(torch.nn.Module):
    """Complex inputs and outputs get a last axis of two, as they do in `torch.onnx.export`."""

    def __init__(self, path: Path, shapes: Shapes | ShapeRule, output: str = "") -> None:
        super().__init__()
        with refusing(
            f"{path} is damaged or not a .pt2 file", "Save it again with torch.export.save"
        ):
            stored, weights = read_archive(path)
            self._graph = stored["graph_module"]["graph"]
            signature = stored["graph_module"]["signature"]
            self._slots = [self._slot(spec, weights) for spec in signature["input_specs"]]
            self._outputs = _output_names(signature, self._graph)
            self.inputs = _inputs(stored, shapes)
            if output and output not in self._outputs:
                self._graph, self._outputs = ending_at(self._graph, output), {output: 0}
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._outputs_of(run_graph(self._graph, self._inputs_of(tensors)))

    def run(self, inputs: Tensors) -> Tensors:
        """The program's own outputs."""
        with torch.no_grad():
            outputs = self(*(torch.from_numpy(inputs[tensor.name]) for tensor in self.inputs))
        return {name: y.numpy() for name, y in zip(self._outputs, outputs, strict=True)}

    def to_onnx(self) -> onnx.ModelProto:
        """The program as PyTorch's exporter writes it, with the names that it had."""
        examples = {
            t.name: torch.zeros(t.shape, dtype=getattr(torch, t.dtype)) for t in self.inputs
        }
        return trace(_Traceable(self), examples, list(self._outputs))

    def phases(self, inputs: Tensors) -> Tensors:
        """Each angle that the program computes, by the name of its node."""
        found = {}

        def watch(node: Json, function: Function, args: list[Any], kwargs: Json) -> Any:
            result = function(*args, **kwargs)
            name, kind = next(tensor_names(node["outputs"]), ""), node["target"].split(".")[-2]
            if kind in ("angle", "atan2", "arctan2"):
                found[name] = result.numpy().copy()
            elif kind in _BRANCHED and torch.as_tensor(args[0]).is_complex():
                found[name] = torch.as_tensor(args[0]).angle().numpy()
            return result

        tensors = [torch.from_numpy(inputs[tensor.name]) for tensor in self.inputs]
        run_graph(self._graph, self._inputs_of(tensors), watch)
        return found

    def traced(self, tensors: Sequence[torch.Tensor]) -> tuple[torch.Tensor, ...]:
        """`forward`, in the operators that the ONNX exporter can take."""
        tracing = Tracing(self._graph)
        inputs = list(map(tracing.given, self._graph["inputs"], self._inputs_of(tensors)))
        results = run_graph(self._graph, inputs, tracing)
        return self._outputs_of(tree_map_only(torch.Tensor, tracing.lifted, results))

    def _inputs_of(self, tensors: Sequence[torch.Tensor]) -> list[Any]:
        given, inputs = iter(tensors), []
        for source, item, is_complex in self._slots:
            if source == "input":
                item = next(given).clone()
            inputs.append(torch.complex(item[..., 0], item[..., 1]) if is_complex else item)
        return inputs

    def _outputs_of(self, results: Sequence[Any]) -> tuple[torch.Tensor, ...]:
        outputs = (results[index] for index in self._outputs.values())
        return tuple(torch.stack([y.real, y.imag], -1) if y.is_complex() else y for y in outputs)

    def _slot(self, spec: Json, weights: dict[str, torch.Tensor]) -> tuple[str, Any, bool]:
        """Where one of the graph's inputs comes from, and whether it arrives as real pairs."""
        ((kind, item),) = spec.items()
        if kind == "constant_input":
            return "constant", None, False
        if kind == "user_input":
            meta = self._graph["tensor_values"][item["arg"]["as_tensor"]["name"]]
            return "input", None, DTYPES[meta["dtype"]].is_complex
        weight = weights[item[f"{kind}_name"]]
        return "weight", weight.to(widened(weight.dtype)), False


class _Traceable(torch.nn.Module):
    """Holds no weights by name, since PyTorch writes such names into source code that it runs."""

    def __init__(self, program: Program) -> None:
        super().__init__()
        self._traced = program.traced
        self.eval()

    def forward(self, *tensors: torch.Tensor) -> tuple[torch.Tensor, ...]:
        return self._traced(tensors)


def _inputs(stored: Json, shapes: Shapes | ShapeRule) -> tuple[Tensor, ...]:
    module = stored["graph_module"]
    specs = [
        spec["user_input"] for spec in module["signature"]["input_specs"] if "user_input" in spec
    ]
    names = [spec["arg"]["as_tensor"]["name"] for spec in specs]
    metas = {name: module["graph"]["tensor_values"][name] for name in names}
    dtypes = {name: widened(DTYPES[meta["dtype"]]) for name, meta in metas.items()}
    declared = {
        name: [*map(_dimension, meta["sizes"]), *[2] * dtypes[name].is_complex]
        for name, meta in metas.items()
    }
    resolved = resolve_shapes(declared, shapes)
    for name, shape in resolved.items():
        for dim, size in zip(declared[name], shape, strict=True):
            bounds = stored["range_constraints"].get(dim, {})
            low, high = bounds.get("min_val") or 1, bounds.get("max_val") or size
            # PyTorch records 2 as the least of any dynamic size, and runs 1 all the same.
            if size > high or (size < low and low > 2):
                raise InputError(
                    f"{name} was exported for {dim} from {low} to {bounds['max_val'] or 'any'}, "
                    f"and --shape gives {size}. Choose a size in that range"
                )
    return tuple(
        Tensor(name, str(dtypes[name].to_real()).removeprefix("torch."), shape)
        for name, shape in resolved.items()
    )


def _dimension(size: Json) -> int | str:
    if "as_int" in size:
        return int(size["as_int"])
    symbol = _SYMBOL.fullmatch(size["as_expr"]["expr_str"])
    return symbol[1] if symbol else "?"


def _output_names(signature: Json, graph: Json) -> dict[str, int]:
    """Each tensor output's position, by its name."""
    names = {}
    for index, (spec, output) in enumerate(
        zip(signature["output_specs"], graph["outputs"], strict=True)
    ):
        if "user_output" not in spec and "user_input_mutation" not in spec:
            raise InputError(
                "the model changes its own state as it runs, and an engine cannot. "
                "Call model.eval() and export it again, or pass the state as an input"
            )
        if "user_output" in spec and "as_tensor" in output:
            names[output["as_tensor"]["name"]] = index
    return names
