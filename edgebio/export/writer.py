"""The one writer of face bundles, whatever their embedder came from."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import numpy as np
import onnx

from edgebio.arrays import Floats
from edgebio.bundle.folder import Draft, new_bundle
from edgebio.bundle.manifest import DETECTOR, MODEL, Manifest
from edgebio.bundle.selftest import Case
from edgebio.errors import MissingError
from edgebio.graph.lowering.opset import to_opset
from edgebio.graph.lowering.shapes import resize
from edgebio.graph.lowering.simplify import simplify
from edgebio.graph.plugin.publish import add_plugin_graphs
from edgebio.graph.publish import add_network
from edgebio.kernels.compiler import THOR, obstacle
from edgebio.kernels.view import put_view_kernels
from edgebio.progress import log
from edgebio.vision.crop import align
from edgebio.vision.detect import SIDE, detector_file, detector_input, opencv_network
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

REFERENCE_PEOPLE = 3


@contextmanager
def face_bundle(
    out: Path,
    manifest: Manifest,
    embedder: onnx.ModelProto,
    face_input: FaceInput,
    cases: Sequence[Case],
    threads: int | None = None,
    fused: onnx.ModelProto | None = None,
) -> Iterator[Draft]:
    """An embedder with all that a door needs beside it. The block may add more.

    `fused` is an FP16 plugin graph of whole blocks, for a model that has one.
    """
    with new_bundle(out, manifest) as draft:
        add_network(draft, MODEL, embedder, cases, "embedder", face_input, threads)
        add_plugin_graphs(draft, fused)
        if not manifest.synthetic:
            _add_detector(draft)
        put_view_kernels(draft)
        yield draft
    if reason := obstacle(THOR):
        log.warning("No kernels for Thor: %s", reason)


def synthetic_input(person: int, face_input: FaceInput) -> Floats:
    """A network's input for a reference case, which must never show a real person."""
    image, eyes = render(person, 0)
    return normalise(align(Face(Frame.of(image), eyes), face_input), face_input)[None]


def _add_detector(draft: Draft) -> None:
    try:
        model = onnx.load(detector_file())
    except MissingError as error:
        log.warning("The bundle will hold no face detector: %s", error)
        return
    # A face for each of YuNet's three scales: an output that stays near zero cannot be compared.
    group = np.zeros((SIDE, SIDE, 3), np.uint8)
    for person, (corner, side) in enumerate(((0, 192), (192, 96), (288, 32))):
        group[corner : corner + side, corner : corner + side] = render(person, 0, side, side)[0]
    blob = detector_input(group)
    model = simplify(to_opset(resize(model, {"input": blob.shape})))
    add_network(draft, DETECTOR, model, [({"input": blob}, opencv_network()(blob))], "detector")
