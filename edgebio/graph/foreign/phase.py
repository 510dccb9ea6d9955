"""Refuse a model whose result turns on the sign of a rounding error.

Some bins of a real signal's spectrum are real. Where one is negative, its angle is +pi or -pi by
the sign of an imaginary part that is only rounding noise, and no two FFTs share that noise.
"""

import math
from collections.abc import Sequence
from functools import cache

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.bundle.manifest import Tensor
from edgebio.bundle.selftest import TOLERANCE, Inference, Tensors, relative_error
from edgebio.errors import InputError
from edgebio.graph.edit import serialise
from edgebio.graph.foreign.reference import CASES, run_original

_PROBES = 24
"""A real bin flips on about one input in four, so that even one such bin shows."""

_REAL = 1e-3
"""The sine of a real bin's angle lies below this on most inputs, and no other bin's does."""


def probe_count(inputs: Sequence[Tensor]) -> int:
    """How many inputs to try. Large ones have more real bins, and so need fewer."""
    values = sum(math.prod(tensor.shape) for tensor in inputs)
    return max(CASES, min(_PROBES, 10_000_000 // values))


def check_phases(
    converted: Inference, original: Inference, phases: Inference, feeds: Sequence[Tensors]
) -> None:
    """`phases` gives each angle that the original computes, by the name of its node."""
    if all(relative_error(converted(feed), original(feed)) <= TOLERANCE["fp32"] for feed in feeds):
        return
    votes: dict[str, Array] = {}
    for feed in feeds:
        for node, angle in phases(feed).items():
            votes[node] = votes.get(node, 0) + (np.abs(np.sin(angle)) < _REAL).astype(np.int8)
    if nodes := [node for node, count in votes.items() if (count > len(feeds) / 2).any()]:
        raise InputError(
            f"node {', '.join(nodes)} takes the angle of bins that are real, which flips between "
            "+pi and -pi with rounding, and the outputs depend on that flip. Use the angle only "
            "through sin, cos or polar, or add a small imaginary offset such as 1e-3j before it"
        )


def onnx_phases(model: onnx.ModelProto) -> Inference:
    """The `Atan` nodes of an ONNX model, of which exporters make an angle."""
    if not any(node.op_type == "Atan" for node in model.graph.node):
        return lambda _: {}
    parsed = ir.from_proto(model)
    nodes = [node for node in parsed.graph if node.op_type == "Atan"]
    names = {str(node.outputs[0].name): node.name or str(node.outputs[0].name) for node in nodes}
    parsed.graph.outputs[:] = [node.outputs[0] for node in nodes]
    opened = cache(lambda: run_original(serialise(parsed)))
    return lambda inputs: {names[name]: angle for name, angle in opened()(inputs).items()}
