"""A whole CS-ViT in FP16 with FP32 sums. `kernels.encoder` gives the layout of each argument.

Weights are padded with zeros to whole tiles, and so the stream between launches needs no masks:
it is 2 x `CHANNELS` x `SIDE`, with `ROWS` channels a head.

A weight of int32 words is in 8 bits; see `kernels.encoder.in_8_bits`. Its bytes become floats by
being put in a mantissa, since an SM converts only 16 integers a cycle and multiplies 128 floats.
"""

import triton
import triton.language as tl

from edgebio.kernels.device.spectrum import phase


@triton.jit
def patches(
    crops: tl.tensor,
    weight: tl.tensor,
    positions: tl.tensor,
    stream: tl.tensor,
    SIZE: tl.constexpr,
    PATCH: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
    DEPTH: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """The strided convolution and the positions, for one head's channels of one stream."""
    side = tl.program_id(1)
    row = side * CHANNELS + tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    across: tl.constexpr = SIZE // PATCH
    n = tl.arange(0, SIDE)[None, :]
    corners = crops + side * SIZE * SIZE + (n // across * SIZE + n % across) * PATCH
    total = tl.load(positions + row * SIDE + n)
    for start in range(0, DEPTH, TILE):
        pixel = start + tl.arange(0, TILE)
        inside = (pixel < PATCH * PATCH)[:, None] & (n < across * across)
        x = tl.load(corners + (pixel // PATCH * SIZE + pixel % PATCH)[:, None], inside, other=0.5)
        weights = tl.load(weight + row * DEPTH + pixel[None, :])
        total = tl.dot(weights, (2 * x - 1).to(tl.float16), total)
    tl.store(stream + row * SIDE + n, total)


@triton.jit
def _projection(weights: tl.tensor) -> tl.tensor:
    """Some values of `qkv_weight`, or from bytes their levels."""
    values = tl.load(weights)
    if values.dtype == tl.uint8:
        values = (values.to(tl.int16) | 0x6400).to(tl.float16, bitcast=True) - (1024 + 128)
    return values


@triton.jit
def block(
    stream: tl.tensor,
    table: tl.tensor,
    qkv_weight: tl.tensor,
    qkv_bias: tl.tensor,
    mlp_weight: tl.tensor,
    mlp_vectors: tl.tensor,
    result: tl.tensor,
    LENGTH: tl.constexpr,
    RATIO: tl.constexpr,
    CHANNELS: tl.constexpr,
    ROWS: tl.constexpr,
    SIDE: tl.constexpr,
    HALF: tl.constexpr,
    TILE: tl.constexpr,
    EPSILON: tl.constexpr,
    NORM_EPSILON: tl.constexpr,
) -> None:
    """An encoder block. After the projections all is local to a head: one head a program."""
    side = tl.program_id(1)
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)[:, None]
    n = tl.arange(0, SIDE)
    own = stream + side * CHANNELS * SIDE + n[None, :]
    other = stream + (1 - side) * CHANNELS * SIDE + n[None, :]

    in_8_bits: tl.constexpr = qkv_weight.dtype.element_ty == tl.int32
    projections = qkv_weight.to(tl.pointer_type(tl.uint8)) if in_8_bits else qkv_weight
    q = tl.zeros((ROWS, SIDE), tl.float32)
    k = tl.zeros((ROWS, SIDE), tl.float32)
    v = tl.zeros((ROWS, SIDE), tl.float32)
    for start in range(0, CHANNELS, TILE):
        channel = start + tl.arange(0, TILE)
        weights = projections + (side * 3 * CHANNELS + row) * CHANNELS + channel[None, :]
        x = tl.load(own + channel[:, None] * SIDE)
        q = tl.dot(_projection(weights), x, q)
        v = tl.dot(_projection(weights + 2 * CHANNELS * CHANNELS), x, v)
        x = tl.load(other + channel[:, None] * SIDE)
        k = tl.dot(_projection(weights + CHANNELS * CHANNELS), x, k)
    if in_8_bits:
        scales = qkv_weight + 6 * CHANNELS * CHANNELS // 4 + side * 3 * CHANNELS + row
        q *= tl.load(scales).to(tl.float32, bitcast=True)
        k *= tl.load(scales + CHANNELS).to(tl.float32, bitcast=True)
        v *= tl.load(scales + 2 * CHANNELS).to(tl.float32, bitcast=True)
    bias = qkv_bias + side * 3 * CHANNELS + row
    values = (v + tl.load(bias + 2 * CHANNELS)).to(tl.float16)

    # A bias is constant along the length. Adding it to bin 0 keeps it out of FP16's rounding.
    plane: tl.constexpr = SIDE * SIDE
    square = n[:, None] * SIDE + n[None, :]
    queries, keys = q.to(tl.float16), k.to(tl.float16)
    q_cos = tl.dot(queries, tl.load(table + square)) * (1 / LENGTH)
    q_cos += tl.where(n[None, :] == 0, tl.load(bias), 0.0)
    q_sin = tl.dot(queries, tl.load(table + plane + square)) * (1 / LENGTH)
    g = tl.arange(0, HALF)[None, :]
    half_cos = tl.load(table + 2 * plane + n[:, None] * SIDE + g)
    half_sin = tl.load(table + 3 * plane + n[:, None] * SIDE + g)
    k_cos = tl.dot(keys, half_cos) * (1 / LENGTH)
    k_cos += tl.where(g == 0, tl.load(bias + CHANNELS), 0.0)
    k_sin = tl.dot(keys, half_sin) * (1 / LENGTH)
    cosines, sines = phase(
        q_cos.to(tl.float16),
        q_sin.to(tl.float16),
        k_cos.to(tl.float16),
        k_sin.to(tl.float16),
        EPSILON,
    )
    out_cos = (tl.dot(values, cosines) * (1 / LENGTH)).to(tl.float16)
    out_sin = (tl.dot(values, sines) * (1 / LENGTH)).to(tl.float16)
    mixed = tl.dot(out_cos, tl.trans(half_cos), tl.load(own + row * SIDE).to(tl.float32))
    mixed = tl.dot(out_sin, tl.trans(half_sin), mixed)

    vectors = mlp_vectors + side * (3 + RATIO) * SIDE + n[None, :]
    mean = tl.sum(mixed, 1, keep_dims=True) * (1 / LENGTH)
    centred = tl.where(n[None, :] < LENGTH, mixed - mean, 0.0)
    variance = tl.sum(centred * centred, 1, keep_dims=True) * (1 / LENGTH)
    normed = centred * tl.rsqrt(variance + NORM_EPSILON) * tl.load(vectors)
    normed += tl.load(vectors + SIDE)

    narrow = normed.to(tl.float16)
    total = normed + tl.load(vectors + 2 * SIDE)
    for part in range(RATIO):
        layers = mlp_weight + (side * RATIO + part) * 2 * plane + square
        hidden = tl.dot(narrow, tl.load(layers)) + tl.load(vectors + (3 + part) * SIDE)
        total = tl.dot(tl.maximum(hidden, 0.0).to(tl.float16), tl.load(layers + plane), total)
    tl.store(result + (side * CHANNELS + row) * SIDE + n[None, :], total)


@triton.jit
def head(
    stream: tl.tensor,
    weight: tl.tensor,
    sums: tl.tensor,
    DEPTH: tl.constexpr,
    ROWS: tl.constexpr,
    TILE: tl.constexpr,
) -> None:
    """A few rows of the last linear layer. Reading the weights is all of its cost."""
    row = tl.program_id(0) * ROWS + tl.arange(0, ROWS)
    column = tl.arange(0, TILE)[None, :]
    total = tl.zeros((ROWS, TILE), tl.float32)
    in_8_bits: tl.constexpr = weight.dtype.element_ty == tl.int32
    for start in range(0, DEPTH, TILE):
        x = tl.load(stream + start + column).to(tl.float32)
        if in_8_bits:
            words = tl.load(weight + tl.program_id(0) * DEPTH + start + column)
            byte = (words >> 8 * tl.arange(0, ROWS)[:, None]) & 0xFF
            values = (byte | 0x4B000000).to(tl.float32, bitcast=True) - (2**23 + 128)
        else:
            values = tl.load(weight + row[:, None] * DEPTH + start + column).to(tl.float32)
        total += values * x
    result = tl.sum(total, 1)
    if in_8_bits:
        result *= tl.load(weight + tl.num_programs(0) * DEPTH + row).to(tl.float32, bitcast=True)
    tl.store(sums + row, result)


@triton.jit
def normalise(
    sums: tl.tensor,
    vectors: tl.tensor,
    embedding: tl.tensor,
    SIZE: tl.constexpr,
    PADDED: tl.constexpr,
) -> None:
    """The bias, PReLU and the scaling to unit length, in one program."""
    i = tl.arange(0, PADDED)
    x = tl.load(sums + i, i < SIZE, other=0.0) + tl.load(vectors + i)
    x = tl.where(x < 0, x * tl.load(vectors + PADDED + i), x)
    tl.store(embedding + i, x / tl.maximum(tl.sqrt(tl.sum(x * x)), 1e-12), i < SIZE)
