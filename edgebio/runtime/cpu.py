"""The backend that runs everywhere, and the reference. Each network gets its faster runtime."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import AbstractContextManager, nullcontext
from functools import cache
from time import perf_counter

from edgebio.arrays import Array, Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, Attention, CpuRuntime, Graph, Precision
from edgebio.bundle.selftest import Inference, Tensors, self_test
from edgebio.errors import InputError
from edgebio.graph.session import open_graph, open_session, runtime_for
from edgebio.vision.crop import align
from edgebio.vision.detect import Detector
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.refine import NETWORK_FILE
from edgebio.vision.view import View


class CpuBackend:
    """Opens most helper networks on first use, since a still with known eye points needs none."""

    device = "cpu"
    attention: Attention = "portable"

    def __init__(
        self,
        bundle: Bundle,
        precision: Precision | None = None,
        threads: int | None = None,
        runtime: CpuRuntime | None = None,
    ) -> None:
        """With a `runtime`, every network runs in that one."""
        self._runtime = runtime
        self._bundle = bundle
        self.precision = precision or self._fastest_precision(bundle)
        self.name: str = self._runtime_of(MODEL)
        self._threads = threads or bundle.manifest.networks[MODEL].threads
        self._opening = threading.Lock()
        # OpenVINO compiles for too long to wait for at a door, so those open now, side by side.
        slow = [name for name in bundle.manifest.networks if self._runtime_of(name) == "openvino"]
        names = list(dict.fromkeys([MODEL, *slow]))
        with ThreadPoolExecutor() as pool:
            self._sessions = dict(zip(names, pool.map(self._open, names), strict=True))

    def run(self, network: str, inputs: Tensors) -> Tensors:
        with self._opening:
            if not self._sessions:
                raise InputError("this pipeline is closed")
            if network not in self._sessions:
                self._sessions[network] = self._open(network)
        return self._sessions[network](inputs)

    def embed(self, face: Face, network: str = MODEL) -> Floats:
        return self._infer(self._preprocess(face, network), network)

    def stages(self, face: Face) -> dict[str, float]:
        start = perf_counter()
        crops = self._preprocess(face, MODEL)
        middle = perf_counter()
        self._infer(crops, MODEL)
        return {"preprocess": (middle - start) * 1e3, "inference": (perf_counter() - middle) * 1e3}

    def view(self, frame: Frame, detector: Detector) -> AbstractContextManager[View]:
        _require_host(frame)
        return nullcontext(View(frame, detector, _pupils))

    def close(self) -> None:
        self._sessions.clear()

    def _fastest_precision(self, bundle: Bundle) -> Precision:
        """INT8 for faces, if the gate passed a form of it for this CPU. FP16 gains nothing."""
        graph = bundle.find_graph(MODEL, "int8") if bundle.takes_faces else None
        ready = graph and graph.integer_file(runtime_for(graph, self._runtime))
        return "int8" if ready else "fp32"

    def _graph(self, network: str) -> Graph:
        if network == MODEL:
            return self._bundle.graph(MODEL, self.precision)
        precision = self._bundle.precision_for(network, self.precision)
        # A CPU computes FP16 graphs in FP32 anyway, with casts on top.
        return self._bundle.graph(network, "fp32" if precision == "fp16" else precision)

    def _runtime_of(self, network: str) -> CpuRuntime:
        return runtime_for(self._graph(network), self._runtime)

    def _open(self, network: str) -> Inference:
        graph = self._graph(network)
        session = open_graph(self._bundle, network, graph.precision, self._threads, self._runtime)
        self_test(self._bundle, network, session, graph.tolerance)
        return session

    def _preprocess(self, face: Face, network: str) -> Floats:
        settings = self._bundle.face_input_of(network)
        _require_host(face.frame)
        return normalise(align(face, settings), settings)

    def _infer(self, crops: Floats, network: str) -> Floats:
        [output] = self.run(network, {"crops": crops[None]}).values()
        return output[0]


def _require_host(frame: Frame) -> None:
    if not frame.on_host:
        raise InputError("this pipeline runs on the CPU and cannot read a CUDA frame")


def _pupils(patches: Floats) -> Array:
    [logits] = _pupil_session()({"patches": patches}).values()
    return logits


@cache
def _pupil_session() -> Inference:
    """In ONNX Runtime it takes under half the time that it does in OpenCV."""
    return open_session(NETWORK_FILE, 1)
