"""Pinned memory that carries tensors and frames to and from the GPU, allocated once."""

import math
from collections.abc import Sequence

import numpy as np

from edgebio.arrays import Array
from edgebio.bundle.manifest import Tensor
from edgebio.runtime.cuda import Device

ALIGNMENT = 256
"""TensorRT asks it of every tensor's address."""


class Staging:
    """Pinned bytes, `host`, and the `address` at which kernels find them.

    With `shareable`, an integrated GPU uses the pinned bytes themselves and nothing is copied. It
    does not cache them, so that suits only a result, which is written once.
    """

    def __init__(self, device: Device, size: int, *, shareable: bool) -> None:
        self._device = device
        self._shared = shareable and device.gpu.integrated
        self.host, mapped = device.pin(size)
        self.address = mapped if self._shared else device.allocate(size)
        self._pinned = self.host.ctypes.data

    def upload(self, size: int | None = None) -> None:
        """Queue a copy of the first `size` bytes, or of all, to the GPU."""
        if not self._shared:
            self._device.copy(self.address, self._pinned, size or self.host.size)

    def download(self) -> None:
        """Queue a copy back."""
        if not self._shared:
            self._device.copy(self._pinned, self.address, self.host.size)


class StagedTensors(Staging):
    """Several tensors side by side, so that one copy moves them all."""

    def __init__(self, device: Device, tensors: Sequence[Tensor], *, shareable: bool) -> None:
        spans, end = [], 0
        for tensor in tensors:
            size = math.prod(tensor.shape) * np.dtype(tensor.dtype).itemsize
            spans.append((tensor, end, size))
            end += -(-size // ALIGNMENT) * ALIGNMENT
        super().__init__(device, max(end, ALIGNMENT), shareable=shareable)
        self.addresses = {tensor.name: self.address + start for tensor, start, _ in spans}
        self.arrays: dict[str, Array] = {
            tensor.name: self.host[start : start + size].view(tensor.dtype).reshape(tensor.shape)
            for tensor, start, size in spans
        }
