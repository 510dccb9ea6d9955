"""What a backend must do for a `Pipeline`."""

from contextlib import AbstractContextManager
from typing import Protocol

from edgebio.arrays import Floats
from edgebio.bundle.manifest import MODEL, Attention, Precision
from edgebio.bundle.selftest import Tensors
from edgebio.vision.detect import Detector
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.view import View


class Backend(Protocol):
    """Runs a bundle's networks. Safe to call from any thread; results belong to the caller.

    No network serves before it has passed `self_test`. Device faults raise an `EdgebioError`.
    """

    name: str
    """`tensorrt`, `torch`, or the runtime of a CPU's main network: `onnxruntime` or `openvino`."""
    device: str
    """`cuda` or `cpu`."""
    precision: Precision
    attention: Attention

    def run(self, network: str, inputs: Tensors) -> Tensors:
        """Run one network on host arrays."""

    def embed(self, face: Face, network: str = MODEL) -> Floats:
        """Prepare a network's face input and run it; returns its output as a vector."""

    def stages(self, face: Face) -> dict[str, float]:
        """Milliseconds for each step of one `embed`, in order."""

    def view(self, frame: Frame, detector: Detector) -> AbstractContextManager[View]:
        """Open a frame for reading. `detector` serves where the device has none of its own.

        Until the block ends, the frame need not be uploaded twice, and other threads may wait.
        """

    def close(self) -> None:
        """Free the device's resources."""
