"""The transform and the phase step that the kernels share.

A spectrum is held as its cosine and sine sums, `X = cos - i sin`, divided by the length so that
it cannot overflow FP16. `kernels.poc.dft_table` gives the layout of a table.

Every product asks for `tf32x3`, which FP16 operands ignore: plain TF32 would cost 2e-3.
"""

import triton
import triton.language as tl

from edgebio.kernels.phase import TINY, PhaseForm

ROOT = tl.constexpr(PhaseForm.ROOT.value)
_SUM = tl.constexpr(PhaseForm.SUM.value)
_FLOOR = tl.constexpr(PhaseForm.FLOOR.value)
_ANGLE = tl.constexpr(PhaseForm.ANGLE.value)
_TINY = tl.constexpr(TINY)


@triton.jit
def transform(
    rows: tl.tensor,
    present: tl.tensor,
    bins: tl.tensor,
    LENGTH: tl.constexpr,
    SIDE: tl.constexpr,
    TILE: tl.constexpr,
    STRIDE: tl.constexpr = 1,
) -> tuple[tl.tensor, tl.tensor]:
    """Transform `rows` (a column of pointers) at `bins` (a row of pointers into the table).

    A row's values lie `STRIDE` apart. The table's type is that of the products and the result.
    """
    dtype: tl.constexpr = bins.dtype.element_ty
    cos = tl.zeros((rows.shape[0], bins.shape[1]), tl.float32)
    sin = tl.zeros((rows.shape[0], bins.shape[1]), tl.float32)
    for start in range(0, LENGTH, TILE):
        n = start + tl.arange(0, TILE)
        x = tl.load(rows + n[None, :] * STRIDE, present & (n < LENGTH)[None, :], other=0.0)
        basis = bins + n[:, None] * SIDE
        cos = tl.dot(x.to(dtype), tl.load(basis), cos, input_precision="tf32x3")
        sin = tl.dot(x.to(dtype), tl.load(basis + SIDE * SIDE), sin, input_precision="tf32x3")
    cos *= 1 / LENGTH
    sin *= 1 / LENGTH
    if dtype == tl.float32:
        # Keeps |C| squared finite. The model's own formula overflows before this bound is met.
        cos = tl.clamp(cos, -1e8, 1e8, propagate_nan=tl.PropagateNan.ALL)
        sin = tl.clamp(sin, -1e8, 1e8, propagate_nan=tl.PropagateNan.ALL)
    return cos.to(dtype), sin.to(dtype)


@triton.jit
def phase_only(
    real: tl.tensor, imag: tl.tensor, EPSILON: tl.constexpr, FORM: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """FP32 complex numbers reduced to their phase. `kernels.phase` gives both constants."""
    square = real * real + imag * imag
    if FORM == ROOT:
        scale = tl.rsqrt(square + EPSILON)
    elif FORM == _SUM:
        scale = 1 / (tl.sqrt(square) + EPSILON)
    elif FORM == _FLOOR:
        scale = tl.rsqrt(tl.maximum(square, EPSILON))
    else:
        scale = tl.where(square < _TINY, 0.0, tl.rsqrt(square))
    real *= scale
    if FORM == _ANGLE:
        real = tl.where(square < _TINY, 1.0, real)
    return real, imag * scale


@triton.jit
def cross_phases(
    q_cos: tl.tensor,
    q_sin: tl.tensor,
    k_cos: tl.tensor,
    k_sin: tl.tensor,
    paired: tl.tensor,
    EPSILON: tl.constexpr,
    FORM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor, tl.tensor, tl.tensor]:
    """The phases at +g and then at -g, each in two parts of Q's bins x K's half bins g.

    The four real products give the cross-spectrum at both (equations 8 and 9). In the one column
    that is not `paired` they give it at the two real bins instead: zero, and Nyquist from `k_sin`.
    """
    q_cos, q_sin = tl.trans(q_cos), tl.trans(q_sin)
    cos_cos = tl.dot(q_cos, k_cos, input_precision="tf32x3")
    cos_sin = tl.dot(q_cos, k_sin, input_precision="tf32x3")
    sin_cos = tl.dot(q_sin, k_cos, input_precision="tf32x3")
    sin_sin = tl.dot(q_sin, k_sin, input_precision="tf32x3")
    plus_real = tl.where(paired, cos_cos + sin_sin, cos_cos)
    plus_imag = tl.where(paired, sin_cos - cos_sin, sin_cos)
    minus_real = tl.where(paired, cos_cos - sin_sin, cos_sin)
    minus_imag = tl.where(paired, sin_cos + cos_sin, sin_sin)
    plus_real, plus_imag = phase_only(plus_real, plus_imag, EPSILON, FORM)
    minus_real, minus_imag = phase_only(minus_real, minus_imag, EPSILON, FORM)
    return plus_real, plus_imag, minus_real, minus_imag


@triton.jit
def real_series(
    plus_real: tl.tensor,
    plus_imag: tl.tensor,
    minus_real: tl.tensor,
    minus_imag: tl.tensor,
    paired: tl.tensor,
) -> tuple[tl.tensor, tl.tensor]:
    """The cosine and sine coefficients of the real part of these phases' inverse transform."""
    cosines = tl.where(paired, plus_real + minus_real, plus_real)
    return cosines, tl.where(paired, minus_imag - plus_imag, minus_real)


@triton.jit
def phase(
    q_cos: tl.tensor,
    q_sin: tl.tensor,
    k_cos: tl.tensor,
    k_sin: tl.tensor,
    EPSILON: tl.constexpr,
    FORM: tl.constexpr = ROOT,
) -> tuple[tl.tensor, tl.tensor]:
    """Those coefficients for the scores' rows, from all of K's half bins."""
    paired = (tl.arange(0, k_cos.shape[1]) > 0)[None, :]
    a, b, c, d = cross_phases(q_cos, q_sin, k_cos, k_sin, paired, EPSILON, FORM)
    cosines, sines = real_series(a, b, c, d, paired)
    return cosines.to(k_cos.dtype), sines.to(k_cos.dtype)
