"""FFT models as their authors would write them, with nothing done for export."""

import torch
from torch import Tensor, nn

from examples import cs_vit


class PhaseBlock(nn.Module):
    """Phase-only correlation read element by element, on batch x channels x length."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.q, self.k, self.v = (nn.Conv1d(channels, channels, 1) for _ in range(3))

    def forward(self, x: Tensor) -> Tensor:
        cross = torch.fft.fft(self.q(x)).conj() * torch.fft.fft(self.k(x))
        return x + self.v(x) * torch.fft.ifft(cross / (cross.abs() + 1e-6)).real


class FourierMixer(nn.Module):
    """An FNet layer, on batch x length x channels."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.mixed, self.fed = nn.LayerNorm(channels), nn.LayerNorm(channels)
        self.mlp = nn.Sequential(
            nn.Linear(channels, 2 * channels), nn.GELU(), nn.Linear(2 * channels, channels)
        )

    def forward(self, x: Tensor) -> Tensor:
        x = self.mixed(x + torch.fft.fft(torch.fft.fft(x, dim=-1), dim=-2).real)
        return self.fed(x + self.mlp(x))


class GlobalFilter(nn.Module):
    """A GFNet filter, on batch x side x side x channels."""

    def __init__(self, side: int, channels: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(side, side // 2 + 1, channels, 2))

    def forward(self, x: Tensor) -> Tensor:
        spectrum = torch.fft.rfft2(x, dim=(1, 2), norm="ortho") * torch.view_as_complex(self.weight)
        return torch.fft.irfft2(spectrum, s=x.shape[1:3], dim=(1, 2), norm="ortho")


class LongFilter(nn.Module):
    """A circular convolution as long as the signal, on batch x channels x length."""

    def __init__(self, channels: int, length: int) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, length // 2 + 1, 2))

    def forward(self, x: Tensor) -> Tensor:
        return torch.fft.irfft(torch.fft.rfft(x) * torch.view_as_complex(self.weight), x.shape[-1])


class CrossBranch(nn.Module):
    """One stream of a cross-spectral block, straight from the paper's equations."""

    def __init__(self, channels: int, length: int, heads: int) -> None:
        super().__init__()
        self.heads = heads
        self.q, self.k, self.v = (nn.Conv1d(channels, channels, 1) for _ in range(3))
        self.norm = nn.LayerNorm(length)
        self.mlp = nn.Sequential(
            nn.Linear(length, 4 * length), nn.ReLU(), nn.Linear(4 * length, length)
        )

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        split = (own.shape[0], self.heads, -1, own.shape[-1])
        q, k, v = self.q(own).view(split), self.k(other).view(split), self.v(own).view(split)
        cross = torch.fft.fft(q).conj().transpose(-1, -2) @ torch.fft.fft(k)
        scores = torch.fft.ifft(cross / (cross.abs() + 1e-6)).real
        x = self.norm(own + (v @ scores).reshape(own.shape))
        return x + self.mlp(x)


class OwnCsVit(nn.Module):
    """A CS-ViT of the `base` size, on two crops of batch x 1 x 128 x 128."""

    def __init__(self, channels: int = 256, heads: int = 8, blocks: int = 4) -> None:
        super().__init__()
        self.patches = nn.ModuleList(nn.Conv2d(1, channels, 16, 16) for _ in range(2))
        self.branches = nn.ModuleList(CrossBranch(channels, 64, heads) for _ in range(2 * blocks))
        self.head = nn.Sequential(nn.Linear(2 * channels * 64, 256), nn.PReLU())

    def forward(self, forehead: Tensor, periocular: Tensor) -> Tensor:
        a, b = self.patches[0](forehead).flatten(2), self.patches[1](periocular).flatten(2)
        for first, second in zip(self.branches[::2], self.branches[1::2], strict=True):
            a, b = first(a, b), second(b, a)
        return nn.functional.normalize(self.head(torch.cat([a, b], 1).flatten(1)))


def own_cs_vits() -> list[tuple[str, nn.Module, int]]:
    """Each untrained, with its name and the side of its two crops."""
    torch.manual_seed(0)
    return [
        ("The CS-ViT of examples/", cs_vit.CsVit(people=40).eval(), cs_vit.SIZE),
        ("A user's own CS-ViT of the base size", OwnCsVit().eval(), 128),
    ]
