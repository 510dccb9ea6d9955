"""Repeat the gate when a threshold is set, since other decisions lie near a new threshold."""

from collections.abc import Sequence

from msgspec.structs import replace

from edgebio.bundle.folder import Bundle, Draft
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.bundle.thresholds import Thresholds
from edgebio.calibration.data import CalibrationData, stored_budget, stored_cutoff
from edgebio.calibration.gate import Gate
from edgebio.calibration.graphs import judge_stored, record, settle_helpers
from edgebio.engine.cache import list_engines
from edgebio.errors import InputError
from edgebio.hardware.gpu import find_gpu
from edgebio.hardware.jetson import Board
from edgebio.media.samples import Sample
from edgebio.recognition.pipeline import Pipeline

_ALL_SEEN = "the gate needs people who did not set the scales"


def store_thresholds(
    bundle: Bundle, thresholds: Thresholds, samples: Sequence[Sample]
) -> list[str]:
    """Replace both thresholds, and with them whatever they make fail. Returns what to note."""
    moved = thresholds.deployed != bundle.manifest.thresholds.deployed
    with bundle.edit() as draft:
        draft.update(thresholds=thresholds)
        return revalidate(draft, samples) if moved else []


def revalidate(draft: Draft, samples: Sequence[Sample]) -> list[str]:
    """Judge FP16 and INT8 at the draft's thresholds, withdraw what fails, and say so in notes."""
    on_board = (
        f"Gate each engine at the new threshold: edgebio build-engine {draft.quoted} --data DATA"
    )
    if Board.find() or ((gpu := find_gpu()) and gpu.integrated):
        # ONNX Runtime aborts on some Orins, and a board can judge the engine itself.
        return [on_board]
    notes = [on_board] if any(engine.gate for engine in list_engines(draft)) else []
    lower: list[Precision] = ["fp16", "int8"]
    budgets = {p: stored_budget(draft, p) for p in lower if draft.find_graph(MODEL, p)}
    with Pipeline.load(draft, device="cpu", precision="fp32") as reference:
        source = CalibrationData(reference, samples)
        try:
            group, unseen = source.for_gate(stored_cutoff(draft), budgets=budgets.values()), True
        except InputError:
            # Those who set the INT8 scales are all that there is. They can still judge FP16.
            group, unseen = source.for_gate("", budgets=budgets.values()), False
        gate = Gate(reference, group)
        settle_helpers(gate, draft, stored_budget(draft, "fp16"))
        for precision, budget in budgets.items():
            result = judge_stored(gate, draft, precision, budget)
            if precision == "int8" and not unseen:
                result = replace(result, passed=False, shortfall=_ALL_SEEN)
            record(draft, precision, result.of_calibration(draft.manifest.gates.get(precision)))
            note = f"The {precision} gate at the new threshold {result.summary()}"
            if not draft.find_graph(MODEL, precision):
                note += f". It is withdrawn; make it again: edgebio calibrate {draft.quoted} DATA"
            notes.append(note)
    return notes
