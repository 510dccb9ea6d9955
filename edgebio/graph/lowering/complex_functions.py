"""Element-wise functions of a complex tensor, from its parts or from `exp`, `log` and `sqrt`."""

import cmath
import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor


def _tanh(z: Tensor) -> Tensor:
    """In terms of exp(-2|x|), since sinh and cosh overflow where tanh is simply 1."""
    real, decay = z.real.tanh(), (-2 * z.real.abs()).exp()
    sech2, sine, cosine = 4 * decay / (1 + decay) ** 2, z.imag.sin(), z.imag.cos()
    below = cosine * cosine + (real * sine) ** 2
    return torch.complex(real / below, sech2 * sine * cosine / below)


def _sqrt(z: Tensor) -> Tensor:
    """Kahan's form, which keeps a real root's other part exactly zero."""
    larger = ((z.abs() + z.real.abs()) / 2).sqrt()
    smaller = z.imag.abs() / torch.where(larger == 0, 1.0, 2 * larger)
    upper = torch.where(z.real < 0, larger, smaller)
    return torch.complex(
        torch.where(z.real < 0, smaller, larger), torch.where(z.imag < 0, -upper, upper)
    )


def _asin(z: Tensor) -> Tensor:
    """By Hull, Fairgrieve and Tang's alpha and beta, which neither cancel nor overflow."""
    right, left = (z + 1).abs(), (z - 1).abs()
    alpha = ((right + left) / 2).clamp(min=1)
    real = (z.real / alpha).clamp(-1, 1).asin()
    # Near the real segment from -1 to 1, alpha - 1 has lost its digits.
    cosine = real.cos()
    size = torch.where(cosine > 0.5, (z.imag.abs() / cosine.clamp(min=0.5)).asinh(), alpha.acosh())
    return torch.complex(real, torch.where(z.imag < 0, -size, size))


def _acosh(z: Tensor) -> Tensor:
    angle = math.pi / 2 - _asin(z)
    return torch.complex(angle.imag.abs(), torch.where(z.imag < 0, -angle.real, angle.real))


def _atanh(z: Tensor) -> Tensor:
    x, y = z.real, z.imag
    ratio = ((1 + x) ** 2 + y * y) / ((1 - x) ** 2 + y * y)
    return torch.complex(ratio.log() / 4, torch.atan2(2 * y, (1 - x) * (1 + x) - y * y) / 2)


def _mirrored(function: Callable[[Tensor], Tensor]) -> Callable[[Tensor], Tensor]:
    """`f(iz) / i` of an odd function, which turns hyperbolic into circular and back."""

    def mirrored(z: Tensor) -> Tensor:
        w = function(torch.complex(z.imag, z.real))
        return torch.complex(w.imag, w.real)

    return mirrored


def _power(z: Any, n: Any) -> Tensor:
    if not isinstance(z, Tensor):
        return (n * cmath.log(z)).exp()
    if isinstance(n, complex) or (isinstance(n, Tensor) and n.is_complex()):
        return (n * (z + 0j).log()).exp()
    if isinstance(n, Tensor) or n not in (1, 2, 3, 4):
        return torch.polar(z.abs() ** n, z.angle() * n)
    return z * 1 if n == 1 else z * _power(z, n - 1)


def _sinc(z: Tensor) -> Tensor:
    angle = torch.where(z.abs() == 0, 1e-10, z * math.pi)
    return angle.sin() / angle


FUNCTIONS: dict[str, Callable[..., Tensor]] = {
    "exp": lambda z: torch.polar(z.real.exp(), z.imag),
    "exp2": lambda z: (z * math.log(2)).exp(),
    "expm1": lambda z: 2 * (z / 2).exp() * (z / 2).sinh(),
    "log": lambda z: torch.complex(z.abs().log(), z.angle()),
    "log2": lambda z: z.log() / math.log(2),
    "log10": lambda z: z.log() / math.log(10),
    "log1p": lambda z: (z + 1).log(),
    "pow": _power,
    "sqrt": _sqrt,
    "rsqrt": lambda z: 1 / _sqrt(z),
    "sgn": lambda z: z / torch.where(z.abs() == 0, 1, z.abs()),
    "sigmoid": lambda z: _tanh(z / 2) / 2 + 0.5,
    "sinc": _sinc,
    "sin": lambda z: torch.complex(z.real.sin() * z.imag.cosh(), z.real.cos() * z.imag.sinh()),
    "cos": lambda z: torch.complex(z.real.cos() * z.imag.cosh(), -z.real.sin() * z.imag.sinh()),
    "tan": _mirrored(_tanh),
    "sinh": _mirrored(torch.sin),
    "cosh": lambda z: torch.complex(z.imag, -z.real).cos(),
    "tanh": _tanh,
    "asin": _asin,
    "acos": lambda z: math.pi / 2 - _asin(z),
    "atan": _mirrored(_atanh),
    "asinh": _mirrored(_asin),
    "acosh": _acosh,
    "atanh": _atanh,
    "isnan": lambda z: z.real.isnan() | z.imag.isnan(),
    "isinf": lambda z: z.real.isinf() | z.imag.isinf(),
    "eq": lambda z, w: ((z - w).real == 0) & ((z - w).imag == 0),
    "ne": lambda z, w: ~(z == w),
    "nan_to_num": lambda z, *a, **k: torch.complex(
        z.real.nan_to_num(*a, **k), z.imag.nan_to_num(*a, **k)
    ),
}
"""By the name of the ATen operator."""
