"""Export a published face model, or the user's own."""

from pathlib import Path

import msgspec

from edgebio.bundle.manifest import Manifest, model_id
from edgebio.errors import InputError
from edgebio.export.description import FaceDescription, read_description
from edgebio.export.face_model import load_face_model, weights_digest
from edgebio.export.liveness import LivenessModel, add_liveness
from edgebio.export.published import Published
from edgebio.export.writer import face_bundle
from edgebio.progress import log
from edgebio.vision.detect import detector_file

_SHORTEST_EMBEDDING = 8


def export_published(published: Published, out: Path, liveness: list[LivenessModel]) -> None:
    """Write a bundle that is ready to enrol people."""
    detector_file()  # Without one it would not be ready.
    graph, face_input, cases = published.load()
    log.info("%s", published.terms)
    identity = model_id(bytes.fromhex(published.file.sha256), face_input)
    manifest = Manifest(
        published.name, identity, {"terms": published.terms}, thresholds=published.thresholds()
    )
    with face_bundle(out, manifest, graph, face_input, cases) as draft:
        add_liveness(draft, liveness)


def export_embedder(
    source: Path, face: str | Path, out: Path, liveness: list[LivenessModel]
) -> None:
    """Write the bundle for an `.onnx` or `.pt2`, whose input `face` describes."""
    description = read_description(face, FaceDescription(), "--face", "arcface")
    if description.alignment == "box":
        raise InputError(f"{face}: an embedder is aligned by five-point or eye-line")
    graph, face_input, cases = load_face_model(source, description, "embedding")
    if (size := cases[0][1]["embedding"].size) < _SHORTEST_EMBEDDING:
        raise InputError(f"{source} gives {size} values, which is no embedding of a face")
    stored = weights_digest(source) + f"{description.layout} {description.output}".encode()
    config = {"description": msgspec.to_builtins(description)}
    manifest = Manifest("face", model_id(stored, face_input), config)
    with face_bundle(out, manifest, graph, face_input, cases) as draft:
        add_liveness(draft, liveness)
