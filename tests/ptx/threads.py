"""The registers of every thread of a launch, each register as one array."""

import numpy as np

from tests.ptx.memory import WARP
from tests.ptx.parse import TYPES, KernelFault, literal

ROUNDINGS = "nearest", "down", "up"
"""Where an approximate instruction's result lies, in magnitude, from the exact one."""


class Threads:
    """A value that is the same in all threads may be an array of one."""

    def __init__(self, program, grid, arguments, memories, clock, rounding):
        self.program, self.memories, self.clock = program, memories, clock
        self.rounding = rounding
        self.count = int(np.prod(grid)) * program.threads
        self.ids = np.arange(self.count, dtype=np.int32)
        self.active = None
        """Which of them run the present instruction; None for all."""
        self.arguments = dict(zip(program.parameters, arguments, strict=True))
        self.copies = [[]]
        """The groups of asynchronous copies that are in flight. The last is not yet committed."""
        block, within = np.divmod(self.ids, program.threads)
        special = {"%tid.x": within, "%laneid": within % WARP, "global_smem": [0]}
        places = np.unravel_index(block, grid, order="F")
        for axis, size, place in zip("xyz", grid, places, strict=True):
            special |= {f"%nctaid.{axis}": [size], f"%ctaid.{axis}": place if size > 1 else [0]}
        self._values = {name: np.array(value, np.uint32) for name, value in special.items()}

    def read(self, operand, kind):
        """A register or a literal as this PTX type. Of a wider register, that is the low bits."""
        dtype = TYPES[kind]
        value = self._values.get(operand)
        if value is None:
            # A register that was never written holds all ones, which is NaN.
            return literal("-1" if operand in self.program.registers else operand, dtype)
        if value.itemsize != dtype.itemsize:
            value = value.astype(f"u{dtype.itemsize}")
        return value.view(dtype)

    def read_all(self, operand, kind):
        """As `read`, with a value for each thread."""
        value = self.read(operand, kind)
        return value if len(value) == self.count else value.repeat(self.count)

    def read_rows(self, operands, kind):
        """Several operands as a row for each thread."""
        return np.stack([self.read_all(each, kind) for each in operands], axis=1)

    def write(self, register, value):
        """Set a register in the active threads. A narrower value is extended by any sign."""
        if register == "_":
            return
        dtype = self.program.registers[register]
        if value.itemsize != dtype.itemsize:
            value = value.astype(f"{value.dtype.kind}{dtype.itemsize}")
        value = np.ascontiguousarray(value).view(dtype)
        if self.active is not None:
            old = self._values.get(register)
            value = np.where(self.active, value, literal("-1", dtype) if old is None else old)
        self._values[register] = value

    def write_rows(self, registers, rows):
        for register, column in zip(registers, rows.T, strict=True):
            self.write(register, column)

    def of_active(self, values):
        """The rows of the active threads."""
        return values if self.active is None or len(values) == 1 else values[self.active]

    def require_whole(self, size):
        """Each warp or block of `size` threads must run this together, or not at all."""
        if self.active is not None:
            groups = self.active.reshape(-1, size)
            if (groups != groups[:, :1]).any():
                raise KernelFault(f"only some of {size} threads reach it")

    def approximate(self, exact):
        """Float64 values as the float32 results of an approximate instruction."""
        nearest = exact.astype(np.float32)
        if self.rounding == "nearest":
            return nearest
        # A float's neighbour in magnitude is the next integer.
        excess, bits = np.abs(nearest) - np.abs(exact), nearest.view(np.uint32)
        return (bits - (excess > 0) if self.rounding == "down" else bits + (excess < 0)).view("f4")
