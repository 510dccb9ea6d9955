"""FP16 with a fallback: nodes return to FP32 until the graph passes with a GPU's rounding."""

from collections.abc import Callable, Sequence
from typing import TypeVar

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import evenly
from edgebio.bundle.folder import Bundle, Draft
from edgebio.bundle.manifest import Precision
from edgebio.bundle.selftest import (
    TOLERANCE,
    Case,
    Tensors,
    check_cases,
    load_cases,
    relative_error,
    self_test,
)
from edgebio.errors import CheckError
from edgebio.graph.edit import key
from edgebio.graph.precision.block_list import fp32_block_list
from edgebio.graph.precision.error_metric import ErrorMetric
from edgebio.graph.precision.fp16 import to_fp16
from edgebio.graph.session import open_rounded, open_session
from edgebio.progress import log, track

T = TypeVar("T")
R = TypeVar("R")

_ALLOWED = TOLERANCE["fp16"] / 2
"""Half of the tolerance is left for a GPU's own order of summing."""

_RANKING_CASES = 8
_GROUPS = 32
"""Nodes are ranked in at most this many groups, since each costs a pass over the samples."""


def add_fp16(draft: Draft, network: str, samples: Sequence[Tensors] = ()) -> None:
    """Add or replace the portable FP16 graph, judged on the reference cases and any `samples`."""
    model = load_graph(draft, network, "fp32")
    real: list[Case] = []
    if samples:
        exact = open_session(model.SerializeToString())
        real = [(inputs, exact(inputs)) for inputs in samples]

    def passes(half: onnx.ModelProto) -> bool:
        if not real:
            return True
        run, metric = open_rounded(half), ErrorMetric([outputs for _, outputs in real])
        return all(metric.error(run(inputs), outputs) <= _ALLOWED for inputs, outputs in real)

    half = fp16_with_fallback(draft, network, model, [*load_cases(draft, network), *real], passes)
    if half is None:
        raise CheckError(f"the {network} gives other outputs each time that it runs")
    draft.put_graph(network, "fp16", "portable", half.SerializeToString(), TOLERANCE["fp16"])


def check_fp16(half: onnx.ModelProto, network: str, cases: Sequence[Case]) -> None:
    """Hold an FP16 graph to other reference cases than those that it was made for."""
    check_cases(network, cases, open_rounded(half), _ALLOWED, margin=True)


def load_graph(bundle: Bundle, network: str, precision: Precision) -> onnx.ModelProto:
    """One of a bundle's portable graphs."""
    return onnx.load_from_string(bundle.path(bundle.graph(network, precision).file).read_bytes())


def fp16_with_fallback(
    bundle: Bundle,
    network: str,
    model: onnx.ModelProto,
    cases: Sequence[Case],
    passes: Callable[[onnx.ModelProto], bool],
) -> onnx.ModelProto | None:
    """The FP16 form that `passes` and the self-test accept, with the least in FP32.

    The block list comes from the activations of `cases`. If that graph fails, the most sensitive
    nodes return to FP32 too. None if it fails even with every node in FP32.
    """
    blocked = fp32_block_list(model, [inputs for inputs, _ in cases])

    def attempt(groups: Sequence[Sequence[str]]) -> onnx.ModelProto | None:
        half = to_fp16(model, blocked.union(*groups))
        try:
            self_test(bundle, network, open_rounded(half), _ALLOWED, margin=True)
        except CheckError:
            return None
        return half if passes(half) else None

    if plain := attempt([]):
        return plain
    names = [key(node) for node in ir.from_proto(model).graph]
    rest = [name for name in names if name not in blocked]
    groups = [part.tolist() for part in np.array_split(rest, _GROUPS) if len(part)]
    few, harm = ranking_cases(cases), []
    for group in track(groups, f"Finding where FP16 harms the {network}"):
        run = open_rounded(to_fp16(model, set(names) - set(group)))
        harm.append(max(relative_error(run(inputs), outputs) for inputs, outputs in few))
    repaired = shortest_prefix(
        [groups[index] for index in np.argsort(harm)[::-1]], len(groups), attempt
    )
    if repaired:
        log.info("The %s needs more of its FP16 graph in FP32 than usual", network)
    return repaired


def ranking_cases(cases: Sequence[Case]) -> list[Case]:
    """A few cases, since ranking runs them all once for each candidate."""
    return [cases[index] for index in evenly(len(cases), _RANKING_CASES)]


def shortest_prefix(
    ranked: Sequence[T], most: int, attempt: Callable[[Sequence[T]], R | None]
) -> R | None:
    """The result of `attempt(ranked[:n])` for the least n, from 1 to `most`, that succeeds.

    The length doubles and is then bisected, since a few layers usually do most of the harm.
    """
    failed, count, best = 0, 0, None
    while not best:
        if count >= most:
            return None
        failed, count = count, min(max(1, 2 * count), most)
        best = attempt(ranked[:count])
    while count - failed > 1:
        middle = (failed + count) // 2
        if shorter := attempt(ranked[:middle]):
            best, count = shorter, middle
        else:
            failed = middle
    return best
