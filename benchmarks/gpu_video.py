"""720p video to embeddings on a GPU, finding the face included; and CS-ViT `base` in INT8.

The video needs `EDGEBIO_TEST_DATA`, and the published weights (see docs/face-models.md).
"""

import os
from collections.abc import Callable, Iterator
from contextlib import closing
from dataclasses import replace
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory

import cv2
import numpy as np
import onnx
import torch

from benchmarks.footage import clip
from benchmarks.gpu_kernels import ORIN_SMS, GreenDevice, hardware
from benchmarks.gpu_pipeline import export_cs_vit, open_pipeline, seconds, stock_network
from benchmarks.stock import opencv_crops, opencv_finder, opencv_sface
from benchmarks.timing import Measured, Row, measure_apart, race
from edgebio import CheckError, Eyes
from edgebio.arrays import Array, Floats, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import TOLERANCE, load_cases
from edgebio.export.model import export
from edgebio.graph.plugin.weights_only import with_8_bit_weights
from edgebio.graph.precision.fallback import load_graph
from edgebio.graph.precision.layers import quantisable_layers
from edgebio.hardware.gpu import Gpu, find_gpu
from edgebio.kernels.launch import node_launch
from edgebio.kernels.store import put_kernels
from edgebio.models.cs_vit import CsVitConfig
from edgebio.runtime.cuda import Device
from edgebio.runtime.torch_cuda import open_torch
from edgebio.runtime.torch_ops import OPERATORS
from edgebio.runtime.torch_program import attributes

_PARTS = {"GPU": Device, f"{ORIN_SMS} SMs of a larger GPU (a proxy)": GreenDevice}
_STOCK = "OpenCV's YuNet and alignment, and torch.compile in a CUDA graph"
_TAIL_PASSES = 20


def rows() -> Iterator[Row]:
    gpu = find_gpu() if torch.cuda.is_available() else None
    real = bool(os.environ.get("EDGEBIO_TEST_DATA"))
    with TemporaryDirectory() as folder:
        base = export_cs_vit(Path(folder), CsVitConfig(), detector=real) if gpu else None
        for part, kind in _PARTS.items():
            row = Row(f"CS-ViT base in INT8, {part}", "our FP16", "never slower; half the bytes")
            yield measure_apart(row, against_fp16, gpu, base[1], kind) if base else row
        for name in ("CS-ViT base", "sface"):
            subject = base if name != "sface" else gpu and real and _sface(Path(folder, name))
            for part, kind in _PARTS.items():
                path = f"720p video to embedding, {name}, {part}"
                row = Row(path, _STOCK, "10x; p99 within 3x of p50")
                if subject and real:
                    yield measure_apart(row, against_stock, gpu, *subject, kind)
                else:
                    yield replace(row, note="needs EDGEBIO_TEST_DATA" if gpu else "")


class Chain(torch.nn.Module):
    """An ONNX graph in which each node reads the one before it, and otherwise only constants."""

    def __init__(self, model: onnx.ModelProto) -> None:
        super().__init__()
        arrays = {t.name: onnx.numpy_helper.to_array(t) for t in model.graph.initializer}
        self.steps = [partial(OPERATORS[n.op_type], **attributes(n)) for n in model.graph.node]
        self.constants = torch.nn.ModuleList(
            torch.nn.ParameterList(torch.tensor(arrays[name]) for name in node.input[1:])
            for node in model.graph.node
        )

    def forward(self, x: torch.Tensor) -> torch.Tensor:
        for step, constants in zip(self.steps, self.constants, strict=True):
            x = step(x, *constants)
        return x


def _sface(folder: Path) -> tuple[Chain, Bundle]:
    bundle = export(Path("sface"), folder)
    return Chain(load_graph(bundle, MODEL, "fp32")), bundle


def stock_cropper(bundle: Bundle, frame: Array) -> Callable[[Array], Floats]:
    """From a frame of this size to the network's input, in OpenCV."""
    find, settings = opencv_finder(frame), bundle.face_input
    if settings.regions:
        return lambda image: opencv_crops(image, Eyes(*find(image)[4:8].tolist()), settings)
    align = opencv_sface().alignCrop
    return lambda image: cv2.dnn.blobFromImage(align(image, find(image)), swapRB=True)


def against_stock(gpu: Gpu, model: torch.nn.Module, bundle: Bundle, kind: type[Device]) -> Measured:
    frames, device = clip("sbia1a.mpg"), kind(gpu)
    with open_pipeline(bundle, device) as pipeline:
        ours, crop = pipeline.stream().push, stock_cropper(bundle, frames[0])
        network, crops = stock_network(model, bundle, device), crop(frames[0])
        if not unit(pipeline.run({"crops": crops})["embedding"][0]) @ unit(network(crops)) >= 0.99:
            raise CheckError("the two networks disagree, so their times mean nothing")
        times = race(
            {
                "ours": lambda: list(map(ours, frames)),
                "theirs": lambda: [network(crop(frame)) for frame in frames],
            }
        )
        each = [seconds(partial(ours, frame)) for frame in frames * _TAIL_PASSES]
    p50, p99 = np.percentile(each, (50, 99))
    note = f"{hardware(device)}; {pipeline.backend.name}; the mean; p99 is {p99 / p50:.2f}x p50"
    return times["ours"] / len(frames), times["theirs"] / len(frames), note


def against_fp16(gpu: Gpu, bundle: Bundle, kind: type[Device]) -> Measured:
    """With every layer in INT8 and no gate, which changes no time."""
    half = onnx.load(bundle.path(bundle.graph(MODEL, "fp16", "plugin").file))
    layers = quantisable_layers(load_graph(bundle, MODEL, "fp16"))
    int8 = with_8_bit_weights(half, [layer.name for layer in layers])
    with bundle.edit() as draft:
        draft.put_graph(MODEL, "int8", "plugin", int8.SerializeToString(), TOLERANCE["int8"])
        put_kernels(draft, map(node_launch, int8.graph.node))
    given = MODEL, load_cases(bundle, MODEL)[0][0]
    with (
        closing(open_torch(bundle, "int8", device=(device := kind(gpu)))) as ours,
        closing(open_torch(bundle, "fp16", device=kind(gpu))) as theirs,
    ):
        times = race({"ours": partial(ours.run, *given), "theirs": partial(theirs.run, *given)})
    share = int8.ByteSize() / half.ByteSize()
    return times["ours"], times["theirs"], f"{hardware(device)}; {share:.0%} of the weight bytes"
