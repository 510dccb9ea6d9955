"""Array types, and the few operations on them that several packages share."""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from edgebio.errors import CheckError

Array = NDArray[Any]
Floats = NDArray[np.float32]


def unit(vectors: Array) -> Floats:
    """Scale the last axis to length one. A zero vector stays zero, and so matches nothing."""
    length = np.linalg.norm(vectors, axis=-1, keepdims=True)
    return (vectors / np.maximum(length, 1e-12)).astype(np.float32, copy=False)


def require_numbers(total: float, source: str) -> None:
    """`total` is the sum of some results. NaN fails every comparison, and so passes for "no"."""
    if not math.isfinite(total):
        raise CheckError(f"{source} gave a result that is not a number")


def evenly(count: int, limit: int) -> list[int]:
    """Indexes of at most `limit` out of `count` items, spread evenly from first to last."""
    return [int(i) for i in np.linspace(0, count - 1, min(count, limit)).round()]
