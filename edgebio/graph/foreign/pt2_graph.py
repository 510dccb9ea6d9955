"""Run the graph of a `.pt2` from its JSON. No text from the file is ever evaluated or imported."""

import math
import operator
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any

import torch

from edgebio.errors import InputError
from edgebio.graph.foreign.pt2_archive import DTYPES, Json

Function = Callable[..., Any]
Call = Callable[[Json, Function, list[Any], Json], Any]
"""Calls a node's function with its positional and its named arguments."""

_ARITHMETIC = "add sub mul floordiv truediv mod pow neg pos eq ne lt le gt ge and_ or_"
_SYMBOLIC = "sym_int sym_float sym_min sym_max sym_not sym_ite sym_sqrt"
_FUNCTIONS: dict[str, Callable[..., Any]] = {
    **{f"_operator.{name}": getattr(operator, name) for name in _ARITHMETIC.split()},
    **{f"torch.{name}": getattr(torch, name) for name in _SYMBOLIC.split()},
    **{f"math.{name}": getattr(math, name) for name in ("trunc", "floor", "ceil")},
    # It would compare the author's device and precision with ours.
    "torch.ops.aten._assert_tensor_metadata.default": lambda *_, **__: None,
    "torch.ops.higher_order.wrap_with_set_grad_enabled": lambda _, body, *args: body(args),
    "torch.ops.higher_order.wrap_with_autocast": lambda *args: args[4](args[5:]),
    "torch.ops.higher_order.cond": lambda test, yes, no, args: [
        torch.where(torch.as_tensor(test).reshape(()), *pair)
        for pair in zip(yes(args), no(args), strict=True)
    ],
}
_SIDE_EFFECTS = {"from_file", "save", "_print"}
_MEMORY_FORMATS = (
    None,
    torch.contiguous_format,
    torch.channels_last,
    torch.channels_last_3d,
    torch.preserve_format,
)


def _plainly(_: Json, function: Function, args: list[Any], kwargs: Json) -> Any:
    return function(*args, **kwargs)


def run_graph(graph: Json, inputs: Sequence[Any], call: Call = _plainly) -> list[Any]:
    """The graph's outputs, computed on the CPU with half precision widened to float32."""
    values: dict[str, Any] = {}
    _bind(graph["inputs"], inputs, values)
    for node in graph["nodes"]:
        named = [(item, _read(item["arg"], values, call)) for item in node["inputs"]]
        _refuse_training(node, {item["name"]: value for item, value in named})
        result = call(
            node,
            function_of(node),
            [value for item, value in named if item.get("kind") != 2],
            {item["name"]: value for item, value in named if item.get("kind") == 2},
        )
        listed = isinstance(result, list | tuple) and "as_tensors" not in node["outputs"][0]
        _bind(node["outputs"], result if listed else [result], values)
    return [_read(output, values, call) for output in graph["outputs"]]


def ending_at(graph: Json, name: str) -> Json:
    """The graph with one inner tensor as its output. Later nodes go, since they may write to it."""
    end = next(
        i for i, node in enumerate(graph["nodes"], 1) if name in tensor_names(node["outputs"])
    )
    return graph | {"nodes": graph["nodes"][:end], "outputs": [{"as_tensor": {"name": name}}]}


def tensor_names(arguments: Json | list[Json]) -> Iterator[str]:
    """The tensors that a node's arguments or outputs name."""
    for argument in arguments if isinstance(arguments, list) else [arguments]:
        single = [argument["as_tensor"]] if "as_tensor" in argument else []
        yield from (tensor["name"] for tensor in argument.get("as_tensors", single))


def widened(dtype: torch.dtype) -> torch.dtype:
    """The type that stands in for `dtype`."""
    inexact = dtype.is_floating_point or dtype.is_complex
    return torch.promote_types(dtype, torch.float32) if inexact else dtype


def function_of(node: Json) -> Function:
    """The operator that a node calls, if it is one that may be called."""
    if node["target"] in _FUNCTIONS:
        return _FUNCTIONS[node["target"]]
    match node["target"].split("."):
        case ["torch", "ops", "aten" | "prims" as library, name, overload] if (
            name not in _SIDE_EFFECTS
        ):
            found = getattr(getattr(getattr(torch.ops, library), name, None), overload, None)
            if isinstance(found, torch._ops.OpOverload):
                return found
    raise InputError(
        f"node {node.get('name')} calls {node['target']}, which is not one of PyTorch's own tensor "
        "operators, and no other code is run. Write that step with them"
    )


def _refuse_training(node: Json, arguments: dict[str, Any]) -> None:
    dropping = (arguments.get("train") and arguments.get("p")) or arguments.get("dropout_p")
    if dropping or (arguments.get("training") and arguments.get("running_mean") is not None):
        raise InputError(
            f"node {node.get('name')} ({node['target']}) is in training mode. "
            "Call model.eval() and export the model again"
        )


def _read(argument: Json, values: dict[str, Any], call: Call) -> Any:
    ((kind, item),) = argument.items()
    match kind:
        case "as_none":
            return None
        case (
            "as_int"
            | "as_ints"
            | "as_int_lists"
            | "as_bool"
            | "as_bools"
            | "as_string"
            | "as_strings"
        ):
            return item
        case "as_float":
            return float(item)
        case "as_complex":
            return complex(float(item["real"]), float(item["imag"]))
        case "as_tensor":
            return values[item["name"]]
        case "as_name":
            return values[item]
        case "as_sym_int" | "as_sym_float" | "as_sym_bool" | "as_optional_tensor":
            return _read(item, values, call)
        case (
            "as_floats"
            | "as_tensors"
            | "as_sym_ints"
            | "as_sym_floats"
            | "as_sym_bools"
            | "as_optional_tensors"
        ):
            return [_read({kind[:-1]: element}, values, call) for element in item]
        case "as_scalar_type":
            return widened(DTYPES[item])
        case "as_device":
            return torch.device("cpu")
        case "as_layout":
            return torch.strided
        case "as_memory_format":
            return _MEMORY_FORMATS[item]
        case "as_graph":
            return partial(run_graph, item["graph"], call=call)
    raise ValueError(f"an argument of kind {kind} is not plain data")


def _bind(targets: list[Json], results: Sequence[Any], values: dict[str, Any]) -> None:
    for target, result in zip(targets, results, strict=False):
        ((kind, item),) = target.items()
        if kind == "as_tensors":
            _bind([{"as_tensor": element} for element in item], result, values)
        elif isinstance(item, dict):
            values[item.get("name") or item.get("as_name", "")] = result
