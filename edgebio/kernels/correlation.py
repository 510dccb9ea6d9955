"""The launch of phase correlation, which is equation 9 read element by element.

Describe the step as a `Correlation`, and ask `correlation_obstacle` whether to fuse it. If so, run
`correlation_launch` on `q`, `k`, `values` and `correlation_table`.
"""

import math
from dataclasses import dataclass

import numpy as np

from edgebio.arrays import Array
from edgebio.kernels.launch import Buffer, Launch, power_of_two
from edgebio.kernels.phase import PhaseForm, phase_constants
from edgebio.kernels.poc import MMA, dft_table

MAX_SIDE = {"float16": 128, "float32": 64}
"""Of a plane, whose sums stay on one SM. Past a width of 64, FP16 spills a few registers."""

MAX_LINE = {"float16": 512, "float32": 256}
"""Of a signal that is transformed in one product, whose half spectra stay on one SM."""

_SHORT_LINE = 256
"""A longer signal is transformed in two stages if its length has factors, here and portably."""

_PROGRAMS = 16
"""Two for each SM of the smallest Orin."""


@dataclass(frozen=True)
class Correlation:
    """`scale * ifft(phase(fft(q) * conj(fft(k)))).real`, over the last one or two axes.

    `q` and `k` are real, and `fft` and `ifft` have NumPy's default scaling. Another `norm` is
    another `epsilon` and `scale`. For `conj(fft(q)) * fft(k)`, exchange `q` and `k`.
    """

    signal: Buffer
    """The shape of `q`, `k`, `values` and the result, and the type of the first three."""
    axes: int = 1
    form: PhaseForm = PhaseForm.ROOT
    epsilon: float = 0.0
    scale: float = 1.0
    absolute: bool = False
    """`abs` in place of `.real`, before the `scale`."""
    times_values: bool = False
    """Multiply the result by `values`, element by element."""

    def __post_init__(self) -> None:
        if self.axes not in (1, 2) or self.axes > len(self.signal.shape):
            raise ValueError("a correlation is over one or two axes")

    @property
    def sides(self) -> tuple[int, ...]:
        """The transformed axes."""
        return self.signal.shape[-self.axes :]

    @property
    def count(self) -> int:
        """How many signals the leading axes hold."""
        return math.prod(self.signal.shape[: -self.axes])


def correlation_obstacle(step: Correlation) -> str | None:
    """Why this step is better left in the portable graph; None if it should be fused.

    It is fused if a program fits an SM, and the launch moves less memory than the least that the
    portable graph can.
    """
    size = " x ".join(map(str, step.sides))
    most, longest = MAX_SIDE[step.signal.dtype], MAX_LINE[step.signal.dtype]
    if step.axes == 2 and max(step.sides) > most:
        return f"a plane of {size} does not fit an SM, which holds {most} x {most}"
    if not _plane(step) and step.sides[0] > longest:
        return f"a length of {size} is over {longest}, and not a product of two up to {most}"
    if fused_bytes(step) >= portable_bytes(step):
        return f"{step.count} x {size} values are too few to pay for reading the kernel's table"
    return None


