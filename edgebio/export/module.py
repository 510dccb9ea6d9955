"""A PyTorch module's graph, and the outputs that the graph must give."""

from collections.abc import Sequence

import onnx
import torch
from torch import nn

from edgebio.bundle.selftest import Case, Tensors
from edgebio.graph.lowering.prepare import prepare
from edgebio.graph.trace import trace


def reference_cases(network: nn.Module, feeds: Sequence[Tensors], outputs: list[str]) -> list[Case]:
    cases: list[Case] = []
    for feed in feeds:
        with torch.no_grad():
            result = network(*map(torch.from_numpy, feed.values()))
        values = result if isinstance(result, tuple) else (result,)
        cases.append((feed, {name: v.numpy() for name, v in zip(outputs, values, strict=True)}))
    return cases


def traced(network: nn.Module, case: Case) -> onnx.ModelProto:
    inputs = {name: torch.from_numpy(value) for name, value in case[0].items()}
    return prepare(trace(network, inputs, list(case[1])))
