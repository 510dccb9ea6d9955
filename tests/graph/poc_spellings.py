"""POC attention as authors spell it, and what only looks like it."""

import math
import random
from dataclasses import dataclass, replace

import torch
from torch import fft, nn

PHASES = {
    "sum": lambda c, e: c / (c.abs() + e),
    "root": lambda c, e: c / torch.sqrt(c.real**2 + c.imag**2 + e),
    "clamp": lambda c, e: c / c.abs().clamp(min=e),
    "sgn": lambda c, e: c.sgn(),
    "exp": lambda c, e: torch.exp(1j * c.angle()),
    "polar": lambda c, e: torch.polar(torch.ones_like(c.real), c.angle()),
    "rsqrt": lambda c, e: c * torch.rsqrt((c * c.conj()).real + e),
    "normalize": lambda c, e: torch.view_as_complex(
        nn.functional.normalize(torch.view_as_real(c), dim=-1, eps=e)
    ),
}

NEAR_MISSES = {
    "no conjugate": "neither spectrum is conjugated",
    "no phase": "not reduced to its phase",
    "partial whitening": "divided by something other than its magnitude",
    "phases first": "has not the cross-spectrum's phase",
    "imaginary part": "neither the real part nor the magnitude",
    "relu": "neither the real part nor the magnitude",
    "inverse of both axes": "runs along other axes",
    "padded": "pads or cuts|whole axis",
    "learned filter": r"\(Mul\) comes before an inverse transform",
    "scores returned": "also used outside",
    "scale for each head": r"\(Mul\) comes before a product with the values",
    "low pass": "whole and in order",
}
"""With what the report says of each, when it is read as a matrix product."""

CHOICES = {
    "product": ["@", "bmm", "einsum", "@", "einsum", "bmm", "1-D", "2-D"],
    "phase": list(PHASES),
    "route": ["pt2", "onnx"],
    "tokens_first": [False, True],
    "folded": [False, True],
    "conjugate": ["q", "k"],
    "norm": ["backward", "ortho", "forward"],
    "inverse_norm": ["backward", "ortho", "forward"],
    "scale": [1.0, 0.25, -3.0],
    "epsilon": [1e-12, 1e-6, 1e-2, 0.5],
    "absolute": [False, True],
    "softmax": [None, None, -1, -2],
    "scores_first": [False, True],
    "streams": ["one", "two", "packed", "unequal"],
    "half": [False, True],
    "batch": [1, 1, 2],
    "heads": [1, 2, 3],
    "channels": [2, 5, 8, 16, 24],
    "length": [4, 9, 16, 16, 20, 25, 49, 70],
}


@dataclass(frozen=True)
class Spelling:
    product: str = "@"
    phase: str = "sum"
    route: str = "pt2"
    tokens_first: bool = False
    folded: bool = False
    conjugate: str = "q"
    norm: str = "backward"
    inverse_norm: str = "backward"
    scale: float = 1.0
    epsilon: float = 1e-6
    absolute: bool = False
    softmax: int | None = None
    scores_first: bool = False
    """`scores @ v`, which sums over the other axis than the paper does."""
    streams: str = "two"
    half: bool = False
    """Element by element, `rfft` and `irfft`."""
    batch: int = 1
    heads: int = 2
    channels: int = 8
    length: int = 16
    miss: str | None = None

    @property
    def matrix(self):
        return self.product not in ("1-D", "2-D")


def spellings(count, seed=0):
    """Each choice is dealt from a shuffled deck, so that eight spellings hold every one."""
    generator = random.Random(seed)
    decks = {name: [] for name in CHOICES}
    for _ in range(count):
        for name, deck in decks.items():
            deck += [] if deck else generator.sample(CHOICES[name], len(CHOICES[name]))
        spelling = Spelling(**{name: deck.pop() for name, deck in decks.items()})
        # PyTorch's own exporter cannot write these in complex numbers.
        if spelling.product in ("einsum", "bmm") or spelling.phase in ("exp", "sgn"):
            spelling = replace(spelling, route="pt2")
        if not spelling.matrix:
            # Fewer signals than this are rightly left unfused, as they would move more memory.
            least = math.ceil(40 / (spelling.heads * spelling.channels))
            spelling = replace(spelling, batch=max(spelling.batch, least))
        yield spelling


