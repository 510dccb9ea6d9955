"""`edgebio export`: from a run folder, a published model or a user's file to a bundle."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from edgebio.bundle.folder import ENTRIES, Bundle, new_bundle
from edgebio.bundle.manifest import MODEL, Manifest
from edgebio.errors import InputError
from edgebio.export.embedder import export_embedder, export_published
from edgebio.export.liveness import load_liveness
from edgebio.export.published import PUBLISHED
from edgebio.files import check_replaceable
from edgebio.graph.foreign.samples import some_samples
from edgebio.graph.lowering.shapes import interface
from edgebio.graph.plugin.publish import add_plugin_graphs
from edgebio.graph.precision.fallback import add_fp16
from edgebio.graph.publish import add_network
from edgebio.progress import log


def export(
    source: Path,
    out: Path,
    *,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    samples: Path | None = None,
    face: str | Path | None = None,
    liveness: str | Path | None = None,
) -> Bundle:
    """Write the bundle at `out`, or leave it as it was if any graph fails its check."""
    check_replaceable(out, "bundle", ENTRIES)
    is_run = (source / "run.json").is_file()
    by_name = str(source).lower() in PUBLISHED and not (is_run or source.is_file())
    if not by_name and source.resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"{source} lies inside {out}, which would be replaced. Choose another --out"
        )
    if (shapes or samples) and (is_run or by_name or face):
        raise InputError("--shape and --samples are for an .onnx or .pt2 model that takes no faces")
    if face and (is_run or by_name):
        raise InputError(f"{source} describes its own input. Leave out --face")
    if liveness and not (is_run or by_name or face):
        raise InputError(
            "--liveness is for a face model. Describe this one's input: --face arcface"
        )
    checks = load_liveness(liveness or ("minifasnet" if by_name else "none"))
    if not liveness and (is_run or face):
        log.warning(
            "The bundle will hold no liveness network, so a photograph can pass for a face. "
            "For a colour camera, add --liveness minifasnet"
        )
    if is_run:
        from edgebio.export.run import export_run

        export_run(source, out, checks)
    elif by_name:
        export_published(PUBLISHED[str(source).lower()], out, checks)
    elif face and source.is_file():
        export_embedder(source, face, out, checks)
    elif source.is_file():
        from edgebio.graph.foreign.load import load_foreign

        model, cases = load_foreign(source, shapes, samples)
        model_id = hashlib.sha256(model.SerializeToString()).hexdigest()
        with new_bundle(out, Manifest("foreign", model_id)) as draft:
            add_network(draft, MODEL, model, cases)
            # The reference inputs are noise, which a user's samples do not resemble.
            typical = some_samples(samples, interface(model.graph.input)) if samples else []
            if typical:
                add_fp16(draft, MODEL, typical)
            add_plugin_graphs(draft, samples=typical)
    else:
        raise InputError(
            f"{source}: not a run folder, an .onnx or .pt2 file, or one of {', '.join(PUBLISHED)}"
        )
    return Bundle.open(out)
