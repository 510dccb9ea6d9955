"""The pass that finds a graph's POC attention, and writes each block in one portable form."""

import math
from collections.abc import Collection

import numpy as np
import onnx
import onnx_ir as ir
from onnx_ir.passes import common

from edgebio.graph.attention.blocks import Block, Found, NearMiss, set_found
from edgebio.graph.attention.canonical import canonical_stages
from edgebio.graph.attention.layout import View, arranged, as_slice, sources, targets
from edgebio.graph.attention.portable import element_form, matrix_form
from edgebio.graph.attention.stages import Mismatch, Tensor
from edgebio.graph.attention.weighting import Attention
from edgebio.graph.edit import Builder, serialise, sizes, with_shapes


def find_attention(model: onnx.ModelProto) -> onnx.ModelProto:
    """Needs static shapes, folded constants and DFT nodes. Leaves the record of `blocks.py`.

    A block's nodes are named `attention{i}/poc/...`, and near misses stay as they are.
    """
    # Imported late, since ONNX Script is an extra and slow to import.
    from edgebio.graph.attention.rules import Matches

    parsed = with_shapes(model)
    matches, found, near_misses = Matches(canonical_stages(parsed.graph)), [], []
    for product, correlation in matches.candidates:
        assert product.node is not None
        try:
            found.append(matches.block(product, correlation))
        except Mismatch as cause:
            near_misses.append(NearMiss(str(product.node.name), str(cause)))
    operands = [_operands(block, {other.result for other in found}) for block in found]
    # One block's result may be another's operand, so all are kept up to date here.
    current = {value: value for views in operands for value, _ in views}
    blocks = [
        _replace(block, views, f"attention{index}/", current)
        for index, (block, views) in enumerate(zip(found, operands, strict=True))
    ]
    if blocks:
        common.RemoveUnusedNodesPass()(parsed)
        parsed.graph.sort()
        model = serialise(parsed)
    return set_found(model, Found(tuple(blocks), tuple(near_misses)))


def _operands(found: Attention, results: Collection[ir.Value]) -> list[View]:
    """From as early a tensor as one transpose reaches, in place of the author's chain of them."""
    views = []
    for source, index in zip(found.inputs, found.operands, strict=True):
        assert isinstance(source, Tensor)
        chosen = source.value, index
        for value, earlier in sources(chosen):
            if _size(value) > _size(source.value):
                break
            if as_slice(earlier, _size(value)):
                chosen = value, earlier
            if value in results:
                break
        views.append(chosen)
    return views


def _target(found: Attention, operands: Collection[ir.Value]) -> View:
    """Likewise the latest tensor, with the place of each of its elements in the block's own."""
    chosen = found.result, found.places
    for value, index in targets((found.result, np.argsort(found.places))):
        if as_slice(places := np.argsort(index), index.size):
            chosen = value, places
        if value in operands:
            break
    return chosen


def _replace(
    found: Attention, operands: list[View], scope: str, current: dict[ir.Value, ir.Value]
) -> Block:
    graph, matrix = Builder(scope), found.correlation.matrix
    inputs = [
        graph.op(
            "Identity", arranged(graph, current[value], _size(value), index), name=scope + role
        )
        for role, (value, index) in zip("qkv", operands, strict=False)
    ]
    graph.scope = f"{scope}poc/"
    form = matrix_form if matrix else element_form
    result = form(graph, found.scores, inputs, [index.shape for _, index in operands])
    graph.scope = scope
    old, places = _target(found, current)
    new = arranged(graph, result, places.size, places.reshape(sizes(old)))
    new.name, new.shape, new.type, old.name = old.name, old.shape, old.type, f"{scope}replaced"
    last = old.producer()
    assert last is not None and found.node is not None
    last.append(graph.nodes)
    old.replace_all_uses_with(new, replace_graph_outputs=True)
    current[old] = new
    names = tuple(str(value.name) for value in inputs)
    return Block(str(found.node.name), scope, matrix, found.scores, names, str(result.name))


def _size(value: ir.Value) -> int:
    return math.prod(sizes(value))
