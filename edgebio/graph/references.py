"""Reference cases that a self-test can tell apart, and that INT8's scales cover."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain

import numpy as np

from edgebio.arrays import Array
from edgebio.bundle.selftest import (
    DISTINCT,
    TOLERANCE,
    Case,
    Inference,
    Tensors,
    contrast,
    relative_error,
)

_CLEARLY_DISTINCT = 0.1
_NUDGE = 1e-6
"""About what another order of summing does to a float32 value."""


def contrasting(cases: Iterable[Case], most: int) -> list[Case]:
    """The first cases, up to `most`, whose outputs all differ; none if no two do."""
    seen, kept = list[Case](), list[Case]()
    for case in cases:
        seen.append(case)
        if len(kept := _apart(seen, _CLEARLY_DISTINCT)) == most:
            break
    if len(kept) < 2:
        kept = _apart(seen, DISTINCT)[:most]
    return kept if len(kept) > 1 else []


def with_contrast(cases: Sequence[Case], exact: Inference) -> list[Case]:
    """`cases`, with variations of them in place of those whose outputs are too alike."""
    return contrasting(chain(cases, variations(cases, exact)), max(2, len(cases)))


def variations(
    cases: Sequence[Case], exact: Inference, means: Mapping[str, float] | None = None
) -> Iterator[Case]:
    """Cases made from the synthetic inputs of `cases`, the least changed first.

    The inputs are mirrored, and then made fainter or louder about their mean, or about `means`.
    Those that rounding alone would move are left out.
    """
    random = np.random.default_rng(0)
    shapings = [
        (gain, smooth) for gain in (1, 1 / 4, 1 / 16, 1 / 64, 1 / 256, 4, 16) for smooth in (0, 1)
    ]
    for gain, smooth in shapings:
        for inputs, _ in cases:
            varied = {
                name: _varied(value, gain, smooth, (means or {}).get(name))
                for name, value in inputs.items()
            }
            outputs = exact(varied)
            if all(np.isfinite(value).all() for value in outputs.values()):
                error = relative_error(exact(_nudged(varied, random)), outputs)
                if error <= TOLERANCE["fp32"] / 10:
                    yield varied, outputs


def _apart(cases: Sequence[Case], least: float) -> list[Case]:
    kept: list[Case] = []
    for case in cases:
        if all(contrast(case[1], other[1])[0] >= least for other in kept):
            kept.append(case)
    return kept


def _varied(value: Array, gain: float, smooth: int, mean: float | None) -> Array:
    mirrored = np.atleast_1d(value)[..., ::-1]
    if value.dtype.kind == "f":
        swing = mirrored - mirrored.mean() * (mirrored.size > 1)
        if smooth:
            # Pictures and sound have most of their power at low frequencies, as a random walk has.
            walk = -swing.cumsum(-1, dtype=np.float64)
            swing = walk * np.abs(swing).max() / (np.abs(walk).max() or 1)
        mirrored = (value.mean() if mean is None else mean) + gain * swing
    return np.array(mirrored, value.dtype, order="C").reshape(value.shape)


def _nudged(inputs: Tensors, random: np.random.Generator) -> Tensors:
    return {
        name: np.asarray(value * random.normal(1, _NUDGE, value.shape), value.dtype)
        if value.dtype.kind == "f"
        else value
        for name, value in inputs.items()
    }
