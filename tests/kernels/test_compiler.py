"""What the interpreter cannot show, read from the machine code."""

import re
import subprocess
from importlib import metadata, util
from pathlib import Path

import msgspec
import pytest

from edgebio.errors import MissingError
from edgebio.graph.plugin.fused import fused_graph
from edgebio.graph.plugin.weights_only import with_8_bit_weights
from edgebio.kernels import compiler
from edgebio.kernels.compiler import compile_kernels, obstacle
from edgebio.kernels.launch import Buffer, node_launch
from edgebio.kernels.phase import PhaseForm
from edgebio.kernels.poc import Heads, Scores, poc_launch, poc_obstacle
from edgebio.kernels.preprocess import preprocess_launches
from edgebio.kernels.view import DECODE, MEASURE, PEAKS, SHRINK
from edgebio.models.cs_vit import CsVit, CsVitConfig
from edgebio.vision.face_input import FaceInput, Region

TOOLS = Path(util.find_spec("triton").origin).parent / "backends" / "nvidia" / "bin"
REGION = Region("eyes", 2, 1, 0)
QUICK = preprocess_launches(FaceInput((REGION,), 8, 8))[-1]


def poc(dtype, size=32, length=64, **settings):
    heads = Heads.dense(Buffer(dtype, (2, 8, size, length)))
    assert not poc_obstacle(heads, heads, heads)
    return poc_launch(heads, heads, heads, heads, Scores(PhaseForm.ROOT, 1e-12, **settings))


def fused(config):
    launches = map(node_launch, fused_graph(CsVit(config).eval()).graph.node)
    return {launch.kernel: launch for launch in launches}


@pytest.fixture(scope="module")
def base():
    steps = [poc("float16"), *preprocess_launches(FaceInput((REGION, REGION), 128, 128))]
    return fused(CsVitConfig()) | {launch.kernel: launch for launch in steps}


@pytest.fixture
def dump(tmp_path):
    def run(binary, *command):
        (tmp_path / "kernel.cubin").write_bytes(binary.cubin)
        arguments = [TOOLS / command[0], *command[1:], tmp_path / "kernel.cubin"]
        return subprocess.run(arguments, capture_output=True, text=True, check=True).stdout

    return run


@pytest.mark.parametrize("sm", [87, 90, 110])
def test_base_fits_and_spills_nothing(base, dump, sm):
    if reason := obstacle(sm):
        pytest.skip(reason)
    binaries = compile_kernels([(launch, sm) for launch in base.values()])
    for launch, binary in zip(base.values(), binaries, strict=True):
        usage = dump(binary, "cuobjdump", "-res-usage")
        assert f"Function {binary.entry}:" in usage
        assert "STACK:0 " in usage and "LOCAL:0 " in usage, launch.kernel
        # Two programs share an SM, so that 16 run at once on 8.
        assert 2 * binary.threads * int(re.search(r"REG:(\d+)", usage)[1]) <= 65536
        assert binary.shared_bytes <= 48 * 1024
        pointers = len(launch.inputs + launch.outputs) + binary.null_pointers
        assert dump(binary, "cuobjdump", "-elf").count("EIATTR_KPARAM_INFO") == pointers


@pytest.mark.parametrize("kernel", ["poc.strided_attention", "encoder.block", "encoder.patches"])
def test_products_use_tensor_cores_with_fp32_sums(base, dump, kernel):
    (binary,) = compile_kernels([(base[kernel], 87)])
    assert set(re.findall(r"HMMA\S+", dump(binary, "nvdisasm"))) == {"HMMA.16816.F32"}


@pytest.mark.parametrize("sm", [87, 90, 100, 110, 120])
def test_every_gpu_gets_an_orins_matrix_instructions(dump, monkeypatch, sm):
    """`mma.sync` assembles to HMMA, `wgmma` to HGMMA and `tcgen05.mma` to UTCHMMA."""
    if reason := obstacle(sm):
        pytest.skip(reason)
    monkeypatch.setenv("DISABLE_MMA_V3", "0")
    monkeypatch.setenv("DISABLE_MMA_V5", "0")
    # At a head size of 64, every product is large enough for the newer instructions.
    block = fused(CsVitConfig(16, 2, 128, 2, 1, embedding=8))["encoder.block"]
    half, single = compile_kernels([(block, sm), (poc("float32", 64, 121), sm)])
    for binary, instruction in (half, "HMMA.16816.F32"), (single, "HMMA.1688.F32.TF32"):
        code = dump(binary, "nvdisasm", "--print-code")
        assert set(re.findall(r"(?<=\s)[A-Z]*MMA\S*", code)) == {instruction}
        assert binary.shared_bytes <= 99 * 1024


