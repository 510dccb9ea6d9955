"""Overlap-add, which TensorRT 10.3 lacks: each place gathers what lands on it, and sums that."""

from math import prod

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.edit import Splice, constant, rewrite, static_shape

_SPARSEST = 64
"""The most that is gathered for each value and place. Past it, a few places take nearly all."""


def lower_overlap_add(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs folded constants. Lowers `Col2Im`, and a `ScatterND` that adds at constant places."""
    return rewrite(model, "overlap", _lower)


def _lower(splice: Splice) -> list[ir.Value] | None:
    node = splice.node
    adds = node.op_type == "ScatterND" and node.attributes.get_string("reduction") == "add"
    if not (adds or node.op_type == "Col2Im") or None in map(static_shape, node.inputs):
        return None
    result = _scatter(splice) if adds else _fold(splice)
    return None if result is None else [result]


def _fold(splice: Splice) -> ir.Value | None:
    """One spatial axis after another, so that the tables of places stay small."""
    node = splice.node
    image, block = constant(node.inputs[1]), constant(node.inputs[2])
    if image is None or block is None:
        return None
    rank, (batch, stacked, _) = len(image), splice.shape(node.inputs[0])
    strides, dilations = (node.attributes.get_ints(n, [1] * rank) for n in ("strides", "dilations"))
    pads, places = node.attributes.get_ints("pads", [0] * 2 * rank), []
    for axis in range(rank):
        offsets = np.arange(block[axis]) * dilations[axis]
        last = image[axis] + pads[rank + axis] - offsets[-1]
        places.append(offsets[:, None] + np.arange(-pads[axis], last, strides[axis]))
    channels = stacked // int(block.prod())
    value = splice.reshape(node.inputs[0], -1, *block, *(table.shape[1] for table in places))
    pairs = (index for axis in range(rank) for index in (1 + axis, 1 + rank + axis))
    value = splice.op("Transpose", value, perm=[0, *pairs])
    for axis, table in enumerate(places):
        after = prod(later.size for later in places[axis + 1 :])
        rows = splice.reshape(value, -1, table.size, *[after] * (after > 1))
        value = _summed(splice, rows, 2 + (after > 1), table.ravel(), int(image[axis]))
    return splice.reshape(value, batch, channels, *image)


def _scatter(splice: Splice) -> ir.Value | None:
    base, where, updates = splice.node.inputs
    if (indexes := constant(where)) is None or not indexes.size:
        return None
    shape, depth = splice.shape(base), indexes.shape[-1]
    axes = tuple(indexes.reshape(-1, depth).T)
    places = np.asarray(np.ravel_multi_index(axes, shape[:depth], "wrap"))
    count = prod(shape[:depth])
    if np.bincount(places).max() * count > _SPARSEST * (count + len(places)):
        return None
    rows = splice.reshape(updates, 1, len(places), -1)
    return splice.op("Add", base, splice.reshape(_summed(splice, rows, 3, places, count), *shape))


def _summed(splice: Splice, rows: ir.Value, rank: int, places: Array, count: int) -> ir.Value:
    """Along axis 1, `result[places[i]] += rows[i]`. Places outside 0 to `count` are dropped."""
    inside = np.flatnonzero((places >= 0) & (places < count))
    sources = inside[np.argsort(places[inside], kind="stable")]
    targets = places[sources]
    turn = np.arange(len(sources)) - np.searchsorted(targets, targets)
    # Where fewer values land, the rest of the column points at a zero that is appended.
    table = np.full((turn.max(initial=0) + 1, count), len(places))
    table[turn, targets] = sources
    padded = splice.op("Pad", rows, np.arange(2 * rank) == rank + 1)
    return splice.op("ReduceSum", splice.op("Gather", padded, table, axis=1), [1], keepdims=0)
