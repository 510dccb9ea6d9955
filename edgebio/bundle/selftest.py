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

LOOSEST = 0.5
"""No graph is allowed more, whatever its bundle says: an engine that gives zeros is off by 1."""

DISTINCT = 0.02
"""The least `contrast` at which two cases' outputs differ by far more than FP32's rounding."""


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
    worst = 0.0
    for name, size in _sizes(expected).items():
        if found[name].shape != expected[name].shape or not np.isfinite(found[name]).all():
            return np.inf
        worst = max(worst, float(np.linalg.norm(_difference(found, expected, name))) / size)
    return worst


def contrast(first: Tensors, second: Tensors) -> tuple[float, str]:
    """The widest gap between two cases' outputs, as a share of their size, and that output."""
    sizes = _sizes(first), _sizes(second)
    return max(
        (float(np.linalg.norm(_difference(first, second, n))) / max(s[n] for s in sizes), n)
        for n in first
    )


def self_test(
    bundle: Bundle, network: str, run: Inference, tolerance: float, *, margin: bool = False
) -> float:
    """Return the worst relative error on the bundle's reference cases, or raise `CheckError`."""
    embeds = bundle.manifest.networks[network].role == "embedder"
    try:
        cases = load_cases(bundle, network)
        return check_cases(network, cases, run, tolerance, margin=margin, embeds=embeds)
    except CheckError as error:
        if tolerance <= LOOSEST:
            raise
        raise CheckError(
            f"{error}. The bundle's own tolerance would pass any engine. "
            f"Run: edgebio calibrate {bundle.quoted} DATA"
        ) from None


def check_cases(
    network: str,
    cases: Sequence[Case],
    run: Inference,
    tolerance: float,
    *,
    margin: bool = False,
    embeds: bool = False,
) -> float:
    """The self-test on any cases. With `margin`, there must be room for a GPU to round otherwise.

    Outputs can share so much that a constant lies within the tolerance of them all. So from one
    case to another, they must also move at least half as far as they should, in that direction.
    If the network `embeds` faces, it must keep those of different people apart as unit vectors too.
    """
    found = [{name: np.array(value) for name, value in run(inputs).items()} for inputs, _ in cases]
    expected = [outputs for _, outputs in cases]
    error, allowed = max(map(relative_error, found, expected)), min(tolerance, LOOSEST)
    if not error <= allowed:
        raise CheckError(
            f"self-test failed: the {network}'s outputs are off by {error:.2g} "
            f"and {allowed:.2g} is allowed"
        )
    for a, b in combinations(range(len(cases)), 2):
        if embeds and _gap(found[a], found[b]) <= _gap(expected[a], expected[b]) / 2:
            raise CheckError("self-test failed: two different reference faces match")
        apart, name = contrast(expected[a], expected[b])
        due, moved = (_difference(side[a], side[b], name).ravel() for side in (expected, found))
        if apart >= DISTINCT and moved @ due <= (0.75 if margin else 0.5) * (due @ due):
            raise CheckError(
                f"self-test failed: the {network}'s {name} does not follow its input "
                "from one reference case to another"
            )
    return error


def _sizes(outputs: Tensors) -> dict[str, float]:
    norms = {name: float(np.linalg.norm(v.astype(np.float64))) for name, v in outputs.items()}
    largest = max(norms.values())
    # An output that is all but zero, beside one that is not, holds only rounding noise.
    return {n: max(norms[n], 1e-3 * min(largest, outputs[n].size ** 0.5), 1e-12) for n in norms}


def _difference(first: Tensors, second: Tensors, name: str) -> Array:
    return np.subtract(first[name], second[name], dtype=np.float64)


def _gap(first: Tensors, second: Tensors) -> float:
    return float(np.linalg.norm(unit(first["embedding"]) - unit(second["embedding"])))
