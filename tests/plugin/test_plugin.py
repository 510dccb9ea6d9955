"""The C++ plugin: its build, NVIDIA's real registry, and its whole life under a harness."""

import json
import os
import shutil
import subprocess
import sys
from contextlib import ExitStack, closing
from functools import partial
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnx
import pytest
from onnx import numpy_helper

from edgebio import InputError, MissingError
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Tensor
from edgebio.bundle.selftest import load_cases
from edgebio.hardware.gpu import require_gpu
from edgebio.kernels.interpret import interpret
from edgebio.kernels.launch import Binary, Buffer, Launch, node_launch
from edgebio.kernels.store import load_kernel
from edgebio.plugin import build
from edgebio.plugin.fields import CREATOR, plugin_fields
from edgebio.runtime.buffers import StagedTensors
from edgebio.runtime.cuda import Device
from tests.board.board import ROOT, need_headers, need_no_driver, open_board
from tests.board.driver import Driver
from tests.board.harness import Node
from tests.ptx.launch import run_launches

INPUTS = [("float16", (2, 8)), ("float32", (3,))]
LAUNCH = Launch(
    "a.b", {}, tuple(Buffer(*i) for i in INPUTS), (Buffer("float32", (4, 1)),), (1, 1, 1)
)
BINARY = Binary(bytes(range(67)), "entry", 128, 0, 2)
FIELDS = plugin_fields(LAUNCH, BINARY)


def header_sets():
    """`TENSORRT_INCLUDE_DIR`, and any more that `EDGEBIO_TEST_HEADERS` lists, as `PATH` does."""
    named = [os.environ.get(name, "") for name in ("TENSORRT_INCLUDE_DIR", "EDGEBIO_TEST_HEADERS")]
    return sorted({Path(folder) for folder in os.pathsep.join(named).split(os.pathsep) if folder})


@pytest.fixture(scope="module")
def plugin():
    return build.build_plugin(need_headers())


@pytest.mark.parametrize("headers", header_sets(), ids=lambda path: path.parent.name)
def test_the_plugin_and_the_example_compile_without_warnings(headers):
    strict = "-Werror", "-Wpedantic", "-Wshadow", "-Wconversion", "-fsyntax-only"
    includes = ["-isystem", headers]
    command = ["g++", *build.FLAGS, *strict, *includes]
    subprocess.run([*command, f"-I{build.SOURCE}", build.SOURCE / "plugin.cpp"], check=True)
    if Path("/usr/local/cuda/include/cuda_runtime_api.h").exists():
        example = ROOT / "firmware" / "examples" / "engine.cpp"
        subprocess.run([*command, "-isystem", "/usr/local/cuda/include", example], check=True)


@pytest.mark.parametrize("headers", header_sets(), ids=lambda path: path.parent.name)
def test_it_loads_in_nvidias_registry_and_makes_a_plugin(headers):
    if not find_spec("tensorrt_lean_bindings"):
        pytest.skip("needs tensorrt-lean-cu13-libs and -bindings")
    script = """if True:
        import json, pathlib, sys, numpy as np, tensorrt_lean_libs, tensorrt_lean_bindings as trt
        from edgebio.engine.library import load_plugin
        from edgebio.plugin.fields import CREATOR
        for _ in range(2):
            load_plugin(trt, pathlib.Path(sys.argv[1]))
        creator = trt.get_plugin_registry().get_creator(*CREATOR)
        kinds = trt.PluginFieldType
        values = {
            name: (v.encode(), kinds.CHAR) if name == "entry" else (np.int32(v), kinds.INT32)
            for name, v in json.loads(sys.argv[2]).items()
        }
        fields = [trt.PluginField(name, *value) for name, value in values.items()]
        given = trt.PluginFieldCollection(fields)
        plugin = creator.create_plugin("node", given, trt.TensorRTPhase.RUNTIME)
        core = plugin.get_capability_interface(trt.PluginCapabilityType.CORE)
        print(core.plugin_name, core.plugin_version, core.plugin_namespace)
        print(*(field.name for field in creator.field_names))
    """
    command = [sys.executable, "-c", script, build.build_plugin(headers), json.dumps(FIELDS)]
    result = subprocess.run(command, capture_output=True, text=True)
    assert (result.returncode, result.stdout.split()) == (0, [*CREATOR, *FIELDS]), result.stderr


