"""The executor catches what is put wrong in our own kernels' PTX, and passes them as they are."""

import re

import numpy as np
import pytest
from msgspec.structs import replace

from edgebio.kernels import view
from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.view import MEASURE, PEAKS
from tests.ptx.execute import execute
from tests.ptx.launch import run_launches
from tests.ptx.memory import Allocation
from tests.ptx.parse import KernelFault

RANDOM = np.random.default_rng(0)
INPUTS = {
    PEAKS.kernel: [RANDOM.uniform(0, 255, (2, 1, 32, 32)).astype("f4"), *view._pack_pupils()],
    MEASURE.kernel: [RANDOM.uniform(0, 255, (1, 1, 24, 48)).astype("f4")],
}


def run(launch, edit, **changes):
    [binary] = compile_kernels([(launch, 87)])
    edited = replace(binary, ptx=edit(binary.ptx), **changes)
    return run_launches([launch], INPUTS[launch.kernel], binaries=[edited])


def without(pattern, index):
    def edit(ptx):
        found = list(re.finditer(pattern, ptx))[index]
        return ptx[: found.start()] + ptx[found.end() :]

    return edit


def test_each_barrier_between_a_write_and_other_threads_reads_is_missed():
    """Such a barrier directly follows a store to shared memory."""
    [binary] = compile_kernels([(MEASURE, 87)])
    barriers = list(re.finditer(r"bar\.sync\s+0;", binary.ptx))
    needed = [
        n for n, b in enumerate(barriers) if "st.shared" in binary.ptx[b.start() - 90 : b.start()]
    ]
    assert len(needed) >= 4 and np.isfinite(run(MEASURE, str)).all()
    for index in needed:
        with pytest.raises(KernelFault, match="race in shared memory"):
            run(MEASURE, without(r"bar\.sync\s+0;", index))


def test_a_removed_barrier_after_a_write_to_global_memory_is_caught():
    def edit(ptx):
        return re.sub(r"(st\.global[^;]*;[^;]*?)bar\.sync\s+0;", r"\1", ptx)

    with pytest.raises(KernelFault, match="race in argument 4"):
        run(PEAKS, edit)


def test_a_removed_wait_for_an_asynchronous_copy_is_caught():
    with pytest.raises(KernelFault, match="race in shared memory"):
        run(PEAKS, lambda ptx: re.sub(r"cp\.async\.wait_group[^;]*;", "", ptx))


@pytest.mark.parametrize(
    ("access", "offset", "fault"),
    [
        ("ld.global", 16, "out of bounds: .* to 4624 of argument 0"),
        ("ld.global", -16, "out of bounds: bytes -16"),
        ("st.global", 4, "out of bounds: bytes 12 to 16 of argument 1"),
        ("st.global", 2, "misaligned"),
        ("st.global", -(1 << 40), "a write to argument 0 of quality.measure, which is an input"),
    ],
)
def test_a_stray_address_is_caught(access, offset, fault):
    def edit(ptx):
        return re.sub(rf"({access}[^;]*\+) 0 \]", rf"\1 {offset} ]", ptx)

    with pytest.raises(KernelFault, match=f"{fault}.*in measure at"):
        run(MEASURE, edit)


def test_too_little_shared_memory_is_caught():
    with pytest.raises(KernelFault, match=r"out of bounds.* of shared memory"):
        run(MEASURE, str, shared_bytes=4)


@pytest.mark.parametrize("opcode", ["atom.global.add.f32", "add.sat.f32", "add.rz.f32"])
def test_an_unknown_instruction_or_modifier_is_an_error(opcode):
    with pytest.raises(KernelFault, match=f"unknown instruction: {opcode}"):
        run(MEASURE, lambda ptx: ptx.replace("add.f32", opcode, 1))


