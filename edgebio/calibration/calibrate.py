"""`edgebio calibrate`: FP16 and INT8 from real samples, published only if the gate passes them."""

from collections.abc import Sequence
from functools import partial
from pathlib import Path

import onnx
import onnx_ir as ir
from msgspec.structs import replace

from edgebio.arrays import evenly
from edgebio.bundle.folder import Bundle, Draft
from edgebio.bundle.gates import GateResult
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.bundle.selftest import TOLERANCE, Case, Tensors, load_cases, pack_cases
from edgebio.calibration.data import CalibrationData, Group
from edgebio.calibration.decisions import SCORERS, Comparisons
from edgebio.calibration.gate import Gate, embeddings_of
from edgebio.calibration.graphs import (
    gated_networks,
    judge_graphs,
    judge_stored,
    record,
    settle_helpers,
    stored_graphs,
)
from edgebio.calibration.quantise import Quantised, quantise, why_not_int8
from edgebio.calibration.recipe import Recipe
from edgebio.errors import CheckError, InputError
from edgebio.graph.precision.error_metric import ErrorMetric
from edgebio.graph.precision.fallback import fp16_with_fallback, load_graph
from edgebio.graph.session import arm_form, cpu_form
from edgebio.kernels.worker import triton_version
from edgebio.progress import log
from edgebio.recognition.pipeline import Pipeline

Cases = dict[str, Sequence[Case]]
"""Real inputs with their FP32 outputs, for each network."""

_DEFAULTS = Recipe()
_INTERPRETED_FACES = 8


def calibrate(
    bundle: Path | Bundle, data: Path, recipe: Recipe = _DEFAULTS
) -> dict[Precision, GateResult]:
    """Add INT8 graphs to the bundle, mend FP16 if the data calls for it, and return both verdicts.

    A model with nothing to quantise gets only the FP16 verdict. Too little data is an `InputError`.
    Raises `CheckError` if nothing passes. The bundle then gains no INT8 graph, and loses any
    graph that failed on this data.
    """
    opened = Bundle.open(bundle)
    if opened.has_plugin:
        # Names a missing extra before the work, not after.
        triton_version()
    with (
        opened.edit() as draft,
        Pipeline.load(draft, device="cpu", precision="fp32") as reference,
    ):
        source = CalibrationData(reference, data)
        cutoff = source.cutoff()
        obstacle = why_not_int8(load_graph(draft, MODEL, "fp32"))
        budgets = [recipe.fp16] if obstacle else [recipe.int8, recipe.fp16]
        gate = Gate(reference, source.for_gate(cutoff, recipe.gate_samples, budgets))
        gate.require_enough(budgets)
        cases = _real_cases(reference, source.for_scales(cutoff, recipe.scale_samples))
        refusal = None
        try:
            fp16 = _settle_fp16(draft, gate, cases, recipe)
            int8 = None if obstacle else _add_int8(draft, gate, cases, recipe)
        except CheckError as error:
            refusal = CheckError(f"{error}{_withdraw_older_int8(draft, gate)}")
        else:
            record(draft, "fp16", fp16)
            if int8:
                record(draft, "int8", replace(int8, scales_cutoff=cutoff))
            else:
                log.warning("There is no INT8 graph to make: %s", obstacle)
    if refusal:
        raise refusal
    return opened.manifest.gates


def _real_cases(reference: Pipeline, group: Group) -> Cases:
    cases: Cases = {MODEL: [(inputs, reference.run(inputs)) for inputs in group.inputs]}
    for probe, network in SCORERS.items():
        if network in reference.bundle.manifest.networks:
            seen: list[Case] = []

            def watch(inputs: Tensors, network: str = network, seen: list[Case] = seen) -> Tensors:
                outputs = reference.backend.run(network, inputs)
                seen.append((inputs, {"score": outputs["score"]}))
                return outputs

            embeddings = embeddings_of([outputs for _, outputs in cases[MODEL]])
            Comparisons(reference.bundle, group.people, embeddings).score(probe, embeddings, watch)
            if not seen:
                raise InputError("the aggregator needs two or more usable pictures of each person")
            cases[network] = [seen[index] for index in evenly(len(seen), len(embeddings))]
    return cases


def _settle_fp16(draft: Draft, gate: Gate, cases: Cases, recipe: Recipe) -> GateResult:
    """Make FP16 again from real activations, one network after another."""
    graphs: dict[str, onnx.ModelProto] = {}
    verdicts: list[GateResult] = []
    for network in gated_networks(draft):

        def passes(half: onnx.ModelProto, network: str = network) -> bool:
            verdicts.append(judge_graphs(gate, recipe.fp16, {**graphs, network: half}, {}))
            log.info("The %s in FP16: %s", network, verdicts[-1].summary())
            return verdicts[-1].passed

        seen = [*load_cases(draft, network), *cases[network]]
        half = fp16_with_fallback(draft, network, load_graph(draft, network, "fp32"), seen, passes)
        if half is None:
            record(draft, "fp16", verdicts[-1])
            raise CheckError(
                f"FP16 {verdicts[-1].summary()}, even with every node in FP32, and is withdrawn. "
                "Loosen the recipe's [fp16] budget and calibrate again"
            )
        graphs[network] = half
    before = stored_graphs(draft, "fp16")
    for network, half in graphs.items():
        # Writers differ in what they leave out, and a graph that is replaced needs new engines.
        if network not in before or _respelled(half) != _respelled(before[network]):
            log.info("The %s's FP16 graph is replaced, to suit these activations", network)
            draft.put_graph(
                network, "fp16", "portable", half.SerializeToString(), TOLERANCE["fp16"]
            )
    if MODEL not in before or _fp32_outside_attention(graphs[MODEL]) != _fp32_outside_attention(
        before[MODEL]
    ):
        # A fused block is FP16 throughout, so it cannot follow.
        _derive_plugin(draft, "fp16")
    # A fused block rounds in more places than the portable graph does.
    if not _plugin_holds(draft, cases[MODEL], recipe.fp16.min_cosine):
        log.warning("Only attention is fused, since whole FP16 blocks lose accuracy on this data")
        _derive_plugin(draft, "fp16")
        if not _plugin_holds(draft, cases[MODEL], recipe.fp16.min_cosine):
            log.warning("So does fused attention, and FP16 has only the portable graph")
            draft.drop_graph(MODEL, "fp16", "plugin")
    settle_helpers(gate, draft, recipe.fp16)
    result = judge_stored(gate, draft, "fp16", recipe.fp16)
    if stored_graphs(draft, "fp16") != before:
        record(draft, "fp16", result)
    return result


