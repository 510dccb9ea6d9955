"""Run launches on the CPU: the real kernel source, under Triton's interpreter."""

import atexit
from collections.abc import Sequence

import numpy as np

from edgebio.arrays import Array
from edgebio.kernels.launch import Buffer, Launch
from edgebio.kernels.worker import Worker, interpreted_function

_MARGIN = 1 << 16
_NAN = 0xFF
"""A float of any width whose bytes are all this is NaN."""

_idle: list[Worker] = []


def interpret(
    launches: Sequence[Launch], inputs: Sequence[Array], frame: Array | None = None
) -> list[Array]:
    """Run launches that share their arguments, in order, and return the outputs.

    The address of any `frame` takes the place of the first input's first eight bytes. Threads that
    call this at once each get a process.
    """
    try:
        worker = _idle.pop()
    except IndexError:
        worker = Worker(interpret=True)
        atexit.register(worker.close)
    try:
        outputs = worker.call(_run, launches, inputs, frame)
    except BaseException:
        # An interrupted call leaves its reply in the pipe, for the next caller to misread.
        atexit.unregister(worker.close)
        worker.close()
        raise
    _idle.append(worker)
    return outputs


def _run(launches: Sequence[Launch], inputs: Sequence[Array], frame: Array | None) -> list[Array]:
    import triton.language as tl
    from triton.runtime.interpreter import TensorHandle

    # Every buffer starts as NaN and lies between margins of it, which shows up a value left
    # unwritten and an access out of bounds.
    buffers = launches[0].inputs + launches[0].outputs
    memory = [np.full(buffer.nbytes + 2 * _MARGIN, _NAN, np.uint8) for buffer in buffers]
    arrays = [
        block[_MARGIN:-_MARGIN].view(buffer.dtype).reshape(buffer.shape)
        for block, buffer in zip(memory, buffers, strict=True)
    ]
    assert tuple(map(Buffer.of, inputs)) == launches[0].inputs, launches[0].kernel
    for array, value in zip(arrays, inputs, strict=False):
        array[...] = value
    if frame is not None:
        arrays[0][:2].view(np.uint64)[:] = frame.ctypes.data
    kinds = [tl.pointer_type(getattr(tl, buffer.dtype)) for buffer in buffers]
    pointers = [
        tl.tensor(TensorHandle(np.array([array.ctypes.data], np.uint64), kind), kind)
        for array, kind in zip(arrays, kinds, strict=True)
    ]
    for launch in launches:
        assert launch.inputs + launch.outputs == buffers, launch.kernel
        with np.errstate(all="ignore"):
            interpreted_function(launch.kernel)[launch.grid](*pointers, **launch.constants)
    for block in memory:
        assert (np.r_[block[:_MARGIN], block[-_MARGIN:]] == _NAN).all(), "a write out of bounds"
    return arrays[len(inputs) :]
