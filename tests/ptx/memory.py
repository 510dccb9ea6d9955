"""Memory that checks each access for bounds, alignment and races.

Two accesses to a byte race if one is a write, their threads differ, and no barrier that both
threads pass lies between them. Writes of the same value do not race with each other.
"""

from dataclasses import dataclass

import numpy as np

from tests.ptx.parse import KernelFault

WARP = 32
NOBODY = -1
IN_FLIGHT = np.iinfo(np.int32).max
"""The time of an asynchronous copy that has not been waited for."""


@dataclass(frozen=True)
class Allocation:
    """Bytes that a kernel may use, and the address at which it finds them."""

    name: str
    address: int
    data: np.ndarray
    writable: bool


class Clock:
    """Counts instructions, and knows when each block and each warp last met at a barrier."""

    def __init__(self, blocks, block_size):
        self.now = 0
        self._block_size = block_size
        self._block_met = np.zeros(blocks, np.int32)
        self._warp_met = np.zeros(blocks * block_size // WARP, np.int32)

    def meet_in_blocks(self, threads):
        self._block_met[threads[:: self._block_size] // self._block_size] = self.now

    def meet_in_warps(self, threads):
        self._warp_met[threads[::WARP] // WARP] = self.now

    def ordered(self, earlier, time, threads):
        """Whether what the threads `earlier` did at `time` comes before what `threads` do now."""
        block, warp = threads // self._block_size, threads // WARP
        same_block = earlier // self._block_size == block
        result = (earlier == NOBODY) | (same_block & (time < self._block_met[block]))
        if not result.all():
            result |= (earlier // WARP == warp) & (time < self._warp_met[warp])
            result |= (earlier == threads) & (time < self.now)
        return result


class ReadOnly:
    """Bytes that no thread may write, so that no read can race."""

    def __init__(self, name, data):
        self.name, self.data = name, data

    def load(self, offsets, size, threads):
        """`size` bytes at each offset, as rows."""
        return self._rows(size).take(offsets // size).view(np.uint8).reshape(-1, size)

    def store(self, offsets, values, threads):
        raise KernelFault(f"a write to {self.name}, which is an input")

    def _rows(self, size):
        return self.data[: len(self.data) // size * size].view(f"V{size}")


class Watched(ReadOnly):
    """Bytes with a record, for each cell, of who wrote it last and who has read it since.

    A cell is as large as the kernel's smallest store. Of its readers it keeps the lowest and the
    highest, which tells whether they are one thread, one warp or one block.
    """

    def __init__(self, name, data, cell, clock, *, blank=False):
        """In `blank` memory, it is a fault to read what has not been written."""
        super().__init__(name, data)
        self._cell, self._clock, self._blank = cell, clock, blank
        self._writer, self._written, self._lowest, self._highest, self._read = np.full(
            (5, -(-len(data) // cell)), NOBODY, np.int32
        )

    def load(self, offsets, size, threads):
        cells, readers = self._cells(offsets, size, threads)
        writers = self._writer[cells]
        if self._blank and (writers == NOBODY).any():
            raise KernelFault(f"a read of {self.name} that nothing has written")
        self._require(self._clock.ordered(writers, self._written[cells], readers), "read", "write")
        self._note_readers(cells, readers)
        return super().load(offsets, size, threads)

    def store(self, offsets, values, threads):
        """Write a row of bytes at each offset, and return the cells."""
        size = values.shape[1]
        cells, writers = self._cells(offsets, size, threads)
        by_cell, new = self._rows(self._cell), values.view(f"V{self._cell}").ravel()
        times = self._written[cells]
        unchanged = (by_cell[cells] == new) & (times != IN_FLIGHT) & (times != NOBODY)
        self._require(unchanged | self._readers(cells, writers)[2], "write", "access")
        ordered = self._clock.ordered(self._writer[cells], times, writers)
        self._require(unchanged | ordered, "write", "write")
        if not ordered.all():
            self._note_readers(cells[~ordered], self._writer[cells[~ordered]])
        by_cell[cells] = new
        if (by_cell[cells] != new).any():
            self._require(_nearly_equal(by_cell[cells], new, size), "write", "write")
        self._writer[cells], self._written[cells] = writers, self._clock.now
        # Of threads that store one value, a later write must follow all, as it must all readers.
        if (self._writer[cells] != writers).any():
            self._note_readers(cells, writers)
        return cells

    def set_written(self, cells, time):
        self._written[cells] = time

    def _cells(self, offsets, size, threads):
        """Every cell that is touched, and the thread that touches it."""
        count = max(1, size // self._cell)
        first = np.broadcast_to(offsets, threads.shape) // self._cell
        return (first[:, None] + np.arange(count)).ravel(), np.repeat(threads, count)

    def _note_readers(self, cells, threads):
        lowest, highest, superseded = self._readers(cells, threads)
        self._lowest[cells] = self._highest[cells] = threads
        self._read[cells] = self._clock.now
        np.minimum.at(
            self._lowest, cells, np.where(superseded, threads, np.minimum(lowest, threads))
        )
        np.maximum.at(
            self._highest, cells, np.where(superseded, threads, np.maximum(highest, threads))
        )

    def _readers(self, cells, threads):
        """The two that each cell keeps, and whether they read before what `threads` do now."""
        lowest, highest, time = self._lowest[cells], self._highest[cells], self._read[cells]
        ordered = self._clock.ordered
        return lowest, highest, ordered(lowest, time, threads) & ordered(highest, time, threads)

    def _require(self, ordered, access, earlier):
        if not ordered.all():
            raise KernelFault(f"a race in {self.name}: a {access} meets an unfinished {earlier}")


class GlobalMemory:
    """The allocations of one launch. All threads of an instruction must use the same one."""

    def __init__(self, allocations, cell, clock):
        self._spans = []
        for each in allocations:
            data = each.data.reshape(-1).view(np.uint8)
            memory = (
                Watched(each.name, data, cell, clock)
                if each.writable
                else ReadOnly(each.name, data)
            )
            self._spans.append((each.address, memory))

    def locate(self, addresses, size, threads):
        """The memory that holds `size` bytes at each address, and the offsets into it."""
        low, high = int(addresses.min()), int(addresses.max()) + size
        for start, memory in self._spans:
            if start <= low and high <= start + len(memory.data):
                _check_alignment(np.append(addresses, np.uint64(start)), size)
                return memory, (addresses - np.uint64(start)).view(np.int64)
        start, memory = min(self._spans, key=lambda span: abs(span[0] - low))
        raise KernelFault(
            f"an access out of bounds: bytes {low - start} to {high - start} of {memory.name}, "
            f"which has {len(memory.data)}"
        )


class SharedMemory:
    """Each block's own bytes, side by side."""

    def __init__(self, blocks, block_size, nbytes, cell, clock):
        self._block_size, self._nbytes, self._stride = block_size, nbytes, -(-nbytes // 16) * 16
        data = np.zeros(blocks * self._stride, np.uint8)
        self._memory = Watched("shared memory", data, cell, clock, blank=True)

    def locate(self, addresses, size, threads):
        """As `GlobalMemory.locate`."""
        if (end := int(addresses.max()) + size) > self._nbytes:
            raise KernelFault(
                f"an access out of bounds: byte {end} of shared memory, which has {self._nbytes}"
            )
        _check_alignment(addresses, size)
        return self._memory, (threads // self._block_size * self._stride + addresses).astype(int)


def _nearly_equal(kept, given, size):
    """Every lane stores a warp's sum, and lanes that fused another product differ in rounding."""
    if size % 4:
        return kept == given
    return (kept.view("u4") == given.view("u4")) | np.isclose(
        kept.view("f4"), given.view("f4"), 2e-6, 0
    )


def _check_alignment(addresses, size):
    if int(np.bitwise_or.reduce(addresses)) % size:
        raise KernelFault(f"a misaligned access of {size} bytes")
