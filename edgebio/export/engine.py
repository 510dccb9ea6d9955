"""`edgebio build-engine`, from a bundle or from a model that is exported first."""

from collections.abc import Mapping
from pathlib import Path

from edgebio.bundle.folder import MANIFEST, Bundle
from edgebio.engine.build import build_target, open_builder
from edgebio.engine.recipe import BuildRecipe
from edgebio.engine.record import Engine
from edgebio.errors import InputError
from edgebio.runtime.engine_check import check_engine

HOME = Path("engines")
_DEFAULTS = BuildRecipe()


def build_engine(bundle: Bundle | Path, recipe: BuildRecipe = _DEFAULTS) -> Engine:
    """Build, check and publish the engines for every network of a bundle."""
    if recipe.precision == "auto":
        raise InputError("--precision auto compares engines on your images. Add --data DATA")
    with open_builder(Bundle.open(bundle), recipe, check_engine) as builder:
        return builder.publish(builder.build(recipe.precision))


def open_or_export(
    source: Path, out: Path | None, shapes: Mapping[str, tuple[int, ...]], samples: Path | None
) -> Bundle:
    """The bundle at `source`, or a new one exported from it to `out` or `engines/NAME`."""
    if not source.exists():
        raise InputError(f"{source}: no such bundle, run folder or model file")
    if (source / MANIFEST).exists() or (source / ".edgebio-bundle").exists():
        if out or shapes or samples:
            raise InputError(
                f"{source} is already a bundle. Leave out --out, --shape and --samples"
            )
        return Bundle.open(source)
    if out is None:
        out = HOME / (source.resolve().name if source.is_dir() else source.stem)
        # Its thresholds and calibration took work, and nobody asked for them to be replaced.
        if (out / MANIFEST).exists() and _has_results(bundle := Bundle.open(out)):
            raise InputError(
                f"{out} already holds a calibrated bundle. Build it as it is with: edgebio "
                f"build-engine {bundle.quoted}, or replace it with --out {bundle.quoted}"
            )
    build_target()  # Before the export, which takes a while.
    from edgebio.export.model import export

    return export(source, out, shapes=shapes, samples=samples)


def _has_results(bundle: Bundle) -> bool:
    manifest = bundle.manifest
    return bool(manifest.gates or manifest.thresholds.still or manifest.thresholds.video)
