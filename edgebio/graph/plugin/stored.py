"""A bundle's POC attention, and what became of each block at each precision."""

from collections.abc import Sequence

import onnx

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, Attention, Precision
from edgebio.graph.attention.blocks import Block, Found, found_in
from edgebio.graph.plugin.nodes import kernel_name, obstacles
from edgebio.kernels.launch import DOMAIN, node_launch
from edgebio.kernels.phase import PhaseForm
from edgebio.kernels.poc import Scores
from edgebio.recipes import Record

_PRECISIONS: tuple[Precision, ...] = ("fp32", "fp16", "int8")
_FAILED = "with its kernel, the model's outputs moved too far"


class AttentionReport(Record, frozen=True):
    """One block, or one near miss."""

    node: str
    """The model's own name for the product of the two spectra."""
    reading: str | None
    """Of equation 9: `matrix` or `element-wise`. A near miss has none."""
    fused: tuple[Precision, ...]
    obstacles: dict[Precision, str]
    """Why each other precision that the bundle has keeps the portable form."""


def stored_attention(bundle: Bundle) -> Found:
    """The record of the main network's graph.

    Up to release 0.2.0 a graph had none, and the FP32 plugin graph's nodes say the same.
    """
    portable = _load(bundle, "fp32", "portable")
    assert portable is not None
    if (found := found_in(portable)) != Found() or not (plugin := _load(bundle, "fp32", "plugin")):
        return found
    blocks = []
    for node in (node for node in plugin.graph.node if node.domain == DOMAIN):
        sizes, scope = node_launch(node).constants, node.name.removesuffix("poc/kernel")
        scores = Scores(PhaseForm.ROOT, sizes["EPSILON"] * sizes["LENGTH"] ** 4)
        blocks.append(
            Block(scope.rstrip("/"), scope, True, scores, (node.input[0],), node.output[0])
        )
    return Found(tuple(blocks))


def attention_reports(bundle: Bundle) -> list[AttentionReport]:
    """The blocks in the model's order, and then the near misses."""
    found = stored_attention(bundle)
    precisions = [precision for precision in _PRECISIONS if bundle.find_graph(MODEL, precision)]
    causes = {precision: _causes(bundle, precision, found.blocks) for precision in precisions}
    reports = [
        AttentionReport(
            block.name,
            "matrix" if block.matrix else "element-wise",
            tuple(precision for precision in precisions if not causes[precision][index]),
            {precision: cause for precision in precisions if (cause := causes[precision][index])},
        )
        for index, block in enumerate(found.blocks)
    ]
    return reports + [
        AttentionReport(miss.name, None, (), dict.fromkeys(precisions, miss.cause))
        for miss in found.near_misses
    ]


def attention_lines(reports: Sequence[AttentionReport]) -> list[str]:
    """The reports as sentences, with one for all the blocks that fared alike."""
    alike: dict[str, list[str]] = {}
    for report in reports:
        if not report.reading:
            outcome = f"Nearly POC attention at {{}}, and not fused: {report.obstacles['fp32']}"
        else:
            causes: dict[str, list[str]] = {}
            for precision, cause in report.obstacles.items():
                causes.setdefault(cause, []).append(precision)
            parts = [f"fused in {', '.join(report.fused)}"] if report.fused else []
            parts += [f"not fused in {', '.join(at)}, since {why}" for why, at in causes.items()]
            outcome = f"POC attention ({report.reading}) at {{}}: {'; '.join(parts)}"
        alike.setdefault(outcome, []).append(report.node)
    return [outcome.replace("{}", ", ".join(nodes), 1) for outcome, nodes in alike.items()]


def _causes(bundle: Bundle, precision: Precision, blocks: tuple[Block, ...]) -> list[str | None]:
    plugin = _load(bundle, precision, "plugin") if blocks else None
    nodes = plugin.graph.node if plugin else ()
    kernels = {node.name: node_launch(node).kernel for node in nodes if node.domain == DOMAIN}
    fused = ["encoder.block" in kernels.values() or kernel_name(b) in kernels for b in blocks]
    if all(fused) or not (portable := _load(bundle, precision, "portable")):
        return [None] * len(blocks)
    causes = zip(fused, obstacles(portable, blocks), strict=True)
    return [None if done else obstacle or _FAILED for done, obstacle in causes]


def _load(bundle: Bundle, precision: Precision, attention: Attention) -> onnx.ModelProto | None:
    graph = bundle.find_graph(MODEL, precision, attention)
    return onnx.load_from_string(bundle.path(graph.file).read_bytes()) if graph else None
