"""Frame to embedding on a GPU beside OpenCV and `torch.compile`, and plugin beside portable engine.

The model is CS-ViT `base`, untrained, since FP16's speed does not depend on the weights.
"""

import shutil
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from time import perf_counter

import numpy as np
import torch
from msgspec.structs import replace

from benchmarks.gpu_kernels import ORIN_SMS, GreenDevice
from benchmarks.stock import opencv_crops
from benchmarks.timing import Cost, Row, command_cost, race
from edgebio import CheckError, EdgebioError, Eyes, Frame, Pipeline
from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL
from edgebio.bundle.selftest import TOLERANCE, load_cases
from edgebio.engine.build import open_builder
from edgebio.engine.library import find_tensorrt, this_target
from edgebio.engine.recipe import BuildRecipe
from edgebio.export.engine import build_engine
from edgebio.export.model import export
from edgebio.hardware.gpu import Gpu, find_gpu
from edgebio.models.cs_vit import CsVit, CsVitConfig
from edgebio.models.run import Run, RunInfo
from edgebio.runtime.cuda import Device
from edgebio.runtime.engine_check import check_engine
from edgebio.runtime.gpu import GpuBackend
from edgebio.runtime.tensorrt import open_engine
from edgebio.runtime.torch_cuda import open_torch
from edgebio.training.recipe import choose_recipe
from edgebio.vision.face_input import FaceInput
from edgebio.vision.synthetic import render

_STOCK = "OpenCV plus torch.compile with CUDA graphs", "2x; p99 within 1.3x of p50"
WHOLE = Row("Frame to embedding, CS-ViT base, GPU, FP16", *_STOCK)
PROXY = Row(f"Frame to embedding, {ORIN_SMS} SMs of a larger GPU (a proxy)", *_STOCK)
MAPPED = Row("Frame read in place, integrated GPU", "a copy to device memory", "never slower")
PORTABLE = Row("Plugin engine", "the portable engine", "2x")
OWN_DFT = Row("Plugin engine", "TensorRT's own DFT", "2x")


def rows() -> Iterator[Row]:
    gpu = find_gpu() if torch.cuda.is_available() else None
    if gpu is None:
        yield from (WHOLE, PROXY, MAPPED, PORTABLE, OWN_DFT)
        return
    with TemporaryDirectory() as folder:
        yield from measure(gpu, *_export(Path(folder), CsVitConfig()))


def measure(gpu: Gpu, model: CsVit, bundle: Bundle) -> Iterator[Row]:
    library = find_tensorrt()
    tensorrt = library is not None and not library.rtx and this_target().gpu is not None
    torch_on = partial(open_torch, bundle, "fp16", None)
    best = partial(open_engine, bundle, build_engine(bundle)) if tensorrt else torch_on
    yield _against_stock(WHOLE, model, bundle, best, Device(gpu), gpu.name)
    try:
        if gpu.sm_count <= ORIN_SMS:
            raise CheckError("this GPU is already that small")
        green = GreenDevice(gpu)
    except CheckError as error:
        yield _with(PROXY, note=str(error))
    else:
        hardware = f"{green.sm_count} SMs of {gpu.name}, not a Jetson"
        yield _against_stock(PROXY, model, bundle, torch_on, green, hardware)
    yield _mapped(gpu, best) if gpu.integrated else MAPPED
    if tensorrt:
        yield from _engines(gpu, model, bundle)
    else:
        yield from (_with(row, note="no TensorRT") for row in (PORTABLE, OWN_DFT))


def costs() -> Iterator[Cost]:
    """An engine for a CS-ViT, and for one with ten times its weights."""
    if not find_tensorrt():
        return
    for embedding in (256, 2816):
        with TemporaryDirectory() as folder:
            config = CsVitConfig(channels=128, heads=4, embedding=embedding)
            model, bundle = _export(Path(folder), config)
            size = f"{sum(p.numel() for p in model.parameters()) / 1e6:.0f} M weights"
            yield command_cost("build-engine", size, "build-engine", bundle.root)


def _export(folder: Path, config: CsVitConfig) -> tuple[CsVit, Bundle]:
    torch.manual_seed(0)
    model = CsVit(config).eval()
    info = RunInfo(config, choose_recipe("cs-vit", "base").preprocess, synthetic=True)
    Run(info, model).save(folder / "run")
    return model, export(folder / "run", folder / "bundle")


def _face() -> tuple[Frame, Eyes]:
    """A 720p frame whose eyes are about 100 pixels apart, as at a door."""
    image, eyes = render(0, 0, 360, 360)
    frame = np.pad(image, ((180, 180), (460, 460), (0, 0)), mode="edge")
    return Frame.of(frame), Eyes(*np.add(eyes, (460, 180) * 2).tolist())


