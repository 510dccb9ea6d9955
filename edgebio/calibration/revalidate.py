"""Repeat the gate when a threshold is set, since other decisions lie near a new threshold."""

from collections.abc import Sequence

from edgebio.bundle.folder import Bundle, Draft
from edgebio.bundle.gates import BUDGETS
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.bundle.thresholds import Thresholds
from edgebio.calibration.data import Source, stored_cutoff
from edgebio.calibration.gate import Gate
from edgebio.calibration.graphs import judge_stored, record, settle_detector
from edgebio.engine.cache import list_engines
from edgebio.hardware.gpu import find_gpu
from edgebio.runtime.pipeline import Pipeline
from edgebio.vision.samples import Sample


def store_thresholds(
    bundle: Bundle, thresholds: Thresholds, samples: Sequence[Sample]
) -> list[str]:
    """Replace both thresholds, and with them whatever they make fail. Returns what to note."""
    with bundle.edit() as draft:
        draft.update(thresholds=thresholds)
        return revalidate(draft, samples)


def revalidate(draft: Draft, samples: Sequence[Sample]) -> list[str]:
    """Judge FP16 and INT8 at the draft's thresholds, withdraw what fails, and say so in notes."""
    on_board = (
        f"Gate each engine at the new threshold: edgebio build-engine {draft.quoted} --data DATA"
    )
    if (gpu := find_gpu()) and gpu.integrated:
        # ONNX Runtime aborts on some Orins, and a board can judge the engine itself.
        return [on_board]
    notes = [on_board] if any(engine.gate for engine in list_engines(draft)) else []
    gates = draft.manifest.gates
    lower: list[Precision] = ["fp16", "int8"]
    with Pipeline.load(draft, backend="onnxruntime", precision="fp32") as reference:
        gate = Gate(reference, Source(reference, samples).for_gate(stored_cutoff(draft)))
        settle_detector(gate, draft, gates["fp16"].budget if "fp16" in gates else BUDGETS["fp16"])
        for precision in filter(lambda p: draft.find_graph(MODEL, p), lower):
            before = gates.get(precision)
            result = judge_stored(
                gate, draft, precision, before.budget if before else BUDGETS[precision]
            )
            record(draft, precision, result.of_calibration(before))
            note = f"The {precision} gate at the new threshold {result.summary()}"
            if not result.passed:
                note += f". It is withdrawn; make it again: edgebio calibrate {draft.quoted} DATA"
            notes.append(note)
    return notes
