"""Phase correlation, bin by bin, with every transform as a matrix product.

Both signals are real, so half of each spectrum says all, and the correlation is real too.
`device.spectrum` says how a spectrum is held, and `kernels.correlation` lays out the tables.
"""

import triton
import triton.language as tl

from edgebio.kernels.device.spectrum import ROOT, phase_only, transform


@triton.jit
def lines(
    q: tl.tensor,
    k: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    result: tl.tensor,
    COUNT: tl.constexpr,
    LENGTH: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
    HALF: tl.constexpr,
    TILE: tl.constexpr,
    SCALE: tl.constexpr,
    ABSOLUTE: tl.constexpr,
    VALUES: tl.constexpr,
    EPSILON: tl.constexpr,
    FORM: tl.constexpr = ROOT,
) -> None:
    """`ROWS` of the `COUNT` signals a program. `SIDE` and `HALF` are padded sizes."""
    dtype: tl.constexpr = q.dtype.element_ty
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    present, offset = row < COUNT, row * LENGTH
    half = table + 2 * SIDE * SIDE + tl.arange(0, HALF)
    q_cos, q_sin = transform(q + offset, present, half[None, :], LENGTH, SIDE, TILE)
    k_cos, k_sin = transform(k + offset, present, half[None, :], LENGTH, SIDE, TILE)
    q_cos, q_sin = q_cos.to(tl.float32), q_sin.to(tl.float32)
    k_cos, k_sin = k_cos.to(tl.float32), k_sin.to(tl.float32)

    # Column 0 holds the two real bins: zero in the cosines, and Nyquist in the sines.
    paired = (tl.arange(0, HALF) > 0)[None, :]
    real = q_cos * k_cos + tl.where(paired, q_sin * k_sin, 0.0)
    imag = tl.where(paired, q_cos * k_sin - q_sin * k_cos, 0.0)
    real, imag = phase_only(real, imag, EPSILON, FORM)
    nyquist, _ = phase_only(q_sin * k_sin, tl.zeros_like(imag), EPSILON, FORM)
    cosines = tl.where(paired, 2 * real, real).to(dtype)
    sines = tl.where(paired, -2 * imag, nyquist).to(dtype)

    for start in range(0, LENGTH, TILE):
        n = start + tl.arange(0, TILE)[None, :]
        basis = half[:, None] + n * SIDE
        out = _dot(sines, tl.load(basis + SIDE * SIDE), _dot(cosines, tl.load(basis), None))
        _store(out, values, result, offset + n, present & (n < LENGTH), SCALE, ABSOLUTE, VALUES)


