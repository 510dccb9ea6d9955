"""A CS-ViT as a chain of fused FP16 plugin nodes, one launch each, with no standard operator."""

from collections.abc import Iterator

import numpy as np
import onnx
import onnx_ir as ir

from edgebio.arrays import Array
from edgebio.graph.cs_vit import head_weights
from edgebio.graph.edit import Builder, initializer
from edgebio.graph.plugin.nodes import kernel_node
from edgebio.kernels.encoder import STREAMS, Encoder, Step
from edgebio.models.cs_vit import NORM_EPSILON, PHASE_EPSILON, CsVit


def fused_graph(model: CsVit) -> onnx.ModelProto | None:
    """The graph from `crops` to `embedding`, or None if the block kernel does not fit the model."""
    config = model.config
    encoder = Encoder(config.heads, config.channels // config.heads, config.length)
    if config.kernel_size > 1 or not encoder.fits:
        return None
    graph = Builder()
    source = graph.value("crops")
    constants: dict[str, ir.Value] = {}
    for name, (launch, arrays) in _steps(model, encoder):
        # Every block reads the same table.
        named = {key if key == "table" else f"{name}/{key}": arrays[key] for key in arrays}
        weights = [constants.setdefault(key, initializer(key, named[key])) for key in named]
        graph.nodes.append(kernel_node(launch, f"{name}/kernel", [source, *weights], name))
        source = graph.nodes[-1].outputs[0]
    return graph.model(
        {"crops": (1, 2, config.size, config.size)}, {"embedding": (1, config.embedding)}
    )


def _steps(model: CsVit, encoder: Encoder) -> Iterator[tuple[str, Step]]:
    state = {name: tensor.numpy() for name, tensor in model.state_dict().items()}
    patch, channels = model.config.patch, model.config.channels

    def layer(block: int, *names: str) -> tuple[Array, Array]:
        """The layers' weights and their biases, each as streams x layers x its own shape."""
        weight, bias = (
            np.array([[state[f"blocks.{block}.{s}.{n}.{part}"] for n in names] for s in STREAMS])
            for part in ("weight", "bias")
        )
        return (weight[..., 0], bias) if len(names) > 1 else (weight[:, 0], bias[:, 0])

    weight = state["patches.weight"].reshape(2, channels, patch, patch)
    yield "patches", encoder.patches(weight, state["positions"].reshape(2, channels, -1))
    for index in range(model.config.blocks):
        norm, expand, reduce = (layer(index, name) for name in ("norm", "expand", "reduce"))
        qkv, epsilons = layer(index, "q", "k", "v"), (PHASE_EPSILON, NORM_EPSILON)
        yield f"block{index}", encoder.block(qkv, norm, expand, reduce, epsilons)
    weight, bias = head_weights(model)
    yield "head", encoder.head(weight)
    yield "embedding", encoder.normalise(bias, state["activation.weight"])
