"""The instructions that load and store, and the barriers that order them."""

import numpy as np

from tests.ptx.memory import IN_FLIGHT, WARP
from tests.ptx.parse import TYPES, KernelFault, instruction

_ACCESS = r"(global(\.nc)?|shared(::cta)?)(\.v[248])?\.[bsuf](8|16|32|64)"
MATRIX_ROW = 16
"""Bytes: eight 16-bit values."""


def _as_tuple(operand):
    return operand if isinstance(operand, tuple) else (operand,)


def _space(step):
    return step.parts[1].removesuffix("::cta")


def stored_bytes(step):
    """The state space that an instruction writes and each thread's bytes, or None."""
    if step.name == "st":
        return _space(step), TYPES[step.type].itemsize * len(_as_tuple(step.operands[1]))
    if step.run is copy_async:
        return "shared", int(step.operands[2], 0)
    return ("shared", MATRIX_ROW) if step.name == "stmatrix" else None


def locate(threads, space, address, size, chosen):
    """The memory, the offsets and the ids of the `chosen` threads. None chooses all."""
    kind = "u32" if space == "shared" else "u64"
    addresses = threads.read(address.base, kind) + np.array(address.offset).astype(TYPES[kind])
    ids = threads.ids if chosen is None else threads.ids[chosen]
    if chosen is not None and len(addresses) > 1:
        addresses = addresses[chosen]
    return *threads.memories[space].locate(addresses, size, ids), ids


def load_rows(threads, space, address, size, chosen):
    """A row of bytes for each thread, which is zeros if it is not chosen."""
    memory, offsets, ids = locate(threads, space, address, size, chosen)
    loaded = memory.load(offsets, size, ids)
    if chosen is None:
        return loaded
    rows = np.zeros((threads.count, size), np.uint8)
    rows[chosen] = loaded
    return rows


@instruction(r"ld\.param\.[bu]64")
def load_argument(threads, step):
    target, address = step.operands
    threads.write(target, np.array([threads.arguments[address.base]], np.uint64))


@instruction(rf"ld\.{_ACCESS}")
def load(threads, step):
    targets, dtype = _as_tuple(step.operands[0]), TYPES[step.type]
    size = dtype.itemsize * len(targets)
    rows = load_rows(threads, _space(step), step.operands[1], size, threads.active)
    threads.write_rows(targets, rows.view(dtype))


@instruction(rf"st\.{_ACCESS}")
def store(threads, step):
    address, sources = step.operands
    rows = threads.of_active(threads.read_rows(_as_tuple(sources), step.type)).view(np.uint8)
    memory, offsets, ids = locate(threads, _space(step), address, rows.shape[1], threads.active)
    memory.store(offsets, rows, ids)


@instruction(r"cp\.async\.c[ag]\.shared\.global")
def copy_async(threads, step):
    """It reads all of its bytes, or none and writes zeros. Nobody may use them before a wait."""
    target, source, size, *given = step.operands
    wanted, size = threads.read_all(given[0] if given else size, "u32"), int(size, 0)
    if ((wanted != 0) & (wanted != size)).any():
        raise KernelFault("unknown instruction: a partial copy")
    reading = wanted > 0 if threads.active is None else (wanted > 0) & threads.active
    rows = np.zeros((threads.count, size), np.uint8)
    if reading.any():
        rows = load_rows(threads, "global", source, size, reading)
    memory, offsets, ids = locate(threads, "shared", target, size, threads.active)
    cells = memory.store(offsets, threads.of_active(rows), ids)
    memory.set_written(cells, IN_FLIGHT)
    threads.copies[-1].append((memory, cells))


@instruction(r"cp\.async\.commit_group")
def commit_copies(threads, step):
    threads.require_whole(threads.count)
    threads.copies.append([])


@instruction(r"cp\.async\.wait_group")
def wait_for_copies(threads, step):
    threads.require_whole(threads.count)
    while len(threads.copies) - 1 > int(step.operands[0]):
        for memory, cells in threads.copies.pop(0):
            memory.set_written(cells, threads.clock.now)


@instruction(r"bar\.sync")
def block_barrier(threads, step):
    if step.operands != ("0",):
        raise KernelFault("unknown instruction: a barrier for part of a block")
    threads.require_whole(threads.program.threads)
    threads.clock.meet_in_blocks(threads.of_active(threads.ids))


@instruction(r"bar\.warp\.sync")
def warp_barrier(threads, step):
    if step.operands != ("-1",):
        raise KernelFault("unknown instruction: a barrier for part of a warp")
    threads.require_whole(WARP)
    threads.clock.meet_in_warps(threads.of_active(threads.ids))
