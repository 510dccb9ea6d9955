"""From a PyTorch module to an ONNX graph."""

import logging
import warnings
from collections.abc import Mapping, Sequence

import onnx
import torch
from onnx_ir.passes.common import NameFixPass

from edgebio.graph.edit import OPSET
from edgebio.graph.lowering.real_arithmetic import real_decompositions


def trace(
    module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    """The module at the shapes of these inputs, in order. `prepare` makes it fit to build."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings():
        # They concern PyTorch's own internals, and the reference outputs check the result.
        warnings.simplefilter("ignore")
        program = torch.export.export(module, tuple(inputs.values()))
        if table := real_decompositions(program):
            program = program.run_decompositions(table)
        converted = torch.onnx.export(program, opset_version=OPSET, optimize=False, verbose=False)
    assert converted is not None
    # Given the names itself, the exporter lets them clash with those of inner tensors.
    graph = converted.model.graph
    for value, name in zip((*graph.inputs, *graph.outputs), (*inputs, *outputs), strict=True):
        value.name = name
    NameFixPass()(converted.model)
    return converted.model_proto