def _against_stock(
    row: Row,
    model: CsVit,
    bundle: Bundle,
    open_on: Callable[[Device], GpuBackend],
    device: Device,
    hardware: str,
) -> Row:
    frame, eyes = _face()
    with Pipeline(bundle, open_on(device)) as pipeline:
        ours = partial(pipeline.embed_face, frame, eyes)
        network = _stock_network(model, bundle.face_input, device.stream)
        crops = opencv_crops(frame.image, eyes, bundle.face_input)
        if pipeline.run({"crops": crops})["embedding"][0] @ network(crops) < 0.99:
            raise CheckError("the two networks disagree, so their times mean nothing")

        def theirs() -> Floats:
            return network(opencv_crops(frame.image, eyes, bundle.face_input))

        times = race({"ours": ours, "theirs": theirs, "network": partial(network, crops)})
        p50, p99 = np.percentile([_seconds(ours) for _ in range(2000)], (50, 99))
        backend = pipeline.backend
    note = (
        f"{hardware}; {backend.name}, {backend.attention}; p99 is {p99 / p50:.2f}x p50; "
        f"their network alone takes {times['network']:.3f} ms"
    )
    return _with(row, times["ours"], times["theirs"], note)


def _stock_network(model: CsVit, settings: FaceInput, handle: int) -> Callable[[Floats], Floats]:
    """The compiled FP16 model with both pinned copies, all in one CUDA graph."""
    half = CsVit(model.config).eval()
    half.load_state_dict(model.state_dict())
    compiled = torch.compile(half.half().cuda(), dynamic=False)
    source = torch.zeros(1, *settings.shape).pin_memory()
    result = torch.zeros(1, model.config.embedding).pin_memory()
    stream, graph = torch.cuda.ExternalStream(handle), torch.cuda.CUDAGraph()

    def step() -> None:
        result.copy_(compiled(source.cuda(non_blocking=True).half()).float(), non_blocking=True)

    torch.cuda.synchronize()
    with torch.no_grad():
        with torch.cuda.stream(stream):
            for _ in range(3):
                step()
        with torch.cuda.graph(graph, stream=stream):
            step()
    held = source.numpy(), result.numpy(), compiled

    def run(crops: Floats) -> Floats:
        held[0][...] = crops
        with torch.cuda.stream(stream):
            graph.replay()
        stream.synchronize()
        return held[1][0].copy()

    return run


def _mapped(gpu: Gpu, open_on: Callable[[Device], GpuBackend]) -> Row:
    with ExitStack() as stack:
        ways = {
            name: stack.enter_context(closing(open_on(Device(replace(gpu, integrated=mapped)))))
            for name, mapped in (("mapped", True), ("copied", False))
        }
        times = race({name: partial(backend.embed, *_face()) for name, backend in ways.items()})
    return _with(MAPPED, times["mapped"], times["copied"], gpu.name)


def _engines(gpu: Gpu, model: CsVit, bundle: Bundle) -> Iterator[Row]:
    inputs = load_cases(bundle, MODEL)[0][0]
    stock = Bundle.open(shutil.copytree(bundle.root, bundle.root.with_name("stock")))
    traced = torch.onnx.export(
        model,
        (torch.from_numpy(inputs["crops"]),),
        input_names=["crops"],
        output_names=["embedding"],
        opset_version=20,
        verbose=False,
    )
    with stock.edit() as draft:
        content = traced.model_proto.SerializeToString()
        draft.put_graph(MODEL, "fp16", "portable", content, TOLERANCE["fp16"])

    def opened(source: Bundle, attention: str) -> GpuBackend:
        with open_builder(source, BuildRecipe(attention=attention), check_engine) as builder:
            return open_engine(source, builder.build("fp16"))

    for row, source, note in ((PORTABLE, bundle, ""), (OWN_DFT, stock, "; theirs is FP32")):
        try:
            with (
                closing(opened(bundle, "plugin")) as ours,
                closing(opened(source, "portable")) as theirs,
            ):
                rivals = {"ours": ours, "theirs": theirs}
                times = race({name: partial(b.run, MODEL, inputs) for name, b in rivals.items()})
        except EdgebioError as error:
            yield _with(row, note=str(error))
        else:
            yield _with(row, times["ours"], times["theirs"], gpu.name + note)


def _seconds(call: Callable[[], object]) -> float:
    start = perf_counter()
    call()
    return perf_counter() - start


def _with(row: Row, ours: float | None = None, theirs: float | None = None, note: str = "") -> Row:
    return Row(row.path, row.against, row.target, ours, theirs, note)