@pytest.mark.parametrize("real", [False, pytest.param(True, marks=pytest.mark.gpu)])
def test_each_node_survives_an_engine_and_a_capture(plugin, cs_vit_bundle, tmp_path, real):
    with ExitStack() as stack:
        if not real:
            stack.enter_context(open_board(cs_vit_bundle, tmp_path, integrated=False))
        device = stack.enter_context(closing(Device(require_gpu())))
        stack.enter_context(device)
        bundle = Bundle.open(cs_vit_bundle)
        graph = onnx.load(bundle.path(bundle.graph("model", "fp16", "plugin").file)).graph
        values = {tensor.name: numpy_helper.to_array(tensor) for tensor in graph.initializer}
        values |= load_cases(bundle, "model")[0][0]
        for step in graph.node:
            launch, names = node_launch(step), [*step.input, *step.output]
            fields = plugin_fields(launch, load_kernel(bundle, launch, device.gpu.sm))
            types = [(b.dtype, b.shape) for b in launch.inputs + launch.outputs]
            node = stack.enter_context(closing(Node(plugin, fields, types[:-1])))
            assert node.output == types[-1]
            tensors = [Tensor(name, *kind) for name, kind in zip(names, types, strict=True)]
            staged = StagedTensors(device, tensors, shareable=False)
            for name in step.input:
                staged.arrays[name][...] = values[name]
            staged.upload()
            addresses = [staged.addresses[name] for name in names]
            device.launch(device.capture(lambda n=node, a=addresses: n.enqueue(a, device.stream)))
            staged.download()
            device.wait()
            values[names[-1]] = found = staged.arrays[names[-1]]
            run = interpret if real else partial(run_launches, rounding="down")
            (expected,) = run([launch], [values[name] for name in step.input])
            error = np.linalg.norm(found.astype("f4") - expected) / np.linalg.norm(
                expected.astype("f4")
            )
            assert error <= (2e-2 if real else 0), step.name


@pytest.mark.parametrize(
    ("fields", "inputs", "message"),
    [
        ({"launch": "{}"}, INPUTS, "lacks its field cubin. Build the engine with edgebio"),
        (FIELDS | {"launch": [1, 1, 1]}, INPUTS, "six numbers"),
        (FIELDS | {"launch": [1, 1, 1, 32, 0, -1]}, INPUTS, "too many arguments"),
        (FIELDS | {"tensors": [0, 9, 1]}, INPUTS, "a type, a rank and sizes"),
        (FIELDS, [("float16", (2, 9)), INPUTS[1]], "not those that its kernel was compiled for"),
        (FIELDS, [("float32", (2, 8)), INPUTS[1]], "no format for tensor 0"),
    ],
)
def test_a_wrong_node_is_refused_with_the_reason(plugin, fields, inputs, message):
    with pytest.raises(RuntimeError, match=message):
        Node(plugin, fields, inputs)


def test_a_misaligned_tensor_is_not_launched_on(plugin):
    need_no_driver()
    with Driver() as driver, closing(Device(require_gpu())) as device, device:
        driver._kernels[BINARY.cubin] = LAUNCH, BINARY
        with closing(Node(plugin, FIELDS, INPUTS)) as node, pytest.raises(RuntimeError, match="16"):
            node.enqueue([256, 264, 512], device.stream)
    assert not driver.calls["cuLaunchKernel"] and not driver.objects


def test_build_plugin_writes_the_cached_library_and_overwrites_nothing_else(plugin, cli, tmp_path):
    out = tmp_path / "lib dir" / "plugin.so"
    result = cli("build-plugin", "--out", out, "--json")
    assert (json.loads(result.stdout), result.stderr) == ({"plugin": str(out)}, "")
    build.write_plugin(out)
    assert out.read_bytes() == plugin.read_bytes()
    with pytest.raises(InputError, match="not an edgebio plugin"):
        build.write_plugin(Path(shutil.copy(__file__, tmp_path)))


def test_wrong_or_absent_headers_say_what_to_do(tmp_path, monkeypatch):
    with pytest.raises(InputError, match="does not hold NvInferRuntime"):
        build.build_plugin(tmp_path)
    (tmp_path / "NvInferRuntime.h").touch()
    version = "#define NV_TENSORRT_MAJOR 10\n#define NV_TENSORRT_MINOR 3\n"
    (tmp_path / "NvInferVersion.h").write_text(version)
    with pytest.raises(MissingError, match=r"10\.3 and the plugin needs those of 10\.30\.0"):
        build.build_plugin(tmp_path, version="10.30.0")
    monkeypatch.delenv("TENSORRT_INCLUDE_DIR", raising=False)
    monkeypatch.setattr(build, "_HOMES", ())
    with pytest.raises(MissingError, match="libnvinfer-headers-dev"):
        build.build_plugin()
