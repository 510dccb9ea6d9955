"""Put a bundle on the pretend board."""

import ctypes
import gc
import json
import os
import shutil
import sys
from contextlib import contextmanager, nullcontext
from functools import cache, partial
from pathlib import Path
from types import SimpleNamespace

import pytest
from msgspec.structs import replace

from edgebio.bundle.folder import Bundle
from edgebio.engine import build as engine_build
from edgebio.engine import library
from edgebio.errors import MissingError
from edgebio.export import engine as export_engine
from edgebio.plugin import build
from tests.board import driver

SITE = Path(__file__).with_name("site")
ROOT = SITE.parents[2]


def need_headers():
    try:
        return build.find_headers()
    except MissingError:
        pytest.skip("TENSORRT_INCLUDE_DIR is not set")


def need_no_driver():
    """A process has one libcuda, so the pretend one is only for machines without the real one."""
    if _has_driver():
        pytest.skip("this machine has a real CUDA driver")


@cache
def _has_driver():
    try:
        return not hasattr(ctypes.CDLL("libcuda.so.1"), "fake_hook")
    except OSError:
        return False


def timed_at(milliseconds):
    """A check that runs nothing, and gives each engine `milliseconds(engine)` as its latency."""
    return lambda bundle, engine: replace(engine, latency_ms=milliseconds(engine))


class Board:
    """A copy of a bundle on a pretend GPU with a pretend TensorRT, here and in child processes."""

    def __init__(self, bundle, monkeypatch, gpu):
        self.bundle, self.driver, self._patch = bundle, gpu, monkeypatch
        try:
            version = "{}.{}.0".format(*build._header_version(build.find_headers()))
        except MissingError:
            version = "10.3.0"
        self._settings = {"bundle": str(bundle.root), "version": version}
        self.set(driver={"integrated": gpu.integrated})
        monkeypatch.syspath_prepend(SITE)
        paths = SITE, ROOT, os.environ.get("PYTHONPATH", ROOT)
        monkeypatch.setenv("PYTHONPATH", os.pathsep.join(map(str, paths)))
        monkeypatch.setattr(library, "_with_plugin", [])
        monkeypatch.delitem(sys.modules, "tensorrt", raising=False)
        gpu.learn(bundle)

    def set(self, **settings):
        """Change `version`, `driver` or `fault`; see the pretend TensorRT."""
        self._settings |= settings
        self._patch.setenv("PRETEND_BOARD", json.dumps(self._settings))
        if "version" in settings:
            sys.modules.pop("tensorrt", None)

    def build_here(self, patch=None):
        """Spare the child processes and the self-test, where a test is about something else."""
        patch = patch or self._patch
        patch.setattr(engine_build, "isolated", lambda _, function, *given: function(*given))
        patch.setattr(export_engine, "check_engine", timed_at(lambda engine: 1.0))

    def pretend_torch(self):
        """CPU tensors in place of CUDA ones, with PyTorch's work queued on the pretend stream.

        Returns a decorator that queues any other function of tensors.
        """
        import torch

        from edgebio.runtime import select, torch_program

        def as_tensor(array, device):
            found = array.__cuda_array_interface__
            return torch.from_numpy(
                driver.array_at(found["data"][0], found["typestr"], found["shape"])
            )

        class Graph:
            def capture_begin(self, pool, capture_error_mode):
                self.stream = current.stream
                gpu.cuStreamBeginCapture(self.stream)

            def capture_end(self):
                self.handle = ctypes.c_uint64()
                assert not gpu.cuStreamEndCapture(self.stream, ctypes.addressof(self.handle))

            def raw_cuda_graph_exec(self):
                return self.handle.value

            def pool(self):
                return 0, 0

            def __del__(self):
                gpu.cuGraphExecDestroy(self.handle.value)

        def use(stream):
            current.stream = stream
            return nullcontext()

        @contextmanager
        def capture(graph, stream):
            with use(stream):
                graph.capture_begin(None, "global")
                yield
                graph.capture_end()

        def queued(function):
            return lambda *given: gpu.queue(current.stream, partial(function, *given))

        assert all(hasattr(torch.cuda.CUDAGraph, name) for name in vars(Graph) if name[0] != "_")
        gpu, current = self.driver, SimpleNamespace()
        patch = self._patch.setattr
        patch(torch, "as_tensor", as_tensor)
        patch(torch.cuda, "CUDAGraph", Graph)
        patch(torch.cuda, "ExternalStream", lambda stream, device=None: stream)
        patch(torch.cuda, "stream", use)
        patch(torch.cuda, "graph", capture)
        patch(torch.cuda, "synchronize", lambda: None)
        patch(torch.Tensor, "cuda", lambda tensor, *_, **__: tensor)
        patch(torch_program.Program, "__call__", queued(torch_program.Program.__call__))
        patch(select, "_torch_has_cuda", lambda: True)
        return queued


@contextmanager
def open_board(source, folder, **gpu):
    need_no_driver()
    bundle = Bundle.open(shutil.copytree(source, folder / "the bundle"))
    with pytest.MonkeyPatch.context() as monkeypatch, driver.Driver(**gpu) as pretend:
        try:
            yield Board(bundle, monkeypatch, pretend)
        finally:
            if pretend.retained:
                gc.collect()
            sys.modules.pop("tensorrt", None)
            # A test that a fault has ended shows this, with its cause.
            sys.stderr.writelines(f"{fault}\n" for fault in pretend.faults)
    assert not pretend.faults
