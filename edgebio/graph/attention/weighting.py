"""Check what a model does with a correlation: the scores, any softmax, and the values."""

from dataclasses import dataclass, replace

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.attention.correlation import Correlation, grouped
from edgebio.graph.attention.formulas import Formula
from edgebio.graph.attention.identify import identify_readout, linear_gain
from edgebio.graph.attention.stages import (
    Mismatch,
    Softmax,
    Stage,
    Tensor,
    Weighting,
    coordinates,
    counts_along,
    same_along,
)
from edgebio.kernels.poc import Axis, Scores


@dataclass(eq=False)
class Attention(Stage):
    """A whole block. Its inputs are the `Tensor`s of q, k and any v."""

    correlation: Correlation
    scores: Scores
    operands: list[Array]
    """The points of each input, in the layout that `blocks.Block` has for it."""
    result: ir.Value
    places: Array
    """For each element of `result`, its flat position in the block's own layout."""


def attention(found: Correlation, softmax: Softmax | None, weighting: Weighting) -> Attention:
    """The block that ends in a product with the values."""
    values, node = weighting.inputs[1], weighting.node
    assert isinstance(values, Tensor) and node is not None
    scores = _scores(found, softmax.scores if softmax else weighting.scores)
    if softmax:
        if not found.matrix:
            raise Mismatch("the element-wise kernel has no softmax")
        if (gain := linear_gain(weighting.scores, of_real=True)) is None:
            raise Mismatch("the scores are changed after the softmax")
        if not (along := _axis(found, softmax.rows)):
            raise Mismatch("the softmax is not along a whole row or column of the scores")
        scores = replace(scores, softmax=along[0], gain=gain * values.gain)
    else:
        scores = replace(scores, scale=scores.scale * values.gain)
    score_row, value_row = weighting.pairs
    v: Array
    if found.matrix:
        if not (along := _axis(found, weighting.rows[0])):
            raise Mismatch(
                f"node {node.name} ({node.op_type}) multiplies the scores by a tensor, and is not "
                "a matrix product over a whole axis of them"
            )
        summed, head, position = along
        length = found.grid.shape[2 if summed == "bins" else 1]
        channel = head[score_row] * len(weighting.rows[1]) + value_row
        order = grouped(channel, position[score_row], length)
        counts = np.bincount(head[score_row[order[:, 0]]], minlength=len(found.grid))
        if counts.min() != counts.max():
            raise Mismatch("only some heads' scores meet the values")
        v = weighting.rows[1][value_row[order[:, 0]]].reshape(len(found.grid), counts[0], -1)
        scores, places = replace(scores, summed=summed), np.argsort(order.ravel())
    else:
        if weighting.rows[0].shape[1] > 1:
            raise Mismatch("the element-wise kernel has no matrix product with the values")
        places = _places(found, weighting.rows[0][score_row])
        v = weighting.rows[1][value_row[np.argsort(places)]].reshape(found.grid.shape)
    inputs, operands = (*found.inputs, values), [found.q, found.k, v]
    return Attention(found.node, inputs, found, scores, operands, node.outputs[0], places)


def without_values(found: Correlation, result: ir.Value, scores: Formula, at: Array) -> Attention:
    """Classical phase correlation, which ends in the scores: `result` holds them `at` points."""
    operands, places = [found.q, found.k], _places(found, at)
    step = _scores(found, scores)
    return Attention(found.node, found.inputs, found, step, operands, result, places)


def _scores(found: Correlation, formula: Formula) -> Scores:
    phase = found.phase
    # Bin by bin, the correlation of real signals is real.
    absolute, scale = identify_readout(formula, phase.gain, of_real=not found.matrix)
    return Scores(phase.form, phase.epsilon, phase.reversed, absolute, scale)


def _axis(found: Correlation, rows: Array) -> tuple[Axis, Array, Array] | None:
    """The axis of the scores that these rows run along, with each row's head and other index."""
    head, bins, lags = coordinates(found.grid, rows)
    choices: dict[Axis, tuple[Array, Array, int]] = {
        "bins": (bins, lags, found.grid.shape[1]),
        "lags": (lags, bins, found.grid.shape[2]),
    }
    for axis, (running, fixed, length) in choices.items():
        whole = rows.shape[1] == length and counts_along(running, 1)
        if whole and same_along(head, 1) and same_along(fixed, 1):
            return axis, head[:, 0], fixed[:, 0]
    return None


def _places(found: Correlation, points: Array) -> Array:
    places = np.ravel_multi_index(coordinates(found.grid, points.ravel()), found.grid.shape)
    if not np.array_equal(np.sort(places), np.arange(found.grid.size)):
        raise Mismatch("the scores are not used once each")
    return places
