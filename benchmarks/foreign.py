"""A user's own FFT models after `export`, against their stock exports in ONNX Runtime."""

import logging
import os
import warnings
from collections.abc import Iterator
from pathlib import Path
from tempfile import TemporaryDirectory

import onnxruntime
import torch

from benchmarks import fft_models
from benchmarks.timing import Row, race
from edgebio.bundle.selftest import TOLERANCE, relative_error
from edgebio.graph.foreign.load import load_foreign
from edgebio.graph.session import open_session

LENGTHS = (14, 64, 128, 197, 256, 512, 1000, 1024, 4093, 4096)
CHANNELS = 32


def against_stock(
    model: torch.nn.Module, *shapes: tuple[int, ...], seconds: float
) -> tuple[float, float]:
    """Milliseconds for our graph, once it has matched, and for the file that it came from."""
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with TemporaryDirectory() as folder, warnings.catch_warnings():
        warnings.simplefilter("ignore", FutureWarning)
        stock = Path(folder, "stock.onnx")
        torch.onnx.export(model.eval(), tuple(map(torch.rand, shapes)), stock, verbose=False)
        graph, ((inputs, expected), *_) = load_foreign(stock)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS") or 0)
        theirs = onnxruntime.InferenceSession(stock, options, ["CPUExecutionProvider"])
    ours = open_session(graph.SerializeToString())
    assert relative_error(ours(inputs), expected) <= TOLERANCE["fp32"]
    times = race({"ours": lambda: ours(inputs), "stock": lambda: theirs.run(None, inputs)}, seconds)
    return times["ours"], times["stock"]


def lowered_models() -> Iterator[tuple[str, torch.nn.Module, tuple[int, ...]]]:
    """Each model with its name and its input's shape."""
    for length in LENGTHS:
        yield f"POC block {length}", fft_models.PhaseBlock(CHANNELS), (1, CHANNELS, length)
        yield f"token mixer {length}", fft_models.FourierMixer(CHANNELS), (1, length, CHANNELS)
        yield f"one-channel filter {length}", fft_models.LongFilter(1, length), (1, 1, length)
    for side in (14, 64, 256):
        yield (
            f"rfft2 filter {side}x{side}",
            fft_models.GlobalFilter(side, CHANNELS),
            (1, side, side, CHANNELS),
        )


def rows() -> Iterator[Row]:
    """The last row gives the model that gains least."""
    torch.manual_seed(0)
    for name, model, size in fft_models.own_cs_vits():
        times = against_stock(model, *[(1, 1, size, size)] * 2, seconds=3)
        yield Row(f"{name}, CPU", "its stock export", "3x", *times)
    results = {
        name: against_stock(model, shape, seconds=0.3) for name, model, shape in lowered_models()
    }
    ratios = {name: stock / ours for name, (ours, stock) in results.items()}
    worst, *middle, best = sorted(ratios, key=ratios.__getitem__)
    note = (
        f"the worst of {len(ratios)}: {worst}; median {ratios[middle[len(middle) // 2]]:.1f}x, "
        f"best {ratios[best]:.1f}x"
    )
    path = "Foreign FFT models, lengths 14 to 4,096, CPU"
    yield Row(path, "their stock export", "never slower", *results[worst], note)
