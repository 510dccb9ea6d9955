"""Phase-only-correlation attention, with every transform as a matrix product.

A head's scores have a row for each of Q's `BINS`, and a column for each of K's `LAGS`. Only the
lower half of K's spectrum is computed, since K is real. Rows f and -f of the scores are equal, so
a Q of several tiles needs only half of them too. `device.spectrum` says how a spectrum is held.

Within a program, a tensor is a column of pointers to its rows, a mask of the rows that are not
padding, and the `STEP` along a row.
"""

import triton
import triton.language as tl

from edgebio.kernels.device.spectrum import ROOT, cross_phases, phase, real_series, transform
from edgebio.kernels.poc import AXES

_BINS = tl.constexpr(AXES["bins"])
_LAGS = tl.constexpr(AXES["lags"])


@triton.jit
def strided_attention(
    q: tl.tensor,
    k: tl.tensor,
    v: tl.tensor,
    q_table: tl.tensor,
    k_table: tl.tensor,
    out: tl.tensor,
    Q_OFFSET: tl.constexpr,
    Q_BATCH: tl.constexpr,
    Q_HEAD: tl.constexpr,
    Q_ROW: tl.constexpr,
    Q_STEP: tl.constexpr,
    K_OFFSET: tl.constexpr,
    K_BATCH: tl.constexpr,
    K_HEAD: tl.constexpr,
    K_ROW: tl.constexpr,
    K_STEP: tl.constexpr,
    V_OFFSET: tl.constexpr,
    V_BATCH: tl.constexpr,
    V_HEAD: tl.constexpr,
    V_ROW: tl.constexpr,
    V_STEP: tl.constexpr,
    OUT_OFFSET: tl.constexpr,
    OUT_BATCH: tl.constexpr,
    OUT_HEAD: tl.constexpr,
    OUT_ROW: tl.constexpr,
    OUT_STEP: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    VALUE_SIZE: tl.constexpr,
    BINS: tl.constexpr,
    LAGS: tl.constexpr,
    ROWS: tl.constexpr,
    Q_SIDE: tl.constexpr,
    K_SIDE: tl.constexpr,
    HALF: tl.constexpr,
    TILE: tl.constexpr,
    REVERSED: tl.constexpr,
    ABSOLUTE: tl.constexpr,
    SCALE: tl.constexpr,
    SOFTMAX: tl.constexpr,
    SUMMED: tl.constexpr,
    GAIN: tl.constexpr,
    EPSILON: tl.constexpr,
    FORM: tl.constexpr = ROOT,
) -> None:
    """One head a program; see `kernels.poc.Scores`. `ROWS`, the sides and `HALF` are padded."""
    head, batch, row = tl.program_id(0), tl.program_id(1), tl.arange(0, ROWS)[:, None]
    q += Q_OFFSET + batch * Q_BATCH + head * Q_HEAD + row * Q_ROW
    k += K_OFFSET + batch * K_BATCH + head * K_HEAD + row * K_ROW
    v += V_OFFSET + batch * V_BATCH + head * V_HEAD + row * V_ROW
    out += OUT_OFFSET + batch * OUT_BATCH + head * OUT_HEAD + row * OUT_ROW
    keyed, valued = row < HEAD_SIZE, row < VALUE_SIZE
    if ABSOLUTE or SOFTMAX or SUMMED == _LAGS:
        _through_scores(
            q, k, keyed, v, out, valued, q_table, k_table, Q_STEP, K_STEP, V_STEP, OUT_STEP,
            BINS, LAGS, Q_SIDE, K_SIDE, HALF, TILE, REVERSED, EPSILON, FORM,
            ABSOLUTE, SCALE, SOFTMAX, SUMMED, GAIN,
        )  # fmt: skip
    else:
        _through_spectrum(
            q, k, keyed, v, out, valued, q_table, k_table, Q_STEP, K_STEP, V_STEP, OUT_STEP,
            BINS, LAGS, Q_SIDE, K_SIDE, HALF, TILE, REVERSED, EPSILON, FORM, SCALE * GAIN,
        )  # fmt: skip


