"""`edgebio export`: from a run folder or a foreign model to a bundle."""

import hashlib
from collections.abc import Mapping
from pathlib import Path

from edgebio.bundle.folder import ENTRIES, Bundle, new_bundle
from edgebio.bundle.manifest import MODEL, Manifest
from edgebio.errors import InputError
from edgebio.files import check_replaceable
from edgebio.graph.publish import add_network


def export(
    source: Path,
    out: Path,
    *,
    shapes: Mapping[str, tuple[int, ...]] | None = None,
    samples: Path | None = None,
) -> Bundle:
    """Write the bundle at `out`, or leave it as it was if any graph fails its check."""
    check_replaceable(out, "bundle", ENTRIES)
    if source.resolve().is_relative_to(out.resolve()):
        raise InputError(
            f"{source} lies inside {out}, which would be replaced. Choose another --out"
        )
    if (source / "run.json").is_file():
        if shapes or samples:
            raise InputError("--shape and --samples are for an .onnx or .pt2 model, not for a run")
        from edgebio.export.run import export_run

        export_run(source, out)
    elif source.is_file():
        from edgebio.graph.foreign.load import load_foreign

        model, cases = load_foreign(source, shapes, samples)
        model_id = hashlib.sha256(model.SerializeToString()).hexdigest()
        with new_bundle(out, Manifest("foreign", model_id)) as draft:
            add_network(draft, MODEL, model, cases)
    else:
        raise InputError(f"{source}: not a run folder, an .onnx file or a .pt2 file")
    return Bundle.open(out)
