"""A user's own CS-ViT with its attention fused, beside `torch.compile` in a CUDA graph."""

from collections.abc import Iterator
from copy import deepcopy
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import onnx
import torch
from torch import Tensor, nn

from benchmarks.fft_models import own_cs_vits
from benchmarks.gpu_kernels import ORIN_SMS, GreenDevice, hardware
from benchmarks.gpu_pipeline import open_pipeline, stock_network
from benchmarks.timing import Measured, Row, measure_apart, race
from benchmarks.traffic import count_traffic
from edgebio import CheckError
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import TOLERANCE, load_cases, relative_error
from edgebio.export.model import export
from edgebio.hardware.gpu import Gpu, find_gpu
from edgebio.runtime.cuda import Device


class Stacked(nn.Module):
    """A model of two crops, on one tensor that holds both, as `--face` would feed it."""

    def __init__(self, model: nn.Module) -> None:
        super().__init__()
        self.model = model

    def forward(self, crops: Tensor) -> Tensor:
        return self.model(crops[:, :1], crops[:, 1:])


def rows() -> Iterator[Row]:
    gpu = find_gpu() if torch.cuda.is_available() else None
    for name, model, size in own_cs_vits():
        with TemporaryDirectory() as folder:
            stacked = Stacked(model).eval()
            bundle = exported(stacked, size, Path(folder))
            whole = Row(f"{name}, GPU, FP16", "torch.compile in a CUDA graph", "3x")
            proxy = replace(whole, path=f"{name}, {ORIN_SMS} SMs of a larger GPU (a proxy)")
            for row, kind in (whole, Device), (proxy, GreenDevice):
                yield measure_apart(row, against_stock, gpu, stacked, bundle, kind) if gpu else row
            yield counted(name, bundle)


def exported(model: Stacked, size: int, folder: Path) -> Bundle:
    """The bundle that its `.pt2` gives."""
    program = torch.export.export(model, (torch.zeros(1, 2, size, size),))
    torch.export.save(program, folder / "model.pt2")
    return export(folder / "model.pt2", folder / "bundle")


def counted(name: str, bundle: Bundle) -> Row:
    """The launches and bytes of the two FP16 graphs, weights included."""
    graphs = (bundle.graph(MODEL, "fp16", attention) for attention in ("plugin", "portable"))
    counts = (count_traffic(onnx.load(bundle.path(graph.file))) for graph in graphs)
    note = ", against ".join(f"{n} operators and {moved / 1e6:.1f} MB" for n, moved in counts)
    return Row(f"{name}, memory moved", "its portable graph", "less", note=note, result="counted")


def against_stock(gpu: Gpu, model: Stacked, bundle: Bundle, kind: type[Device]) -> Measured:
    """Both from crops in host memory to a result there."""
    device, ((inputs, expected), *_) = kind(gpu), load_cases(bundle, MODEL)
    with open_pipeline(bundle, device) as pipeline:
        ours = partial(pipeline.run, inputs)
        theirs = partial(stock_network(_with_fp32_spectra(model), bundle, device), inputs["crops"])
        for found in ours(), dict.fromkeys(expected, theirs()[None]):
            if not relative_error(found, expected) <= TOLERANCE["fp16"]:
                raise CheckError("the two networks disagree, so their times mean nothing")
        times = race({"ours": ours, "theirs": theirs})
    note = f"{hardware(device)}; {pipeline.backend.name}, {pipeline.backend.attention}"
    return times["ours"], times["theirs"], note


def _with_fp32_spectra(model: Stacked) -> Stacked:
    """The least change with which the model runs in FP16, where |c| squared would overflow."""
    model = deepcopy(model)
    for branch in (module for module in model.modules() if hasattr(module, "q")):
        for projection in branch.q, branch.k, branch.v:
            projection.register_forward_hook(lambda _, __, result: result.float())
        branch.norm.register_forward_pre_hook(lambda norm, given: given[0].to(norm.weight.dtype))
    return model
