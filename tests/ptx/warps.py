"""The instructions that the 32 threads of a warp run together.

A fragment is an 8 x 8 matrix of 16-bit values, or 8 x 4 of 32-bit ones, in one register of a
warp: each row is spread over four neighbouring threads.
"""

import numpy as np

from tests.ptx.memory import WARP
from tests.ptx.parse import KernelFault, instruction
from tests.ptx.transfers import MATRIX_ROW, load_rows, locate

_MATRICES = r"sync\.aligned\.m8n8\.x[124](\.trans)?\.shared\.b16"


def _row_givers(threads, fragments):
    """A warp's first eight threads give the addresses of the first fragment's rows, and so on."""
    threads.require_whole(WARP)
    givers = threads.ids % WARP < 8 * len(fragments)
    return givers if threads.active is None else givers & threads.active


def _transposed(matrices, step):
    return np.ascontiguousarray(matrices.swapaxes(2, 3) if "trans" in step.parts else matrices)


@instruction(rf"ldmatrix\.{_MATRICES}")
def load_fragments(threads, step):
    targets, address = step.operands
    rows = load_rows(threads, "shared", address, MATRIX_ROW, _row_givers(threads, targets))
    matrices = _transposed(rows.view(np.uint16).reshape(-1, 4, 8, 8), step).view(np.uint32)
    for index, target in enumerate(targets):
        threads.write(target, matrices[:, index].ravel())


@instruction(rf"stmatrix\.{_MATRICES}")
def store_fragments(threads, step):
    address, sources = step.operands
    givers = _row_givers(threads, sources)
    matrices = np.zeros((threads.count // WARP, 4, 8, 8), np.uint16)
    for index, source in enumerate(sources):
        matrices[:, index] = threads.read_all(source, "b32").view(np.uint16).reshape(-1, 8, 8)
    rows = _transposed(matrices, step).view(np.uint8).reshape(-1, MATRIX_ROW)
    memory, offsets, ids = locate(threads, "shared", address, MATRIX_ROW, givers)
    memory.store(offsets, rows[givers], ids)


@instruction(
    r"mma\.sync\.aligned\.m16n8k16\.row\.col\.f32\.f16\.f16\.f32",
    r"mma\.sync\.aligned\.m16n8k8\.row\.col\.f32\.tf32\.tf32\.f32",
)
def matrix_product(threads, step):
    """D = A B + C. The manual leaves the rounding of the sum open, so it counts as approximate."""
    threads.require_whole(WARP)
    targets, left, right, addends = step.operands
    warps = threads.count // WARP

    def fragments(registers):
        bits = np.stack(
            [threads.read_all(each, "b32").reshape(warps, 8, 4) for each in registers], 1
        )
        tf32 = "tf32" in step.parts
        return ((bits & np.uint32(0xFFFFE000)).view("f4") if tf32 else bits.view("f2")).astype("f8")

    # A's fragments go down and then across, and B's hold its columns as rows.
    a = fragments(left).reshape(warps, 2, 16, -1).swapaxes(1, 2).reshape(warps, 16, -1)
    b = fragments(right).swapaxes(2, 3).reshape(warps, -1, 8)
    # A thread holds two neighbouring sums of the upper half, and two of the lower.
    products = (a @ b).reshape(warps, 2, WARP, 2).swapaxes(1, 2).reshape(-1, 4)
    threads.write_rows(targets, threads.approximate(products + threads.read_rows(addends, "f32")))


@instruction(r"shfl\.sync\.(bfly|idx)\.b32")
def shuffle(threads, step):
    threads.require_whole(WARP)
    target, source, lane, clamp, members = step.operands
    if (clamp, members) != ("31", "-1"):
        raise KernelFault("unknown instruction: a shuffle within part of a warp")
    lanes = threads.read(lane, "s32") % WARP
    partners = threads.ids ^ lanes if "bfly" in step.parts else threads.ids // WARP * WARP + lanes
    threads.write(target, threads.read_all(source, "b32")[partners])


@instruction(r"redux\.sync\.(add|min|max)\.[su]32")
def reduce(threads, step):
    threads.require_whole(WARP)
    target, source, members = step.operands
    if (threads.of_active(threads.read(members, "s32")) != -1).any():
        raise KernelFault("unknown instruction: a reduction within part of a warp")
    function = {"add": np.add, "min": np.minimum, "max": np.maximum}[step.parts[2]]
    values = threads.read_all(source, step.type).reshape(-1, WARP)
    threads.write(target, function.reduce(values, axis=1, dtype=values.dtype).repeat(WARP))
