"""The gate on a board, through the engine itself: `build-engine --data` and `--precision auto`."""

from contextlib import closing
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.calibration.data import CalibrationData, stored_budget, stored_cutoff
from edgebio.calibration.gate import Form, Gate
from edgebio.engine.build import open_builder
from edgebio.engine.recipe import BuildRecipe
from edgebio.engine.record import Engine
from edgebio.errors import CheckError, MissingError
from edgebio.progress import log
from edgebio.recognition.pipeline import Pipeline
from edgebio.runtime.engine_check import check_engine
from edgebio.runtime.tensorrt import open_engine


def build_gated(bundle: Bundle, data: Path, recipe: BuildRecipe) -> Engine:
    """Publish the engine with its verdict, or for `auto` the fastest that passes.

    The reference is this board's FP32 engine, which the self-test ties to the source model.
    """
    precisions: list[Precision]
    if recipe.precision == "auto":
        precisions = [
            graph.precision
            for graph in bundle.manifest.networks[MODEL].graphs
            if graph.attention == "portable"
        ]
    else:
        precisions = [bundle.graph(MODEL, recipe.precision).precision]
    with open_builder(bundle, recipe, check_engine) as builder:
        if builder.target.gpu is None:
            raise MissingError(
                "--data runs the engine, and this machine has no GPU. Run it on the board, "
                f"or gate the graphs here: edgebio calibrate {bundle.quoted} DATA"
            )
        exact, passed, refusal = builder.build("fp32"), [], ""
        with Pipeline(bundle, open_engine(bundle, exact)) as reference:
            budgets = [stored_budget(bundle, precision) for precision in precisions]
            group = CalibrationData(reference, data).for_gate(
                stored_cutoff(bundle), budgets=budgets
            )
            gate = Gate(reference, group)
            gate.require_enough(budgets)
            for precision in precisions:
                try:
                    engine = exact if precision == "fp32" else builder.build(precision)
                    engine = _judged(bundle, gate, engine)
                    assert engine.gate
                    if not engine.gate.passed:
                        builder.withdraw(engine)
                        raise CheckError(
                            f"the {precision} engine {engine.gate.summary()}. Try --precision auto"
                        )
                except CheckError as error:
                    if len(precisions) == 1:
                        raise
                    refusal = str(error)
                    log.warning("Leaving out %s: %s", precision, refusal)
                else:
                    log.info("%s: %.3f ms, %s", precision, engine.latency_ms, engine.gate.summary())
                    passed.append(engine)
        if not passed:
            raise CheckError(refusal)
        fastest = min(passed, key=lambda engine: engine.latency_ms or 0)
        builder.publish(fastest, preferred=recipe.precision == "auto")
    return fastest


def _judged(bundle: Bundle, gate: Gate, engine: Engine) -> Engine:
    before = bundle.manifest.gates.get(engine.precision)
    with closing(open_engine(bundle, engine)) as backend:
        forms = {
            name: Form(part.sha256, partial(partial, backend.run, name))
            for name, part in engine.parts.items()
        }
        budget = stored_budget(bundle, engine.precision)
        result = gate.judge(forms, budget, f"engine {engine.sha256[:12]}")
    return replace(engine, gate=result.of_calibration(before))
