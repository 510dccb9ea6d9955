"""The ResNet-50 embedder in INT8 on a CPU, and what calibration costs."""

import shutil
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.subjects import Subject, subject, synthetic_people
from benchmarks.timing import Cost, Row, command_cost, race
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import load_cases
from edgebio.graph.session import open_graph, open_session
from edgebio.models.run import Run


def rows() -> Iterator[Row]:
    yield resnet_row(subject("periocular", "paper"))


def resnet_row(paper: Subject) -> Row:
    """The graph that passed the gate, with whichever layers that left in float."""
    bundle = Bundle.open(paper.bundle)
    inputs, _ = load_cases(bundle, MODEL)[0]
    embedder, example = Run.load(paper.run).embedder, (torch.from_numpy(inputs["crops"]),)
    with TemporaryDirectory() as folder:
        stock = Path(folder, "stock.onnx")
        torch.onnx.export(embedder, example, stock, input_names=["crops"], verbose=False)
        ours, theirs = open_graph(bundle, MODEL, "int8"), open_session(stock)
    times = race({"ours": lambda: ours(inputs), "stock": lambda: theirs(inputs)})
    note = f"{bundle.manifest.gates['int8'].int8_share:.0%} of the work in INT8, after the gate"
    path = "ResNet-50 embedder, CPU, INT8"
    return Row(path, "its stock FP32 export", "2.5x", times["ours"], times["stock"], note)


def costs() -> Iterator[Cost]:
    """The recipe's sample counts bound the work, so more data than this adds only its listing."""
    for people in (30, 300):
        with TemporaryDirectory() as folder:
            bundle = shutil.copytree(subject("cs-vit", "small").bundle, Path(folder, "bundle"))
            size, data = f"{8 * people:,} images", synthetic_people(people, 8)
            yield command_cost("calibrate, CS-ViT small", size, "calibrate", bundle, data)
