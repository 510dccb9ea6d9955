"""Random programs of `torch.fft`'s public operators, and what users write between them."""

import random
from functools import partial

import torch
from torch import fft
from torch.nn import functional

TRANSFORMS = [
    f"{kind}{rank}"
    for kind in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for rank in ("", "2", "n")
]
BETWEEN = {
    "abs": torch.abs,
    "conj": lambda z: z.conj() * 1,
    "real": torch.real,
    "tanh": lambda z: (z / (1 + z.abs())).tanh(),
    "sigmoid": lambda z: (z / (1 + z.abs())).sigmoid(),
    "square": lambda z: z.square() / (1 + z.abs()),
    "whiten": lambda z: z / (z.abs() + 0.5),
    "angle": lambda z: torch.where(z.abs() > 1e-3, z, 1).angle(),
    "polar": lambda z: torch.polar(z.abs().tanh(), z.angle()),
    "fftshift": fft.fftshift,
    "ifftshift": partial(fft.ifftshift, dim=-1),
    "fftfreq": lambda z: z * (1 + fft.fftfreq(z.shape[-1])),
    "rfftfreq": lambda z: z * (2j * fft.rfftfreq(2 * z.shape[-1] - 1)).exp(),
    "window": lambda z: z * torch.hamming_window(z.shape[-1]),
    "transpose": lambda z: z.transpose(0, -1),
    "pad": lambda z: functional.pad(z, (1, 2)),
    "crop": lambda z: z[..., : 2 + z.shape[-1] // 2],
    "mix": lambda z: z + z.flip(-1) / 2 - z.mean(-1, keepdim=True) / 2,
}


class Program(torch.nn.Module):
    """`steps` spells it out, for a failure's message."""

    def __init__(self, seed):
        super().__init__()
        self.choose = random.Random(seed)
        self.shape = self.choose.choices([3, 4, 5, 6, 8, 9], k=self.choose.choice([2, 3]))
        self.steps, x = [], torch.zeros(self.shape)
        for turn in range(3):
            # Taking them in turn, six seeds in a row cover every transform.
            name = TRANSFORMS[(7 * (3 * seed + turn)) % len(TRANSFORMS)]
            if x.is_complex() and name.startswith(("rfft", "ihfft")):
                x = self._add(x, "abs")
            x = self._add(x, name, **self._options(name, x.shape))
            x = self._add(x, self.choose.choice(list(BETWEEN)))

    def forward(self, x):
        for name, options in self.steps:
            x = _step(x, name, options)
        return x

    def _add(self, x, name, **options):
        self.steps.append((name, options))
        return _step(x, name, options)

    def _options(self, name, shape):
        choose, rank = self.choose, len(shape)
        count = {"t": 1, "2": 2, "n": choose.randint(1, rank)}[name[-1]]
        axes = [axis - rank * choose.randint(0, 1) for axis in choose.sample(range(rank), count)]
        sizes = [max(3, shape[axis] + choose.randint(-2, 5)) for axis in axes]
        options = {"dim": axes[0], "n": sizes[0]} if name[-1] == "t" else {"dim": axes, "s": sizes}
        options["norm"] = choose.choice(["ortho", "forward", "backward"])
        return {key: value for key, value in options.items() if choose.random() < 0.7}


def _step(x, name, options):
    return BETWEEN[name](x) if name in BETWEEN else getattr(fft, name)(x, **options)
