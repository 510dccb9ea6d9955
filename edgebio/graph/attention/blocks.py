"""The record of a graph's POC attention, which the graph carries in its metadata.

It names the tensors at each block's ends. The FP16 and INT8 forms keep those names, so a kernel
can take a block's place in any of them.
"""

from collections.abc import Callable

import msgspec
import onnx
import onnx_ir as ir

from edgebio.graph.edit import with_shapes
from edgebio.kernels.poc import Scores
from edgebio.recipes import Record

_KEY = "edgebio.attention"


class Block(Record, frozen=True):
    """One POC attention, as its portable form and its kernel both take it."""

    name: str
    """Of the model's node that multiplies the two spectra."""
    scope: str
    """The start of its nodes' names."""
    matrix: bool
    """Equation 9 as a matrix product, with each tensor as heads x channels x length. Element by
    element, each is signals x the one or two axes of the transform."""
    scores: Scores
    inputs: tuple[str, ...]
    """q, k and v. Classical phase correlation has no v, and an old bundle packs all three."""
    result: str

    @property
    def tensors(self) -> tuple[str, ...]:
        return *self.inputs, self.result


class NearMiss(Record, frozen=True):
    """A product of two spectra that is not POC attention, or not as a kernel has it."""

    name: str
    cause: str


class Found(Record, frozen=True):
    """All that the finder saw, in the model's order."""

    blocks: tuple[Block, ...] = ()
    near_misses: tuple[NearMiss, ...] = ()


def found_in(model: onnx.ModelProto) -> Found:
    """The graph's record, which is empty if it has none."""
    stored = next((entry.value for entry in model.metadata_props if entry.key == _KEY), "{}")
    return msgspec.json.decode(stored, type=Found)


def set_found(model: onnx.ModelProto, found: Found) -> onnx.ModelProto:
    """Replace the record, in place."""
    for entry in [entry for entry in model.metadata_props if entry.key == _KEY]:
        model.metadata_props.remove(entry)
    if found != Found():
        model.metadata_props.add(key=_KEY, value=msgspec.json.encode(found).decode())
    return model


def with_prefix(model: onnx.ModelProto, prefix: str) -> onnx.ModelProto:
    """The model with a prefix to each tensor's name, in the record too."""
    found = found_in(model)
    blocks = tuple(
        msgspec.structs.replace(
            block,
            inputs=tuple(prefix + name for name in block.inputs),
            result=prefix + block.result,
        )
        for block in found.blocks
    )
    renamed = onnx.compose.add_prefix(model, prefix, rename_nodes=False)
    return set_found(renamed, Found(blocks, found.near_misses))


def keeping_blocks(
    step: Callable[[onnx.ModelProto], onnx.ModelProto], model: onnx.ModelProto
) -> onnx.ModelProto:
    """Run a pass so that it merges nothing across a block's ends, and keeps their names.

    Meanwhile each end is an output of the graph, and its readers have an input in its place. A
    block that no longer leads to any output leaves the record.
    """
    if not (found := found_in(model)).blocks:
        return step(model)
    parsed = with_shapes(model)
    ir.passes.common.RemoveUnusedNodesPass()(parsed)
    graph = parsed.graph
    values = ir.convenience.create_value_mapping(graph)
    blocks = tuple(block for block in found.blocks if block.result in values)
    ends = [values[name] for block in blocks for name in block.tensors]
    inputs, outputs = len(graph.inputs), len(graph.outputs)
    for end in ends:
        graph.inputs.append(ir.Value(name=f"{end.name}/cut", type=end.type, shape=end.shape))
        end.replace_all_uses_with(graph.inputs[-1])
        graph.outputs.append(end)
    parsed = ir.from_proto(step(set_found(ir.to_proto(parsed), Found())))
    graph = parsed.graph
    for stand_in, end in zip(graph.inputs[inputs:], graph.outputs[outputs:], strict=True):
        stand_in.replace_all_uses_with(end)
    del graph.inputs[inputs:], graph.outputs[outputs:]
    graph.sort()
    return set_found(ir.to_proto(parsed), Found(blocks, found.near_misses))
