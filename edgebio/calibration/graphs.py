"""The gate on a workstation, where graphs stand in for the engines that they will become."""

import hashlib
from collections.abc import Mapping
from functools import partial

import onnx

from edgebio.bundle.folder import Bundle, Draft
from edgebio.bundle.gates import Budget, GateResult
from edgebio.bundle.manifest import AGGREGATOR, DETECTOR, MODEL, RERANKER, Precision
from edgebio.calibration.gate import Form, Gate
from edgebio.calibration.liveness import MOST_DRIFT
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.precision.integer import cpu_runtime
from edgebio.graph.session import open_arm, open_integer, open_rounded
from edgebio.progress import log

INTEGER = "CPU integer kernels"
ARM = "CPU integer kernels, in the form for Arm"
ROUNDED = "a CPU with a GPU's rounding"
OPENERS = {INTEGER: open_integer, ARM: open_arm, ROUNDED: open_rounded}

Graphs = Mapping[str, onnx.ModelProto]


def gated_networks(bundle: Bundle) -> list[str]:
    """The networks that make a score, the main one first."""
    return [name for name in (MODEL, AGGREGATOR, RERANKER) if name in bundle.manifest.networks]


def stored_graphs(bundle: Bundle, precision: Precision) -> Graphs:
    """The portable graphs that the bundle has at one precision, the detector's included."""
    names = [name for name in bundle.manifest.networks if bundle.find_graph(name, precision)]
    return {name: load_graph(bundle, name, precision) for name in names}


def judge_graphs(
    gate: Gate, budget: Budget, fp16: Graphs, int8: Graphs, *, arm: bool = True
) -> GateResult:
    """The verdict on `int8`, with `fp16` for the networks that it lacks.

    INT8 serves on an x86 CPU, an `arm` one and a GPU, which round differently. All must pass, and
    the worst is reported.
    """
    results = []
    on_arm = int8 if arm and "openvino" in map(cpu_runtime, int8.values()) else {}
    for ran_on, graphs in ((INTEGER, int8), (ARM, on_arm), (ROUNDED, {**fp16, **int8})):
        if graphs:
            forms = {name: _form(ran_on, graph) for name, graph in graphs.items()}
            results.append(gate.judge(forms, budget, ran_on))
            if results[-1].misses:
                return results[-1]
    return min(results, key=lambda result: result.mean_cosine)


def judge_stored(gate: Gate, bundle: Bundle, precision: Precision, budget: Budget) -> GateResult:
    """The verdict on the graphs that the bundle serves at FP16 or INT8."""
    int8 = stored_graphs(bundle, "int8") if precision == "int8" else {}
    # A bundle of format 2 has no form for Arm, and must not lose its INT8 for the sake of one.
    arm = any(bundle.graph(name, "int8").arm_file for name in int8)
    return judge_graphs(gate, budget, stored_graphs(bundle, "fp16"), int8, arm=arm)


def settle_helpers(gate: Gate, draft: Draft, budget: Budget) -> None:
    """Withdraw an FP16 detector or liveness network that would make FP16 fail. FP32's serves."""
    halves = dict(stored_graphs(draft, "fp16"))
    for name in halves.keys() & draft.networks_for("liveness"):
        if gate.drift(name, _form(ROUNDED, halves[name])) > MOST_DRIFT:
            log.warning("The %s stays in FP32, since FP16 changes its answers", name)
            draft.drop_graph(name, "fp16", "portable")
            del halves[name]
    if {MODEL, DETECTOR} <= halves.keys() and judge_graphs(gate, budget, halves, {}).misses:
        del halves[DETECTOR]
        if not judge_graphs(gate, budget, halves, {}).misses:
            log.warning("The detector stays in FP32, since in FP16 it moves the faces too far")
            draft.drop_graph(DETECTOR, "fp16", "portable")


def record(draft: Draft, precision: Precision, result: GateResult) -> None:
    """Store a verdict. A failure withdraws the precision's graphs, and so its engines.

    Too little data withdraws INT8, which serves only on a pass. FP16 serves from the export on.
    """
    draft.update(gates={**draft.manifest.gates, precision: result})
    if result.misses or (precision == "int8" and not result.passed):
        for name in gated_networks(draft):
            draft.drop_graph(name, precision, "portable")
            draft.drop_graph(name, precision, "plugin")


def _form(ran_on: str, graph: onnx.ModelProto) -> Form:
    digest = hashlib.sha256(graph.SerializeToString()).digest()
    return Form((ran_on, digest), partial(OPENERS[ran_on], graph))
