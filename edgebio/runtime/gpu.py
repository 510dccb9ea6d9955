"""What both GPU backends share: buffers, CUDA graphs and the self-test.

All memory is allocated and every graph captured at load. After that each step on a frame is one
graph launch and one wait, and the host only decides which step comes next.
"""

import weakref
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import DETECTOR, MODEL, Attention, Graph, Precision
from edgebio.bundle.selftest import Tensors, self_test
from edgebio.kernels.view import view_launches
from edgebio.progress import log
from edgebio.runtime.cuda import Device
from edgebio.runtime.face_network import FaceNetwork
from edgebio.runtime.frames import FrameStage
from edgebio.runtime.gpu_view import GpuView, self_test_view
from edgebio.runtime.network import BoundNetwork, Executor
from edgebio.runtime.view_jobs import ViewJobs
from edgebio.vision.detect import Detector
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.view import View


class GpuBackend:
    """A `Backend` on one CUDA stream. Threads take turns."""

    device = "cuda"

    def __init__(
        self, bundle: Bundle, graphs: Mapping[str, Graph], device: Device, executor: Executor
    ) -> None:
        """Load and self-test every network. The backend then owns `device`."""
        self.name = executor.name
        self.precision: Precision = graphs[MODEL].precision
        self.attention: Attention = graphs[MODEL].attention
        self._bundle = bundle
        self._device = device
        self._view: GpuView | None = None
        self._close = weakref.finalize(self, device.close)
        try:
            with device:
                self._networks = {
                    name: BoundNetwork(bundle, name, device, executor) for name in graphs
                }
                for name, graph in graphs.items():
                    self_test(bundle, name, self._networks[name].run, graph.tolerance)
                if bundle.takes_faces:
                    self._load_face_path(executor)
        except BaseException:
            self.close()
            raise

    def run(self, network: str, inputs: Tensors) -> Tensors:
        with self._device:
            return self._networks[network].run(inputs)

    def embed(self, face: Face, network: str = MODEL) -> Floats:
        self._bundle.require_faces()
        with self._device:
            return self._faces[network].run(face)

    def stages(self, face: Face) -> dict[str, float]:
        self._bundle.require_faces()
        with self._device:
            return self._faces[MODEL].stages(face)

    @contextmanager
    def view(self, frame: Frame, detector: Detector) -> Iterator[View]:
        self._bundle.require_faces()
        with self._device as device:
            if (outer := self._view) and outer.frame is frame:
                yield outer
                return
            self._view = view = GpuView(frame, detector, device, self._jobs)
            self._frames.hold(frame)
            try:
                yield view
            finally:
                self._view = outer
                self._frames.hold(None)

    def set_spinning(self, spinning: bool) -> None:
        """See `Device.set_spinning`."""
        self._device.set_spinning(spinning)

    def close(self) -> None:
        self._close()

    def _load_face_path(self, executor: Executor) -> None:
        bundle, device = self._bundle, self._device
        self._frames = frames = FrameStage(device)
        self._faces = {
            name: FaceNetwork(bundle, name, network, device, executor, frames)
            for name, network in self._networks.items()
            if bundle.manifest.networks[name].face_input
        }
        self._jobs = None
        if launches := view_launches(bundle, device.gpu.sm):
            detector = self._networks.get(DETECTOR)
            self._jobs = ViewJobs(bundle, launches, device, executor, frames, detector)
            self_test_view(device, self._jobs)
        else:
            log.warning(
                "%s has no kernels for finding a face, so the CPU does that, which is slower. "
                "Export it again",
                bundle.root,
            )
