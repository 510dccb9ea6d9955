"""Compile launches to cubins, with no GPU present, and keep them in the user's cache."""

import hashlib
import os
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from functools import cache
from importlib import metadata
from pathlib import Path
from tempfile import TemporaryDirectory

import msgspec

from edgebio.errors import MissingError
from edgebio.files import cache_folder, write_atomic
from edgebio.kernels.launch import ALIGNMENT, Binary, Launch
from edgebio.kernels.worker import Worker, device_function, triton_version
from edgebio.progress import log

THOR = 110

_OLDEST_SM = 80
_NEWER_ASSEMBLER = "TRITON_PTXAS_BLACKWELL_PATH"
_BOARD_ASSEMBLERS = {
    87: ("nvidia-cuda-nvcc-cu12", "12.6", "nvidia/cuda_nvcc/bin/ptxas"),
    THOR: ("nvidia-cuda-nvcc", "13.0", "nvidia/cu13/bin/ptxas"),
}
"""NVIDIA's package of the CUDA release that is each Jetson's oldest driver, and its `ptxas`. A
driver runs the code of its own and older releases; Triton's assemblers are newer."""
_POINTERS = {"float16": "*fp16", "float32": "*fp32", "int32": "*i32"}
_MAX_WORKERS = 4
_TRITON_SETTINGS = {
    # Every GPU gets an Orin's `mma.sync`. Hopper's `wgmma` (V3) gives wrong results at a head size
    # of 64, and Blackwell's `tcgen05` (V5) is unproven.
    "DISABLE_MMA_V3": "1",
    "DISABLE_MMA_V5": "1",
    # Line tables would put this machine's paths in every bundle.
    "TRITON_DISABLE_LINE_INFO": "1",
    "TRITON_DEFAULT_FP_FUSION": "1",
}

Job = tuple[Launch, int]


def board_assembler(sm: int) -> str | None:
    """The `ptxas` that is no newer than this Jetson's oldest driver, if it is installed."""
    if sm not in _BOARD_ASSEMBLERS:
        return None
    package, release, file = _BOARD_ASSEMBLERS[sm]
    found = next(iter(metadata.distributions(name=package)), None)
    if found is None or not found.version.startswith(f"{release}."):
        return None
    return str(found.locate_file(file))


def obstacle(sm: int) -> str | None:
    """Why this machine cannot compile for an architecture, and what to do; None if it can."""
    if sm < _OLDEST_SM:
        return f"the kernels need a GPU of SM {_OLDEST_SM} or later. Use --device cpu"
    lacks_thor = triton_version().startswith("3.6.") and _NEWER_ASSEMBLER not in os.environ
    if lacks_thor and sm == THOR and not board_assembler(sm):
        return f"Triton 3.6's assembler does not know Jetson Thor. {_install(sm)}"
    return None


def compile_kernels(jobs: Sequence[Job]) -> list[Binary]:
    """The binary for each launch and SM. What the cache lacks is compiled on several cores."""
    for sm in {sm for _, sm in jobs}:
        if reason := obstacle(sm):
            raise MissingError(reason)
        if sm in _BOARD_ASSEMBLERS and not board_assembler(sm):
            log.warning(
                "The kernels for SM %d come from an assembler newer than a Jetson's driver. %s",
                sm,
                _install(sm),
            )
    files = [_cache_file(*job) for job in jobs]
    found = dict(zip(files, jobs, strict=True))
    binaries = {file: binary for file in found if (binary := _read(file))}
    if missing := [file for file in found if file not in binaries]:
        log.info("Compiling %d GPU kernels", len(missing))
        count = min(len(missing), len(os.sched_getaffinity(0)), _MAX_WORKERS)

        def drain(worker: Worker) -> None:
            # The workers share one iterator, so each takes the next job when it is free.
            for file in waiting:
                binaries[file] = worker.call(_compile, *found[file])
                content = msgspec.msgpack.encode(binaries[file])
                write_atomic(file, hashlib.sha256(content).digest() + content)

        waiting = iter(missing)
        with ThreadPoolExecutor(count) as pool, ExitStack() as stack:
            workers = [stack.enter_context(closing(Worker(interpret=False))) for _ in range(count)]
            list(pool.map(drain, workers))
    return [binaries[file] for file in files]


def _install(sm: int) -> str:
    return "Run: pip install '{}=={}.*'".format(*_BOARD_ASSEMBLERS[sm])


def _compile(launch: Launch, sm: int) -> Binary:
    """Runs in a worker, whose environment is ours to change."""
    from unittest.mock import patch

    import triton
    from triton.backends.compiler import GPUTarget

    function = device_function(launch.kernel)
    types = [_POINTERS[buffer.dtype] for buffer in launch.inputs + launch.outputs]
    constants = {p.name: p.default for p in function.params if p.has_default} | launch.constants
    signature = dict(zip(function.arg_names, types + ["constexpr"] * len(constants), strict=True))
    aligned = {(index,): [["tt.divisibility", ALIGNMENT]] for index in range(len(types))}
    source = triton.compiler.ASTSource(function, signature, constants, aligned)
    options = {"num_warps": launch.warps, "num_stages": launch.stages, "maxnreg": launch.registers}
    settings = dict(_TRITON_SETTINGS)
    if assembler := board_assembler(sm):
        settings |= dict.fromkeys(("TRITON_PTXAS_PATH", _NEWER_ASSEMBLER), assembler)
    # The next job may be for another GPU, so the settings are undone.
    with (
        TemporaryDirectory() as scratch,
        patch.dict(os.environ, settings, TRITON_CACHE_DIR=scratch),
    ):
        kernel = triton.compile(source, GPUTarget("cuda", sm, 32), options)
    facts, ptx = kernel.metadata, kernel.asm["ptx"]
    assert not facts.global_scratch_size and not facts.profile_scratch_size
    assert "wgmma" not in ptx and "tcgen05" not in ptx, "this Triton ignores DISABLE_MMA_V3 or V5"
    parameters = ptx.partition(".entry")[2].partition(")")[0].count(".param")
    return Binary(
        cubin=kernel.asm["cubin"],
        entry=facts.name,
        threads=facts.num_warps * 32,
        shared_bytes=facts.shared,
        null_pointers=parameters - len(types),
        ptx=ptx,
    )


def _read(file: Path) -> Binary | None:
    """A cached binary, unless it is absent or damaged."""
    stored = file.read_bytes() if file.is_file() else b""
    if hashlib.sha256(stored[32:]).digest() != stored[:32]:
        return None
    return msgspec.msgpack.decode(stored[32:], type=Binary)


def _cache_file(launch: Launch, sm: int) -> Path:
    assembler = "board" if board_assembler(sm) else "triton"
    return cache_folder("kernels") / f"{launch.key}-sm{sm}-{assembler}-{_toolchain()}"


@cache
def _toolchain() -> str:
    """A hash of Triton's version and of the source that reaches a cubin, settings included."""
    here = Path(__file__).parent
    names = "crop", "detect", "enhance", "face_input", "quality", "refine"
    vision = [here.parent / "vision" / f"{name}.py" for name in names]
    digest = hashlib.sha256(triton_version().encode())
    for file in [*sorted(here.rglob("*.py")), *vision]:
        digest.update(file.read_bytes())
    return digest.hexdigest()[:12]
