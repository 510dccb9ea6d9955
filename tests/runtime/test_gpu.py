"""Both GPU backends against the CPU one: on the pretend board, and on any real GPU."""

import shutil
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, closing
from types import SimpleNamespace

import numpy as np
import pytest

from edgebio import Eyes, Frame, InputError, Pipeline
from edgebio.bundle.selftest import load_cases, relative_error
from edgebio.engine.library import find_tensorrt, this_target
from edgebio.engine.recipe import BuildRecipe
from edgebio.export.engine import build_engine
from edgebio.hardware.gpu import require_gpu
from edgebio.runtime.cuda import Device
from edgebio.vision.face import Face
from edgebio.vision.synthetic import render
from tests.board.board import open_board

RIGS = [
    pytest.param(("tensorrt", "periocular_bundle", True), id="pretend-integrated-tensorrt"),
    pytest.param(("torch", "cs_vit_bundle", False), id="pretend-discrete-torch"),
    *(
        pytest.param((backend, bundle, None), id=f"{backend}-{bundle}", marks=pytest.mark.gpu)
        for backend in ("torch", "tensorrt")
        for bundle in ("cs_vit_bundle", "periocular_bundle")
    ),
]


@pytest.fixture(scope="module", params=RIGS)
def rig(request, tmp_path_factory):
    backend, name, integrated = request.param
    source, folder = request.getfixturevalue(name), tmp_path_factory.mktemp("gpu")
    with ExitStack() as stack:
        if integrated is None:
            if backend == "tensorrt" and not (find_tensorrt() and this_target().gpu):
                pytest.skip("needs TensorRT")
            bundle, driver = shutil.copytree(source, folder / "bundle"), None
        else:
            board = stack.enter_context(open_board(source, folder, integrated=integrated))
            board.build_here()
            board.pretend_torch()
            bundle, driver = board.bundle, board.driver
        if backend == "tensorrt":
            build_engine(bundle, BuildRecipe())
        gpu = stack.enter_context(Pipeline.load(bundle, backend=backend))
        cpu = Pipeline.load(bundle, device="cpu")
        assert (gpu.backend.name, gpu.backend.device) == (backend, "cuda")
        yield SimpleNamespace(gpu=gpu, cpu=cpu, driver=driver)


@pytest.fixture
def driver(rig):
    return rig.driver or pytest.skip("counts the pretend driver's calls")


def face(person, width=320, height=240):
    image, eyes = render(person, 1, width, height)
    return Frame.of(image), eyes


def agree(rig, frame, eyes, host=None):
    return (
        rig.gpu.embed_face(Face(frame, eyes)) @ rig.cpu.embed_face(Face(host or frame, eyes))
        > 0.999
    )


@pytest.mark.parametrize("layout", ["grey", "pitched bgrx", "nv12", "at the edge"])
def test_a_frame_gets_the_cpus_embedding(rig, layout):
    frame, eyes = face(1)
    image, grey = frame.pixels, frame.pixels[..., 1].copy()
    if layout == "pitched bgrx":
        frame = Frame.of(np.pad(image, ((0, 0), (0, 7), (0, 1)))[:, :320])
    elif layout == "at the edge":
        x, y = int(eyes.left_x) - 5, int(min(eyes[1::2])) - 5
        frame, eyes = Frame.of(image[y:, x:]), Eyes(*(np.array(eyes) - (x, y, x, y)))
    else:
        frame = (
            Frame.of(np.vstack([grey, grey[::2]]), "nv12") if layout == "nv12" else Frame.of(grey)
        )
    assert agree(rig, frame, eyes)


def test_a_face_too_large_for_the_pinned_buffer(rig, monkeypatch):
    from edgebio.runtime import frames

    if rig.driver:  # A real one would take minutes on a CPU.
        monkeypatch.setattr(frames, "PINNED_BYTES", 0)
    assert agree(rig, *(face(2) if rig.driver else face(2, 6000, 6000)))


@pytest.mark.parametrize("memory", ["device", "pinned"])
def test_a_cuda_frame_is_read_after_its_stream(rig, memory):
    """The pretend GPU refuses to read pinned memory in place, which a Jetson would not cache."""
    frame, eyes = face(3)
    pitched = np.pad(frame.pixels.reshape(240, -1), ((0, 0), (0, 64)))
    with closing(Device(require_gpu())) as camera:

        def deliver():
            with camera:
                host, _ = camera.pin(pitched.size)
                host[:] = pitched.ravel()
                size = pitched.size
                address = camera.allocate(size) if memory == "device" else camera.pin(size)[1]
                camera.copy(address, host.ctypes.data, pitched.size)  # Nobody waits for it.
            interface = {"shape": (240, 320, 3), "typestr": "|u1", "strides": (1024, 3, 1)}
            interface |= {"data": (address, False), "version": 3, "stream": camera.stream}
            return Frame.of(SimpleNamespace(__cuda_array_interface__=interface))

        assert agree(rig, deliver(), eyes, frame)
        with rig.gpu.view(deliver()) as view:
            assert np.array_equal(view.on_host().pixels, frame.pixels)


def test_host_memory_posing_as_a_cuda_frame_is_refused(rig):
    frame, eyes = face(3)
    posing = SimpleNamespace(__cuda_array_interface__=frame.pixels.__array_interface__)
    with pytest.raises(InputError, match="primary context"):
        rig.gpu.embed(posing, eyes)


def test_a_frame_is_one_launch_and_only_the_face_is_copied(rig, driver):
    image, eyes = render(4, 0, 200, 200)
    frame = Frame.of(np.pad(image, ((0, 880), (0, 1720), (0, 0))))
    driver.calls.clear()
    driver.copied = 0
    rig.gpu.backend.embed(Face(frame, eyes))
    once = "cuCtxPushCurrent", "cuGraphLaunch", "cuStreamSynchronize", "cuCtxPopCurrent"
    assert driver.calls == Counter(once, cuMemcpyAsync=1)
    assert driver.copied < frame.pixels.size / 50


def test_every_network_matches_its_reference(rig):
    for network in rig.gpu.bundle.manifest.networks:
        inputs, outputs = load_cases(rig.gpu.bundle, network)[1]
        assert relative_error(rig.gpu.backend.run(network, inputs), outputs) < 0.045
    with pytest.raises(InputError, match="crops with shape"):
        rig.gpu.backend.run("model", {"crops": np.zeros(1, np.float32)})


def test_threads_get_their_own_results(rig):
    faces = [face(person) for person in range(3)] * (1 if rig.driver else 200)
    with ThreadPoolExecutor(3) as pool:
        found = list(pool.map(lambda given: rig.gpu.embed_face(Face(*given)), faces))
    expected = np.stack([rig.cpu.embed_face(Face(*given)) for given in faces[:3]])
    assert (np.stack(found) @ expected.T).argmax(axis=1).tolist() == [0, 1, 2] * (len(faces) // 3)


def test_stages_are_timed_in_order(rig):
    stages = rig.gpu.backend.stages(Face(*face(1)))
    assert list(stages) == ["copy", "upload", "preprocess", "inference", "download"]
    assert min(stages.values()) >= 0 and stages["preprocess"] > 0 and stages["inference"] > 0


@pytest.mark.gpu
def test_a_pytorch_tensor_is_a_frame(cs_vit_bundle):
    import torch

    frame, eyes = face(1)
    with Pipeline.load(cs_vit_bundle, backend="torch") as pipeline:
        found = pipeline.embed(torch.from_numpy(frame.pixels).cuda(), eyes)
        assert found @ pipeline.embed(frame, eyes) > 0.9999
