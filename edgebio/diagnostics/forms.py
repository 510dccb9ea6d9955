"""Build every precision and attention form of a bundle, and run each on its references."""

import shutil
from contextlib import closing
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter
from typing import Literal

import numpy as np

from edgebio.bundle.folder import MANIFEST, Bundle
from edgebio.bundle.manifest import DETECTOR, MODEL, Attention, Graph, Precision
from edgebio.bundle.selftest import LOOSEST, self_test
from edgebio.child import isolated
from edgebio.engine.build import NO_PLUGINS_IN_RTX, EngineBuilder, open_builder
from edgebio.engine.cache import graphs_for
from edgebio.engine.library import require_tensorrt
from edgebio.engine.recipe import BuildRecipe
from edgebio.engine.record import Engine
from edgebio.errors import EdgebioError
from edgebio.files import cache_folder
from edgebio.progress import log
from edgebio.runtime.engine_check import check_engine, time_network
from edgebio.vision.detect import opencv_network
from edgebio.vision.frame import Frame

_CAMERA_SIZES = (480, 640), (720, 1280), (1080, 1920)


@dataclass(frozen=True)
class Measured:
    """One network's engine on its reference cases."""

    precision: Precision
    error: float
    tolerance: float
    latency_ms: float
    """One of the next two, by the way of waiting that is better for the main network."""
    default_ms: float
    spinning_ms: float


@dataclass(frozen=True)
class FormOutcome:
    """One precision and attention of the main network, with the helpers that run beside it."""

    precision: Precision
    attention: Attention
    status: Literal["passed", "failed", "built, not run", "skipped"]
    cause: str | None = None
    build_s: float | None = None
    networks: dict[str, Measured] = field(default_factory=dict)
    spin: bool = False
    """Whether a door would spin while it waits."""


def try_forms(bundle: Bundle) -> list[FormOutcome]:
    """Each form's outcome. They are built in a copy, so the engines that serve stay as they are."""
    graphs = bundle.manifest.networks[MODEL].graphs
    # Not in /tmp, which can be memory that the builder needs.
    with TemporaryDirectory(dir=cache_folder("doctor")) as folder:
        try:
            copy = _copy(bundle, Path(folder))
            with open_builder(copy, BuildRecipe(), check_engine) as builder:
                return [_try_form(copy, builder, graph) for graph in graphs]
        except (EdgebioError, OSError) as error:
            cause = str(error)
            return [
                FormOutcome(graph.precision, graph.attention, "failed", cause) for graph in graphs
            ]


def _copy(bundle: Bundle, root: Path) -> Bundle:
    shutil.copyfile(bundle.root / MANIFEST, root / MANIFEST)
    for file in bundle.manifest.files:
        source = bundle.path(file)
        (root / file).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(source, root / file)
    return Bundle.open(root)


def _try_form(bundle: Bundle, builder: EngineBuilder, graph: Graph) -> FormOutcome:
    outcome = partial(FormOutcome, graph.precision, graph.attention)
    if graph.attention == "plugin" and require_tensorrt().rtx:
        return outcome("skipped", NO_PLUGINS_IN_RTX)
    start, seconds = perf_counter(), None
    try:
        engine = builder.compile(graph.precision, graph.attention)
        seconds = round(perf_counter() - start, 1)
        if builder.target.gpu is None:
            return outcome("built, not run", None, seconds)
        log.info("Running the %s %s engine", graph.precision, graph.attention)
        return outcome("passed", None, seconds, *isolated("the engine", _measure, bundle, engine))
    except (EdgebioError, OSError) as error:
        return outcome("failed", str(error).replace(str(bundle.root), "BUNDLE"), seconds)


def _measure(bundle: Bundle, engine: Engine) -> tuple[dict[str, Measured], bool]:
    """Runs in a child, since a faulty kernel ruins its process. Opening checks the crop kernels."""
    from edgebio.runtime.tensorrt import open_engine

    measured = {}
    with closing(open_engine(bundle, engine)) as backend:
        for size in _CAMERA_SIZES if DETECTOR in bundle.manifest.networks else ():
            # The first search in a frame of each size tests the kernels at that size.
            with backend.view(Frame.of(np.zeros(size, np.uint8)), opencv_network()) as view:
                view.detect()
        graphs = graphs_for(bundle, engine.precision, engine.attention)
        timings = {name: time_network(backend, bundle, name) for name in graphs}
        spin = timings[MODEL].spin
        for name, graph in graphs.items():
            error = self_test(bundle, name, partial(backend.run, name), graph.tolerance)
            timing, tolerance = timings[name], min(graph.tolerance, LOOSEST)
            latency_ms = timing.latency_ms(spin=spin)
            measured[name] = Measured(graph.precision, error, tolerance, latency_ms, *timing)
    return measured, spin
