"""Run an ONNX graph as a list of PyTorch calls and kernel launches."""

import inspect
from collections.abc import Callable, Mapping
from functools import partial
from typing import Any

import onnx
import torch
from onnx import numpy_helper

from edgebio.kernels.launch import ALIGNMENT, DOMAIN, Launch, node_launch
from edgebio.runtime.torch_ops import ATTRIBUTE_VALUES, HOST_INPUTS, OPERATORS

LoadKernel = Callable[[Launch], Callable[..., None]]
"""From a launch to the function that queues it, given its tensors' addresses."""


def unsupported(model: onnx.ModelProto) -> list[str]:
    """The operators in `model` that `Program` cannot run as they are used there."""
    constants = {"", *(tensor.name for tensor in model.graph.initializer)}

    def supported(node: onnx.NodeProto) -> bool:
        if node.domain == DOMAIN:
            return True
        if node.domain or node.op_type not in OPERATORS:
            return False
        given = attributes(node)
        if node.op_type == "Resize":
            given = {"coordinate_transformation_mode": "", "nearest_mode": "", **given}
        if node.op_type == "AveragePool" and (
            len(set(given.get("pads", ()))) > 1 or max(given.get("dilations", [1])) > 1
        ):
            return False
        on_host = [node.input[i] for i in HOST_INPUTS.get(node.op_type, ()) if i < len(node.input)]
        return (
            constants.issuperset(on_host)
            and (len(node.output) == 1 or node.op_type == "Split")
            and all(value in ATTRIBUTE_VALUES.get(name, (value,)) for name, value in given.items())
            and _accepts(OPERATORS[node.op_type], len(node.input), given)
        )

    return sorted({node.op_type for node in model.graph.node if not supported(node)})


class Program:
    """A static graph bound to the tensors that hold its inputs and receive its outputs."""

    def __init__(
        self, model: onnx.ModelProto, bound: Mapping[str, torch.Tensor], load_kernel: LoadKernel
    ) -> None:
        graph = model.graph
        arrays = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        self._outputs = {output.name: bound[output.name] for output in graph.output}
        device = next(iter(bound.values())).device
        constants = {name: torch.tensor(array, device=device) for name, array in arrays.items()}
        inputs = {name: tensor for name, tensor in bound.items() if name not in self._outputs}
        self._known: dict[Any, Any] = {"": None, **constants, **inputs}
        self._steps: list[tuple[Callable[..., Any], list[Any], list[str]]] = []
        fixed: set[Any] = {"", *constants}
        for node in graph.node:
            names: list[Any] = list(node.input)
            for index in HOST_INPUTS.get(node.op_type, ()):
                if index < len(names) and (name := names[index]):
                    names[index] = name, "host"
                    self._known[names[index]] = arrays[name].tolist()
                    fixed.add(names[index])
            function: Callable[..., Any]
            if node.domain == DOMAIN:
                launch = node_launch(node)
                buffer = launch.outputs[0]
                output = self._outputs.get(node.output[0])
                if output is None:
                    dtype = getattr(torch, buffer.dtype)
                    output = torch.empty(buffer.shape, dtype=dtype, device=device)
                function = partial(_launch, load_kernel(launch), output)
            else:
                function = partial(OPERATORS[node.op_type], **attributes(node))
            step = function, names, list(node.output)
            # Such as a weight's Q/DQ pair, which would otherwise run for every frame.
            if node.domain != DOMAIN and fixed.issuperset(names):
                _apply(*step, self._known)
                fixed.update(node.output)
            else:
                self._steps.append(step)

    def __call__(self) -> None:
        values = dict(self._known)
        for step in self._steps:
            _apply(*step, values)
        for name, output in self._outputs.items():
            if values[name] is not output:
                output.copy_(values[name])


def _apply(
    function: Callable[..., Any], inputs: list[Any], outputs: list[str], values: dict[Any, Any]
) -> None:
    result = function(*(values[name] for name in inputs))
    values.update(zip(outputs, result if isinstance(result, tuple) else (result,), strict=True))


def _launch(
    kernel: Callable[..., None], output: torch.Tensor, *inputs: torch.Tensor
) -> torch.Tensor:
    dense = [
        tensor
        if tensor.is_contiguous() and tensor.data_ptr() % ALIGNMENT == 0
        else tensor.clone(memory_format=torch.contiguous_format)
        for tensor in inputs
    ]
    kernel(*(tensor.data_ptr() for tensor in (*dense, output)))
    return output


def attributes(node: onnx.NodeProto) -> dict[str, Any]:
    """A node's attributes, as its operator takes them."""
    values = {a.name: onnx.helper.get_attribute_value(a) for a in node.attribute}
    return {name: v.decode() if isinstance(v, bytes) else v for name, v in values.items()}


def _accepts(function: Callable[..., Any], inputs: int, given: Mapping[str, Any]) -> bool:
    if inspect.isbuiltin(function):
        return not given
    try:
        inspect.signature(function).bind(*range(inputs), **given)
    except TypeError:
        return False
    return True
