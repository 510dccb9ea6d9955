"""A CS-ViT as a graph of standard operators, with both streams' attention in one block."""

from collections.abc import Sequence

import onnx
import onnx_ir as ir
import torch
from torch import nn

from edgebio.arrays import Array
from edgebio.graph.edit import Builder
from edgebio.graph.lowering.complex_pairs import slice_pair
from edgebio.graph.lowering.prepare import prepare
from edgebio.kernels.encoder import STREAMS
from edgebio.models.cs_vit import NORM_EPSILON, PHASE_EPSILON, Block, Branch, CsVit, CsVitConfig


def portable_graph(model: CsVit) -> onnx.ModelProto:
    """The FP32 graph from `crops` to `embedding`."""
    config, graph = model.config, Builder()
    graph.scope = "patches/"
    weight, positions = patch_weights(model)
    patches = graph.op(
        "Conv", "crops", weight, group=2, strides=[config.patch] * 2, name="patches/conv"
    )
    tokens = graph.op("Add", graph.reshape(patches, -1, config.length), positions)
    streams = graph.split(tokens, 2, axis=0)
    for index, block in enumerate(model.blocks):
        assert isinstance(block, Block)
        streams = _block(graph, f"block{index}/", block, streams, config)
    graph.scope = "head/"
    joined = graph.reshape(graph.op("Concat", *streams, axis=0), 1, -1)
    features = graph.linear(joined, *head_weights(model), name="linear")
    features = graph.op("PRelu", features, _array(model.activation.weight))
    graph.op("Div", features, graph.op("ReduceL2", features, [1]), name="embedding")
    crops = (1, 2, config.size, config.size)
    return prepare(graph.model({"crops": crops}, {"embedding": (1, config.embedding)}))


def patch_weights(model: CsVit) -> tuple[Array, Array]:
    """The patch convolution's weight and the positions, for crops in 0..1 as they come."""
    weight = _array(model.patches.weight)
    return 2 * weight, _array(model.positions) - weight.sum(axis=(1, 2, 3))[:, None]


def head_weights(model: CsVit) -> tuple[Array, Array]:
    """The head's weight and bias, with its BatchNorm folded in."""
    head = nn.utils.fuse_linear_bn_eval(model.head, model.head_norm)
    return _array(head.weight), _array(head.bias)


def _block(
    graph: Builder, scope: str, block: Block, streams: Sequence[ir.Value], config: CsVitConfig
) -> list[ir.Value]:
    branches = block.forehead, block.periocular
    graph.scope = scope
    qkv = _projections(graph, branches, streams, config)
    qkv = graph.reshape(qkv, 2, 3, -1)
    attended = graph.reshape(_poc(graph, qkv, config), 2, -1, config.length)
    parts = [graph.reshape(part, -1, config.length) for part in graph.split(attended, 2, axis=0)]
    results = []
    for name, branch, own, part in zip(STREAMS, branches, streams, parts, strict=True):
        mixed = graph.op(
            "LayerNormalization",
            graph.op("Add", own, part),
            *_parameters(branch.norm),
            epsilon=NORM_EPSILON,
        )
        hidden = graph.op(
            "Relu", graph.linear(mixed, *_parameters(branch.expand), f"{name}/expand")
        )
        reduced = graph.linear(hidden, *_parameters(branch.reduce), f"{name}/reduce")
        results.append(graph.op("Add", mixed, reduced))
    return results


def _projections(
    graph: Builder,
    branches: tuple[Branch, Branch],
    streams: Sequence[ir.Value],
    config: CsVitConfig,
) -> ir.Value:
    """Each stream's q, k and v, one after another, as 6E x L values."""
    pointwise = config.kernel_size == 1
    sources = [
        graph.op("Transpose", stream, perm=[1, 0])
        if pointwise
        else graph.reshape(stream, 1, -1, config.length)
        for stream in streams
    ]
    results = []
    for own, branch in enumerate(branches):
        for role, conv, source in (
            ("q", branch.q, own),
            ("k", branch.k, 1 - own),
            ("v", branch.v, own),
        ):
            (weight, bias), name = _parameters(conv), f"{STREAMS[own]}/{role}"
            results.append(
                graph.linear(sources[source], weight[..., 0], bias, name)
                if pointwise
                else graph.op(
                    "Conv",
                    sources[source],
                    weight,
                    bias,
                    pads=branch.padding,
                    name=graph.scope + name,
                )
            )
    joined = graph.op("Concat", *results, axis=1)
    return graph.op("Transpose", joined, perm=[1, 0]) if pointwise else joined


def _poc(graph: Builder, qkv: ir.Value, config: CsVitConfig) -> ir.Value:
    """`poc_attention` for every head, as its equations have it. `prepare` finds and rewrites it."""
    heads, length = 2 * config.heads, config.length
    q, k, v = (graph.reshape(part, heads, -1, length) for part in graph.split(qkv, 3, axis=1))

    def transform(pairs: ir.Value, inverse: int) -> list[ir.Value]:
        parts = slice_pair(graph, graph.op("DFT", pairs, inverse=inverse))
        return [graph.reshape(part, heads, -1, length) for part in parts]

    (a, b), (c, d) = (transform(graph.op("Unsqueeze", x, [-1]), inverse=0) for x in (q, k))
    a, b = (graph.op("Transpose", part, perm=[0, 2, 1]) for part in (a, b))
    real = graph.op(
        "Add", graph.op("MatMul", a, c, name=f"{graph.scope}cross"), graph.op("MatMul", b, d)
    )
    imag = graph.op("Sub", graph.op("MatMul", a, d), graph.op("MatMul", b, c))
    power = graph.op("Add", graph.op("Mul", real, real), graph.op("Mul", imag, imag))
    magnitude = graph.op("Sqrt", graph.op("Add", power, PHASE_EPSILON))
    phase = [graph.op("Unsqueeze", graph.op("Div", x, magnitude), [-1]) for x in (real, imag)]
    scores, _ = transform(graph.op("Concat", *phase, axis=-1), inverse=1)
    return graph.op("MatMul", v, scores)


def _parameters(layer: nn.Conv1d | nn.Linear | nn.LayerNorm) -> tuple[Array, Array]:
    assert layer.bias is not None
    return _array(layer.weight), _array(layer.bias)


def _array(parameter: torch.Tensor) -> Array:
    return parameter.detach().numpy()