def two_blocks(body, rounding="nearest"):
    """64 threads a block. %r0 is a thread's index, %r1 its block's, and %rd1 its own word."""
    ptx = f""".entry k(.param .u64 k_param_0) .reqntid 64\n{{
        .reg .b32 %r<9>; .reg .b64 %rd<3>; .reg .pred %p<2>;
        ld.param.b64 %rd0, [k_param_0]; mov.u32 %r0, %tid.x; mov.u32 %r1, %ctaid.x;
        mad.lo.s32 %r2, %r1, 64, %r0; mad.wide.u32 %rd1, %r2, 4, %rd0;
        {body} ret;\n}}"""
    words = np.zeros(128, np.uint32)
    execute(ptx, (2, 1, 1), 256, [256], [Allocation("words", 256, words, True)], rounding)
    return words


def neighbour(distance):
    return f"xor.b32 %r3, %r2, {distance}; mad.wide.u32 %rd2, %r3, 4, %rd0;"


WRITE_OWN, READ_OTHER = "st.global.b32 [%rd1], %r2;", "ld.global.b32 %r4, [%rd2];"
WRITE_OTHER = "st.global.b32 [%rd2], %r2;"


@pytest.mark.parametrize(
    "accesses", [(WRITE_OWN, READ_OTHER), (READ_OTHER, WRITE_OWN), (WRITE_OWN, WRITE_OTHER)]
)
@pytest.mark.parametrize(
    ("barrier", "reach"), [("", 1), ("bar.warp.sync -1;", 32), ("bar.sync 0;", 64)]
)
@pytest.mark.parametrize("distance", [0, 1, 32, 64])
def test_a_barrier_orders_only_the_threads_that_meet_at_it(accesses, barrier, reach, distance):
    body = neighbour(distance) + barrier.join(accesses)
    if distance < reach:
        assert sorted(two_blocks(body)) == list(range(128))
    else:
        with pytest.raises(KernelFault, match="a race in words"):
            two_blocks(body)


@pytest.mark.parametrize(
    ("body", "fault"),
    [
        ("st.global.b32 [%rd0], %r2;", "a write meets an unfinished write"),
        ("not.b32 %r4, %r2; st.global.b32 [%rd0], %r4;", "a write meets an unfinished write"),
        (
            "st.global.b32 [%rd0], 0; setp.eq.b32 %p0, %r2, 127; @%p0 st.global.b32 [%rd0], 5;",
            "a race in words",
        ),
        ("bar.sync 1, 32;", "unknown instruction"),
        ("bar.warp.sync 1;", "unknown instruction"),
        ("ld.shared.b32 %r4, [global_smem];", "that nothing has written"),
        ("setp.lt.u32 %p0, %r0, 32; @%p0 bra $end; bar.sync 0; $end:", "only some of 64 threads"),
    ],
)
def test_other_faults(body, fault):
    with pytest.raises(KernelFault, match=fault):
        two_blocks(body)


def test_threads_that_loop_for_different_times_meet_again():
    loop = """mov.b32 %r4, 0; mov.b32 %r5, %r2;
        $again: add.s32 %r4, %r4, %r5; add.s32 %r5, %r5, -1;
        setp.gt.s32 %p0, %r5, 0; @%p0 bra $again;
        bar.sync 0; st.global.b32 [%rd1], %r4;"""
    assert two_blocks(loop).tolist() == [n * (n + 1) // 2 for n in range(128)]


def test_quick_division_errs_in_the_direction_asked_for():
    body = "add.s32 %r3, %r2, 1; cvt.rn.f32.u32 %r4, %r3; div.{}.f32 %r5, %r4, %r4;"
    body += "st.global.b32 [%rd1], %r5;"
    down, up = (two_blocks(body.format("full"), way).view("f4") for way in ("down", "up"))
    assert 1 - 2**-22 < down.min() < 1 == down.max() == up.min() < up.max() < 1 + 2**-22
    assert (two_blocks(body.format("rn"), "down").view("f4") == 1).all()