@triton.jit
def attention(
    qkv: tl.tensor,
    table: tl.tensor,
    attended: tl.tensor,
    HEADS: tl.constexpr,
    HEAD_SIZE: tl.constexpr,
    LENGTH: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
    HALF: tl.constexpr,
    TILE: tl.constexpr,
    EPSILON: tl.constexpr,
) -> None:
    """What bundles up to release 0.2.0 launch, on streams x 3 x heads x h x L."""
    head, stream, row = tl.program_id(0), tl.program_id(1), tl.arange(0, ROWS)[:, None]
    plane: tl.constexpr = HEADS * HEAD_SIZE * LENGTH
    present, offset = row < HEAD_SIZE, (head * HEAD_SIZE + row) * LENGTH
    q, out = qkv + stream * 3 * plane + offset, attended + stream * plane + offset
    _through_spectrum(
        q, q + plane, present, q + 2 * plane, out, present, table, table, 1, 1, 1, 1,
        LENGTH, LENGTH, SIDE, SIDE, HALF, TILE, 0, EPSILON, ROOT, 1.0,
    )  # fmt: skip


@triton.jit
def _through_spectrum(
    q: tl.tensor, k: tl.tensor, keyed: tl.tensor, v: tl.tensor, out: tl.tensor, valued: tl.tensor,
    q_table: tl.tensor, k_table: tl.tensor,
    Q_STEP: tl.constexpr, K_STEP: tl.constexpr, V_STEP: tl.constexpr, OUT_STEP: tl.constexpr,
    BINS: tl.constexpr, LAGS: tl.constexpr, Q_SIDE: tl.constexpr, K_SIDE: tl.constexpr,
    HALF: tl.constexpr, TILE: tl.constexpr,
    REVERSED: tl.constexpr, EPSILON: tl.constexpr, FORM: tl.constexpr, GAIN: tl.constexpr,
) -> None:  # fmt: skip
    """All after the phase is linear, so the values meet it before the inverse transform does."""
    dtype: tl.constexpr = k_table.dtype.element_ty
    fold: tl.constexpr = BINS > TILE
    g = tl.arange(0, HALF)
    k_cos, k_sin = _keys(k, keyed, k_table, g[None, :], LAGS, K_SIDE, TILE, K_STEP, REVERSED)
    out_cos, out_sin = tl.zeros(k_cos.shape, tl.float32), tl.zeros(k_cos.shape, tl.float32)
    for start in range(0, BINS // 2 + 1 if fold else BINS, TILE):
        f = start + tl.arange(0, TILE)[None, :]
        q_cos, q_sin = transform(q, keyed, q_table + f, BINS, Q_SIDE, TILE, Q_STEP)
        cosines, sines = phase(q_cos, q_sin, k_cos, k_sin, EPSILON, FORM)
        values = _values(v, valued, f, BINS, V_STEP, fold).to(dtype)
        out_cos = tl.dot(values, cosines, out_cos, input_precision="tf32x3")
        out_sin = tl.dot(values, sines, out_sin, input_precision="tf32x3")

    # A coefficient reaches 2, so this scale bounds the sums by the largest value of V.
    scale: tl.constexpr = (1.0 if fold else 0.5) / BINS
    scaled_cos, scaled_sin = (out_cos * scale).to(dtype), (out_sin * scale).to(dtype)
    for start in range(0, LAGS, TILE):
        n = start + tl.arange(0, TILE)[None, :]
        basis = k_table + 2 * K_SIDE * K_SIDE + g[:, None] + n * K_SIDE
        sums = tl.dot(scaled_cos, tl.load(basis), input_precision="tf32x3")
        sums = tl.dot(scaled_sin, tl.load(basis + K_SIDE * K_SIDE), sums, input_precision="tf32x3")
        _store(out + n * OUT_STEP, sums * (2 * GAIN * BINS / LAGS), valued & (n < LAGS))


@triton.jit
def _through_scores(
    q: tl.tensor, k: tl.tensor, keyed: tl.tensor, v: tl.tensor, out: tl.tensor, valued: tl.tensor,
    q_table: tl.tensor, k_table: tl.tensor,
    Q_STEP: tl.constexpr, K_STEP: tl.constexpr, V_STEP: tl.constexpr, OUT_STEP: tl.constexpr,
    BINS: tl.constexpr, LAGS: tl.constexpr, Q_SIDE: tl.constexpr, K_SIDE: tl.constexpr,
    HALF: tl.constexpr, TILE: tl.constexpr,
    REVERSED: tl.constexpr, EPSILON: tl.constexpr, FORM: tl.constexpr,
    ABSOLUTE: tl.constexpr, SCALE: tl.constexpr, SOFTMAX: tl.constexpr, SUMMED: tl.constexpr,
    GAIN: tl.constexpr,
) -> None:  # fmt: skip
    """The scores are formed `TILE` rows at a time, and never leave the registers."""
    dtype: tl.constexpr = k_table.dtype.element_ty
    fold: tl.constexpr = BINS > TILE
    rows: tl.constexpr = BINS // 2 + 1 if fold else BINS
    gain: tl.constexpr = GAIN if SOFTMAX else GAIN * SCALE
    n = tl.arange(0, K_SIDE)[None, :]
    top, total = tl.full(n.shape, -float("inf"), tl.float32), tl.zeros(n.shape, tl.float32)
    if SOFTMAX == _BINS and fold:
        # A column spans several tiles, so a first pass finds its greatest score and its sum.
        for start in range(0, rows, TILE):
            scores = SCALE * _scores(
                q, k, keyed, q_table, k_table, start, Q_STEP, K_STEP,
                BINS, LAGS, Q_SIDE, K_SIDE, HALF, TILE, REVERSED, EPSILON, FORM, ABSOLUTE,
            )  # fmt: skip
            down = start + tl.arange(0, TILE)[:, None]
            scores = tl.where(down < rows, scores, -float("inf"))
            higher = tl.maximum(top, tl.max(scores, 0, keep_dims=True))
            shares = tl.exp(scores - higher) * tl.where(_has_mirror(down, BINS), 2.0, 1.0)
            total = total * tl.exp(top - higher) + tl.sum(shares, 0, keep_dims=True)
            top = higher

    sums = tl.zeros((v.shape[0], K_SIDE), tl.float32)
    for start in range(0, rows, TILE):
        scores = _scores(
            q, k, keyed, q_table, k_table, start, Q_STEP, K_STEP,
            BINS, LAGS, Q_SIDE, K_SIDE, HALF, TILE, REVERSED, EPSILON, FORM, ABSOLUTE,
        )  # fmt: skip
        f, down = start + tl.arange(0, TILE)[None, :], start + tl.arange(0, TILE)[:, None]
        if SOFTMAX == _LAGS:
            scores = _softmax(tl.where(n < LAGS, scores * SCALE, -float("inf")), 1)
        elif SOFTMAX == _BINS:
            scores = tl.where(down < rows, scores * SCALE, -float("inf"))
            scores = tl.exp(scores - top) / total if fold else _softmax(scores, 0)
        if SUMMED == _BINS:
            values = _values(v, valued, f, BINS, V_STEP, fold).to(dtype)
            sums = tl.dot(values, scores.to(dtype), sums, input_precision="tf32x3")
        else:
            values = tl.load(v + n * V_STEP, valued & (n < LAGS), other=0.0).to(dtype)
            part = gain * tl.dot(values, tl.trans(scores.to(dtype)), input_precision="tf32x3")
            _store(out + f * OUT_STEP, part, valued & (f < rows))
            if fold:
                _store(out + (BINS - f) * OUT_STEP, part, valued & _has_mirror(f, BINS))
    if SUMMED == _BINS:
        _store(out + n * OUT_STEP, sums * (2 * gain if fold else gain), valued & (n < LAGS))


@triton.jit
def _scores(
    q: tl.tensor, k: tl.tensor, keyed: tl.tensor, q_table: tl.tensor, k_table: tl.tensor,
    first: tl.tensor, Q_STEP: tl.constexpr, K_STEP: tl.constexpr,
    BINS: tl.constexpr, LAGS: tl.constexpr, Q_SIDE: tl.constexpr, K_SIDE: tl.constexpr,
    HALF: tl.constexpr, TILE: tl.constexpr,
    REVERSED: tl.constexpr, EPSILON: tl.constexpr, FORM: tl.constexpr, ABSOLUTE: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """`TILE` whole rows from the `first`, before their scale.

    A long K is transformed anew for each tile, since its spectrum would not fit beside the rows.
    """
    dtype: tl.constexpr = k_table.dtype.element_ty
    width: tl.constexpr = min(TILE, HALF)
    f, n = first + tl.arange(0, TILE)[None, :], tl.arange(0, K_SIDE)[None, :]
    q_cos, q_sin = transform(q, keyed, q_table + f, BINS, Q_SIDE, TILE, Q_STEP)
    real, imag = tl.zeros((TILE, K_SIDE), tl.float32), tl.zeros((TILE, K_SIDE), tl.float32)
    for start in range(0, (LAGS + 1) // 2, width):
        g = start + tl.arange(0, width)
        paired = g[None, :] > 0
        k_cos, k_sin = _keys(k, keyed, k_table, g[None, :], LAGS, K_SIDE, TILE, K_STEP, REVERSED)
        a, b, c, d = cross_phases(q_cos, q_sin, k_cos, k_sin, paired, EPSILON, FORM)
        basis = k_table + 2 * K_SIDE * K_SIDE + g[:, None] + n * K_SIDE
        cosines, sines = real_series(a, b, c, d, paired)
        # The imaginary part is the real part of -i times the phases.
        imag_cosines, imag_sines = real_series(b, -a, d, -c, paired)
        table = tl.load(basis)
        real = tl.dot(cosines.to(dtype), table, real, input_precision="tf32x3")
        if ABSOLUTE:
            imag = tl.dot(imag_cosines.to(dtype), table, imag, input_precision="tf32x3")
        table = tl.load(basis + K_SIDE * K_SIDE)
        real = tl.dot(sines.to(dtype), table, real, input_precision="tf32x3")
        if ABSOLUTE:
            imag = tl.dot(imag_sines.to(dtype), table, imag, input_precision="tf32x3")
    if ABSOLUTE:
        real = tl.sqrt(real * real + imag * imag)
    return real * (1 / LAGS)


@triton.jit
def _keys(
    k: tl.tensor, keyed: tl.tensor, table: tl.tensor, g: tl.tensor,
    LAGS: tl.constexpr, SIDE: tl.constexpr, TILE: tl.constexpr, STEP: tl.constexpr,
    REVERSED: tl.constexpr,
) -> tuple[tl.tensor, tl.tensor]:  # fmt: skip
    """K's spectrum at the half bins `g`.

    To conjugate the cross-spectrum is to conjugate K and exchange rows f and -f, which are equal.
    """
    cos, sin = transform(k, keyed, table + 2 * SIDE * SIDE + g, LAGS, SIDE, TILE, STEP)
    if REVERSED:
        sin = tl.where(g > 0, -sin, sin)
    return cos, sin


@triton.jit
def _values(
    v: tl.tensor, valued: tl.tensor, f: tl.tensor,
    BINS: tl.constexpr, STEP: tl.constexpr, FOLD: tl.constexpr,
) -> tl.tensor:  # fmt: skip
    """The values at `f`. With `FOLD`, half of their sum with those at `-f`."""
    values = tl.load(v + f * STEP, valued & (f < (BINS // 2 + 1 if FOLD else BINS)), other=0.0)
    if FOLD:
        mirrored = tl.load(v + (BINS - f) * STEP, valued & _has_mirror(f, BINS), other=0.0)
        values = values * 0.5 + mirrored * 0.5
    return values


@triton.jit
def _has_mirror(f: tl.tensor, BINS: tl.constexpr) -> tl.tensor:
    return (f > 0) & (2 * f < BINS)


@triton.jit
def _softmax(scores: tl.tensor, AXIS: tl.constexpr) -> tl.tensor:
    shares = tl.exp(scores - tl.max(scores, AXIS, keep_dims=True))
    return shares / tl.sum(shares, AXIS, keep_dims=True)


@triton.jit
def _store(out: tl.tensor, sums: tl.tensor, inside: tl.tensor) -> None:
    if out.dtype.element_ty == tl.float16:
        sums = tl.clamp(sums, -65504.0, 65504.0, propagate_nan=tl.PropagateNan.ALL)
    tl.store(out, sums, inside)
