"""A pretend TensorRT, whose engine is the ONNX graph and whose GPU is the pretend driver.

Each public name here is checked against NVIDIA's bindings, so code that runs on this uses no name
that they lack. In a child process, importing it switches the driver on, from `PRETEND_BOARD`.
"""

import enum
import json
import os
import signal
from functools import partial
from pathlib import Path

import numpy as np

from edgebio.progress import log
from tests.board.driver import Driver, array_at


def _board():
    return json.loads(os.environ["PRETEND_BOARD"])


def _fails(how):
    return _board().get("fault") == how


if Driver.active is None:
    from edgebio.bundle.folder import Bundle

    Driver(**_board().get("driver", {})).__enter__().learn(Bundle.open(_board()["bundle"]))

__version__ = _board()["version"]
_plugins = []


class NetworkDefinitionCreationFlag(enum.IntEnum):
    STRONGLY_TYPED = 1


class MemoryPoolType(enum.IntEnum):
    WORKSPACE = 0


class BuilderFlag(enum.IntEnum):
    TF32 = 7


class ILogger:
    class Severity(enum.IntEnum):
        ERROR = 1


class IProgressMonitor:
    pass


def init_libnvinfer_plugins(logger, namespace):
    return True


def nptype(dtype):
    return dtype


class IPluginRegistry:
    def load_library(self, path):
        _plugins.append(Path(path))

    def get_creator(self, name, version, namespace):
        return _plugins[0] if _plugins else None


get_plugin_registry = IPluginRegistry


class ITimingCache:
    def __init__(self, content):
        self._content = content

    def serialize(self):
        return self._content + b"."


class IBuilderConfig:
    builder_optimization_level = progress_monitor = None

    def __init__(self):
        self._record = {"tf32": True}

    def set_memory_pool_limit(self, pool, size):
        self._record["workspace"] = size

    def clear_flag(self, flag):
        self._record["tf32"] = False

    def create_timing_cache(self, content):
        return None if content.strip(b".") else ITimingCache(content)

    def set_timing_cache(self, cache, ignore_mismatch):
        self._record["timings"] = len(cache._content)
        return True


class OnnxParser:
    num_errors = 0

    def __init__(self, network, logger):
        self._network = network

    def parse(self, model):
        self._network.append(model)
        return True


class Builder:
    def __init__(self, logger):
        self._logger = logger

    def create_network(self, flags):
        assert flags == 1 << NetworkDefinitionCreationFlag.STRONGLY_TYPED
        return []

    def create_builder_config(self):
        return IBuilderConfig()

    def build_serialized_network(self, network, config):
        """The graph, after a line that says how it was built."""
        config.progress_monitor.phase_start("Building", None, 1)
        if _fails("hang"):
            log.info("%d", os.getpid())
            signal.pause()
        if _fails("memory"):
            os.kill(os.getpid(), signal.SIGKILL)
        if _plugins and _fails("plugin aborts"):
            os.write(1, b"terminate called\n")
            os.abort()
        if _fails("refuses") or (_fails("refuses convolutions") and b"\x04Conv" in network[0]):
            self._logger.log(ILogger.Severity.ERROR, "no\nimplementation")
            return None
        assert config.progress_monitor.step_complete("Building", 0)
        config.progress_monitor.phase_finish("Building")
        return json.dumps(config._record).encode() + b"\n" + network[0]


class Runtime:
    def __init__(self, logger):
        pass

    def deserialize_cuda_engine(self, content):
        return ICudaEngine(content.partition(b"\n")[2])


class ICudaEngine:
    def __init__(self, content):
        import onnx

        self._model = onnx.load_from_string(content)
        values = *self._model.graph.input, *self._model.graph.output
        self._tensors = {
            value.name: (
                onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type),
                [size.dim_value for size in value.type.tensor_type.shape.dim],
            )
            for value in values
        }

    @property
    def num_io_tensors(self):
        return len(self._tensors)

    def get_tensor_name(self, index):
        return list(self._tensors)[index]

    def get_tensor_dtype(self, name):
        return self._tensors[name][0]

    def get_tensor_shape(self, name):
        return self._tensors[name][1]

    def create_execution_context(self):
        return IExecutionContext(self)


class IExecutionContext:
    """Standard nodes run in ONNX's reference evaluator, and plugin nodes in the real plugin."""

    def __init__(self, engine):
        from onnx import numpy_helper

        self._engine, self._driver = engine, Driver.active
        self._values = {t.name: numpy_helper.to_array(t) for t in engine._model.graph.initializer}
        self._pinned = set()
        self._steps = None

    def set_tensor_address(self, name, address):
        self._values[name] = array_at(address, *self._engine._tensors[name])
        self._pinned.add(name)
        return address % 256 == 0

    def execute_async_v3(self, stream):
        # Like TensorRT, it sets things up on its first run, which a capture would not survive.
        self._steps = self._steps or [self._step(node) for node in self._engine._model.graph.node]
        for step in self._steps:
            step(stream)
        if _fails("wrong"):
            output = self._values[self._engine._model.graph.output[0].name]
            self._driver.queue(stream, partial(output.fill, 0.125))
        return True

    def _step(self, node):
        import onnx
        from onnx.reference import ReferenceEvaluator

        values, pinned = self._values, self._pinned
        if node.domain:
            return self._plugin_step(node)
        opsets = {opset.domain: opset.version for opset in self._engine._model.opset_import}
        inputs, outputs = (
            [onnx.ValueInfoProto(name=name) for name in dict.fromkeys(names) if name]
            for names in (node.input, node.output)
        )
        graph = onnx.helper.make_graph([node], "node", inputs, outputs)
        evaluator = ReferenceEvaluator(graph, opsets=opsets)

        def work():
            results = evaluator.run(None, {value.name: values[value.name] for value in inputs})
            for name, result in zip(node.output, results, strict=True):
                if name in pinned:
                    values[name][...] = result
                else:
                    values[name] = result

        return partial(self._driver.queue, work=work)

    def _plugin_step(self, node):
        from onnx.helper import get_attribute_value

        from tests.board.harness import Node

        given = {a.name: get_attribute_value(a) for a in node.attribute}
        fields = {name: given[name] for name in ("cubin", "launch", "tensors")}
        packed, tensors = list(given["tensors"]), []
        while packed:
            kind, rank, *packed = packed
            tensors.append(({0: "float32", 1: "float16", 3: "int32"}[kind], tuple(packed[:rank])))
            packed = packed[rank:]
        plugin = Node(_plugins[0], {**fields, "entry": given["entry"].decode()}, tensors[:-1])
        names = *node.input, *node.output
        for name, (dtype, shape) in zip(names, tensors, strict=True):
            if name not in self._pinned:
                address = self._driver.heap.allocate(np.empty(shape, dtype).nbytes, "tensorrt")
                array = array_at(address, dtype, shape)
                array[...] = self._values.get(name, np.nan)
                self._values[name] = array
                self._pinned.add(name)
        return partial(plugin.enqueue, [self._values[name].ctypes.data for name in names])
