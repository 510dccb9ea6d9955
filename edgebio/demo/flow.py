"""`edgebio demo`: train, export, evaluate, calibrate, build and time, on synthetic people."""

import shutil
from dataclasses import dataclass
from pathlib import Path

from edgebio.bench.report import BenchReport
from edgebio.bench.run import bench
from edgebio.bundle.gates import GateResult
from edgebio.bundle.manifest import Precision
from edgebio.calibration.calibrate import calibrate
from edgebio.calibration.revalidate import store_thresholds
from edgebio.engine.library import HOW_TO_GET, find_tensorrt
from edgebio.engine.recipe import BuildRecipe
from edgebio.evaluation.evaluate import evaluate
from edgebio.evaluation.result import Evaluation
from edgebio.export.engine import build_engine
from edgebio.export.model import export
from edgebio.files import staged_folder
from edgebio.progress import log
from edgebio.training.recipe import choose_recipe
from edgebio.training.train import train
from edgebio.vision.synthetic import write_people

_ENTRIES = ("run", "bundle", "data", "report.html")


@dataclass(frozen=True)
class Demo:
    """What the demo measured. The people are synthetic, so the error rates mean nothing more."""

    bundle: Path
    data: Path
    evaluation: Evaluation
    gates: dict[Precision, GateResult]
    engines: dict[Precision, str]
    bench: BenchReport
    synthetic: bool = True


def run_demo(out: Path) -> Demo:
    """Leave a run, a bundle with a threshold, unseen people and a report in `out`."""
    with staged_folder(out, "demo", _ENTRIES) as draft:
        known, data = draft / "known", draft / "data"
        log.info("[1/7] Drawing synthetic people")
        write_people(known, people=400, samples=4, seed=1)
        write_people(data, people=80, samples=6, seed=2, frames=6)
        log.info("[2/7] Training a small cross-spectral ViT")
        # Synthetic faces neither turn their heads nor are symmetric.
        augment = {"shift": 0.02, "turn": 0.0, "mirror": False}
        recipe = choose_recipe("cs-vit", "small", classifier={"steps": 400}, augment=augment)
        train([known], draft / "run", recipe, synthetic=True)
        shutil.rmtree(known)
        log.info("[3/7] Exporting")
        bundle = export(draft / "run", draft / "bundle")
        log.info("[4/7] Setting the threshold on people that it has never seen")
        evaluation = evaluate(
            bundle, data, device="cpu", store=store_thresholds, report=draft / "report.html"
        )
        log.info("[5/7] Calibrating INT8")
        gates = calibrate(bundle.root, data)
        log.info("[6/7] Building engines")
        engines = {precision: _build(bundle.root, precision) for precision in gates}
    log.info("[7/7] Timing")
    timing = bench(out / "bundle")
    return Demo(out / "bundle", out / "data", evaluation, gates, engines, timing)


def _build(bundle: Path, precision: Precision) -> str:
    if find_tensorrt() is None:
        return f"not built. {HOW_TO_GET}"
    engine = build_engine(bundle, BuildRecipe(precision=precision))
    return "built and verified" if engine.verified else "built, not run"
