"""Reference inputs with their FP32 outputs, and the check that every backend must pass."""

import io
from collections.abc import Callable, Mapping, Sequence
from itertools import combinations

import numpy as np

from edgebio.arrays import Array, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Precision
from edgebio.errors import CheckError

Tensors = Mapping[str, Array]
Inference = Callable[[Tensors], Tensors]
Case = tuple[Tensors, Tensors]
"""Inputs, and the outputs that the source model gave for them."""

TOLERANCE: dict[Precision, float] = {"fp32": 2e-3, "fp16": 0.045, "int8": 0.15}
"""Relative errors. For an embedding, 0.045 is a cosine of 0.999 and 0.15 one of 0.989."""


def pack_cases(cases: Sequence[Case]) -> bytes:
    """The content of a network's reference file."""
    arrays = {
        f"{index}/{side}/{name}": value
        for index, case in enumerate(cases)
        for side, tensors in enumerate(case)
        for name, value in tensors.items()
    }
    buffer = io.BytesIO()
    np.savez_compressed(buffer, **arrays)  # type: ignore[arg-type]
    return buffer.getvalue()


def load_cases(bundle: Bundle, network: str) -> list[Case]:
    """A network's reference cases."""
    cases: dict[str, tuple[dict[str, Array], dict[str, Array]]] = {}
    with np.load(bundle.path(bundle.manifest.networks[network].reference)) as arrays:
        for key, value in arrays.items():
            index, side, name = key.split("/", 2)
            cases.setdefault(index, ({}, {}))[int(side)][name] = value
    return list(cases.values())


def relative_error(found: Tensors, expected: Tensors) -> float:
    """The worst output's error in norm, as a share of its size; infinite if it is not a number."""
    exact = {name: value.astype(np.float64) for name, value in expected.items()}
    largest = max(float(np.linalg.norm(value)) for value in exact.values())
    worst = 0.0
    for name, value in exact.items():
        if found[name].shape != value.shape or not np.isfinite(found[name]).all():
            return np.inf
        # An output that is all but zero, beside one that is not, holds only rounding noise.
        size = max(float(np.linalg.norm(value)), 1e-3 * min(largest, value.size**0.5), 1e-12)
        worst = max(worst, float(np.linalg.norm(found[name] - value)) / size)
    return worst


def self_test(bundle: Bundle, network: str, run: Inference, tolerance: float) -> float:
    """Return the worst relative error on the reference cases, or raise `CheckError`.

    An embedder must also keep the reference faces, who are different people, apart.
    """
    cases = load_cases(bundle, network)
    found = [{name: np.array(value) for name, value in run(inputs).items()} for inputs, _ in cases]
    expected = [outputs for _, outputs in cases]
    error = max(map(relative_error, found, expected))
    if not error <= tolerance:
        raise CheckError(
            f"self-test failed: the {network}'s outputs are off by {error:.2g} "
            f"and {tolerance:.2g} is allowed"
        )
    if bundle.manifest.networks[network].role == "embedder":
        for first, second in combinations(range(len(cases)), 2):
            if _gap(found[first], found[second]) <= _gap(expected[first], expected[second]) / 2:
                raise CheckError("self-test failed: two different reference faces match")
    return error


def _gap(first: Tensors, second: Tensors) -> float:
    return float(np.linalg.norm(unit(first["embedding"]) - unit(second["embedding"])))