def fused_bytes(step: Correlation) -> int:
    """The memory that the launch moves. Its programs share the table through the L2 cache."""
    if plane := _plane(step):
        rows, columns = (power_of_two(side, MMA) for side in plane)
        bins = MMA * math.ceil((plane[0] // 2 + 1) / MMA)
        twiddles = 2 * columns * bins if step.axes == 1 else 0
        table = 4 * rows * bins - 2 * bins**2 + 2 * columns**2 + twiddles
    else:
        sizes = _line_sizes(step)
        table = 2 * sizes["HALF"] * sizes["TILE"] * math.ceil(step.sides[0] / sizes["TILE"])
    return _bytes(step, 3 + step.times_values, table)


def portable_bytes(step: Correlation) -> int:
    """The least memory that the portable graph moves, however well TensorRT fuses it.

    Each stage of the three transforms is a matrix product, which leaves a real and an imaginary
    tensor for the next launch to read. A short side takes one stage, to half a spectrum. All that
    is element-wise counts as one launch.
    """
    dense = [side for side in step.sides if side <= _SHORT_LINE]
    between = 6 * len(dense) + 24 * (step.axes - len(dense))
    return _bytes(step, 3 + step.times_values + between, sum(2 * side**2 for side in dense))


def correlation_launch(step: Correlation, result: Buffer) -> Launch:
    """One launch, computed in the signal's type with FP32 sums. `result` may have the other type.

    Its inputs are `q`, `k`, `values` and `correlation_table(step)`. Without `times_values` the
    third is never read: give `q` again.
    """
    points = math.prod(step.sides)
    constants = {
        "SCALE": step.scale / points,
        "ABSOLUTE": int(step.absolute),
        "VALUES": int(step.times_values),
        **phase_constants(step.form, step.epsilon, points**2),
    }
    if plane := _plane(step):
        kernel, sizes, programs = "planes", _plane_sizes(step, *plane), step.count
        warps = max(sizes["ROWS"], sizes["COLUMNS"]) // MMA
    else:
        kernel, sizes = "lines", _line_sizes(step)
        programs = math.ceil(step.count / sizes["ROWS"])
        warps = 8 if sizes["HALF"] > 64 else 4
    return Launch(
        f"correlation.{kernel}",
        {**sizes, **constants},
        (*[step.signal] * 3, Buffer.of(correlation_table(step))),
        (result,),
        (programs, 1, 1),
        warps,
        # Left alone, the assembler spills a few values to stay within 128.
        registers=255,
    )


def correlation_table(step: Correlation) -> Array:
    """The launch's last input, in the signal's type.

    For lines it is `dft_table`. For a plane it is flat: the cosines and sines of the height, those
    of the width, and for one long signal those of the twiddles, as column x bin.
    """
    if not (plane := _plane(step)):
        return dft_table(step.sides[0]).astype(step.signal.dtype)
    height, width = plane
    parts = [dft_table(height)[:2], dft_table(width)[:2]]
    if step.axes == 1:
        angle = 2 * np.pi / (height * width) * np.outer(np.arange(width), np.arange(height))
        parts.append(np.zeros((2, parts[1].shape[1], parts[0].shape[1])))
        parts[2][:, :width, :height] = np.round([np.cos(angle), np.sin(angle)], 14)
    return np.concatenate(parts, axis=None).astype(step.signal.dtype)


def _plane(step: Correlation) -> tuple[int, int] | None:
    """The height and width as which `planes` takes a signal; None if it is for `lines`."""
    if step.axes == 2:
        return step.sides[0], step.sides[1]
    (length,) = step.sides
    width = next(d for d in range(math.isqrt(length), 0, -1) if length % d == 0)
    splits = length > _SHORT_LINE and length // width <= MAX_SIDE[step.signal.dtype]
    return (length // width, width) if splits else None


def _line_sizes(step: Correlation) -> dict[str, int]:
    (length,) = step.sides
    side, half = power_of_two(length, MMA), power_of_two((length + 1) // 2, MMA)
    rows = min(power_of_two(math.ceil(step.count / _PROGRAMS)), 64, 2048 // half)
    # An FP32 operand is held as two TF32 parts, in four times the room of an FP16 one.
    room = 2048 if step.signal.dtype == "float16" else 1024
    return {
        "COUNT": step.count,
        "LENGTH": length,
        "ROWS": max(rows, MMA),
        "SIDE": side,
        "HALF": half,
        "TILE": min(side, max(room // half, MMA)),
    }


def _plane_sizes(step: Correlation, height: int, width: int) -> dict[str, int]:
    rows, columns = power_of_two(height, MMA), power_of_two(width, MMA)
    return {
        "HEIGHT": height,
        "WIDTH": width,
        "ROWS": rows,
        "COLUMNS": columns,
        "BINS": MMA,
        "TILE": max(columns // 2, MMA) if step.signal.dtype == "float16" else MMA,
        "TWIDDLE": int(step.axes == 1),
    }


def _bytes(step: Correlation, tensors: int, table_values: int) -> int:
    return tensors * step.signal.nbytes + Buffer(step.signal.dtype, (table_values,)).nbytes
