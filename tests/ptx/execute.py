"""Step every thread of a launch through a kernel's PTX."""

import math

import numpy as np

from tests.ptx import arithmetic, warps  # noqa: F401 (importing them registers their instructions)
from tests.ptx.memory import Clock, GlobalMemory, SharedMemory
from tests.ptx.parse import KernelFault, instruction, parse
from tests.ptx.threads import Threads
from tests.ptx.transfers import stored_bytes

_LARGEST_ACCESS = 32


def execute(ptx, grid, shared_bytes, arguments, allocations, rounding="nearest"):
    """Run a kernel whose `arguments` are addresses, or raise `KernelFault`."""
    program, blocks = parse(ptx), math.prod(grid)
    stores = [*filter(None, map(stored_bytes, program.instructions))]
    shared_cell, global_cell = (
        min((size for space, size in stores if space == wanted), default=_LARGEST_ACCESS)
        for wanted in ("shared", "global")
    )
    clock = Clock(blocks, program.threads)
    memories = {
        "global": GlobalMemory(allocations, global_cell, clock),
        "shared": SharedMemory(blocks, program.threads, shared_bytes, shared_cell, clock),
    }
    with np.errstate(all="ignore"):
        _run(Threads(program, grid, arguments, memories, clock, rounding))


@instruction(r"bra(\.uni)?", "ret")
def branch(threads, step):
    """Returns the place at which the active threads go on."""
    program = threads.program
    return program.labels[step.operands[0]] if step.operands else len(program.instructions)


def _run(threads):
    """Threads that a branch has parted wait at `places`, and those furthest behind go first."""
    instructions, place, places = threads.program.instructions, 0, None
    while place < len(instructions):
        step, here = instructions[place], None if places is None else places == place
        threads.active = active = _guarded(threads, step, here)
        threads.clock.now += 1
        try:
            target = step.run(threads, step) if active is None or active.any() else None
        except KernelFault as fault:
            raise KernelFault(f"{fault}, in {threads.program.name} at: {step.text}") from None
        if places is None and (target is None or active is None):
            place = place + 1 if target is None else target
            continue
        places = np.full(threads.count, place + 1) if places is None else places + here
        if target is not None:
            places[active] = target
        place = int(places.min())
        places = None if places.max() == place else places


def _guarded(threads, step, here):
    """Those of the threads `here` whose guard lets them run the instruction; None for all."""
    if step.guard is None:
        return here
    allowed = threads.read_all(step.guard, "pred") ^ step.negated
    if here is None:
        return None if allowed.all() else allowed
    return allowed & here
