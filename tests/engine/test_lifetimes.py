"""Who owns what, against NVIDIA's own library. A broken rule crashes, so each runs in a child.

TensorRT-RTX is the one that makes runtimes and builders with no GPU. The children overwrite what
they free, so that a use after freeing cannot pass by luck.
"""

import os
import subprocess
import sys
from importlib.util import find_spec

import pytest

from edgebio.plugin.build import build_plugin
from tests.board.board import need_headers, need_no_driver

START = """
import gc, sys, threading
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import tensorrt_rtx as trt

from edgebio.engine.library import load_plugin
from edgebio.errors import CheckError
from edgebio.plugin.fields import CREATOR
from edgebio.runtime import tensorrt as backend

def open_runtime():
    "As a pipeline does, up to the engine, which this machine cannot load."
    backend.cache.engine_path = lambda *_: Path(sys.executable)
    device = SimpleNamespace(stream=0, on_close=lambda release: None)
    bundle, engine = SimpleNamespace(quoted="door"), SimpleNamespace(precision="fp16")
    try:
        backend._TensorRT(trt, bundle, engine, device).bind("model", {})
    except CheckError as error:
        return error  # Its traceback holds the runtime.
"""


def run(script, *arguments):
    need_no_driver()
    if not find_spec("tensorrt_rtx"):
        pytest.skip("needs TensorRT-RTX")
    command = [sys.executable, "-X", "faulthandler", "-c", START + script, *arguments]
    poison = {"MALLOC_PERTURB_": "165", "PYTHONMALLOC": "malloc"}
    done = subprocess.run(command, capture_output=True, text=True, env=os.environ | poison)
    assert done.returncode == 0, done.stderr
    return done.stdout.splitlines()


def test_each_reload_gets_tensorrts_reason_on_any_thread():
    script = """
serving = open_runtime()
for _ in range(3):
    serving = open_runtime()
    gc.collect()
    print(serving)
thread = threading.Thread(target=lambda: print(open_runtime()))
thread.start()
thread.join()
"""
    lines = run(script)
    assert len(lines) == 4 and all("Error Code" in line for line in lines), lines


def test_the_plugin_loads_after_a_reload_and_outlives_the_runtimes():
    script = """
first, second = open_runtime(), open_runtime()
del first
gc.collect()
load_plugin(trt, Path(sys.argv[1]))
creator = trt.get_plugin_registry().get_creator(*CREATOR)

def create(**values):
    kind = trt.PluginFieldType
    arrays = {name: np.int32(value) for name, value in values.items()}
    fields = [trt.PluginField(name, array, kind.INT32) for name, array in arrays.items()]
    fields.append(trt.PluginField("entry", b"entry", kind.CHAR))
    given = trt.PluginFieldCollection(fields)
    return creator.create_plugin("node", given, trt.TensorRTPhase.RUNTIME)

plugin = create(cubin=range(500), launch=[1, 1, 1, 32, 0, 0], tensors=[0, 1, 4])
del second
gc.collect()
print(plugin.get_capability_interface(trt.PluginCapabilityType.CORE).plugin_name)
alive_at_exit = open_runtime()
print(create(cubin=[1]))
"""
    assert run(script, build_plugin(need_headers())) == ["Kernel", "None"]


def test_builders_and_runtimes_come_and_go_in_one_process(tmp_path, monkeypatch):
    """Garbage is collected at every chance, so whatever is not held on purpose goes."""
    monkeypatch.setenv("EDGEBIO_CACHE", str(tmp_path))
    script = """
from onnx.parser import parse_model
from edgebio.engine.compile import _Compiler
from edgebio.engine.library import this_target
from edgebio.engine.recipe import BuildRecipe

def model(body):
    head = '<ir_version: 9, opset_import: ["": 19]> g (float[2,2] x) => (float[2,2] y)'
    return parse_model(f"{head} <float[2,2] w = {{1, 2, 3, 4}}> {{ {body} }}").SerializeToString()

held = open_runtime()
gc.freeze()
gc.set_threshold(1, 1, 1)
for body in "y = MatMul(x, w)", "y = Hardmax<axis=7>(x)", "y = MatMul(w, x)":
    try:
        engine = _Compiler(BuildRecipe(), this_target()).compile(model(body), "it", exact=True)
        print("built", len(engine) > 1000)
    except CheckError as error:
        print(error)
    held = open_runtime()
"""
    first, refused, last = run(script)
    assert first == last == "built True" and "cannot read the Hardmax" in refused
