"""One network on a GPU, from host tensors to host tensors."""

from collections.abc import Mapping
from functools import partial
from typing import Any, Protocol

import numpy as np

from edgebio.bundle.folder import Bundle
from edgebio.bundle.selftest import Tensors
from edgebio.errors import CheckError, InputError
from edgebio.runtime.buffers import StagedTensors
from edgebio.runtime.cuda import Device, Step


class Executor(Protocol):
    """The part of a GPU backend that runs networks: TensorRT, or PyTorch."""

    name: str

    def bind(self, network: str, addresses: Mapping[str, int]) -> Step:
        """The step that runs a network on the tensors at these device addresses."""

    def capture(self, step: Step) -> Any:
        """As `Device.capture`."""


class BoundNetwork:
    """One network with its buffers, and the graph that runs it from host memory to host memory."""

    def __init__(self, bundle: Bundle, name: str, device: Device, executor: Executor) -> None:
        network = bundle.manifest.networks[name]
        self._device = device
        self.inputs = inputs = StagedTensors(device, network.inputs, shareable=False)
        # A kernel reads the detector's outputs again.
        once = network.role != "detector"
        self.outputs = outputs = StagedTensors(device, network.outputs, shareable=once)
        self.enqueue = enqueue = executor.bind(name, inputs.addresses | outputs.addresses)

        def whole() -> None:
            inputs.upload()
            enqueue()
            outputs.download()

        # The first run sets up what libraries leave until then, which a capture forbids.
        inputs.host.fill(0)
        whole()
        device.wait()
        self._launch: Step
        try:
            self._launch = partial(device.launch, executor.capture(whole))
        except CheckError:
            # A user's model may hold a loop or a branch, which asks the host and so has no graph.
            if bundle.takes_faces:
                raise
            self._launch = whole

    def run(self, inputs: Tensors) -> Tensors:
        for name, staged in self.inputs.arrays.items():
            if name not in inputs or np.shape(inputs[name]) != staged.shape:
                raise InputError(f"the network takes {name} with shape {staged.shape}")
            staged[...] = inputs[name]
        self._launch()
        self._device.wait()
        return {name: staged.copy() for name, staged in self.outputs.arrays.items()}
