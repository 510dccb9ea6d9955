"""From a PyTorch module to an ONNX graph."""

import io
import logging
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, redirect_stderr, redirect_stdout

import onnx
import torch
from onnx_ir.passes.common import NameFixPass

from edgebio.graph.edit import OPSET
from edgebio.graph.lowering.real_arithmetic import real_decompositions


def trace(
    module: torch.nn.Module, inputs: Mapping[str, torch.Tensor], outputs: Sequence[str]
) -> onnx.ModelProto:
    """The module at the shapes of these inputs, in order. `prepare` makes it fit to build."""
    with _quietly():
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


@contextmanager
def _quietly() -> Iterator[None]:
    """PyTorch warns of its own internals, and prints whole graphs beside an error."""
    before = logging.root.manager.disable
    logging.disable(logging.CRITICAL)
    try:
        with (
            warnings.catch_warnings(),
            redirect_stdout(io.StringIO()),
            redirect_stderr(io.StringIO()),
        ):
            warnings.simplefilter("ignore")
            yield
    finally:
        logging.disable(before)
