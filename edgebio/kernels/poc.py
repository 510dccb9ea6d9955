"""The launch of POC attention alone, and the DFT table that it shares with the fused block."""

import numpy as np

from edgebio.arrays import Array
from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.kernels.phase import PhaseForm, phase_constants

MMA = 16
"""The shortest side of a tensor-core product."""

MAX_LENGTH = 256
MAX_HEAD_SIZE = 64

_MAX_SPECTRUM_BYTES = 16384
"""Keeps a program within 99 KB of shared memory, the least that any supported GPU gives."""


def poc_fits(qkv: Buffer) -> bool:
    """Whether a head's half spectrum fits one program's registers and shared memory."""
    head_size, length = qkv.shape[-2:]
    half = Buffer(qkv.dtype, (power_of_two(head_size), power_of_two(length) // 2))
    small = head_size <= MAX_HEAD_SIZE and length <= MAX_LENGTH
    return small and half.nbytes <= _MAX_SPECTRUM_BYTES


def poc_launch(
    qkv: Buffer, attended: Buffer, epsilon: float, form: PhaseForm = PhaseForm.ROOT
) -> Launch:
    """All heads of both streams, computed in the type of `qkv` (2 x 3 x heads x h x L).

    Its inputs are `qkv` and `dft_table(L)` in the same type.
    """
    streams, _, heads, head_size, length = qkv.shape
    sizes = spectrum_sizes(head_size, length, epsilon, form)
    side = int(sizes["SIDE"])
    large = sizes["ROWS"] * sizes["HALF"] > 2048
    tile = side if side <= 64 else 32
    if qkv.dtype == "float32":
        # An operand is held as two TF32 parts, in four times the room of an FP16 one.
        tile = min(tile, 16 if large else 32)
    return Launch(
        "poc.attention",
        {**sizes, "HEADS": heads, "HEAD_SIZE": head_size, "TILE": tile},
        (qkv, Buffer(qkv.dtype, (4, side, side))),
        (attended,),
        (heads, streams, 1),
        warps=8 if large else 4,
        # Left alone, the assembler spills a few values to stay within 128.
        registers=255,
    )


def spectrum_sizes(
    head_size: int, length: int, epsilon: float, form: PhaseForm = PhaseForm.ROOT
) -> dict[str, int | float]:
    """A head's padded sizes, and the phase step for spectra that are each divided by the length."""
    return {
        "LENGTH": length,
        "ROWS": power_of_two(head_size, MMA),
        "SIDE": power_of_two(length, MMA),
        "HALF": power_of_two((length + 1) // 2, MMA),
        **phase_constants(form, epsilon, length**2),
    }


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
