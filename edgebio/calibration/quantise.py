"""Quantise one network, returning its most sensitive layers to float until the gate passes."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass

import numpy as np
import onnx
from msgspec.structs import replace

from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import GateResult
from edgebio.bundle.selftest import (
    LOOSEST,
    TOLERANCE,
    Case,
    Tensors,
    check_cases,
    load_cases,
    relative_error,
    self_test,
)
from edgebio.calibration.graphs import INTEGER, OPENERS, ROUNDED
from edgebio.calibration.recipe import Recipe
from edgebio.errors import CheckError
from edgebio.graph.precision.equalise import equalise
from edgebio.graph.precision.error_metric import ErrorMetric
from edgebio.graph.precision.fallback import check_fp16, ranking_cases, shortest_prefix
from edgebio.graph.precision.int8 import measured_tensors, to_int8
from edgebio.graph.precision.layers import Layer, quantisable_layers
from edgebio.graph.precision.scales import clip_limits
from edgebio.graph.references import contrasting, variations
from edgebio.graph.session import open_graph, open_rounded
from edgebio.progress import log, track

_USUAL = TOLERANCE["int8"] / 1.5
_WORST = 0.8 * LOOSEST
"""Errors on the reference cases: the most that the usual tolerance covers, and the most of all."""

_ROOM = (2, 4, 8)
"""Where only a foreign model's worst sample misses the budget, its peaks may have been clipped."""


@dataclass(frozen=True)
class Quantised:
    """An INT8 graph that passed."""

    model: onnx.ModelProto
    tolerance: float
    layers: tuple[str, ...]
    float_layers: tuple[str, ...]
    share: float
    references: Sequence[Case]
    """New reference cases, if the network's own lie outside the scales."""


def why_not_int8(model: onnx.ModelProto) -> str:
    """Why a graph has nothing to quantise; empty if it has."""
    if any(node.op_type == "DequantizeLinear" for node in model.graph.node):
        return "the model is already quantised, and its FP16 engine keeps those layers"
    if not quantisable_layers(model):
        return "INT8 is for convolutions, linear layers and einsum with weights, and it has none"
    return ""


def quantise(
    bundle: Bundle,
    network: str,
    half: onnx.ModelProto,
    cases: Sequence[Case],
    recipe: Recipe,
    judge: Callable[[onnx.ModelProto], GateResult],
) -> Quantised:
    """The INT8 form of the FP16 graph `half`, with scales from `cases`, or a `CheckError`."""
    layers = quantisable_layers(half)
    log.info("Measuring the %s's activations on %d samples", network, len(cases))
    samples = [inputs for inputs, _ in cases]
    even = equalise(half, samples)
    limits = clip_limits(even, measured_tensors(layers), samples, recipe.method, recipe.percentile)
    verdicts: list[GateResult] = []

    metric = ErrorMetric([outputs for _, outputs in cases])
    raw = bundle.manifest.networks[network].role == "raw"

    def attempt(in_float: Sequence[Layer], room: float = 1) -> Quantised | None:
        kept = [layer for layer in layers if layer not in in_float]
        model = to_int8(even, kept, {name: room * limit for name, limit in limits.items()})
        verdicts.append(judge(model))
        if raw and verdicts[-1].passed:
            verdicts[-1] = _with_own_samples(verdicts[-1], model, cases, metric)
        log.info("%d of %d layers in INT8: %s", len(kept), len(layers), verdicts[-1].summary())
        if not verdicts[-1].passed:
            return None
        try:
            error, references = _self_tested(bundle, network, half, model, samples)
        except CheckError as failure:
            log.info("%s", failure)
            return None
        tolerance = min(max(TOLERANCE["int8"], 1.5 * error), LOOSEST)
        work = [sum(layer.multiply_adds for layer in part) for part in (kept, layers)]
        return Quantised(
            model,
            tolerance,
            tuple(layer.name for layer in kept),
            tuple(layer.name for layer in in_float),
            work[0] / (work[1] or 1),
            references,
        )

    if whole := attempt([]):
        return whole
    for room in _ROOM if raw else ():
        if verdicts[-1].mean_cosine < recipe.int8.mean_cosine:
            break
        log.info("Widening every range %d times, for the samples with rare peaks", room)
        if whole := attempt([], room):
            return whole
    few, harm = ranking_cases(cases), {}
    for layer in track(layers, f"Ranking the {network}'s layers by sensitivity"):
        alone = to_int8(even, [layer], limits)
        # A CPU's forms, which have the same sums, leave in float some layers that a GPU's rounds.
        runs = (OPENERS[form](alone) for form in (INTEGER, ROUNDED))
        harm[layer] = max(
            sum(1 - metric.cosine(run(inputs), exact) for inputs, exact in few) for run in runs
        )
    # For its work, so that the cheap layers go first and most of the work stays in INT8.
    ranked = sorted(layers, key=lambda layer: -harm[layer] / max(1, layer.multiply_adds))
    if partly := shortest_prefix(ranked, len(layers) - 1, attempt):
        return partly
    cause = "; ".join(verdicts[-1].misses) or "it fails the self-test on the reference inputs"
    raise CheckError(f"even with one layer in INT8, {cause}")


def _with_own_samples(
    verdict: GateResult, model: onnx.ModelProto, cases: Sequence[Case], metric: ErrorMetric
) -> GateResult:
    """The samples that set the scales cannot earn a pass, but one that is clipped can lose it."""
    runs = (opener(model) for opener in OPENERS.values())
    lowest = min(metric.cosine(run(inputs), exact) for run in runs for inputs, exact in cases)
    if lowest >= (limit := verdict.budget.min_cosine):
        return verdict
    miss = f"a sample that set the scales has a cosine of {lowest:.5f}, and {limit} is needed"
    return replace(verdict, passed=False, misses=(miss,))


def _self_tested(
    bundle: Bundle,
    network: str,
    half: onnx.ModelProto,
    model: onnx.ModelProto,
    samples: Sequence[Tensors],
) -> tuple[float, Sequence[Case]]:
    """An INT8 graph's error in the self-test, and any new reference cases that it needs for that.

    A foreign model's references are noise over the samples' whole range, which the scales may
    clip. A tolerance that allowed for that would pass any engine, so fainter noise takes its place.
    """
    runs = [opener(model) for opener in OPENERS.values()]
    stored = load_cases(bundle, network)

    def error_on(case: Case) -> float:
        return max(relative_error(run(case[0]), case[1]) for run in runs)

    def checked(cases: Sequence[Case], allowed: float) -> float:
        return max(check_cases(network, cases, run, allowed, margin=True) for run in runs)

    if bundle.manifest.networks[network].role == "raw":
        with suppress(CheckError):
            return checked(stored, _USUAL), ()
        means = {n: float(np.mean([inputs[n].mean() for inputs in samples])) for n in samples[0]}
        fp16 = open_rounded(half)
        candidates = [
            (error_on(case), case)
            for case in (*stored, *variations(stored, open_graph(bundle, network, "fp32"), means))
            if relative_error(fp16(case[0]), case[1]) <= TOLERANCE["fp16"] / 4
        ]
        for allowed in (_USUAL, 2 * _USUAL, _WORST):
            covered = (case for error, case in candidates if error <= allowed)
            if chosen := contrasting(covered, len(stored)):
                with suppress(CheckError):
                    check_fp16(half, network, chosen)
                    return checked(chosen, allowed), chosen
    return max(self_test(bundle, network, run, _WORST, margin=True) for run in runs), ()
