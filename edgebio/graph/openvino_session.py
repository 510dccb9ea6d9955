"""Run a convolutional network in OpenVINO, on an x86 CPU."""

import os
import platform
import sys
import threading
from functools import cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.bundle.selftest import Inference, Tensors

_CONVERTER = "openvino.tools.ovc"
_starting = threading.Lock()


def has_openvino() -> bool:
    """Its Arm kernels are other ones, which no graph of ours has been checked on."""
    return platform.machine() == "x86_64" and find_spec("openvino") is not None


def open_openvino(model: Path | bytes, threads: int) -> Inference:
    """A function from named inputs to named outputs. Zero threads means every core."""
    with _starting:
        core = _core()
    graph = core.read_model(model)
    # A port also has the names of the tensors that it is a copy of.
    names = [result.friendly_name.removesuffix("/sink_port_0") for result in graph.get_results()]
    settings = {
        "INFERENCE_NUM_THREADS": threads,
        # Left alone, it computes in bfloat16 on the CPUs that have that.
        "INFERENCE_PRECISION_HINT": "f32",
        "ENABLE_CPU_PINNING": False,
    }

    def new_request() -> Any:
        return core.compile_model(graph, "CPU", settings).create_infer_request()

    # A compiled model runs one call at a time, so callers that overlap each get their own.
    idle, cores = [new_request()], len(os.sched_getaffinity(0))
    turns = threading.Semaphore(max(1, cores // (threads or cores)))

    def run(inputs: Tensors) -> Tensors:
        with turns:
            try:
                request = idle.pop()
            except IndexError:
                request = new_request()
            try:
                outputs = request.infer(dict(inputs), share_inputs=True)
            finally:
                idle.append(request)
        return dict(zip(names, outputs.values(), strict=True))

    return run


@cache
def _core() -> Any:
    # The package imports its model converter if it can, and that reports each import to Intel.
    blocked = sys.modules.setdefault(_CONVERTER, None) is None  # type: ignore[arg-type]
    try:
        import openvino
    finally:
        if blocked:
            del sys.modules[_CONVERTER]
    # Its bindings let go of the GIL when they first meet NumPy. In a first inference that happens
    # while a C++ static is being initialised, for which a second thread would wait with the GIL
    # held, for good. So they meet here, where one thread runs and no static is involved.
    openvino.Tensor(np.zeros(1, np.float32), shared_memory=True)
    return openvino.Core()
