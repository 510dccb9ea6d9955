"""Put plugin graphs and their cubins in a bundle, once the kernels have matched the reference."""

from collections.abc import Collection, Sequence

import onnx

from edgebio.arrays import evenly
from edgebio.bundle.folder import Draft
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.bundle.selftest import Tensors, load_cases, self_test
from edgebio.errors import CheckError
from edgebio.graph.attention.blocks import Block
from edgebio.graph.plugin.nodes import obstacles, with_kernels
from edgebio.graph.plugin.session import run_plugin_graph
from edgebio.graph.plugin.stored import stored_attention
from edgebio.graph.plugin.weights_only import with_8_bit_weights
from edgebio.graph.precision.error_metric import ErrorMetric
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.session import open_session
from edgebio.kernels.launch import DOMAIN, Launch, node_launch
from edgebio.kernels.store import put_kernels
from edgebio.progress import log

_INTERPRETED_SAMPLES = 8
"""The interpreter takes seconds over each."""


def add_plugin_graphs(
    draft: Draft, fused: onnx.ModelProto | None = None, samples: Sequence[Tensors] = ()
) -> None:
    """Add the FP32 and FP16 plugin graphs to a draft whose portable ones hold POC attention.

    `fused` is an FP16 graph of whole blocks, for a model that has one. Kernels for attention alone
    must hold on `samples` too.
    """
    if not (blocks := stored_attention(draft).blocks):
        return
    log.info("Checking the GPU kernels on the CPU")
    samples = [samples[index] for index in evenly(len(samples), _INTERPRETED_SAMPLES)]
    launches = _add_poc_graph(draft, "fp32", blocks, samples)
    half = _add_fused_graph(draft, "fp16", fused) or _add_poc_graph(draft, "fp16", blocks, samples)
    put_kernels(draft, launches + half)


def unfuse_fp16(draft: Draft) -> None:
    """Remake the FP16 plugin graph from the portable one, with only the POC nodes."""
    # An old bundle with no FP32 plugin graph does not say where its blocks are, and keeps its own.
    if blocks := stored_attention(draft).blocks:
        draft.drop_graph(MODEL, "fp16", "plugin")
        put_kernels(draft, _add_poc_graph(draft, "fp16", blocks))


def derive_int8_graph(draft: Draft, layers: Collection[str]) -> None:
    """Remake the INT8 plugin graph, for these layers in INT8. It is fused if the FP16 one is."""
    draft.drop_graph(MODEL, "int8", "plugin")
    half = draft.find_graph(MODEL, "fp16", "plugin")
    fused = with_8_bit_weights(onnx.load(draft.path(half.file)), layers) if half else None
    launches = _add_fused_graph(draft, "int8", fused)
    put_kernels(draft, launches or _add_poc_graph(draft, "int8", stored_attention(draft).blocks))


def _add_poc_graph(
    draft: Draft, precision: Precision, blocks: Sequence[Block], samples: Sequence[Tensors] = ()
) -> list[Launch]:
    """With all the blocks that fit a kernel, or else with as many of them as pass the check."""
    portable, tolerance = (
        load_graph(draft, MODEL, precision),
        draft.graph(MODEL, precision).tolerance,
    )
    fitting = [b for b, cause in zip(blocks, obstacles(portable, blocks), strict=True) if not cause]

    def attempt(chosen: Sequence[Block]) -> onnx.ModelProto | None:
        if not (graph := with_kernels(portable, chosen)):
            return None
        try:
            _check(draft, graph, tolerance, samples)
        except CheckError as error:
            names = ", ".join(block.name for block in chosen)
            log.warning("Fusing %s in %s fails its check (%s)", names, precision, error)
            return None
        return graph

    graph = attempt(fitting)
    if not graph and len(fitting) > 1:
        kept: list[Block] = []
        for block in fitting:
            if larger := attempt([*kept, block]):
                graph, kept = larger, [*kept, block]
    return _put(draft, precision, graph, tolerance) if graph else []


def _add_fused_graph(
    draft: Draft, precision: Precision, graph: onnx.ModelProto | None
) -> list[Launch]:
    if not graph:
        return []
    tolerance = draft.graph(MODEL, precision).tolerance
    try:
        # Half of the tolerance is left for a GPU's own order of summing.
        _check(draft, graph, tolerance / 2)
    except CheckError as error:
        # The portable graph keeps in FP32 whatever this model needs there, and fused blocks cannot.
        log.warning("Only attention is fused, since whole FP16 blocks lose accuracy (%s)", error)
        return []
    return _put(draft, precision, graph, tolerance)


def _check(
    draft: Draft, graph: onnx.ModelProto, tolerance: float, samples: Sequence[Tensors] = ()
) -> None:
    references = [inputs for inputs, _ in load_cases(draft, MODEL)]
    found = iter(run_plugin_graph(graph, [*references, *samples]))
    self_test(draft, MODEL, lambda _: next(found), tolerance)
    if samples:
        exact = list(map(open_session(draft.path(draft.graph(MODEL, "fp32").file)), samples))
        if not (error := max(map(ErrorMetric(exact).error, found, exact))) <= tolerance:
            raise CheckError(f"a sample's outputs are off by {error:.2g}")


def _put(
    draft: Draft, precision: Precision, graph: onnx.ModelProto, tolerance: float
) -> list[Launch]:
    draft.put_graph(MODEL, precision, "plugin", graph.SerializeToString(), tolerance)
    return [node_launch(node) for node in graph.graph.node if node.domain == DOMAIN]
