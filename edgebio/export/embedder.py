"""Export a published face model, or the user's own."""

from pathlib import Path

import msgspec
import numpy as np

from edgebio.arrays import Array
from edgebio.bundle.manifest import Manifest, model_id
from edgebio.errors import InputError
from edgebio.export.description import Description, RegionsDescription, read_embedder_description
from edgebio.export.face_model import FaceModel, load_face_model, output_advice, weights_digest
from edgebio.export.liveness import LivenessModel, add_liveness
from edgebio.export.published import Published
from edgebio.export.writer import face_bundle
from edgebio.graph.session import open_session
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
    description = read_embedder_description(face)
    graph, face_input, cases = model = load_face_model(source, description, "embedding")
    _check_embeddings(source, description, np.concatenate([out["embedding"] for _, out in cases]))
    if unread := _unread_regions(model):
        log.warning(
            "The embedding does not depend on %s. Is it only one stream's? %s",
            " or ".join(unread),
            output_advice(source, description),
        )
    stored = weights_digest(source) + f"{description.layout} {description.output}".encode()
    if not face_input.scale:
        # These levels are set in the graph, so the face input does not tell of them.
        stored += np.array(description.levels(), "<f8").tobytes()
    config = {"description": msgspec.to_builtins(description)}
    manifest = Manifest("face", model_id(stored, face_input), config)
    with face_bundle(out, manifest, graph, face_input, cases) as draft:
        add_liveness(draft, liveness)


def _check_embeddings(source: Path, description: Description, embeddings: Array) -> None:
    """A classifier's output tells apart only the people whom it was trained on."""
    if (size := embeddings.shape[1]) < _SHORTEST_EMBEDDING:
        advice = output_advice(source, description)
        raise InputError(f"{source} gives {size} values, which is no embedding of a face. {advice}")
    if description.output:
        return
    has_regions = isinstance(description, RegionsDescription)
    if _are_probabilities(embeddings) or _are_probabilities(np.exp(embeddings.clip(max=1))):
        problem = f"{source} ends in a classifier's softmax. {output_advice(source, description)}"
        # Descriptions of one crop that earlier releases took must keep working.
        if has_regions:
            raise InputError(problem)
        log.warning("%s", problem)
    elif has_regions:
        log.warning(
            "Taking the model's %d outputs for its embedding. Are they a classifier's scores? %s",
            size,
            output_advice(source, description),
        )


def _unread_regions(model: FaceModel) -> list[str]:
    """Those of several that another person's crop can replace with no change to the embedding."""
    if len(regions := model.face_input.regions) < 2:
        return []
    run, channels = open_session(model.graph.SerializeToString()), model.face_input.channels
    own, other = (inputs["crops"] for inputs, _ in model.cases[:2])
    unchanged, unread = run({"crops": own})["embedding"], []
    for index, region in enumerate(regions):
        mixed, planes = own.copy(), slice(index * channels, (index + 1) * channels)
        mixed[:, planes] = other[:, planes]
        same = np.array_equal(run({"crops": mixed})["embedding"], unchanged)
        # A region beside the reference faces may look alike in both.
        if same and not np.array_equal(mixed, own):
            unread.append(region.name)
    return unread


def _are_probabilities(rows: Array) -> bool:
    return bool((rows >= 0).all() and np.allclose(rows.sum(1), 1, atol=1e-3))
