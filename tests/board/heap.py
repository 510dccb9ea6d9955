"""The pretend GPU's memory, which the interpreter's process maps at the same address."""

import atexit
import ctypes
import mmap
import os
from functools import cache

import numpy as np

from edgebio.kernels.worker import Worker, interpreted_function

BASE, SIZE = 0x2000_0000_0000, 1 << 33
_MAP_FIXED_NOREPLACE = 0x100000


def view(address, size):
    return np.frombuffer((ctypes.c_uint8 * size).from_address(address), np.uint8)


@cache
def _attach(path):
    libc = ctypes.CDLL(None)
    libc.mmap.restype = ctypes.c_size_t
    libc.mmap.argtypes = [ctypes.c_size_t] * 2 + [ctypes.c_int] * 3 + [ctypes.c_long]
    access, flags = mmap.PROT_READ | mmap.PROT_WRITE, mmap.MAP_SHARED | _MAP_FIXED_NOREPLACE
    assert libc.mmap(BASE, SIZE, access, flags, os.open(path, os.O_RDWR), 0) == BASE


@cache
def _path():
    descriptor = os.memfd_create("gpu")
    os.ftruncate(descriptor, SIZE)
    path = f"/proc/{os.getpid()}/fd/{descriptor}"
    _attach(path)
    return path


class Heap:
    """Never reuses an address, so that a use after freeing is caught."""

    def __init__(self):
        _path()
        self.blocks = {}
        self._end = BASE

    def allocate(self, size, kind):
        address = self._end
        self._end += size + 512 - size % 256
        view(address, size)[:] = 255  # NaN at either precision.
        self.blocks[address] = size, kind
        return address

    def kind(self, address, size=1):
        """What holds all of these bytes: `device`, `pinned`, or `pageable` outside the heap."""
        if not BASE <= address < BASE + SIZE:
            return "pageable"
        for start, (length, kind) in self.blocks.items():
            if start <= address and address + size <= start + length:
                return kind
        raise AssertionError(f"{size} bytes at {address:#x} are not allocated")


def run_kernel(launch, grid, addresses):
    _interpreter().call(_run, _path(), launch, grid, addresses)


@cache
def _interpreter():
    worker = Worker(interpret=True)
    atexit.register(worker.close)
    return worker


def _run(path, launch, grid, addresses):
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    _attach(path)
    kinds = [tl.pointer_type(getattr(tl, b.dtype)) for b in launch.inputs + launch.outputs]
    pointers = [
        tl.tensor(TensorHandle(np.array([address], np.uint64), kind), kind)
        for address, kind in zip(addresses, kinds, strict=True)
    ]
    with np.errstate(all="ignore"):
        interpreted_function(launch.kernel)[grid](*pointers, **launch.constants)
