"""Run edgebio's launches from their PTX."""

import numpy as np

from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.launch import Buffer
from tests.ptx.execute import execute
from tests.ptx.memory import Allocation

_SPACING = 1 << 40
"""Between made-up addresses, so that no stray access can land in another buffer."""


def run_binary(launch, binary, addresses, arrays, frame=None, rounding="nearest"):
    """The kernel may read its inputs and any `frame`, an `Allocation`, and write its outputs."""
    allocations = [frame] if frame else []
    for index, (address, array) in enumerate(zip(addresses, arrays, strict=True)):
        name, is_output = f"argument {index} of {launch.kernel}", index >= len(launch.inputs)
        allocations.append(Allocation(name, address, array, is_output))
    arguments = [*addresses, *[0] * binary.null_pointers]
    execute(binary.ptx, launch.grid, binary.shared_bytes, arguments, allocations, rounding)


def run_launches(launches, inputs, frame=None, sm=87, rounding="nearest", binaries=None):
    """As `edgebio.kernels.interpret.interpret`. Outputs start as NaN."""
    assert tuple(map(Buffer.of, inputs)) == launches[0].inputs, launches[0].kernel
    outputs = [np.full(b.nbytes, 0xFF, np.uint8).view(b.dtype) for b in launches[0].outputs]
    arrays = [np.array(array, order="C") for array in inputs] + outputs
    addresses = [_SPACING * (2 + index) for index in range(len(arrays))]
    if frame is not None:  # Any alignment must do.
        frame = Allocation("the frame", _SPACING + 1, frame, writable=False)
        arrays[0][:2].view(np.uint64)[:] = frame.address
    binaries = binaries or compile_kernels([(launch, sm) for launch in launches])
    for launch, binary in zip(launches, binaries, strict=True):
        run_binary(launch, binary, addresses, arrays, frame, rounding)
    return [array.reshape(b.shape) for array, b in zip(outputs, launches[0].outputs, strict=True)]
