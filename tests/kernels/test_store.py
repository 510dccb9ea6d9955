import subprocess
import sys
from importlib import metadata

import pytest
from msgspec.structs import replace

from edgebio.bundle.folder import Bundle, new_bundle
from edgebio.bundle.manifest import Manifest
from edgebio.errors import InputError, MissingError
from edgebio.kernels import compiler
from edgebio.kernels.compiler import compile_kernels, obstacle
from edgebio.kernels.preprocess import preprocess_launches
from edgebio.kernels.store import SHIPPED, lacks_thor, load_kernel, put_kernels
from edgebio.vision.face_input import FaceInput, Region

LAUNCH = preprocess_launches(FaceInput((Region("eyes", 2, 1, 0),), 8, 8))[-1]


def bundle_in(folder):
    with new_bundle(folder / "bundle", Manifest("cs-vit", "id")) as draft:
        put_kernels(draft, [LAUNCH, LAUNCH])
        put_kernels(draft, [LAUNCH])
    return Bundle.open(folder / "bundle")


def uninstall_triton(monkeypatch):
    monkeypatch.setattr(metadata, "version", lambda name: metadata.distribution("no such package"))


def test_a_jetson_needs_no_triton(tmp_path, monkeypatch):
    bundle = bundle_in(tmp_path)
    compiled = {sm: compile_kernels([(LAUNCH, sm)])[0] for sm in SHIPPED if not obstacle(sm)}
    expected = {sm: replace(binary, ptx="") for sm, binary in compiled.items()}
    uninstall_triton(monkeypatch)
    assert {sm: load_kernel(bundle, LAUNCH, sm) for sm in expected} == expected
    with pytest.raises(MissingError, match=r"no kernels for SM 89.*pip install"):
        load_kernel(bundle, LAUNCH, 89)


def test_another_gpu_gets_its_own_cubin_and_leaves_the_bundle_alone(tmp_path):
    bundle = bundle_in(tmp_path)
    before = sorted(bundle.root.rglob("*"))
    found = load_kernel(bundle, LAUNCH, 89)
    assert found == compile_kernels([(LAUNCH, 89)])[0] != load_kernel(bundle, LAUNCH, 87)
    assert sorted(bundle.root.rglob("*")) == before


@pytest.mark.parametrize("suffix", ["cubin", "json"])
def test_an_edited_file_is_refused(tmp_path, suffix):
    bundle = bundle_in(tmp_path)
    (file,) = bundle.root.glob(f"kernels/*-sm87.{suffix}")
    file.write_bytes(file.read_bytes() + b" ")
    with pytest.raises(InputError, match="damaged or edited"):
        load_kernel(bundle, LAUNCH, 87)


def test_a_bundle_says_when_it_has_nothing_for_thor(tmp_path, monkeypatch):
    compile_kernels([(LAUNCH, 87)])
    monkeypatch.delenv("TRITON_PTXAS_BLACKWELL_PATH", raising=False)
    monkeypatch.setattr(metadata, "version", lambda name: "3.6.0")
    monkeypatch.delitem(compiler._BOARD_ASSEMBLERS, compiler.THOR)
    monkeypatch.setattr(compiler, "_install", lambda sm: "")
    bundle = bundle_in(tmp_path)
    assert lacks_thor(bundle)
    assert not bundle.manifest.notes, "every later command would repeat a note"
    uninstall_triton(monkeypatch)
    assert load_kernel(bundle, LAUNCH, 87).cubin
    with pytest.raises(MissingError, match="edgebio inspect"):
        load_kernel(bundle, LAUNCH, 110)


def test_loading_imports_neither_triton_nor_torch():
    code = "import sys, edgebio.kernels.store, edgebio.kernels.preprocess; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert not {"triton", "torch", "onnxruntime"} & set(modules)
