"""Frame to embedding on a GPU beside OpenCV and `torch.compile`, and plugin beside portable engine.

The model is CS-ViT `base`, untrained, since FP16's speed does not depend on the weights.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing
from copy import deepcopy
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch

from benchmarks.gpu_kernels import ORIN_SMS, GreenDevice, hardware
from benchmarks.stock import opencv_crops
from benchmarks.timing import Cost, Measured, Row, command_cost, measure_apart, race
from edgebio import CheckError, EdgebioError, Eyes, Frame, MissingError, Pipeline
from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, Attention
from edgebio.bundle.selftest import TOLERANCE, load_cases
from edgebio.engine.build import open_builder
from edgebio.engine.library import find_tensorrt
from edgebio.engine.recipe import BuildRecipe
from edgebio.export.engine import build_engine
from edgebio.export.model import export
from edgebio.hardware.gpu import Gpu, find_gpu
from edgebio.models.cs_vit import CsVit, CsVitConfig
from edgebio.models.run import Run, RunInfo
from edgebio.runtime.buffers import StagedTensors
from edgebio.runtime.cuda import Device
from edgebio.runtime.engine_check import check_engine
from edgebio.runtime.gpu import GpuBackend
from edgebio.runtime.tensorrt import open_engine
from edgebio.runtime.torch_cuda import open_torch
from edgebio.training.recipe import choose_recipe
from edgebio.vision.face import Face
from edgebio.vision.synthetic import render

_STOCK = "OpenCV plus torch.compile with CUDA graphs", "2x; p99 within 1.3x of p50"
WHOLE = Row("Frame to embedding, CS-ViT base, GPU, FP16", *_STOCK)
PROXY = Row(f"Frame to embedding, {ORIN_SMS} SMs of a larger GPU (a proxy)", *_STOCK)
PORTABLE = Row("Plugin engine", "the portable engine", "2x")
OWN_DFT = Row("Plugin engine", "TensorRT's own DFT", "2x")

_TAIL_CALLS = 2000
"""Enough for a 99th percentile."""


def rows() -> Iterator[Row]:
    gpu = find_gpu() if torch.cuda.is_available() else None
    if gpu is None:
        yield from (WHOLE, PROXY, PORTABLE, OWN_DFT)
        return
    with TemporaryDirectory() as folder:
        yield from measure(gpu, *export_cs_vit(Path(folder), CsVitConfig()))


def measure(gpu: Gpu, model: CsVit, bundle: Bundle) -> Iterator[Row]:
    yield measure_apart(WHOLE, _against_stock, gpu, model, bundle, Device)
    yield measure_apart(PROXY, _against_stock, gpu, model, bundle, GreenDevice)
    yield measure_apart(PORTABLE, _against_portable, gpu, bundle)
    yield measure_apart(OWN_DFT, _against_own_dft, gpu, model, bundle)


def costs() -> Iterator[Cost]:
    """An engine for a CS-ViT, and for one with ten times its weights."""
    if not find_tensorrt():
        return
    for embedding in (256, 2816):
        with TemporaryDirectory() as folder:
            config = CsVitConfig(channels=128, heads=4, embedding=embedding)
            model, bundle = export_cs_vit(Path(folder), config)
            size = f"{sum(p.numel() for p in model.parameters()) / 1e6:.0f} M weights"
            yield command_cost("build-engine", size, "build-engine", bundle.root)


def export_cs_vit(
    folder: Path, config: CsVitConfig, *, detector: bool = False
) -> tuple[CsVit, Bundle]:
    """An untrained model and its bundle. Only one that is not synthetic gets a face detector."""
    torch.manual_seed(0)
    model = CsVit(config).eval()
    info = RunInfo(config, choose_recipe("cs-vit", "base").preprocess, synthetic=not detector)
    Run(info, model).save(folder / "run")
    return model, export(folder / "run", folder / "bundle")


def _face() -> tuple[Frame, Eyes]:
    """A 720p frame whose eyes are about 100 pixels apart, as at a door."""
    image, eyes = render(0, 0, 360, 360)
    frame = np.pad(image, ((180, 180), (460, 460), (0, 0)), mode="edge")
    return Frame.of(frame), Eyes(*np.add(eyes, (460, 180) * 2).tolist())


def _has_tensorrt() -> bool:
    library = find_tensorrt()
    return library is not None and not library.rtx


def open_pipeline(bundle: Bundle, device: Device) -> Pipeline:
    """On TensorRT if there is one, unless only a part of the GPU is ours."""
    if _has_tensorrt() and not isinstance(device, GreenDevice):
        return Pipeline(bundle, open_engine(bundle, build_engine(bundle), device))
    return Pipeline(bundle, open_torch(bundle, "fp16", device=device))


def _embedder(pipeline: Pipeline) -> Callable[[], Floats]:
    """Not `Pipeline.embed`, which also judges the face's quality, as no rival does."""
    return partial(pipeline.embed_face, Face(*_face()))


