"""Export one of our own trained models, with everything that a door needs beside it."""

from collections.abc import Sequence
from copy import deepcopy
from pathlib import Path

import msgspec
import numpy as np
import onnx
import torch
from torch import nn

from edgebio.arrays import Floats, unit
from edgebio.bundle.folder import TRAINING_FILE, Draft
from edgebio.bundle.manifest import AGGREGATOR, RERANKER, Kind, Manifest
from edgebio.bundle.selftest import Case, Tensors, relative_error
from edgebio.export.writer import REFERENCE_PEOPLE, face_bundle, synthetic_input
from edgebio.graph.cs_vit import portable_graph
from edgebio.graph.lowering.prepare import prepare
from edgebio.graph.lowering.simplify import simplify
from edgebio.graph.plugin.publish import add_plugin_graphs
from edgebio.graph.publish import add_network
from edgebio.graph.trace import trace
from edgebio.models.cs_vit import CsVit
from edgebio.models.periocular import Aggregator, PeriocularConfig
from edgebio.models.run import Run
from edgebio.progress import log
from edgebio.vision.face_input import FaceInput
from edgebio.vision.track import CLIP_FRAMES

_CANDIDATES = 6


def export_run(source: Path, out: Path) -> None:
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
        graph, threads = simplify(portable_graph(embedder)), 1
    else:
        graph, threads = _trace(embedder, cases[0]), None
    with face_bundle(out, manifest, graph, info.preprocess, cases, threads) as draft:
        draft.put_file(TRAINING_FILE, "\n".join(run.digests).encode())
        if isinstance(embedder, CsVit):
            add_plugin_graphs(draft, embedder)
        if run.aggregator and isinstance(info.model, PeriocularConfig):
            log.info("Exporting the aggregator")
            embeddings = np.concatenate([outputs["embedding"] for _, outputs in cases])
            _add_aggregator(draft, AGGREGATOR, run.aggregator, embeddings, 1)
            _add_aggregator(draft, RERANKER, run.aggregator, embeddings, info.model.shortlist)


def _steadiest_cases(embedder: nn.Module, settings: FaceInput) -> list[Case]:
    """The drawn faces on which rounding matters least.

    Now and then a cross-spectrum has a bin near zero, whose phase two right implementations
    disagree on. The self-test is there to catch wrong ones.
    """
    crops = [synthetic_input(person, settings) for person in range(_CANDIDATES)]
    cases = _cases(embedder, [{"crops": face} for face in crops], ["embedding"])
    exact = _cases(
        deepcopy(embedder).double(), [{"crops": f.astype(float)} for f in crops], ["embedding"]
    )
    errors = [relative_error(case[1], truth[1]) for case, truth in zip(cases, exact, strict=True)]
    return [cases[index] for index in np.argsort(errors)[:REFERENCE_PEOPLE]]


def _cases(network: nn.Module, feeds: Sequence[Tensors], outputs: list[str]) -> list[Case]:
    cases: list[Case] = []
    for feed in feeds:
        with torch.no_grad():
            result = network(*map(torch.from_numpy, feed.values()))
        values = result if isinstance(result, tuple) else (result,)
        cases.append((feed, {name: v.numpy() for name, v in zip(outputs, values, strict=True)}))
    return cases


def _trace(network: nn.Module, case: Case) -> onnx.ModelProto:
    inputs = {name: torch.from_numpy(value) for name, value in case[0].items()}
    return prepare(trace(network, inputs, list(case[1])))


def _add_aggregator(
    draft: Draft, name: str, aggregator: Aggregator, faces: Floats, batch: int
) -> None:
    """The reference clips are blends of the reference faces: full, short and of one frame."""
    random = np.random.default_rng(0)

    def blends(count: int) -> Floats:
        return unit(random.dirichlet(np.ones(len(faces)), count) @ faces)

    feeds = [
        {
            "still": blends(batch),
            "frames": blends(CLIP_FRAMES)[None],
            "mask": (np.arange(CLIP_FRAMES) < length).astype(np.float32)[None],
        }
        for length in (CLIP_FRAMES, 5, 1)
    ]
    cases = _cases(aggregator, feeds, ["score", "weights"])
    add_network(draft, name, _trace(aggregator, cases[0]), cases, "aggregator")
