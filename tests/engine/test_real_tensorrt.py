"""NVIDIA's real parser, builder and bindings, as far as they go with no GPU."""

import ast
import json
import shutil
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import onnx
import pytest
from onnx.parser import parse_model

from edgebio import CheckError, InputError, MissingError
from edgebio.bundle.folder import Bundle
from edgebio.engine import cache, library
from edgebio.engine.recipe import BuildRecipe
from edgebio.export import engine as source
from edgebio.export.engine import build_engine
from edgebio.export.model import export
from edgebio.recipes import load_recipe
from tests.board.board import ROOT, SITE, need_no_driver
from tests.board.driver import Driver

BUILDING = {"Builder", "BuilderFlag", "IBuilderConfig", "IProgressMonitor", "ITimingCache"}
BUILDING |= {"MemoryPoolType", "NetworkDefinitionCreationFlag", "OnnxParser"}


@pytest.fixture
def rtx():
    need_no_driver()
    if find_spec("tensorrt") or not find_spec("tensorrt_rtx"):
        pytest.skip("needs TensorRT-RTX, and no TensorRT")


def own_model(path, body="y = Relu(x)", rows="2"):
    header = f'<ir_version: 9, opset_import: ["": 19]> g (float[{rows},3] x) => (float[{rows},3] y)'
    onnx.save(parse_model(f"{header} {{ {body} }}"), path)
    return path


def test_two_builds_at_once_both_publish_every_network(rtx, cli, periocular_bundle, tmp_path):
    bundle = Bundle.open(shutil.copytree(periocular_bundle, tmp_path / "a bündle"))

    def build(precision):
        return cli("build-engine", bundle.root, "--precision", precision, "--json")

    with ThreadPoolExecutor() as pool:
        reports = [json.loads(result.stdout) for result in pool.map(build, ["fp16", "fp32"])]
    assert [(r["precision"], r["verified"]) for r in reports] == [("fp16", False), ("fp32", False)]
    assert all(Path(report["engine"]).stat().st_size > 10_000 for report in reports)
    engines = cache.list_engines(bundle)
    assert len(engines) == 2
    for engine in engines:
        assert engine.parts.keys() == bundle.manifest.networks.keys()
        assert cache.stale_reason(bundle, engine, library.this_target()) is None


def test_rtx_skips_the_plugin_and_says_built_not_run(rtx, cli, cs_vit_bundle, tmp_path):
    bundle = shutil.copytree(cs_vit_bundle, tmp_path / "bundle")
    printed = cli("build-engine", bundle).stdout
    assert "Skipped the plugin" in printed and "fp16, portable; built, not run" in printed
    with pytest.raises(MissingError, match="cannot run plugins"):
        build_engine(bundle, BuildRecipe(attention="plugin"))
    with pytest.raises(InputError, match="edgebio calibrate"):
        build_engine(bundle, BuildRecipe("int8"))
    with pytest.raises(InputError, match="Add --data"):
        build_engine(bundle, BuildRecipe("auto"))


def test_a_model_is_exported_first(rtx, cli, tmp_path):
    own_model(tmp_path / "own.onnx", rows="n")
    (tmp_path / "tensorrt").mkdir()
    result = cli("build-engine", "own.onnx", "--shape", "x=5x3", "--json", cwd=tmp_path)
    assert json.loads(result.stdout)["engine"].startswith("engines/own/engines/model-")
    bundle = Bundle.open(tmp_path / "engines" / "own")
    assert bundle.manifest.networks["model"].inputs[0].shape == (5, 3)
    with pytest.raises(InputError, match="already a bundle"):
        source.open_or_export(bundle.root, None, {"x": (1, 3)}, None)


def test_a_calibrated_bundle_is_not_replaced_unasked(tmp_path, monkeypatch):
    from edgebio.bundle.thresholds import OperatingPoint, Threshold, Thresholds

    monkeypatch.chdir(tmp_path)
    bundle = export(own_model(tmp_path / "own.onnx"), Path("engines/own"))
    with bundle.edit() as draft:
        draft.update(thresholds=Thresholds(Threshold(OperatingPoint(0.5, 0.01), (), 9, "fp32")))
    with pytest.raises(InputError, match="already holds a calibrated bundle"):
        source.open_or_export(Path("own.onnx"), None, {}, None)


def test_a_node_that_tensorrt_rejects_is_named(rtx, tmp_path):
    bundle = export(own_model(tmp_path / "own.onnx"), tmp_path / "own")
    rejected = own_model(tmp_path / "bad.onnx", "[flip] y = Hardmax<axis=7>(x)").read_bytes()
    with bundle.edit() as draft:
        draft.put_graph("model", "fp16", "portable", rejected, 1)
    with pytest.raises(CheckError, match="cannot read the Hardmax node 'flip' of model"):
        build_engine(bundle)


def test_rtx_is_refused_on_a_jetson_and_only_builds_on_a_server(rtx):
    with Driver(integrated=False):
        assert library.this_target().gpu is None
    with Driver(), pytest.raises(MissingError, match="cannot run on Pretend Orin"):
        library.this_target()


def test_no_tensorrt_says_how_to_get_it(monkeypatch, tmp_path):
    monkeypatch.setattr(library, "find_spec", lambda name: None)
    with pytest.raises(MissingError, match=r"not installed.*pip install tensorrt"):
        source.open_or_export(own_model(tmp_path / "own.onnx"), tmp_path / "out", {}, None)
    assert not (tmp_path / "out").exists()


def test_the_shipped_recipe_holds_the_defaults():
    other = BuildRecipe("int8", "plugin", 16, 0)
    assert load_recipe(ROOT / "engines" / "default.toml", other) == BuildRecipe()


def public_names(body, prefix=""):
    for node in body:
        names = [t.id for t in node.targets] if isinstance(node, ast.Assign) else []
        for name in names + ([node.name] if hasattr(node, "name") else []):
            if not name.startswith("_"):
                yield prefix + name
                if isinstance(node, ast.ClassDef):
                    yield from public_names(node.body, f"{prefix}{name}.")


@pytest.mark.parametrize("real", ["tensorrt", "tensorrt_rtx", "tensorrt_lean_bindings"])
def test_every_name_of_the_pretend_tensorrt_is_real(real):
    if not find_spec(real):
        pytest.skip(f"needs {real}")
    names = list(public_names(ast.parse((SITE / "tensorrt" / "__init__.py").read_text()).body))
    script = f"import {real} as trt"
    if real != "tensorrt":
        names.remove("init_libnvinfer_plugins")
    if "lean" in real:
        names = [name for name in names if name.partition(".")[0] not in BUILDING]
        script = f"import tensorrt_lean_libs; {script}"
    assert len(names) > 15
    script += "".join(f"; trt.{name}" for name in names)
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
