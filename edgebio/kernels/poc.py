"""The launch of POC attention alone, and the DFT table that it shares with the other kernels."""

from dataclasses import dataclass
from typing import Literal

import numpy as np

from edgebio.arrays import Array
from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.kernels.phase import PhaseForm, phase_constants

MMA = 16
"""The shortest side of a tensor-core product."""

MAX_LENGTH = 256
MAX_HEAD_SIZE = 64

Axis = Literal["bins", "lags"]
"""Of the scores: the frequencies of q, or the positions that the inverse transform gives."""

AXES: dict[Axis | None, int] = {None: 0, "bins": 1, "lags": 2}
"""Launches in bundles store these numbers."""

_MAX_SPECTRUM_BYTES = 16384
"""Keeps a program within 99 KB of shared memory, the least that any supported GPU gives."""

_MAX_BATCHES = 65535
"""CUDA's limit on a grid's second axis."""


@dataclass(frozen=True)
class Scores:
    """What a model makes of the cross-spectrum `c` of `conj(fft(q))` and `fft(k)`.

    The scores are `scale * ifft(form(c)).real`, in NumPy's default scaling. After any `softmax`
    they are multiplied by `gain`, and then by the values.
    """

    form: PhaseForm
    epsilon: float
    reversed: bool = False
    """K is conjugated, and not Q, which reverses the lags."""
    absolute: bool = False
    """`abs` in place of `.real`."""
    scale: float = 1.0
    softmax: Axis | None = None
    summed: Axis = "bins"
    """The axis that a matrix product with the values sums over. Equation 10 has the bins."""
    gain: float = 1.0


@dataclass(frozen=True)
class Heads:
    """Where in a buffer batches x heads x channels x length lie."""

    buffer: Buffer
    shape: tuple[int, ...]
    strides: tuple[int, ...]
    offset: int = 0

    @classmethod
    def dense(cls, buffer: Buffer) -> "Heads":
        """All of a buffer of that shape."""
        _, heads, channels, length = buffer.shape
        return cls(buffer, buffer.shape, (heads * channels * length, channels * length, length, 1))


def poc_obstacle(q: Heads, k: Heads, v: Heads) -> str | None:
    """Why a head does not fit one program's registers and shared memory; None if it does."""
    channels, length = max(q.shape[2], v.shape[2]), max(q.shape[3], k.shape[3])
    half = Buffer(_dtype(q, k), (power_of_two(channels), power_of_two(length) // 2))
    if channels > MAX_HEAD_SIZE:
        return f"a head has {channels} channels, and the kernel takes {MAX_HEAD_SIZE}"
    if length > MAX_LENGTH:
        return f"a head has {length} positions, and the kernel takes {MAX_LENGTH}"
    if half.nbytes > _MAX_SPECTRUM_BYTES:
        return f"a head of {channels} x {length} is too large for the kernel in FP32"
    if q.shape[0] > _MAX_BATCHES:
        return f"the batch is {q.shape[0]:,}, and the kernel takes {_MAX_BATCHES:,}"
    return None


def poc_launch(q: Heads, k: Heads, v: Heads, out: Heads, scores: Scores) -> Launch:
    """All heads, computed in FP32 if `q` or `k` is, and otherwise in FP16.

    Its inputs are the three buffers, which may be one, and then `poc_tables`.
    """
    (batches, heads, head_size, bins), lags = q.shape, k.shape[3]
    rows = power_of_two(max(head_size, v.shape[2]), MMA)
    q_side, k_side = power_of_two(bins, MMA), power_of_two(lags, MMA)
    half = power_of_two((lags + 1) // 2, MMA)
    forms_scores = scores.absolute or scores.softmax or scores.summed == "lags"
    large = rows * half > 2048 or (forms_scores and max(rows, 32) * k_side > 2048)
    tile = min(q_side, k_side, 64 if max(q_side, k_side) <= 64 else 32)
    if _dtype(q, k) == "float32":
        # An operand is held as two TF32 parts, in four times the room of an FP16 one.
        tile = min(tile, 16 if large else 32)
    layouts = {
        f"{role}_{name}": number
        for role, tensor in {"Q": q, "K": k, "V": v, "OUT": out}.items()
        for name, number in zip(
            ("OFFSET", "BATCH", "HEAD", "ROW", "STEP"),
            (tensor.offset, *tensor.strides),
            strict=True,
        )
    }
    constants = {
        **layouts,
        "HEAD_SIZE": head_size,
        "VALUE_SIZE": v.shape[2],
        "BINS": bins,
        "LAGS": lags,
        "ROWS": rows,
        "Q_SIDE": q_side,
        "K_SIDE": k_side,
        "HALF": half,
        "TILE": tile,
        "REVERSED": int(scores.reversed),
        "ABSOLUTE": int(scores.absolute),
        "SCALE": scores.scale,
        "SOFTMAX": AXES[scores.softmax],
        "SUMMED": AXES[scores.summed],
        "GAIN": scores.gain,
        **phase_constants(scores.form, scores.epsilon, bins * lags),
    }
    return Launch(
        "poc.strided_attention",
        constants,
        (q.buffer, k.buffer, v.buffer, *map(Buffer.of, poc_tables(q, k))),
        (out.buffer,),
        (heads, batches, 1),
        warps=8 if large else 4,
        # Left alone, the assembler spills a few values to stay within 128.
        registers=255,
    )


def poc_tables(q: Heads, k: Heads) -> list[Array]:
    """The launch's last two inputs."""
    return [dft_table(tensor.shape[3]).astype(_dtype(q, k)) for tensor in (q, k)]


def _dtype(q: Heads, k: Heads) -> Literal["float16", "float32"]:
    return "float32" if "float32" in (q.buffer.dtype, k.buffer.dtype) else "float16"


def dft_table(length: int) -> Array:
    """Four planes of position x bin, padded with zeros: cosines, sines, and their lower halves.

    The half sines' bin 0, which would be all zeros, holds the cosines of the Nyquist bin.
    """
    side, half = power_of_two(length, MMA), (length + 1) // 2
    index = np.arange(length)
    angle = 2 * np.pi / length * (np.outer(index, index) % length)
    table = np.zeros((4, side, side))
    # Rounding makes the zeros exact, and so keeps the real bins real.
    table[:2, :length, :length] = np.round([np.cos(angle), np.sin(angle)], 14)
    table[2:, :, :half] = table[:2, :, :half]
    if length % 2 == 0:
        table[3, :, 0] = table[0, :, half]
    return table
