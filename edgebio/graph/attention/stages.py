"""The nodes of the canonical graph: all that a model does to its spectra, with no layout.

A stage has numbered points, each with one real or complex value. What a model does element by
element is in the formulas by which the next stage reads them. Reshapes, transposes and slices only
decide which points are read together, and arrays of point numbers record that.
"""

from dataclasses import dataclass, field

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.attention.formulas import Formula

DOMAIN = "edgebio.canonical"


class Mismatch(Exception):
    """What stands between some stages and POC attention, as a clause for the user."""


@dataclass(eq=False)
class Stage:
    """Its class names the operator in the canonical graph."""

    node: ir.Node | None
    """Where it stands in the model."""
    inputs: tuple["Stage", ...]
    ends: list[tuple[ir.Value, Formula, Array]] = field(default_factory=list, init=False)
    """Of scores only: the tensors that hold one formula of them, with the point of each element."""
    lost_at: ir.Node | None = field(default=None, init=False)
    """The first node to read it in a way that has no canonical form."""

    @property
    def holds_scores(self) -> bool:
        """Whether it lies after the transform of a product of spectra."""
        return False


@dataclass(eq=False)
class Tensor(Stage):
    """`gain * value`, which may be anything real. Its points are its flat positions."""

    value: ir.Value
    gain: float


@dataclass(eq=False)
class Fourier(Stage):
    """`gain * sum(x * exp(sign * 2 pi i j k / period))` along one or two axes of the input."""

    signals: Array
    """Signals x the axes: the input's points."""
    parts: tuple[Formula, Formula]
    """The real and the imaginary part of `x`."""
    grid: Array
    """Signals x the axes: its own points."""
    periods: tuple[int, ...]
    sign: int
    gain: float
    to_real: bool
    """Its input is half of a spectrum, which stands for the whole."""

    @property
    def holds_scores(self) -> bool:
        return isinstance(self.inputs[0], Product) or self.inputs[0].holds_scores


@dataclass(eq=False)
class Product(Stage):
    """Two stages brought together, by a matrix product or element by element."""

    rows: tuple[Array, Array]
    """For each input, rows x summed terms: its points. Element by element there is one term."""
    pairs: tuple[Array, Array]
    """For each input, the row that each of the product's points reads."""


@dataclass(eq=False)
class Weighting(Product):
    """Scores times a `Tensor` of values. Its points are the flat positions of the node's result."""

    scores: Formula


@dataclass(eq=False)
class Softmax(Stage):
    """It keeps its input's numbering."""

    rows: Array
    """Rows x the axis that sums to one: the input's points."""
    scores: Formula

    @property
    def holds_scores(self) -> bool:
        return True


def coordinates(grid: Array, points: Array) -> tuple[Array, ...]:
    """Where in `grid`, which holds each point of a stage at most once, these points are."""
    places = np.full(max(grid.max(), points.max()) + 1, -1)
    places[grid.ravel()] = np.arange(grid.size)
    if (found := places[points]).min() < 0:
        raise Mismatch("a step reads only a part of a transform")
    # Flat, since NumPy 2.4 unravels a long array wrongly if its last axis has one element.
    return tuple(axis.reshape(points.shape) for axis in np.unravel_index(found.ravel(), grid.shape))


def counts_along(array: Array, axis: int) -> bool:
    """Whether each element is its own index along `axis`."""
    return bool((np.moveaxis(array, axis, -1) == np.arange(array.shape[axis])).all())


def same_along(array: Array, *axes: int) -> bool:
    """Whether the elements are equal along these axes."""
    return bool((array.min(axes) == array.max(axes)).all())
