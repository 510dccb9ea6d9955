"""Put plugin graphs and their cubins in a bundle, once the kernels have matched the reference."""

import onnx

from edgebio.bundle.folder import Draft
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.bundle.selftest import TOLERANCE, self_test
from edgebio.errors import CheckError
from edgebio.graph.plugin.fused import fused_graph
from edgebio.graph.plugin.nodes import with_poc_nodes
from edgebio.graph.plugin.session import open_plugin_session
from edgebio.kernels.launch import DOMAIN, Launch, node_launch
from edgebio.kernels.store import put_kernels
from edgebio.models.cs_vit import PHASE_EPSILON, CsVit
from edgebio.progress import log


def add_plugin_graphs(draft: Draft, model: CsVit) -> None:
    """Add the FP32 and FP16 plugin graphs to a draft that has the portable ones."""
    log.info("Checking the GPU kernels on the CPU")
    launches = _add_poc_graph(draft, "fp32")
    launches += _add_fused_graph(draft, model) or _add_poc_graph(draft, "fp16")
    put_kernels(draft, launches)


def derive_plugin_graph(draft: Draft, precision: Precision) -> None:
    """Remake a CS-ViT's plugin graph, with the POC node, from its portable graph."""
    if draft.has_plugin:
        draft.drop_graph(MODEL, precision, "plugin")
        put_kernels(draft, _add_poc_graph(draft, precision))


def _add_poc_graph(draft: Draft, precision: Precision) -> list[Launch]:
    portable = draft.graph(MODEL, precision)
    source = onnx.load_from_string(draft.path(portable.file).read_bytes())
    if graph := with_poc_nodes(source, PHASE_EPSILON):
        self_test(draft, MODEL, open_plugin_session(graph), portable.tolerance)
        return _put(draft, precision, graph, portable.tolerance)
    log.info("The heads are too large for the POC kernel: %s uses the portable graph", precision)
    return []


def _add_fused_graph(draft: Draft, model: CsVit) -> list[Launch]:
    if not (graph := fused_graph(model)):
        return []
    try:
        # Half of the tolerance is left for a GPU's own order of summing.
        self_test(draft, MODEL, open_plugin_session(graph), TOLERANCE["fp16"] / 2)
    except CheckError as error:
        # The portable graph keeps in FP32 whatever this model needs there, and fused blocks cannot.
        log.warning("Only attention is fused, since whole FP16 blocks lose accuracy (%s)", error)
        return []
    return _put(draft, "fp16", graph, TOLERANCE["fp16"])


def _put(
    draft: Draft, precision: Precision, graph: onnx.ModelProto, tolerance: float
) -> list[Launch]:
    draft.put_graph(MODEL, precision, "plugin", graph.SerializeToString(), tolerance)
    return [node_launch(node) for node in graph.graph.node if node.domain == DOMAIN]
