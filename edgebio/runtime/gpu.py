"""What both GPU backends share: buffers, CUDA graphs and the self-test.

All memory is allocated and every graph captured at load. After that a frame costs one copy into
pinned memory, one graph launch and one wait.
"""

import weakref
from collections.abc import Mapping

from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import MODEL, Attention, Graph, Precision
from edgebio.bundle.selftest import Tensors, self_test
from edgebio.runtime.cuda import Device
from edgebio.runtime.face_network import FaceNetwork
from edgebio.runtime.frames import download_frame
from edgebio.runtime.network import BoundNetwork, Executor
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame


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
        self._close = weakref.finalize(self, device.close)
        try:
            with device:
                self._networks = {
                    name: BoundNetwork(bundle, name, device, executor) for name in graphs
                }
                for name, graph in graphs.items():
                    self_test(bundle, name, self._networks[name].run, graph.tolerance)
                self._faces = {
                    name: FaceNetwork(bundle, name, network, device, executor)
                    for name, network in self._networks.items()
                    if bundle.manifest.networks[name].face_input
                }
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

    def to_host(self, frame: Frame) -> Frame:
        if frame.on_host:
            return frame
        with self._device as device:
            return download_frame(device, frame)

    def close(self) -> None:
        self._close()
