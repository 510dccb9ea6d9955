"""How far a network's outputs lie from FP32's, for outputs of any meaning."""

from collections.abc import Sequence

import numpy as np

from edgebio.arrays import Array
from edgebio.bundle.selftest import Tensors, relative_error


class ErrorMetric:
    """Measures an error against at least the output's usual size, as one sample's may be zero."""

    def __init__(self, exact: Sequence[Tensors]) -> None:
        self._usual = {name: np.mean([_power(one[name]) for one in exact]) for name in exact[0]}

    def cosine(self, found: Tensors, exact: Tensors) -> float:
        """1 - e^2 / 2 for the worst output's relative error e: the cosine, for unit vectors.

        Unlike a cosine it also sees a wrong size. What is not a number gives -1.
        """
        return max(-1, 1 - self.error(found, exact) ** 2 / 2)

    def error(self, found: Tensors, exact: Tensors) -> float:
        """The worst output's relative error."""
        # One more value, equal on both sides, brings an output up to its usual size.
        fill = {n: max(0, usual - _power(exact[n])) ** 0.5 for n, usual in self._usual.items()}
        filled = ({n: np.append(side[n], fill[n]) for n in fill} for side in (found, exact))
        return relative_error(*filled)


def _power(values: Array) -> float:
    return float(np.square(values, dtype=np.float64).sum())
