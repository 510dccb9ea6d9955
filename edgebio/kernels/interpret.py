"""Run launches on the CPU: the real kernel source, under Triton's interpreter."""

import atexit
import threading
from collections.abc import Callable, Sequence
from functools import cache
from typing import TypeVar

import numpy as np

from edgebio.arrays import Array, Floats
from edgebio.kernels.launch import Buffer, Launch
from edgebio.kernels.preprocess import pack_parameters, preprocess_launches
from edgebio.kernels.worker import Worker, device_function
from edgebio.vision.alignment import face_grids
from edgebio.vision.face import Face
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Frame

T = TypeVar("T")

_MARGIN = 1 << 16
_NAN = 0xFF
"""A float of any width whose bytes are all this is NaN."""

_busy = threading.Lock()


def interpret(launches: Sequence[Launch], inputs: Sequence[Array]) -> list[Array]:
    """Run launches that share their arguments, in order, and return the outputs."""
    return _call(_run, launches, inputs)


def interpret_preprocess(face: Face, settings: FaceInput) -> Floats:
    """The crops that a GPU would make from this host frame, of shape `settings.shape`."""
    # Pickling would pack the rows, and so lose the pitch.
    frame = face.frame
    span = (len(frame.pixels) - 1) * frame.pitch + frame.pixels[0].size
    memory = np.lib.stride_tricks.as_strided(frame.pixels, (span,), (1,))
    described = Frame(memory, frame.format, frame.height, frame.width, frame.pitch)
    return _call(_preprocess, face._replace(frame=described), settings)


@cache
def _worker() -> Worker:
    worker = Worker(interpret=True)
    atexit.register(worker.close)
    return worker


def _call(function: Callable[..., T], *arguments: object) -> T:
    with _busy:
        worker = _worker()
        try:
            return worker.call(function, *arguments)
        except BaseException:
            # An interrupted call leaves its reply in the pipe, for the next caller to misread.
            _worker.cache_clear()
            atexit.unregister(worker.close)
            worker.close()
            raise


def _preprocess(face: Face, settings: FaceInput) -> Floats:
    frame, grids = face.frame, face_grids(face, settings)
    parameters = pack_parameters(frame, frame.pixels.ctypes.data, grids, settings)
    crops, *_ = _run(preprocess_launches(settings), [np.frombuffer(parameters, np.int32)])
    return crops[0]


def _run(launches: Sequence[Launch], inputs: Sequence[Array]) -> list[Array]:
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
    kinds = [tl.pointer_type(getattr(tl, buffer.dtype)) for buffer in buffers]
    pointers = [
        tl.tensor(TensorHandle(np.array([array.ctypes.data], np.uint64), kind), kind)
        for array, kind in zip(arrays, kinds, strict=True)
    ]
    for launch in launches:
        assert launch.inputs + launch.outputs == buffers, launch.kernel
        with np.errstate(all="ignore"):
            device_function(launch.kernel)[launch.grid](*pointers, **launch.constants)
    for block in memory:
        assert (np.r_[block[:_MARGIN], block[-_MARGIN:]] == _NAN).all(), "a write out of bounds"
    return arrays[len(inputs) :]
