import numpy as np
import pytest
import torch
from onnx import numpy_helper

from edgebio.graph.plugin.fused import fused_graph
from edgebio.graph.plugin.weights_only import with_8_bit_weights
from edgebio.kernels.launch import DOMAIN, node_launch
from edgebio.kernels.preprocess import preprocess_launches
from edgebio.models.cs_vit import CsVit, CsVitConfig
from edgebio.vision.face_input import FaceInput, Region

SHAPES = {
    "base": CsVitConfig(),
    "nothing a power of two": CsVitConfig(30, 6, 18, 3, 2, mlp_ratio=3, embedding=10),
    "smallest": CsVitConfig(8, 4, 2, 1, 1, mlp_ratio=1, embedding=8),
    "largest head": CsVitConfig(24, 3, 64, 1, 1, embedding=8),
}


def unsettled(config):
    """A model in which no bias, gain or running statistic is at its starting value."""
    torch.manual_seed(0)
    model = CsVit(config).eval().requires_grad_(False)
    for value in model.state_dict().values():
        if value.ndim == 1:
            value += 0.1 * torch.randn_like(value)
    return model


def error(found, expected):
    return np.linalg.norm(found - expected.numpy()) / expected.norm().item()


def launched(machine, model, crops):
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in model.graph.initializer}
    values["crops"] = crops.numpy()
    for node in model.graph.node:
        inputs = [values[name] for name in node.input]
        (values[node.output[0]],) = machine.run([node_launch(node)], inputs)
    return values


def all_layers(config):
    roles = [f"{stream}/{role}" for stream in ("forehead", "periocular") for role in "qkv"]
    return {"head/linear", *(f"block{i}/{role}" for i in range(config.blocks) for role in roles)}


@pytest.mark.parametrize("config", SHAPES.values(), ids=SHAPES)
def test_every_launch_matches_pytorch(machine, config):
    check_launches(machine, config)


@pytest.mark.parametrize("seed", range(2))
def test_matches_at_random_sizes(machine, seed):
    across, patch, heads, head_size, ratio, embedding = (
        np.random.default_rng(seed).integers((2, 2, 1, 4, 1, 8), (9, 7, 4, 33, 4, 40)).tolist()
    )
    sizes = across * patch, patch, heads * head_size, heads, 1
    check_launches(machine, CsVitConfig(*sizes, mlp_ratio=ratio, embedding=embedding))


def check_launches(machine, config):
    model, crops = unsettled(config), torch.rand(1, 2, config.size, config.size)
    values = launched(machine, fused_graph(model), crops)

    def streams(name):
        heads = torch.tensor(values[name]).float().unflatten(1, (config.heads, -1))
        return heads[:, :, : config.channels // config.heads, : config.length].flatten(1, 2)

    tokens = model.patches(2 * crops - 1).flatten(2) + model.positions
    assert error(streams("patches").numpy(), tokens.reshape(2, -1, config.length)) < 1e-3
    source = "patches"
    for index, block in enumerate(model.blocks):
        expected = torch.cat(block(*streams(source).chunk(2)))
        source = f"block{index}"
        assert error(streams(source).numpy(), expected) < 6e-3
    assert error(values["embedding"], model(crops)) < 0.02


@pytest.mark.parametrize("config", [SHAPES["nothing a power of two"], SHAPES["largest head"]])
def test_8_bit_weights_match_pytorch_with_the_same_rounding(machine, config):
    model, crops = unsettled(config), torch.rand(1, 2, config.size, config.size)
    for name, weight in model.named_parameters():
        if name.endswith((".q.weight", ".k.weight", ".v.weight", "head.weight")):
            steps = weight.flatten(1).abs().amax(1) / 127
            zeros = torch.zeros(len(steps), dtype=torch.int32)
            weight[:] = torch.fake_quantize_per_channel_affine(weight, steps, zeros, 0, -127, 127)
    graph = with_8_bit_weights(fused_graph(model), all_layers(config))
    assert sum(t.name.endswith("/levels") for t in graph.graph.initializer) == config.blocks + 1
    assert error(launched(machine, graph, crops)["embedding"], model(crops)) < 0.005


def test_base_in_int8_reads_half_the_bytes_and_spares_what_the_gate_did():
    half, layers = fused_graph(CsVit(CsVitConfig()).eval()), all_layers(CsVitConfig())
    assert with_8_bit_weights(half, layers).ByteSize() < 0.53 * half.ByteSize()
    spared = with_8_bit_weights(half, layers - {"head/linear", "block2/forehead/k"})
    rounded = [t.name for t in spared.graph.initializer if t.name.endswith("/levels")]
    assert rounded == ["block0/levels", "block1/levels", "block3/levels"]


def test_base_goes_from_frame_to_embedding_in_11_launches():
    nodes = fused_graph(CsVit(CsVitConfig()).eval()).graph.node
    crops = FaceInput((Region("forehead", 1.6, 0.8, -0.8), Region("eyes", 2, 1, 0)), 128, 128)
    assert all(node.domain == DOMAIN for node in nodes)
    assert len(preprocess_launches(crops)) + len(nodes) == 11
