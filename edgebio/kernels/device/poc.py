"""Phase-only-correlation attention, with every transform as a matrix product.

Only the lower half of K's spectrum is computed, since K is real. `device.spectrum` says how a
spectrum is held.
"""

import triton
import triton.language as tl

from edgebio.kernels.device.spectrum import ROOT, phase, transform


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
    FORM: tl.constexpr = ROOT,
) -> None:
    """One head of one stream a program. `ROWS`, `SIDE` and `HALF` are padded sizes."""
    head, stream = tl.program_id(0), tl.program_id(1)
    dtype: tl.constexpr = qkv.dtype.element_ty
    plane: tl.constexpr = HEADS * HEAD_SIZE * LENGTH
    row = tl.arange(0, ROWS)[:, None]
    present = row < HEAD_SIZE
    offset = (head * HEAD_SIZE + row) * LENGTH
    q = qkv + stream * 3 * plane + offset
    half = table + 2 * SIDE * SIDE + tl.arange(0, HALF)
    k_cos, k_sin = transform(q + plane, present, half[None, :], LENGTH, SIDE, TILE)

    # Rows f and -f of the scores are equal, so a length of several tiles needs only half of them.
    fold: tl.constexpr = LENGTH > TILE
    bins: tl.constexpr = LENGTH // 2 + 1 if fold else LENGTH
    out_cos = tl.zeros((ROWS, HALF), tl.float32)
    out_sin = tl.zeros((ROWS, HALF), tl.float32)
    for start in range(0, bins, TILE):
        f = start + tl.arange(0, TILE)[None, :]
        q_cos, q_sin = transform(q, present, table + f, LENGTH, SIDE, TILE)
        cosines, sines = phase(q_cos, q_sin, k_cos, k_sin, EPSILON, FORM)
        v = tl.load(q + 2 * plane + f, present & (f < bins), other=0.0)
        if fold:
            mirrored = present & (f > 0) & (2 * f < LENGTH)
            v = v * 0.5 + tl.load(q + 2 * plane + LENGTH - f, mirrored, other=0.0) * 0.5
        out_cos = tl.dot(v, cosines, out_cos, input_precision="tf32x3")
        out_sin = tl.dot(v, sines, out_sin, input_precision="tf32x3")

    # A coefficient reaches 2, so this scale bounds the sums by the largest value of V.
    scale: tl.constexpr = (1.0 if fold else 0.5) / LENGTH
    scaled_cos, scaled_sin = (out_cos * scale).to(dtype), (out_sin * scale).to(dtype)
    for start in range(0, LENGTH, TILE):
        n = start + tl.arange(0, TILE)[None, :]
        basis = half[:, None] + n * SIDE
        out = tl.dot(scaled_cos, tl.load(basis), input_precision="tf32x3")
        out = 2 * tl.dot(scaled_sin, tl.load(basis + SIDE * SIDE), out, input_precision="tf32x3")
        if attended.dtype.element_ty == tl.float16:
            out = tl.clamp(out, -65504.0, 65504.0, propagate_nan=tl.PropagateNan.ALL)
        tl.store(attended + stream * plane + offset + n, out, present & (n < LENGTH))
