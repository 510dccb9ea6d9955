"""Quantise one network, returning its most sensitive layers to float until the gate passes."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import onnx

from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import GateResult
from edgebio.bundle.selftest import TOLERANCE, Case, self_test
from edgebio.calibration.error_metric import ErrorMetric
from edgebio.calibration.graphs import OPENERS
from edgebio.calibration.recipe import Recipe
from edgebio.errors import CheckError
from edgebio.graph.precision.fallback import ranking_cases, shortest_prefix
from edgebio.graph.precision.int8 import measured_tensors, to_int8
from edgebio.graph.precision.layers import Layer, quantisable_layers
from edgebio.graph.precision.scales import clip_limits
from edgebio.progress import log, track


@dataclass(frozen=True)
class Quantised:
    """An INT8 graph that passed."""

    model: onnx.ModelProto
    tolerance: float
    float_layers: tuple[str, ...]
    share: float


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
    if any(node.op_type == "DequantizeLinear" for node in half.graph.node):
        raise CheckError("the model is already quantised, and its FP16 engine keeps those layers")
    if not layers:
        raise CheckError("it has no convolution or matrix product with constant weights")
    log.info("Measuring the %s's activations on %d samples", network, len(cases))
    samples = [inputs for inputs, _ in cases]
    limits = clip_limits(half, measured_tensors(layers), samples, recipe.method, recipe.percentile)
    verdicts: list[GateResult] = []

    def attempt(in_float: Sequence[Layer]) -> Quantised | None:
        kept = [layer for layer in layers if layer not in in_float]
        model = to_int8(half, kept, limits)
        verdicts.append(judge(model))
        log.info("%d of %d layers in INT8: %s", len(kept), len(layers), verdicts[-1].summary())
        if not verdicts[-1].passed:
            return None
        try:
            error = max(self_test(bundle, network, run(model), 1) for run in OPENERS.values())
        except CheckError as failure:
            log.info("%s", failure)
            return None
        # The reference inputs are synthetic, so they can lie outside what the scales cover.
        tolerance = max(TOLERANCE["int8"], 1.5 * error)
        work = [sum(layer.multiply_adds for layer in part) for part in (kept, layers)]
        return Quantised(
            model, tolerance, tuple(layer.name for layer in in_float), work[0] / (work[1] or 1)
        )

    if whole := attempt([]):
        return whole
    few = ranking_cases(cases)
    metric, harm = ErrorMetric([outputs for _, outputs in cases]), {}
    for layer in track(layers, f"Ranking the {network}'s layers by sensitivity"):
        run = OPENERS[verdicts[0].ran_on](to_int8(half, [layer], limits))
        harm[layer] = sum(1 - metric.cosine(run(inputs), exact) for inputs, exact in few)
    ranked = sorted(layers, key=harm.__getitem__, reverse=True)
    if partly := shortest_prefix(ranked, len(layers) - 1, attempt):
        return partly
    cause = "; ".join(verdicts[-1].misses) or "it fails the self-test on the reference inputs"
    raise CheckError(f"even with one layer in INT8, {cause}")
