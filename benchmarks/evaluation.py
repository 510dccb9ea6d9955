"""Error rates beside scikit-learn's, and what `evaluate` costs at 1,000 and 10,000 images."""

import shutil
import tracemalloc
from collections.abc import Callable, Iterator
from pathlib import Path
from tempfile import TemporaryDirectory
from time import process_time

import numpy as np
from sklearn.metrics import roc_curve

from benchmarks.subjects import subject, synthetic_people
from benchmarks.timing import Cost, Row, command_cost
from edgebio.arrays import Array, unit
from edgebio.evaluation.metrics import Trials

PEOPLE = (100, 1000)
EACH = 10


def rows() -> Iterator[Row]:
    random = np.random.default_rng(0)
    for people in PEOPLE:
        labels = np.repeat(np.arange(people), EACH)
        noise = random.normal(0, 2, (len(labels), 256))
        vectors = unit(random.normal(size=(people, 256))[labels] + noise)
        ours_ms, megabytes, eer = _once(_ours, vectors, labels)
        theirs_ms, their_megabytes, exact = _once(_scikit_learn, vectors, labels)
        yield Row(
            f"Error rates of {len(labels):,} embeddings",
            "scikit-learn on every pair",
            "memory that does not grow with the pairs",
            ours_ms,
            theirs_ms,
            f"{megabytes:,.0f} MB against {their_megabytes:,.0f} MB; EER {eer:.3%} and {exact:.3%}",
        )


def costs() -> Iterator[Cost]:
    with TemporaryDirectory() as folder:
        bundle = shutil.copytree(subject("cs-vit", "small").bundle, Path(folder, "bundle"))
        for people in PEOPLE:
            size, data = f"{people * EACH:,} images", synthetic_people(people, EACH)
            command = "evaluate", bundle, data, "--device", "cpu"
            yield command_cost("evaluate --report", size, *command, "--report", f"{folder}/r.html")
            yield command_cost("evaluate --set-threshold", size, *command, "--set-threshold")


def _ours(vectors: Array, labels: Array) -> float:
    return Trials.of_embeddings(vectors, labels).rates().eer


def _scikit_learn(vectors: Array, labels: Array) -> float:
    below = np.tri(len(labels), k=-1, dtype=bool)
    far, tar, _ = roc_curve((labels[:, None] == labels)[below], (vectors @ vectors.T)[below])
    return float(np.interp(1, far + tar, far))


def _once(method: Callable[[Array, Array], float], *data: Array) -> tuple[float, float, float]:
    """CPU milliseconds, peak megabytes and the result. The larger job is too slow to repeat."""
    tracemalloc.start()
    start = process_time()
    result = method(*data)
    milliseconds, peak = (process_time() - start) * 1e3, tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return milliseconds, peak / 1e6, result