def _against_stock(gpu: Gpu, model: CsVit, bundle: Bundle, kind: type[Device]) -> Measured:
    frame, eyes = _face()
    device = kind(gpu)
    with open_pipeline(bundle, device) as pipeline:
        ours, network = _embedder(pipeline), stock_network(model, bundle, device)
        crops = opencv_crops(frame.image, eyes, bundle.face_input)
        if not pipeline.run({"crops": crops})["embedding"][0] @ network(crops) >= 0.99:
            raise CheckError("the two networks disagree, so their times mean nothing")

        def theirs() -> Floats:
            return network(opencv_crops(frame.image, eyes, bundle.face_input))

        times = race({"ours": ours, "theirs": theirs, "network": partial(network, crops)})
        p50, p99 = np.percentile([seconds(ours) for _ in range(_TAIL_CALLS)], (50, 99))
    note = (
        f"{hardware(device)}; {pipeline.backend.name}, {pipeline.backend.attention}; "
        f"p99 is {p99 / p50:.2f}x p50; their network alone takes {times['network']:.3f} ms"
    )
    return times["ours"], times["theirs"], note


def stock_network(
    model: torch.nn.Module, bundle: Bundle, device: Device
) -> Callable[[Floats], Floats]:
    """The compiled FP16 model with both pinned copies, all in one CUDA graph."""
    compiled = torch.compile(deepcopy(model).half().cuda(), dynamic=False)
    network = bundle.manifest.networks[MODEL]
    stream, graph = torch.cuda.ExternalStream(device.stream), torch.cuda.CUDAGraph()
    device.on_close([graph, compiled].clear)  # Keeps the graph and its weights until then.
    with device, torch.no_grad():
        # The device owns the pinned memory. Freeing PyTorch's own records an event on each stream
        # that used it, which aborts the process if that stream is gone.
        pinned = StagedTensors(device, (*network.inputs, *network.outputs), shareable=False).arrays
        source, result = pinned["crops"], pinned[network.outputs[0].name]
        source.fill(0)
        step = partial(_infer, compiled, torch.from_numpy(source), torch.from_numpy(result))
        torch.cuda.synchronize()
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()
    executable = graph.raw_cuda_graph_exec()

    def run(crops: Floats) -> Floats:
        with device:
            source[...] = crops
            device.launch(executable)
            device.wait()
            return result[0].copy()

    return run


def _infer(model: Callable[..., torch.Tensor], source: torch.Tensor, result: torch.Tensor) -> None:
    result.copy_(model(source.cuda(non_blocking=True).half()).float(), non_blocking=True)


def _against_portable(gpu: Gpu, bundle: Bundle) -> Measured:
    with _engine(bundle, "plugin") as ours, _engine(bundle, "portable") as theirs:
        return *_race_engines(bundle, ours, theirs), gpu.name


def _against_own_dft(gpu: Gpu, model: CsVit, bundle: Bundle) -> Measured:
    with _engine(bundle, "plugin") as ours, TemporaryDirectory() as folder:
        stock = Bundle.open(shutil.copytree(bundle.root, Path(folder, "stock")))
        traced = torch.onnx.export(
            model,
            (torch.zeros(1, *bundle.face_input.shape),),
            input_names=["crops"],
            output_names=["embedding"],
            opset_version=20,
            verbose=False,
        )
        with stock.edit() as draft:
            content = traced.model_proto.SerializeToString()
            draft.put_graph(MODEL, "fp16", "portable", content, TOLERANCE["fp16"])
        try:
            rival = _engine(stock, "portable")
        except EdgebioError as error:
            raise MissingError(f"no stock engine, as DFT needs TensorRT 11.2: {error}") from None
        with rival as theirs:
            return *_race_engines(bundle, ours, theirs), f"{gpu.name}; theirs is FP32"


def _engine(bundle: Bundle, attention: Attention) -> closing[GpuBackend]:
    if not _has_tensorrt():
        raise MissingError("no TensorRT")
    with open_builder(bundle, BuildRecipe(attention=attention), check_engine) as builder:
        return closing(open_engine(bundle, builder.build("fp16")))


def _race_engines(bundle: Bundle, ours: GpuBackend, theirs: GpuBackend) -> tuple[float, float]:
    arguments = MODEL, load_cases(bundle, MODEL)[0][0]
    times = race({"ours": partial(ours.run, *arguments), "theirs": partial(theirs.run, *arguments)})
    return times["ours"], times["theirs"]


def seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start
