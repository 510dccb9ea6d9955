"""The cross-spectral vision transformer: two crops that attend to each other by phase."""

from typing import Annotated

import torch
from msgspec import Meta
from torch import Tensor, nn

from edgebio.recipes import Record
from edgebio.vision.face_input import FOREHEAD, PERIOCULAR, FaceInput

PAPER_INPUT = FaceInput((FOREHEAD, PERIOCULAR), 128, 128)
PHASE_EPSILON = 1e-12
"""Added to the squared magnitude of the cross-spectrum."""

NORM_EPSILON = 1e-5


class CsVitConfig(Record, frozen=True, tag="cs-vit", tag_field="kind"):
    """The model's sizes; the defaults are the `base` preset."""

    size: Annotated[int, Meta(ge=8, le=1024)] = 128
    """The side of each square crop, in pixels."""
    patch: Annotated[int, Meta(ge=2)] = 16
    channels: Annotated[int, Meta(ge=1, le=2048)] = 256
    heads: Annotated[int, Meta(ge=1)] = 8
    blocks: Annotated[int, Meta(ge=1, le=48)] = 4
    mlp_ratio: Annotated[int, Meta(ge=1, le=16)] = 4
    kernel_size: Annotated[int, Meta(ge=1, le=256)] = 1
    """Of the convolutions that make q, k and v. The paper's literal value is the head size."""
    embedding: Annotated[int, Meta(ge=8, le=4096)] = 256

    def __post_init__(self) -> None:
        if self.size % self.patch or not 2 <= self.size // self.patch <= 32:
            raise ValueError("size must be 2 to 32 times patch")
        if self.channels % self.heads:
            raise ValueError("channels must be a multiple of heads")

    @property
    def length(self) -> int:
        """Positions in each stream."""
        return (self.size // self.patch) ** 2


def poc_attention(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
    """Phase-only-correlation attention (equations 7 to 10) on ... x head size x length."""
    # Half-precision transforms exist only for powers of two, and |C| squared overflows them.
    exact = torch.promote_types(v.dtype, torch.float32)
    with torch.autocast(v.device.type, enabled=False):
        cross = torch.fft.fft(q.to(exact)).mH @ torch.fft.fft(k.to(exact))
        phase = cross * torch.rsqrt(cross.real.square() + cross.imag.square() + PHASE_EPSILON)
        scores = torch.fft.ifft(phase).real
    return v @ scores.to(v.dtype)


class Branch(nn.Module):
    """One stream's half of an encoder block, on batch x channels x length."""

    def __init__(self, config: CsVitConfig) -> None:
        super().__init__()
        channels, length, kernel = config.channels, config.length, config.kernel_size
        self.heads = config.heads
        self.padding = ((kernel - 1) // 2, kernel // 2)
        self.q = nn.Conv1d(channels, channels, kernel)
        self.k = nn.Conv1d(channels, channels, kernel)
        self.v = nn.Conv1d(channels, channels, kernel)
        self.norm = nn.LayerNorm(length, eps=NORM_EPSILON)
        self.expand = nn.Linear(length, config.mlp_ratio * length)
        self.reduce = nn.Linear(config.mlp_ratio * length, length)

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        q, k, v = (
            conv(nn.functional.pad(x, self.padding)).unflatten(1, (self.heads, -1))
            for conv, x in ((self.q, own), (self.k, other), (self.v, own))
        )
        mixed = self.norm(own + poc_attention(q, k, v).flatten(1, 2))
        return mixed + self.reduce(self.expand(mixed).relu())


class Block(nn.Module):
    """Both streams, each taking its keys from the other."""

    def __init__(self, config: CsVitConfig) -> None:
        super().__init__()
        self.forehead = Branch(config)
        self.periocular = Branch(config)

    def forward(self, forehead: Tensor, periocular: Tensor) -> tuple[Tensor, Tensor]:
        return self.forehead(forehead, periocular), self.periocular(periocular, forehead)


class CsVit(nn.Module):
    """From crops (batch x 2 x size x size, forehead first, in 0..1) to unit embeddings."""

    def __init__(self, config: CsVitConfig) -> None:
        super().__init__()
        self.config = config
        width = 2 * config.channels
        self.patches = nn.Conv2d(2, width, config.patch, config.patch, groups=2, bias=False)
        # Also keeps a flat crop's spectrum off zero, where the phase would be rounding noise.
        self.positions = nn.Parameter(0.1 * torch.randn(width, config.length))
        self.blocks = nn.ModuleList(Block(config) for _ in range(config.blocks))
        self.head = nn.Linear(width * config.length, config.embedding, bias=False)
        self.head_norm = nn.BatchNorm1d(config.embedding)
        self.activation = nn.PReLU(config.embedding)

    def forward(self, crops: Tensor) -> Tensor:
        streams = (self.patches(2 * crops - 1).flatten(2) + self.positions).chunk(2, dim=1)
        for block in self.blocks:
            streams = block(*streams)
        joined = torch.cat(streams, dim=1).flatten(1)
        return nn.functional.normalize(self.activation(self.head_norm(self.head(joined))))
