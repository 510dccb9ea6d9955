"""Put plugin graphs and their cubins in a bundle, once the kernels have matched the reference."""

from collections.abc import Collection

import onnx

from edgebio.bundle.folder import Draft
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.bundle.selftest import load_cases, self_test
from edgebio.errors import CheckError
from edgebio.graph.plugin.fused import fused_graph
from edgebio.graph.plugin.nodes import with_poc_nodes
from edgebio.graph.plugin.session import run_plugin_graph
from edgebio.graph.plugin.weights_only import with_8_bit_weights
from edgebio.kernels.launch import DOMAIN, Launch, node_launch
from edgebio.kernels.store import put_kernels
from edgebio.models.cs_vit import PHASE_EPSILON, CsVit
from edgebio.progress import log


def add_plugin_graphs(draft: Draft, model: CsVit) -> None:
    """Add the FP32 and FP16 plugin graphs to a draft that has the portable ones."""
    log.info("Checking the GPU kernels on the CPU")
    launches = _add_poc_graph(draft, "fp32")
    launches += _add_fused_graph(draft, "fp16", fused_graph(model)) or _add_poc_graph(draft, "fp16")
    put_kernels(draft, launches)


def unfuse_fp16(draft: Draft) -> None:
    """Remake the FP16 plugin graph from the portable one, with only the POC node."""
    draft.drop_graph(MODEL, "fp16", "plugin")
    put_kernels(draft, _add_poc_graph(draft, "fp16"))


def derive_int8_graph(draft: Draft, layers: Collection[str]) -> None:
    """Remake the INT8 plugin graph, for these layers in INT8. It is fused if the FP16 one is."""
    draft.drop_graph(MODEL, "int8", "plugin")
    half = draft.find_graph(MODEL, "fp16", "plugin")
    fused = with_8_bit_weights(onnx.load(draft.path(half.file)), layers) if half else None
    put_kernels(draft, _add_fused_graph(draft, "int8", fused) or _add_poc_graph(draft, "int8"))


def _add_poc_graph(draft: Draft, precision: Precision) -> list[Launch]:
    portable = draft.graph(MODEL, precision)
    source = onnx.load_from_string(draft.path(portable.file).read_bytes())
    if graph := with_poc_nodes(source, PHASE_EPSILON):
        _self_test(draft, graph, portable.tolerance)
        return _put(draft, precision, graph, portable.tolerance)
    log.info("The heads are too large for the POC kernel: %s uses the portable graph", precision)
    return []


def _add_fused_graph(
    draft: Draft, precision: Precision, graph: onnx.ModelProto | None
) -> list[Launch]:
    if not graph:
        return []
    tolerance = draft.graph(MODEL, precision).tolerance
    try:
        # Half of the tolerance is left for a GPU's own order of summing.
        _self_test(draft, graph, tolerance / 2)
    except CheckError as error:
        # The portable graph keeps in FP32 whatever this model needs there, and fused blocks cannot.
        log.warning("Only attention is fused, since whole FP16 blocks lose accuracy (%s)", error)
        return []
    return _put(draft, precision, graph, tolerance)


def _self_test(draft: Draft, graph: onnx.ModelProto, tolerance: float) -> None:
    found = iter(run_plugin_graph(graph, [inputs for inputs, _ in load_cases(draft, MODEL)]))
    self_test(draft, MODEL, lambda _: next(found), tolerance)


def _put(
    draft: Draft, precision: Precision, graph: onnx.ModelProto, tolerance: float
) -> list[Launch]:
    draft.put_graph(MODEL, precision, "plugin", graph.SerializeToString(), tolerance)
    return [node_launch(node) for node in graph.graph.node if node.domain == DOMAIN]
