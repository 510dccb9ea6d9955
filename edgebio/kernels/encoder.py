"""The launches of the fused FP16 encoder, each with its weights in the layout that it reads.

The sizes in docstrings are the model's: E channels, L positions and D embedding values. A first
axis of 2 is the stream.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from edgebio.arrays import Array
from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.kernels.phase import PhaseForm, phase_constants
from edgebio.kernels.poc import MMA, dft_table

STREAMS = ("forehead", "periocular")

MAX_LENGTH = 64
MAX_HEAD_SIZE = 64
MAX_HEADS = 16
"""Each head reads the whole stream and is padded to 16 channels, which many small ones multiply."""

_HEAD_ROWS = 4
"""256 outputs make 64 programs of four warps, all resident at once on 8 SMs."""


class Step(NamedTuple):
    """A launch, and by name the constants that follow its first input."""

    launch: Launch
    constants: Mapping[str, Array]


@dataclass(frozen=True)
class Encoder:
    """The sizes that all of one model's steps share."""

    heads: int
    head_size: int
    length: int

    @property
    def fits(self) -> bool:
        """Whether one program can hold a head's whole cross-spectrum, with little padding."""
        small = self.length <= MAX_LENGTH and self.head_size <= MAX_HEAD_SIZE
        return small and self.heads <= MAX_HEADS

    def patches(self, weight: Array, positions: Array) -> Step:
        """`weight` is 2 x E x patch x patch, for crops in -1..1; `positions` is 2 x E x L."""
        patch = weight.shape[-1]
        size, tile = patch * math.isqrt(self.length), min(power_of_two(patch**2, MMA), 32)
        depth = math.ceil(patch**2 / tile) * tile
        weight = self._by_head(weight.reshape(2, -1, patch**2), 1)
        constants = {
            "weight": _pad(weight, depth).astype(np.float16),
            "positions": _pad(self._by_head(positions, 1), self._side),
        }
        sizes = {"SIZE": size, "PATCH": patch, "DEPTH": depth, "TILE": tile, **self._sizes}
        crops = Buffer("float32", (1, 2, size, size))
        return _step("patches", sizes, crops, constants, self._stream, (self.heads, 2, 1), 3)

    def block(
        self,
        qkv: tuple[Array, Array],
        norm: tuple[Array, Array],
        expand: tuple[Array, Array],
        reduce: tuple[Array, Array],
        epsilons: tuple[float, float],
    ) -> Step:
        """Each layer is a weight and a bias in PyTorch's layout; `qkv` is 2 x 3 x E (x E).

        `epsilons` are those of the phase and of the LayerNorm.
        """
        length, side = self.length, self._side
        first = expand[0].reshape(2, -1, length, length).swapaxes(2, 3)
        second = reduce[0].swapaxes(1, 2).reshape(2, -1, length, length)
        vectors = [np.stack([*norm, reduce[1]], axis=1), expand[1].reshape(2, -1, length)]
        constants = {
            "table": dft_table(length).astype(np.float16),
            "qkv_weight": self._by_head(self._by_head(qkv[0], 2), 3).astype(np.float16),
            "qkv_bias": self._by_head(qkv[1], 2),
            # The hidden layer is cut into parts L wide, each with its two square matrices.
            "mlp_weight": _pad(np.stack([first, second], axis=2), side, side).astype(np.float16),
            "mlp_vectors": _pad(np.concatenate(vectors, axis=1), side),
        }
        sizes = {
            "LENGTH": length,
            "HALF": power_of_two((length + 1) // 2, MMA),
            **phase_constants(PhaseForm.ROOT, epsilons[0], length**2),
            **self._sizes,
            "RATIO": first.shape[1],
            "TILE": math.gcd(self._sizes["CHANNELS"], 32),
            "NORM_EPSILON": epsilons[1],
        }
        return _step("block", sizes, self._stream, constants, self._stream, (self.heads, 2, 1), 3)

    def head(self, weight: Array) -> Step:
        """`weight` is D x 2EL."""
        programs, depth = math.ceil(len(weight) / _HEAD_ROWS), math.prod(self._stream.shape)
        weight = weight.astype(np.float16).reshape(len(weight), 2, -1, self.length)
        weight = _pad(self._by_head(weight, 2), self._side).reshape(-1, depth)
        constants = {"weight": _pad(weight, programs * _HEAD_ROWS, depth)}
        sizes = {"DEPTH": depth, "ROWS": _HEAD_ROWS, "TILE": math.gcd(depth, 1024)}
        return _step("head", sizes, self._stream, constants, _sums(len(weight)), (programs, 1, 1))

    def normalise(self, bias: Array, slope: Array) -> Step:
        """`bias` and PReLU's `slope` are D long."""
        size = len(bias)
        sizes = {"SIZE": size, "PADDED": power_of_two(size)}
        constants = {"vectors": _pad(np.stack([bias, slope]), sizes["PADDED"])}
        embedding = Buffer("float32", (1, size))
        return _step("normalise", sizes, _sums(size), constants, embedding, (1, 1, 1))

    @property
    def _rows(self) -> int:
        return power_of_two(self.head_size, MMA)

    @property
    def _side(self) -> int:
        return power_of_two(self.length, MMA)

    @property
    def _sizes(self) -> dict[str, int]:
        return {"CHANNELS": self.heads * self._rows, "ROWS": self._rows, "SIDE": self._side}

    @property
    def _stream(self) -> Buffer:
        return Buffer("float16", (2, self.heads * self._rows, self._side))

    def _by_head(self, array: Array, axis: int) -> Array:
        """Pad each head's share of an axis of channels."""
        before, after = array.shape[:axis], array.shape[axis + 1 :]
        heads = array.reshape(*before, self.heads, self.head_size, *after)
        return _pad(heads, self._rows, *after).reshape(*before, -1, *after)


def in_8_bits(kernel: str, weight: Array) -> Array:
    """A block's `qkv_weight` or the head's `weight` as bytes, then a float32 scale for each row.

    A byte is its level plus 128. A word of the head's holds one column of a program's four rows.
    All of it is int32, since TensorRT takes an 8-bit constant only into a `DequantizeLinear`.
    """
    rows = weight.reshape(-1, weight.shape[-1]).astype(np.float32)
    scales = np.abs(rows).max(axis=1, keepdims=True) / np.float32(127)
    levels = (np.rint(rows / scales.clip(1e-20)) + 128).astype(np.uint8)
    if kernel == "encoder.head":
        levels = levels.reshape(-1, _HEAD_ROWS, rows.shape[1]).swapaxes(1, 2)
    return np.concatenate([part.ravel().view(np.int32) for part in (levels, scales)])


def _sums(size: int) -> Buffer:
    return Buffer("float32", (math.ceil(size / _HEAD_ROWS) * _HEAD_ROWS,))


def _pad(array: Array, *shape: int) -> Array:
    """Extend the last axes to `shape` with zeros."""
    full = array.shape[: -len(shape)] + shape
    return np.pad(array, [(0, new - old) for new, old in zip(full, array.shape, strict=True)])


def _step(
    kernel: str,
    sizes: Mapping[str, float],
    source: Buffer,
    constants: Mapping[str, Array],
    result: Buffer,
    grid: tuple[int, int, int],
    stages: int = 1,
) -> Step:
    inputs = source, *map(Buffer.of, constants.values())
    return Step(
        Launch(f"encoder.{kernel}", dict(sizes), inputs, (result,), grid, stages=stages), constants
    )
