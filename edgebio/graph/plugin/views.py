"""Let a kernel read and write its heads where they already lie, in place of copies of them."""

from collections.abc import Sequence

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.attention.layout import View, strided
from edgebio.graph.edit import sizes
from edgebio.kernels.launch import Buffer
from edgebio.kernels.poc import Heads


def furthest(choices: Sequence[Sequence[View]]) -> list[tuple[ir.Value, Heads]]:
    """For each tensor the last of its views that has strides, when all split their heads alike."""
    count = len(choices[0][0][1])
    splits = {count}.union(
        axes[-1][0] for views in choices for _, i in views if (axes := strided(i[:, 0, 0]))
    )
    options = []
    for heads in sorted(splits, reverse=True):
        fitting = [
            [(value, found) for value, index in views if (found := _heads(value, index, heads))]
            for views in choices
        ]
        if all(fitting):
            options.append(fitting)
    best = max(options, key=lambda fitting: sum(map(len, fitting)))
    return [views[-1] for views in best]


def buffer_of(value: ir.Value) -> Buffer:
    """The memory that holds a tensor."""
    assert value.dtype is not None
    return Buffer.of(np.empty(sizes(value), value.dtype.numpy()))


def _heads(value: ir.Value, index: Array, heads: int) -> Heads | None:
    index = index.reshape(-1, heads, *index.shape[1:])
    offset = int(index.flat[0])
    strides = tuple(
        int(index.take(1, axis).flat[0]) - offset if size > 1 else 0
        for axis, size in enumerate(index.shape)
    )
    if not np.array_equal(offset + np.tensordot(strides, np.indices(index.shape), 1), index):
        return None
    return Heads(buffer_of(value), index.shape, strides, offset)