@triton.jit
def planes(
    q: tl.tensor,
    k: tl.tensor,
    values: tl.tensor,
    table: tl.tensor,
    result: tl.tensor,
    HEIGHT: tl.constexpr,
    WIDTH: tl.constexpr,
    ROWS: tl.constexpr,
    COLUMNS: tl.constexpr,
    BINS: tl.constexpr,
    TILE: tl.constexpr,
    TWIDDLE: tl.constexpr,
    SCALE: tl.constexpr,
    ABSOLUTE: tl.constexpr,
    VALUES: tl.constexpr,
    EPSILON: tl.constexpr,
    FORM: tl.constexpr = ROOT,
) -> None:
    """One plane a program, held transposed. `ROWS` and `COLUMNS` are its padded sizes.

    Each `BINS` of the columns' half spectra go along the rows and back on their own. With
    `TWIDDLE` the plane is one long signal, row after row, in Cooley and Tukey's two stages.
    """
    dtype: tl.constexpr = q.dtype.element_ty
    column, row = tl.arange(0, COLUMNS)[:, None], tl.arange(0, ROWS)[None, :]
    present, offset = column < WIDTH, tl.program_id(0) * HEIGHT * WIDTH + column
    across = table + 2 * ROWS * ROWS
    twiddles = across + 2 * COLUMNS * COLUMNS + column * ROWS
    depth: tl.constexpr = min(TILE, ROWS)

    out = tl.zeros((COLUMNS, ROWS), tl.float32)
    for start in range(0, HEIGHT // 2 + 1, BINS):
        f = start + tl.arange(0, BINS)[None, :]
        q_cos, q_sin = transform(q + offset, present, table + f, HEIGHT, ROWS, depth, WIDTH)
        k_cos, k_sin = transform(k + offset, present, table + f, HEIGHT, ROWS, depth, WIDTH)
        if TWIDDLE:
            q_cos, q_sin = _turn(q_cos, q_sin, twiddles + f, COLUMNS * ROWS)
            k_cos, k_sin = _turn(k_cos, k_sin, twiddles + f, COLUMNS * ROWS)
        real, imag = _correlate_rows(q_cos, q_sin, k_cos, k_sin, across, WIDTH, TILE, EPSILON, FORM)
        if TWIDDLE:
            real, imag = _turn(real, imag, twiddles + f, COLUMNS * ROWS)
        # A bin stands for its mirror image too, unless it is its own.
        weight = tl.where((f == 0) | (2 * f == HEIGHT), 1.0, tl.where(2 * f < HEIGHT, 2.0, 0.0))
        basis = table + (start + tl.arange(0, BINS))[:, None] * ROWS + row
        out = _dot((real * weight).to(dtype), tl.load(basis), out)
        out = _dot((imag * -weight).to(dtype), tl.load(basis + ROWS * ROWS), out)
    inside = present & (row < HEIGHT)
    _store(out, values, result, offset + row * WIDTH, inside, SCALE, ABSOLUTE, VALUES)


@triton.jit
def _correlate_rows(
    q_cos: tl.tensor,
    q_sin: tl.tensor,
    k_cos: tl.tensor,
    k_sin: tl.tensor,
    table: tl.tensor,
    WIDTH: tl.constexpr,
    TILE: tl.constexpr,
    EPSILON: tl.constexpr,
    FORM: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:
    """The phase correlation of complex signals along axis 0, as real and imaginary sums."""
    side: tl.constexpr = q_cos.shape[0]
    out_real, out_imag = tl.zeros(q_cos.shape, tl.float32), tl.zeros(q_cos.shape, tl.float32)
    for start in range(0, WIDTH, TILE):
        basis = table + (start + tl.arange(0, TILE))[:, None] * side + tl.arange(0, side)[None, :]
        cos, sin = tl.load(basis), tl.load(basis + side * side)
        a_cos, a_sin = _product(cos, sin, q_cos, q_sin)
        b_cos, b_sin = _product(cos, sin, k_cos, k_sin)
        real = (a_cos * b_cos + a_sin * b_sin) * (1 / WIDTH**2)
        imag = (a_cos * b_sin - a_sin * b_cos) * (1 / WIDTH**2)
        real, imag = phase_only(real, imag, EPSILON, FORM)
        real, imag = _product(tl.trans(cos), tl.trans(sin), real.to(cos.dtype), imag.to(cos.dtype))
        out_real += real
        out_imag += imag
    return out_real, out_imag


@triton.jit
def _dot(a: tl.tensor, b: tl.tensor, total: tl.tensor) -> tl.tensor:
    return tl.dot(a, b, total, input_precision="tf32x3")


@triton.jit
def _product(
    cos: tl.tensor, sin: tl.tensor, real: tl.tensor, imag: tl.tensor
) -> tuple[tl.tensor, tl.tensor]:
    """`(cos + i sin) @ (real + i imag)`. On cosine and sine sums, that is a forward transform."""
    first = _dot(cos, real, None) - _dot(sin, imag, None)
    return first, _dot(cos, imag, _dot(sin, real, None))


@triton.jit
def _turn(
    real: tl.tensor, imag: tl.tensor, twiddles: tl.tensor, PLANE: tl.constexpr
) -> tuple[tl.tensor, tl.tensor]:
    """The same product element by element, with the cosines and sines at `twiddles`."""
    cos, sin = tl.load(twiddles).to(tl.float32), tl.load(twiddles + PLANE).to(tl.float32)
    return (cos * real - sin * imag).to(real.dtype), (cos * imag + sin * real).to(real.dtype)


@triton.jit
def _store(
    out: tl.tensor,
    values: tl.tensor,
    result: tl.tensor,
    offset: tl.tensor,
    inside: tl.tensor,
    SCALE: tl.constexpr,
    ABSOLUTE: tl.constexpr,
    VALUES: tl.constexpr,
) -> None:
    if ABSOLUTE:
        out = tl.abs(out)
    out *= SCALE
    if VALUES:
        out *= tl.load(values + offset, inside, other=0.0).to(tl.float32)
    if result.dtype.element_ty == tl.float16:
        out = tl.clamp(out, -65504.0, 65504.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(result + offset, out, inside)
