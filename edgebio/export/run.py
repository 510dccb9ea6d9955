"""Export one of our own trained models, with everything that a door needs beside it."""

from copy import deepcopy
from pathlib import Path

import msgspec
import numpy as np
from torch import nn

from edgebio.bundle.folder import TRAINING_FILE
from edgebio.bundle.manifest import Kind, Manifest
from edgebio.bundle.selftest import Case, relative_error
from edgebio.export.aggregator import add_aggregator
from edgebio.export.liveness import LivenessModel, add_liveness
from edgebio.export.module import reference_cases, traced
from edgebio.export.writer import REFERENCE_PEOPLE, face_bundle, synthetic_input
from edgebio.graph.cs_vit import portable_graph
from edgebio.graph.plugin.fused import fused_graph
from edgebio.models.cs_vit import CsVit
from edgebio.models.periocular import PeriocularConfig
from edgebio.models.run import Run
from edgebio.progress import log
from edgebio.vision.face_input import FaceInput

_CANDIDATES = 6


def export_run(source: Path, out: Path, liveness: list[LivenessModel]) -> None:
    """Write the bundle for a run folder."""
    run = Run.load(source)
    info, embedder = run.info, run.embedder
    kind: Kind = "cs-vit" if isinstance(embedder, CsVit) else "periocular"
    config = msgspec.to_builtins(info.model)
    manifest = Manifest(kind, run.model_id, config, synthetic=info.synthetic, notes=info.notes)
    cases = _steadiest_cases(embedder, info.preprocess)
    log.info("Exporting the %s model", kind)
    if isinstance(embedder, CsVit):
        # Its operators are so short that sharing them between threads costs time.
        graph, fused, threads = portable_graph(embedder), fused_graph(embedder), 1
    else:
        graph, fused, threads = traced(embedder, cases[0]), None, None
    with face_bundle(out, manifest, graph, info.preprocess, cases, threads, fused) as draft:
        add_liveness(draft, liveness)
        draft.put_file(TRAINING_FILE, "\n".join(run.digests).encode())
        if run.aggregator and isinstance(info.model, PeriocularConfig):
            add_aggregator(draft, run.aggregator, info.model.shortlist)


def _steadiest_cases(embedder: nn.Module, settings: FaceInput) -> list[Case]:
    """The synthetic faces on which rounding matters least.

    Now and then a cross-spectrum has a bin near zero, whose phase two right implementations
    disagree on. The self-test is there to catch wrong ones.
    """
    crops = [synthetic_input(person, settings) for person in range(_CANDIDATES)]
    cases = reference_cases(embedder, [{"crops": face} for face in crops], ["embedding"])
    exact = reference_cases(
        deepcopy(embedder).double(), [{"crops": f.astype(float)} for f in crops], ["embedding"]
    )
    errors = [relative_error(case[1], truth[1]) for case, truth in zip(cases, exact, strict=True)]
    return [cases[index] for index in np.argsort(errors)[:REFERENCE_PEOPLE]]
