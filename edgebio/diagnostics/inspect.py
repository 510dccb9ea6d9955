"""`edgebio inspect`: what a bundle holds."""

from collections import Counter
from pathlib import Path

import onnx

from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import GateResult
from edgebio.bundle.manifest import MODEL, Attention, Kind, Precision, Tensor
from edgebio.bundle.thresholds import Thresholds
from edgebio.diagnostics.roofline import MODULES, Module, Roofline, roofline
from edgebio.diagnostics.workload import LayerReport, bytes_moved, layers_of
from edgebio.engine.cache import engine_path, list_engines, rebuild_command, stale_reason
from edgebio.engine.library import this_target
from edgebio.engine.record import Target
from edgebio.errors import InputError, MissingError
from edgebio.graph.edit import with_shapes
from edgebio.graph.plugin.stored import AttentionReport, attention_reports
from edgebio.kernels.store import lacks_thor
from edgebio.recipes import Record
from edgebio.vision.face_input import FaceInput


class GraphReport(Record, frozen=True):
    """One form of one network."""

    network: str
    precision: Precision
    attention: Attention
    file: str
    size_bytes: int
    layer_precisions: dict[str, int]
    """How many layers compute in each precision."""
    multiply_adds: int
    int8_share: float
    """Of all multiply-adds, those of transforms and attention too."""
    roofline: Roofline | None
    layers: list[LayerReport]


class EngineReport(Record, frozen=True):
    """One cached engine."""

    file: str
    precision: Precision
    attention: Attention
    target: Target
    verified: bool
    latency_ms: float | None
    gate: GateResult | None
    preferred: bool
    notes: tuple[str, ...]
    stale: str | None
    """Why it cannot serve here, with the command that mends it."""


class Contents(Record, frozen=True, kw_only=True):
    """The report. Every file of the bundle has matched its hash."""

    kind: Kind
    model_id: str
    synthetic: bool
    preprocess: FaceInput | None
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    graphs: list[GraphReport]
    attention: list[AttentionReport]
    roofline_note: str | None
    gates: dict[Precision, GateResult]
    thresholds: Thresholds
    engines: list[EngineReport]
    notes: tuple[str, ...]


def inspect_bundle(root: Path | Bundle, target: str | None = None) -> Contents:
    """Describe a bundle without running it. A `target` in `MODULES` adds roofline estimates."""
    bundle = Bundle.open(root)
    manifest = bundle.manifest
    module = MODULES[target] if target else None
    for file in manifest.files:
        bundle.path(file)
    notes, engines = manifest.notes, []
    if lacks_thor(bundle):
        notes = (*notes, "No kernels for Thor. Export it again with Triton 3.7 or later")
    try:
        engines = _engines(bundle)
    except InputError as error:
        notes = (*notes, str(error))
    return Contents(
        kind=manifest.kind,
        model_id=manifest.model_id,
        synthetic=manifest.synthetic,
        preprocess=manifest.networks[MODEL].face_input,
        inputs=manifest.networks[MODEL].inputs,
        outputs=manifest.networks[MODEL].outputs,
        graphs=[report for name in manifest.networks for report in _graphs(bundle, name, module)],
        attention=attention_reports(bundle),
        roofline_note=module
        and (
            f"The floor is an estimate from the published peaks of the {module.title}, "
            "not a measurement. Measure on the board with edgebio bench."
        ),
        gates=manifest.gates,
        thresholds=manifest.thresholds,
        engines=engines,
        notes=notes,
    )


def _graphs(bundle: Bundle, network: str, module: Module | None) -> list[GraphReport]:
    reports: dict[tuple[Precision, Attention], GraphReport] = {}
    graphs = bundle.manifest.networks[network].graphs
    for graph in sorted(graphs, key=lambda graph: graph.attention == "plugin"):
        path = bundle.path(graph.file)
        parsed = with_shapes(onnx.load_from_string(path.read_bytes())).graph
        layers = layers_of(parsed)
        # A kernel's inside cannot be counted, and it does the portable graph's work.
        work = (
            reports[graph.precision, "portable"].layers if graph.attention == "plugin" else layers
        )
        total = sum(layer.multiply_adds for layer in work)
        in_int8 = sum(layer.multiply_adds for layer in work if layer.precision == "int8")
        reports[graph.precision, graph.attention] = GraphReport(
            network,
            graph.precision,
            graph.attention,
            graph.file,
            path.stat().st_size,
            dict(Counter(layer.precision for layer in layers).most_common()),
            total,
            in_int8 / max(total, 1),
            module and roofline(work, bytes_moved(parsed), module),
            layers,
        )
    return list(reports.values())


def _engines(bundle: Bundle) -> list[EngineReport]:
    engines = list_engines(bundle)
    try:
        here = this_target() if engines else None
    except MissingError:
        here = None
    return [
        EngineReport(
            str(engine_path(bundle, engine)),
            engine.precision,
            engine.attention,
            engine.target,
            engine.verified,
            engine.latency_ms,
            engine.gate,
            engine.preferred,
            engine.notes,
            (reason := stale_reason(bundle, engine, here))
            and f"{reason}. Rebuild it: {rebuild_command(bundle, engine.precision)}",
        )
        for engine in engines
    ]
