"""The models that the benchmarks time: briefly trained, calibrated, and cached.

Training matters to speed only through the accuracy gate, which decides what may run in INT8. With
`EDGEBIO_TEST_DATA` the faces are real (London to train, ORL to calibrate), and otherwise synthetic.
"""

import os
from dataclasses import dataclass
from pathlib import Path

from edgebio.bundle.folder import Bundle
from edgebio.calibration.calibrate import calibrate
from edgebio.calibration.revalidate import store_thresholds
from edgebio.evaluation.evaluate import evaluate
from edgebio.export.model import export
from edgebio.files import cache_folder
from edgebio.training.recipe import choose_recipe
from edgebio.training.train import train
from edgebio.vision.synthetic import write_people


@dataclass(frozen=True)
class Subject:
    run: Path
    bundle: Path
    data: Path
    """People that it was not trained on."""


def synthetic_people(people: int, samples: int, seed: int = 0) -> Path:
    """A cached `DATA` folder."""
    folder = cache_folder("benchmarks") / f"people-{people}x{samples}-{seed}"
    if not (folder / "eyes.csv").is_file():
        write_people(folder, people, samples, seed)
    return folder


def published(name: str) -> Path:
    """A published model's bundle, gated on ORL. It needs `EDGEBIO_TEST_DATA`."""
    bundle = cache_folder("benchmarks") / name
    if not bundle.exists():
        export(Path(name), bundle)
    if "int8" not in Bundle.open(bundle).manifest.gates:
        calibrate(bundle, Path(os.environ["EDGEBIO_TEST_DATA"], "orl"))
    return bundle


def subject(kind: str, preset: str) -> Subject:
    """Delete the `benchmarks` folder in the cache after changing training or export."""
    real = os.environ.get("EDGEBIO_TEST_DATA")
    known = Path(real, "london") if real else synthetic_people(100, 2, seed=1)
    data = Path(real, "orl") if real else synthetic_people(40, 10)
    home = cache_folder("benchmarks") / f"{kind}-{preset}-{'real' if real else 'synthetic'}"
    run, bundle = home / "run", home / "bundle"
    if not run.exists():
        brief: dict[str, object] = {"classifier": {"steps": 200, "batch_size": 16}}
        if kind == "periocular":
            brief["aggregation"] = {"epochs": 1, "views": 4}
        train([known], run, choose_recipe(kind, preset, **brief), synthetic=not real)
    if not bundle.exists():
        export(run, bundle)
    if "int8" not in Bundle.open(bundle).manifest.gates:
        evaluate(bundle, data, store=store_thresholds, false_match_rate=0.01)
        calibrate(bundle, data)
    return Subject(run, bundle, data)
