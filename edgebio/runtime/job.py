"""Work on a frame that is one graph launch: parameters go up, and a small record comes back."""

from collections.abc import Sequence

import numpy as np

from edgebio.runtime.buffers import Staging
from edgebio.runtime.cuda import Device, Step
from edgebio.runtime.network import Executor


class Job:
    """Steps that read `parameters` and write the float32 `record`. Use it inside `with device:`."""

    def __init__(
        self,
        device: Device,
        executor: Executor,
        parameters: Staging,
        steps: Sequence[Step],
        record: Staging,
    ) -> None:
        def whole() -> None:
            parameters.upload()
            for step in steps:
                step()
            record.download()

        self._device, self._graph = device, executor.capture(whole)
        self._parameters, self._record = parameters.host.data, record.host.view(np.float32)

    def run(self, parameters: bytes) -> None:
        """Return once the record is there."""
        self.prepare(parameters)
        self._device.launch(self._graph)
        self._device.wait()

    def prepare(self, parameters: bytes) -> None:
        self._parameters[: len(parameters)] = parameters
        # Should a launch ever write nothing, the last visitor's result must not come back.
        self._record.fill(np.nan)
