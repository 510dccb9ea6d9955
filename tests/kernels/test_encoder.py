import numpy as np
import pytest
import torch
from onnx import numpy_helper

from edgebio.graph.plugin.fused import fused_graph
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


@pytest.mark.parametrize("config", SHAPES.values(), ids=SHAPES)
def test_every_launch_matches_pytorch(machine, config):
    model = unsettled(config)
    graph = fused_graph(model).graph
    crops = torch.rand(1, 2, config.size, config.size)
    values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
    values["crops"] = crops.numpy()
    for node in graph.node:
        inputs = [values[name] for name in node.input]
        (values[node.output[0]],) = machine.run([node_launch(node)], inputs)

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


def test_base_goes_from_frame_to_embedding_in_11_launches():
    nodes = fused_graph(CsVit(CsVitConfig()).eval()).graph.node
    crops = FaceInput((Region("forehead", 1.6, 0.8, -0.8), Region("eyes", 2, 1, 0)), 128, 128)
    assert all(node.domain == DOMAIN for node in nodes)
    assert len(preprocess_launches(crops)) + len(nodes) == 11