def _respelled(model: onnx.ModelProto) -> onnx.ModelProto:
    return ir.to_proto(ir.from_proto(model))


def _plugin_holds(draft: Draft, cases: Sequence[Case], min_cosine: float) -> bool:
    """Whether any FP16 plugin graph follows FP32 on the few faces that the interpreter allows."""
    if not (graph := draft.find_graph(MODEL, "fp16", "plugin")):
        return True
    from edgebio.graph.plugin.session import run_plugin_graph

    model = onnx.load_from_string(draft.path(graph.file).read_bytes())
    chosen = [cases[index] for index in evenly(len(cases), _INTERPRETED_FACES)]
    found = run_plugin_graph(model, [inputs for inputs, _ in chosen])
    exact = [outputs for _, outputs in chosen]
    if not draft.takes_faces:
        return min(map(ErrorMetric(exact).cosine, found, exact)) >= min_cosine
    return bool((embeddings_of(found) * embeddings_of(exact)).sum(axis=1).min() >= min_cosine)


def _fp32_outside_attention(half: onnx.ModelProto) -> set[str]:
    return {
        value.name
        for value in half.graph.value_info
        if value.type.tensor_type.elem_type == onnx.TensorProto.FLOAT and "/poc/" not in value.name
    }


def _add_int8(draft: Draft, gate: Gate, cases: Cases, recipe: Recipe) -> GateResult:
    """Quantise one network after another. An aggregator that cannot pass stays in FP16."""
    halves = stored_graphs(draft, "fp16")
    done: dict[str, Quantised] = {}

    def judge(network: str, model: onnx.ModelProto) -> GateResult:
        settled = {name: quantised.model for name, quantised in done.items()}
        return judge_graphs(gate, recipe.int8, halves, settled | {network: model})

    for network in gated_networks(draft):
        if obstacle := gate.shortfall(recipe.int8, network) or why_not_int8(halves[network]):
            log.warning("The %s stays in FP16: %s", network, obstacle)
            continue
        try:
            done[network] = quantise(
                draft, network, halves[network], cases[network], recipe, partial(judge, network)
            )
        except CheckError as error:
            if network == MODEL:
                raise CheckError(
                    f"no INT8 graph passes the accuracy gate: {error}. None was published. "
                    "Use FP16, or try other samples or another --method"
                ) from None
            log.warning("The %s stays in FP16: %s", network, error)
    for network in gated_networks(draft):
        draft.drop_graph(network, "int8", "portable")
        if made := done.get(network):
            content, (form, runtime) = made.model.SerializeToString(), cpu_form(made.model)
            forms = runtime, form, arm_form(made.model)
            draft.put_graph(network, "int8", "portable", content, made.tolerance, *forms)
            if made.references:
                _replace_references(draft, network, made.references)
    _derive_plugin(draft, "int8", done[MODEL].layers)
    return replace(
        judge(MODEL, done[MODEL].model),
        method=recipe.method,
        int8_share=done[MODEL].share,
        float_layers={name: quantised.float_layers for name, quantised in done.items()},
    )


def _replace_references(draft: Draft, network: str, cases: Sequence[Case]) -> None:
    described = draft.manifest.networks[network]
    file = draft.put_beside(described.reference, pack_cases(cases))
    stale = {described.reference} - {file}
    draft.update(files={f: h for f, h in draft.manifest.files.items() if f not in stale})
    draft.put_network(network, replace(described, reference=file))


def _derive_plugin(draft: Draft, precision: Precision, int8_layers: Sequence[str] = ()) -> None:
    if not draft.has_plugin:
        return
    from edgebio.graph.plugin.publish import derive_int8_graph, unfuse_fp16

    try:
        if precision == "int8":
            derive_int8_graph(draft, int8_layers)
        else:
            unfuse_fp16(draft)
    except CheckError as error:
        log.warning("%s has only the portable graph; with the plugin, %s", precision, error)


def _withdraw_older_int8(draft: Draft, gate: Gate) -> str:
    """Keep an earlier INT8 graph only if it still meets the budget that it was published under."""
    before = draft.manifest.gates.get("int8")
    if not (before and draft.find_graph(MODEL, "int8")):
        return ""
    result = judge_stored(gate, draft, "int8", before.budget)
    if not result.misses:
        return ". The earlier INT8 graph breaks no limit on this data, and stays"
    record(draft, "int8", result.of_calibration(before))
    return ". The earlier INT8 graph fails on this data too, and is withdrawn"