class Attention(nn.Module):
    """Projections and one block, on two streams of batch x tokens x features."""

    def __init__(self, spelling):
        super().__init__()
        self.s = s = spelling
        width = s.heads * s.channels
        self.q, self.k, self.v = (nn.Linear(6, width) for _ in range(3))
        self.qkv = nn.Linear(6, 3 * width)
        self.filter = nn.Parameter(torch.randn(s.length))
        self.temperature = nn.Parameter(torch.rand(s.heads, 1, 1))

    def example(self):
        s = self.s
        other = s.length + 3 if s.streams == "unequal" and s.matrix else s.length
        return torch.randn(s.batch, s.length, 6), torch.randn(s.batch, other, 6)

    def forward(self, own, other):
        s = self.s
        if s.streams == "packed":
            parts = self.qkv(own + other).chunk(3, dim=-1)
        elif s.streams == "one":
            parts = self.q(own + other), self.k(own + other), self.v(own + other)
        else:
            parts = self.q(own), self.k(other), self.v(other if s.scores_first else own)
        q, k, v = (x.unflatten(-1, (s.heads, -1)).transpose(1, 2) for x in parts)
        if not s.tokens_first:
            q, k, v = q.mT, k.mT, v.mT
        if s.folded or s.product == "bmm":
            q, k, v = (x.flatten(0, 1) for x in (q, k, v))
        out, scores = (self._matrix if s.matrix else self._by_element)(q * abs(s.scale), k, v)
        out = out if s.tokens_first else out.mT
        out = out.reshape(s.batch, s.heads, -1, s.channels).transpose(1, 2).flatten(2)
        return (out, scores) if s.miss == "scores returned" else (out,)

    def _matrix(self, q, k, v):
        s = self.s
        size = 2 * s.length if s.miss == "padded" else None
        q, k = self._conjugated(
            *(fft.fft(x, size, dim=-2 if s.tokens_first else -1, norm=s.norm) for x in (q, k))
        )
        product = torch.bmm if s.product == "bmm" else torch.matmul
        if s.product == "einsum":
            cross = torch.einsum(
                "...fc,...gc->...fg" if s.tokens_first else "...cf,...cg->...fg", q, k
            )
        else:
            cross = (
                product(q, k.transpose(-1, -2))
                if s.tokens_first
                else product(q.transpose(-1, -2), k)
            )
        phase = self._phase(cross)
        if s.miss == "low pass":
            phase = phase[..., : s.length // 2]
        inverse = fft.ifft2 if s.miss == "inverse of both axes" else fft.ifft
        scores = self._scores(inverse(phase, norm=s.inverse_norm))
        if s.miss == "padded":
            scores = scores[..., : s.length, : s.length]
        if s.miss == "low pass":
            scores = torch.cat([scores, scores], -1)
        if s.product == "einsum":
            kept, summed = "fn" if s.scores_first else "nf"
            values, out = (f"{x}c" if s.tokens_first else f"c{x}" for x in (summed, kept))
            return torch.einsum(f"...fn,...{values}->...{out}", scores, v), scores
        if s.tokens_first:
            return product(scores if s.scores_first else scores.mT, v), scores
        return product(v, scores.mT if s.scores_first else scores), scores

    def _by_element(self, q, k, v):
        s = self.s
        axes = (-2, -1) if s.product == "2-D" else (-2 if s.tokens_first else -1,)
        forward, inverse = (fft.rfftn, fft.irfftn) if s.half else (fft.fftn, fft.ifftn)
        sides = [q.shape[axis] for axis in axes]
        q, k = self._conjugated(*(forward(x, dim=axes, norm=s.norm) for x in (q, k)))
        scores = self._scores(inverse(self._phase(q * k), sides, axes, s.inverse_norm))
        return scores if s.scores_first else v * scores, scores

    def _conjugated(self, q, k):
        if self.s.miss == "phases first":
            q, k = q / (q.abs() + 1e-2), k / (k.abs() + 1e-2)
        if self.s.miss == "no conjugate":
            return q, k
        return (q.conj(), k) if self.s.conjugate == "q" else (q, k.conj())

    def _phase(self, cross):
        s = self.s
        if s.miss == "no phase":
            return cross / 100
        if s.miss == "partial whitening":
            return cross / (cross.abs() + s.epsilon) ** 0.9
        phase = PHASES[s.phase](cross * s.scale, s.epsilon)
        return phase * self.filter if s.miss == "learned filter" else phase

    def _scores(self, correlation):
        s = self.s
        if s.miss == "imaginary part":
            scores = correlation.imag
        else:
            scores = correlation.abs() if s.absolute else correlation.real
        scores = scores.relu() - 0.01 if s.miss == "relu" else scores * s.scale
        if s.miss == "scale for each head":
            scores = (scores.view(-1, s.heads, *scores.shape[-2:]) * self.temperature).view_as(
                scores
            )
        return scores.softmax(s.softmax) * 2 if s.softmax else scores


def save(model, folder):
    """The model's file, by its route."""
    path = folder / f"model.{model.s.route}"
    if model.s.route == "pt2":
        torch.export.save(torch.export.export(model, model.example()), path)
    else:
        torch.onnx.export(model, model.example(), path, external_data=False, verbose=False)
    return path
