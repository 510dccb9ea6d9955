"""The pretend GPU's memory."""

import ctypes
import mmap
from functools import cache

import numpy as np

SIZE = 1 << 33


def view(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


@cache
def _memory():
    return np.frombuffer(mmap.mmap(-1, SIZE), np.uint8)


class Heap:
    """Never reuses an address, so that a use after freeing is caught."""

    def __init__(self):
        self.blocks = {}
        self._start = self._end = _memory().ctypes.data

    def allocate(self, size, kind):
        address = self._end
        self._end += size + 512 - size % 256
        view(address, size)[:] = 255  # NaN at either precision.
        self.blocks[address] = size, kind
        return address

    def kind(self, address, size=1):
        """What holds all of these bytes: `device`, `pinned`, or `pageable` outside the heap."""
        if not self._start <= address < self._start + SIZE:
            return "pageable"
        for start, (length, kind) in self.blocks.items():
            if start <= address and address + size <= start + length:
                return kind
        raise AssertionError(f"{size} bytes at {address:#x} are not allocated")
