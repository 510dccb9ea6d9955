"""From ONNX to a serialised engine: one path for TensorRT 10.3 to 11.x and TensorRT-RTX.

Precision is in the graph and the network is strongly typed, since version 11 has no other way.
"""

import hashlib
from collections.abc import Mapping, Sequence
from pathlib import Path
from time import monotonic
from typing import Any

import msgspec

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Graph
from edgebio.engine.cache import is_intact, store, stored_path
from edgebio.engine.library import load_plugin, process_logger, require_tensorrt
from edgebio.engine.recipe import BuildRecipe
from edgebio.engine.record import NetworkEngine, Stored, Target
from edgebio.errors import CheckError
from edgebio.files import cache_folder, write_atomic
from edgebio.progress import log

_SECONDS_BETWEEN_REPORTS = 5


def compile_parts(
    bundle: Bundle,
    graphs: Mapping[str, Graph],
    recipe: BuildRecipe,
    target: Target,
    plugin: Stored | None,
    cached: Sequence[NetworkEngine],
) -> dict[str, NetworkEngine]:
    """An engine in the bundle's cache for each graph; one of `cached` wherever its key fits."""
    parts = {}
    compiler = None
    for network, graph in graphs.items():
        model = bundle.path(graph.file).read_bytes()
        used = plugin if graph.attention == "plugin" else None
        if used:
            from edgebio.plugin.fields import embed_kernels

            model = embed_kernels(model, bundle, target.sm)
        # The graph holds its cubins, and its static shapes hold the batch size.
        settings = target, used, recipe.workspace_mb, recipe.optimization_level
        key = hashlib.sha256(msgspec.json.encode(settings) + model).hexdigest()
        label = f"{network} ({graph.precision}, {graph.attention})"
        if part := next((p for p in cached if p.key == key and is_intact(bundle, p)), None):
            log.info("Reusing the engine for %s", label)
        else:
            log.info("Building the engine for %s", label)
            compiler = compiler or _Compiler(recipe, target)
            if used:
                load_plugin(compiler.trt, stored_path(bundle, used))
            content = compiler.compile(model, label, exact=graph.precision == "fp32")
            stem = f"{network}-{graph.attention}-{graph.precision}"
            stored = store(bundle, stem, ".engine", content)
            source = bundle.manifest.files[graph.file]
            part = NetworkEngine(stored.file, stored.sha256, graph.precision, source, key)
        parts[network] = part
    return parts


class _Compiler:
    def __init__(self, recipe: BuildRecipe, target: Target) -> None:
        self.trt = require_tensorrt().module
        self._recipe = recipe
        self._logger = process_logger(self.trt)
        self._builder = self.trt.Builder(self._logger)
        # Timings belong to the board and not the bundle, so a retrained model builds quickly too.
        board = hashlib.sha256(msgspec.json.encode(target)).hexdigest()[:16]
        self._timings = cache_folder("timing") / f"{board}.cache"

    def compile(self, model: bytes, label: str, *, exact: bool) -> bytes:
        trt = self.trt
        self._logger.take_error()
        network = self._builder.create_network(
            1 << int(trt.NetworkDefinitionCreationFlag.STRONGLY_TYPED)
        )
        parser = trt.OnnxParser(network, self._logger)
        if not parser.parse(model):
            error = parser.get_error(0) if parser.num_errors else None
            where = f"{error.node_operator()} node {error.node_name()!r}" if error else "graph"
            cause = " ".join(error.desc().split()) if error else self._cause()
            raise CheckError(f"TensorRT cannot read the {where} of {label}: {cause}")
        config = self._builder.create_builder_config()
        config.set_memory_pool_limit(trt.MemoryPoolType.WORKSPACE, self._recipe.workspace_mb << 20)
        config.builder_optimization_level = self._recipe.optimization_level
        config.progress_monitor = _new_monitor(trt)
        if exact:
            config.clear_flag(trt.BuilderFlag.TF32)
        timings = _attach_timings(config, self._timings)
        engine = self._builder.build_serialized_network(network, config)
        if engine is None:
            raise CheckError(f"TensorRT cannot build {label}: {self._cause()}")
        if timings is not None:
            write_atomic(self._timings, bytes(timings.serialize()))
        return bytes(engine)

    def _cause(self) -> str:
        return self._logger.take_error() or "it gave no reason"


def _attach_timings(config: Any, path: Path) -> Any:
    """The timing cache in use. One that TensorRT refuses is replaced by an empty one."""
    for content in (path.read_bytes() if path.is_file() else b"", b""):
        timings = config.create_timing_cache(content)
        if timings is not None and config.set_timing_cache(timings, False):
            return timings
    return None


def _new_monitor(trt: Any) -> Any:
    """Logs the builder's two outermost phases now and then; a build on a board takes minutes."""
    phases: dict[str, tuple[int, int]] = {}
    start = reported = monotonic()

    class Monitor(trt.IProgressMonitor):
        def phase_start(self, name: str, parent: str | None, steps: int) -> None:
            phases[name] = 0, steps

        def step_complete(self, name: str, step: int) -> bool:
            nonlocal reported
            if name in phases:
                phases[name] = step + 1, phases[name][1]
            if monotonic() - reported >= _SECONDS_BETWEEN_REPORTS:
                reported = monotonic()
                outer = [f"{n} {done}/{steps}" for n, (done, steps) in list(phases.items())[:2]]
                log.info("  %3.0f s  %s", reported - start, ", ".join(outer))
            return True

        def phase_finish(self, name: str) -> None:
            phases.pop(name, None)

    return Monitor()
