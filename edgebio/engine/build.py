"""Build a bundle's engines, check them where there is a GPU, and publish only what passes."""

import re
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any, get_args

from msgspec.structs import replace

from edgebio.bundle.folder import ENGINES, Bundle
from edgebio.bundle.manifest import MODEL, Attention, Precision
from edgebio.child import isolated
from edgebio.engine import cache
from edgebio.engine.compile import compile_parts
from edgebio.engine.library import require_tensorrt, this_target
from edgebio.engine.recipe import BuildRecipe
from edgebio.engine.record import FILE_NAME, Engine, Target
from edgebio.errors import EdgebioError, InputError, MissingError
from edgebio.files import locked
from edgebio.plugin.build import build_plugin
from edgebio.progress import log

Check = Callable[[Bundle, Engine], Engine]
"""Loads and self-tests an engine, and returns it with its latency and its way of waiting."""

NO_PLUGINS_IN_RTX = "TensorRT-RTX cannot run plugins"


def describe(bundle: Bundle, engine: Engine) -> dict[str, Any]:
    """What `build-engine` reports."""
    return {
        "engine": cache.engine_path(bundle, engine),
        "precision": engine.precision,
        "attention": engine.attention,
        "verified": engine.verified,
        "latency_ms": engine.latency_ms,
        "spin": engine.spin,
        "bundle": bundle.root,
        "plugin": engine.plugin and cache.stored_path(bundle, engine.plugin),
        "networks": {name: cache.engine_path(bundle, engine, name) for name in engine.parts},
        "target": engine.target,
        "gate": engine.gate,
        "notes": engine.notes,
    }


def build_target() -> Target:
    """`this_target`, or an error if no engine can be built here."""
    target = this_target()
    if target.gpu is None and not require_tensorrt().rtx:
        raise MissingError(
            "TensorRT builds an engine on the GPU that will run it, and none is in reach. "
            "Run this on the board, as a user in the video and render groups"
        )
    return target


@contextmanager
def open_builder(bundle: Bundle, recipe: BuildRecipe, check: Check) -> Iterator["EngineBuilder"]:
    """Wait for other builds of this bundle, and afterwards remove whatever is not published."""
    target = build_target()
    folder = bundle.root / ENGINES
    folder.mkdir(exist_ok=True)
    with locked(folder):
        try:
            yield EngineBuilder(bundle, recipe, target, check)
        finally:
            _sweep(bundle)


class EngineBuilder:
    """Builds in a locked engine cache; see `open_builder`."""

    def __init__(self, bundle: Bundle, recipe: BuildRecipe, target: Target, check: Check) -> None:
        self._check = check
        self.target = target
        self._bundle = bundle
        self._recipe = recipe
        self._cached = [part for e in _published(bundle) for part in (*e.parts.values(), *e.spares)]

    def build(self, precision: Precision) -> Engine:
        """An engine that has passed the self-test if there is a GPU. It is not yet published."""
        rtx = require_tensorrt().rtx
        if self._recipe.attention == "plugin" and rtx:
            raise MissingError(f"{NO_PLUGINS_IN_RTX}. Use --attention portable, or TensorRT")
        if self._recipe.attention != "auto":
            return self._build(precision, self._recipe.attention)
        if not self._bundle.find_graph(MODEL, precision, "plugin"):
            return self._build(precision, "portable")
        if rtx:
            portable = self._build(precision, "portable")
            return _noting(portable, f"Skipped the plugin: {NO_PLUGINS_IN_RTX}")
        return self._better_of_both(precision)

    def _better_of_both(self, precision: Precision) -> Engine:
        """The faster attention's engine. Either serves alone if the other fails."""
        built, failures = [], {}
        for attention in get_args(Attention):
            try:
                built.append(self._build(precision, attention))
            except (EdgebioError, OSError) as error:
                log.info("The %s engine failed: %s", attention, error)
                failures[attention] = error
        if not built:
            raise failures["portable"]
        if failures:
            [kept], [(failed, cause)] = built, failures.items()
            return _noting(
                kept, f"Kept the {kept.attention} engine; the {failed} one failed: {cause}"
            )
        faster, slower = sorted(built, key=lambda engine: engine.latency_ms or 0)
        return _noting(
            replace(faster, spares=(slower.parts[MODEL],)),
            f"Kept the {faster.attention} engine: {faster.latency_ms:.3f} ms, "
            f"against {slower.latency_ms:.3f} ms for the {slower.attention} one",
        )

    def publish(self, engine: Engine, *, preferred: bool = False) -> Engine:
        """Let `engine` serve, in place of this board's last one of its precision."""
        bundle = Bundle.open(self._bundle.root)
        if reason := cache.stale_reason(bundle, engine):
            raise InputError(f"{bundle.root} changed during the build: {reason}. Build it again")
        kept = []
        for old in _published(bundle):
            here = replace(old.target, version=self.target.version) == self.target
            if not (here and old.precision == engine.precision):
                kept.append(replace(old, preferred=False) if here and preferred else old)
            elif old.parts == engine.parts:
                # A gate's verdict is about these exact files, so it outlives only a cached build.
                engine = replace(engine, gate=engine.gate or old.gate, preferred=old.preferred)
        engine = replace(engine, preferred=preferred or engine.preferred)
        cache.write_index(bundle, [*kept, engine])
        serving = cache.first_choice(bundle, [*kept, engine], self.target).precision
        if serving != engine.precision:
            log.info("With no precision named, the %s engine still serves", serving)
        return engine

    def withdraw(self, engine: Engine) -> None:
        """Stop the same files from serving, if they were published before."""
        published = _published(self._bundle)
        if any(old.parts == engine.parts for old in published):
            cache.write_index(self._bundle, [old for old in published if old.parts != engine.parts])

    def compile(self, precision: Precision, attention: Attention) -> Engine:
        """One form's engine, unchecked, and so not to be published."""
        bundle = self._bundle
        graphs = cache.graphs_for(bundle, precision, attention)
        plugin = None
        if attention == "plugin":
            library = build_plugin(version=self.target.version)
            plugin = cache.store(bundle, "plugin", ".so", library.read_bytes())
        job = bundle, graphs, self._recipe, self.target, plugin, self._cached
        parts = isolated("the TensorRT builder", compile_parts, *job)
        self._cached += parts.values()
        return Engine(precision, attention, self.target, parts, plugin)

    def _build(self, precision: Precision, attention: Attention) -> Engine:
        engine = self.compile(precision, attention)
        if self.target.gpu is None:
            return engine
        log.info("Checking the %s engine against the reference outputs", attention)
        # A faulty kernel ruins its process's CUDA context, and the other engine with it.
        return isolated(f"the {attention} engine", self._check, self._bundle, engine)


def _noting(engine: Engine, note: str) -> Engine:
    return replace(engine, notes=(*engine.notes, note))


def _published(bundle: Bundle) -> list[Engine]:
    """A build is what mends a damaged index, so to a build it is an empty one."""
    try:
        return cache.list_engines(bundle)
    except InputError:
        return []


def _sweep(bundle: Bundle) -> None:
    """Remove the files that this build, or a killed one, made and no index names."""
    named = {
        stored.file
        for engine in _published(bundle)
        for stored in (*engine.parts.values(), *engine.spares, engine.plugin)
        if stored
    }
    for path in (bundle.root / ENGINES).glob("*"):
        if path.name not in named and re.match(rf"{FILE_NAME}|\.edgebio-\w+\.part\Z", path.name):
            path.unlink()
