"""The video periocular recogniser: a ResNet embedder and a transformer over a clip's frames."""

import math
from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn
from torch.nn.functional import normalize

from edgebio.models.resnet import Depth, ResNet, Style
from edgebio.recipes import Record

_MASKED = -1e4
"""An attention logit that softmax turns to zero and that FP16 can hold."""


class PeriocularConfig(Record, frozen=True, tag="periocular", tag_field="kind"):
    """The model's sizes; the defaults are the `paper` preset."""

    depth: Depth = 50
    stages: Annotated[int, Meta(ge=1, le=4)] = 4
    style: Style = "torchvision"
    grid: tuple[Annotated[int, Meta(ge=1, le=8)], Annotated[int, Meta(ge=1, le=8)]] = (1, 1)
    """Rows and columns that the last feature map is averaged to, ahead of the head."""
    dropout: Annotated[float, Meta(ge=0, lt=1)] = 0.5
    embedding: Annotated[int, Meta(ge=8, le=4096)] = 512
    layers: Annotated[int, Meta(ge=1, le=24)] = 4
    heads: Annotated[int, Meta(ge=1)] = 16
    mlp_ratio: Annotated[int, Meta(ge=1, le=16)] = 4
    shortlist: Annotated[int, Meta(ge=5, le=64)] = 8
    """People that 1:N re-ranks in one batch."""

    def __post_init__(self) -> None:
        if self.embedding % self.heads:
            raise ValueError("embedding must be a multiple of heads")


class Embedder(nn.Module):
    """From crops (batch x 1 x height x width, in 0..1) to unit embeddings."""

    def __init__(self, config: PeriocularConfig) -> None:
        super().__init__()
        self.trunk = ResNet(config.depth, config.stages, config.style)
        features = self.trunk.channels * math.prod(config.grid)
        self.head = nn.Sequential(
            nn.AdaptiveAvgPool2d(config.grid),
            nn.Flatten(),
            nn.BatchNorm1d(features),
            nn.Dropout(config.dropout),
            nn.Linear(features, config.embedding, bias=False),
            nn.BatchNorm1d(config.embedding),
        )

    def forward(self, crops: Tensor) -> Tensor:
        return normalize(self.head(self.trunk(crops)))


class AggregatorLayer(nn.Module):
    """A pre-norm encoder layer (equations 4 to 7) that starts as the identity."""

    def __init__(self, config: PeriocularConfig) -> None:
        super().__init__()
        size = config.embedding
        self.heads = config.heads
        self.norm = nn.LayerNorm(size)
        self.qkv = nn.Linear(size, 3 * size)
        self.out = nn.Linear(size, size)
        self.mlp_norm = nn.LayerNorm(size)
        self.expand = nn.Linear(size, config.mlp_ratio * size)
        self.reduce = nn.Linear(config.mlp_ratio * size, size)
        for parameter in (*self.out.parameters(), *self.reduce.parameters()):
            nn.init.zeros_(parameter)

    def forward(self, rows: Tensor, bias: Tensor) -> tuple[Tensor, Tensor]:
        """`rows` is (batch * tokens) x D, so that each linear layer exports as one `Gemm`."""
        tokens, size = bias.shape[-1], rows.shape[-1] // self.heads
        packed = self.qkv(self.norm(rows)).reshape(-1, tokens, 3 * self.heads, size)
        q, k, v = packed.transpose(1, 2).chunk(3, dim=1)
        attention = (q @ k.mT / math.sqrt(size) + bias).softmax(dim=-1)
        rows = rows + self.out((attention @ v).transpose(1, 2).reshape(rows.shape))
        return rows + self.reduce(self.expand(self.mlp_norm(rows)).relu()), attention


class Aggregator(nn.Module):
    """Scores enrolled stills against clips. Untrained, it is exactly average pooling."""

    def __init__(self, config: PeriocularConfig) -> None:
        super().__init__()
        self.layers = nn.ModuleList(AggregatorLayer(config) for _ in range(config.layers))

    def forward(self, still: Tensor, frames: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
        """Scores (batch), and the attention that the still pays each frame (batch x N).

        `still` is batch x D. `frames` (N x D) and `mask` (N) lead with that batch, or with 1.
        A clip with every frame masked scores -1.
        """
        batch, size = still.shape
        clip = (frames * mask[..., None]).expand(batch, -1, -1)
        rows = torch.cat([still[:, None], clip], dim=1).reshape(-1, size) * math.sqrt(size)
        bias = torch.cat([torch.zeros_like(mask[:, :1]), (1 - mask) * _MASKED], dim=1)[
            :, None, None
        ]
        for layer in self.layers:
            rows, attention = layer(rows, bias)
        tokens = rows.reshape(batch, -1, size)
        count = mask.sum(dim=1, keepdim=True)
        video = (tokens[:, 1:] * (mask / count.clamp(min=1))[..., None]).sum(dim=1)
        cosine = (normalize(tokens[:, 0]) * normalize(video, eps=1e-3)).sum(dim=1)
        return cosine - (1 - count[:, 0].clamp(max=1)), attention[:, :, 0, 1:].mean(dim=1)
