"""INT8 on a CPU, beside FP32 and the stock export, and what calibration costs."""

import os
import shutil
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import torch

from benchmarks.subjects import Subject, published, subject, synthetic_people
from benchmarks.timing import Cost, Row, command_cost, race
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import load_cases
from edgebio.export.model import export
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.precision.int8 import measured_tensors, to_int8
from edgebio.graph.precision.layers import quantisable_layers
from edgebio.graph.precision.scales import clip_limits
from edgebio.graph.session import open_graph, open_integer, open_session
from edgebio.models.run import Run

_PAPERS = ("cs-vit", "small"), ("cs-vit", "base"), ("periocular", "small"), ("periocular", "paper")


def rows() -> Iterator[Row]:
    yield resnet_row(subject("periocular", "paper"))
    bundles = {f"{kind} {preset}": subject(kind, preset).bundle for kind, preset in _PAPERS}
    if os.environ.get("EDGEBIO_TEST_DATA"):
        bundles |= {name: published(name) for name in ("sface", "sface-eyes")}
    for name, folder in bundles.items():
        bundle = Bundle.open(folder)
        inputs, _ = load_cases(bundle, MODEL)[0]
        times = race({p: partial(open_graph(bundle, MODEL, p), inputs) for p in ("int8", "fp32")})
        share = f"{bundle.manifest.gates['int8'].int8_share:.0%} of the work in INT8"
        yield Row(
            f"{name}, the network, CPU, INT8", "our FP32", "never slower", *times.values(), share
        )


def resnet_row(paper: Subject) -> Row:
    """The graph that passed the gate, with whichever layers that left in float."""
    bundle = Bundle.open(paper.bundle)
    inputs, _ = load_cases(bundle, MODEL)[0]
    embedder, example = Run.load(paper.run).embedder, (torch.from_numpy(inputs["crops"]),)
    with TemporaryDirectory() as folder:
        stock = Path(folder, "stock.onnx")
        torch.onnx.export(embedder, example, stock, input_names=["crops"], verbose=False)
        ours, theirs = open_graph(bundle, MODEL, "int8"), open_session(stock)
    half = load_graph(bundle, MODEL, "fp16")
    layers = quantisable_layers(half)
    limits = clip_limits(half, measured_tensors(layers), [inputs], "minmax", 100)
    runs = {"ours": ours, "stock": theirs, "ungated": open_integer(to_int8(half, layers, limits))}
    times = race({name: partial(run, inputs) for name, run in runs.items()})
    note = (
        f"{bundle.manifest.gates['int8'].int8_share:.0%} of the work in INT8, after the gate; "
        f"with all of it, {times['stock'] / times['ungated']:.2f}x"
    )
    path = "ResNet-50 embedder, CPU, INT8"
    return Row(path, "its stock FP32 export", "2.5x", times["ours"], times["stock"], note)


def costs() -> Iterator[Cost]:
    """The recipe's sample counts bound the work, so more data than this adds only its listing."""
    for people in (30, 300):
        with TemporaryDirectory() as folder:
            bundle = shutil.copytree(subject("cs-vit", "small").bundle, Path(folder, "bundle"))
            size, data = f"{8 * people:,} images", synthetic_people(people, 8)
            yield command_cost("calibrate, CS-ViT small", size, "calibrate", bundle, data)
    with TemporaryDirectory() as folder:
        base = subject("cs-vit", "base")
        bundle = export(base.run, Path(folder, "bundle")).root
        yield command_cost("calibrate, CS-ViT base", "400 images", "calibrate", bundle, base.data)