def test_attention_stores_nothing_but_its_result(base, dump):
    (binary,) = compile_kernels([(base["poc.strided_attention"], 87)])
    stores = re.findall(r"STG\S+", dump(binary, "nvdisasm"))
    assert stores == ["STG.E.128"] * (32 * 64 * 2 // 16 // binary.threads)


def test_8_bit_weights_are_widened_without_the_slow_converter(dump):
    half = fused_graph(CsVit(CsVitConfig(blocks=1)).eval())
    roles = [f"block0/{stream}/{role}" for stream in ("forehead", "periocular") for role in "qkv"]
    _, block, head, _ = with_8_bit_weights(half, [*roles, "head/linear"]).graph.node
    for binary in compile_kernels([(node_launch(node), 87) for node in (block, head)]):
        assert "I2F" not in dump(binary, "nvdisasm")
        assert "STACK:0 " in dump(binary, "cuobjdump", "-res-usage")


@pytest.mark.parametrize("sm", [87, 110])
def test_the_kernels_that_find_a_face_fit_an_sm_and_spill_nothing(dump, sm):
    if reason := obstacle(sm):
        pytest.skip(reason)
    for binary in compile_kernels([(launch, sm) for launch in (SHRINK, DECODE, PEAKS, MEASURE)]):
        usage = dump(binary, "cuobjdump", "-res-usage")
        assert "STACK:0 " in usage and binary.shared_bytes <= 48 * 1024, binary.entry
        assert binary.threads * int(re.search(r"REG:(\d+)", usage)[1]) <= 65536


def test_the_pupil_network_waits_for_each_layer(dump):
    """A barrier follows each store to the workspace, whose loads are the 128-bit ones."""
    (binary,) = compile_kernels([(PEAKS, 87)])
    words = re.findall(r"LDG\S*128|STG|BAR", dump(binary, "nvdisasm"))
    order = "".join(word[0] for word in words)
    assert re.search("SB+L", order) and "SL" not in order, order


def test_the_blur_waits_for_its_own_rows(base, dump):
    """Between storing the vertical pass and loading it again stands a barrier."""
    (binary,) = compile_kernels([(base["preprocess.blur"], 87)])
    order = "".join(word[0] for word in re.findall(r"LDG|STG|BAR", dump(binary, "nvdisasm")))
    assert re.fullmatch("[LB]+S+B+L+[SB]+", order), order


def test_fp32_takes_three_tf32_products_for_each_one(dump):
    """A TF32 instruction is half as deep as an FP16 one, so plain TF32 would give a ratio of 2."""
    single = poc("float32")
    half = msgspec.structs.replace(poc("float16"), constants=single.constants)
    single, half = (dump(b, "nvdisasm") for b in compile_kernels([(single, 87), (half, 87)]))
    assert single.count("HMMA.1688.F32.TF32") == 6 * half.count("HMMA.16816.F32") > 0


def test_the_largest_shapes_fit_any_supported_gpu():
    block = fused(CsVitConfig(16, 2, 128, 2, 1, embedding=8))["encoder.block"]
    launches = block, poc("float16", 64, 256), poc("float32", 32, 256), poc("float32", 64, 121)
    for binary in compile_kernels([(launch, 87) for launch in launches]):
        assert binary.shared_bytes <= 99 * 1024


def test_the_cache_is_used_and_mends_itself(tmp_path, monkeypatch):
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path))
    first = compile_kernels([(QUICK, 87)] * 2)
    (file,) = (tmp_path / "kernels").iterdir()
    with monkeypatch.context() as patch:
        patch.delattr(compiler, "Worker")
        assert compile_kernels([(QUICK, 87)] * 2) == first
    file.write_bytes(file.read_bytes()[:-9] + bytes(9))
    assert compile_kernels([(QUICK, 87)]) == first[:1]
    assert str(Path(compiler.__file__).parent).encode() not in first[0].cubin


def test_a_boards_code_is_no_newer_than_its_oldest_driver(dump, monkeypatch, tmp_path):
    if not compiler.board_assembler(87):
        pytest.skip("NVIDIA's assemblers are not installed")
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path))
    monkeypatch.setattr(compiler, "_MAX_WORKERS", 1)
    # CUDA 12.6 does not know SM 120, so the last job shows that one leaves nothing to the next.
    thor, orin, _ = compile_kernels([(QUICK, 110), (QUICK, 87), (QUICK, 120)])
    for binary, release in (orin, r"12\.?6"), (thor, r"13\.?0"):
        assert re.search(rf"toolkit={release},", dump(binary, "cuobjdump", "-elf"))


def test_what_cannot_be_compiled_says_why(monkeypatch):
    with pytest.raises(MissingError, match="SM 80 or later"):
        compile_kernels([(QUICK, 75)])
    monkeypatch.delenv("TRITON_PTXAS_BLACKWELL_PATH", raising=False)
    monkeypatch.setattr(metadata, "version", lambda name: "3.6.0")
    monkeypatch.setattr(compiler, "board_assembler", lambda sm: None)
    with pytest.raises(MissingError, match=r"pip install 'nvidia-cuda-nvcc==13\.0\.\*'"):
        compile_kernels([(QUICK, 110)])
