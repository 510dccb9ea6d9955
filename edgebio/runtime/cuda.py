"""The CUDA driver as the GPU backends use it: one stream in the primary context.

Only calls that are the same in cuda-bindings 12 and 13 belong here.
"""

import ctypes
import threading
from collections.abc import Callable, Sequence
from contextlib import ExitStack
from typing import Any

import numpy as np
from cuda.bindings import driver as cu

from edgebio.arrays import Array
from edgebio.errors import InputError
from edgebio.hardware.driver import call
from edgebio.hardware.gpu import Gpu
from edgebio.kernels.launch import Binary, Launch

Step = Callable[[], None]
"""Puts work on the stream, and neither allocates nor waits."""

_LEGACY_STREAM = 1
_ALWAYS_ON = int(cu.CUctx_flags.CU_CTX_MAP_HOST)
_DRIVER_CHOOSES = int(cu.CUctx_flags.CU_CTX_SCHED_AUTO)
_SPIN = int(cu.CUctx_flags.CU_CTX_SCHED_SPIN)


class Device:
    """A stream, and everything allocated for it. Use it only inside `with device:`.

    That block excludes other threads and makes the primary context current in this one. PyTorch,
    CuPy and TensorRT use the same context, so their memory is ours too.
    """

    _spinning = False
    """Whether the context spins because we asked it to."""

    def __init__(self, gpu: Gpu) -> None:
        self.gpu = gpu
        self._lock = threading.RLock()
        self._closed = False
        self._depth = 0
        self._owned = ExitStack()
        self._device = call(cu.cuDeviceGet, 0)
        self._context = call(cu.cuDevicePrimaryCtxRetain, self._device)
        with self:
            self._stream = self._new_stream()
            self._owned.callback(cu.cuStreamDestroy, self._stream)
            self._produced = self.event(cu.CUevent_flags.CU_EVENT_DISABLE_TIMING)
        self.stream = int(self._stream)

    def __enter__(self) -> "Device":
        self._lock.acquire()
        try:
            if self._closed:
                raise InputError("this pipeline is closed")
            if not self._depth:
                call(cu.cuCtxPushCurrent, self._context)
            self._depth += 1
        except BaseException:
            self._lock.release()
            raise
        return self

    def __exit__(self, *exception: object) -> None:
        try:
            self._depth -= 1
            if not self._depth:
                cu.cuCtxPopCurrent()
        finally:
            self._lock.release()

    def close(self) -> None:
        """Free everything, newest first. Errors are ignored: this also follows a device fault."""
        with self._lock:
            if self._closed:
                return
            self._closed = True
            cu.cuCtxPushCurrent(self._context)
            cu.cuStreamSynchronize(self._stream)
            self._owned.close()
            cu.cuCtxPopCurrent()
            cu.cuDevicePrimaryCtxRelease(self._device)

    def on_close(self, release: Callable[[], object]) -> None:
        """Call `release` in `close`, before whatever was made earlier is freed."""
        self._owned.callback(release)

    def allocate(self, size: int) -> int:
        """The address of new device memory."""
        address = call(cu.cuMemAlloc, size)
        self._owned.callback(cu.cuMemFree, address)
        return int(address)

    def pin(self, size: int) -> tuple[Array, int]:
        """New pinned bytes, and the address at which kernels see them."""
        pointer = call(cu.cuMemHostAlloc, size, cu.CU_MEMHOSTALLOC_DEVICEMAP)
        self._owned.callback(cu.cuMemFreeHost, pointer)
        host = np.ctypeslib.as_array((ctypes.c_uint8 * size).from_address(pointer))
        return host, int(call(cu.cuMemHostGetDevicePointer, pointer, 0))

    def copy(self, to: int, source: int, size: int) -> None:
        """Queue a copy. The driver tells host from device by the addresses."""
        call(cu.cuMemcpyAsync, to, source, size, self._stream)

    def load(self, launch: Launch, binary: Binary) -> "Kernel":
        """Load a cubin, and let it have the shared memory that it needs."""
        module = call(cu.cuModuleLoadData, np.frombuffer(binary.cubin, np.uint8).ctypes.data)
        self._owned.callback(cu.cuModuleUnload, module)
        function = call(cu.cuModuleGetFunction, module, binary.entry.encode())
        opt_in = cu.CUfunction_attribute.CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES
        call(cu.cuFuncSetAttribute, function, opt_in, binary.shared_bytes)
        return Kernel(function, launch, binary, self._stream)

    def capture(self, step: Step) -> Any:
        """`step` as an executable CUDA graph. It must already have run once."""
        mode = cu.CUstreamCaptureMode.CU_STREAM_CAPTURE_MODE_THREAD_LOCAL
        call(cu.cuStreamBeginCapture, self._stream, mode)
        try:
            step()
        except BaseException:
            status, graph = cu.cuStreamEndCapture(self._stream)
            if not status:
                cu.cuGraphDestroy(graph)
            raise
        graph = call(cu.cuStreamEndCapture, self._stream)
        try:
            executable = call(cu.cuGraphInstantiate, graph, 0)
        finally:
            cu.cuGraphDestroy(graph)
        self._owned.callback(cu.cuGraphExecDestroy, executable)
        return executable

    def launch(self, graph: Any) -> None:
        """Queue a captured graph."""
        call(cu.cuGraphLaunch, graph, self._stream)

    def wait(self) -> None:
        """Return once all that is queued has finished."""
        call(cu.cuStreamSynchronize, self._stream)

    def set_spinning(self, spinning: bool) -> None:
        """Whether waits spin, or the driver chooses; on a Jetson it may then sleep in each one.

        It holds for the whole process. A program that has set other flags keeps them.
        """
        status, flags, _ = cu.cuDevicePrimaryCtxGetState(self._device)
        ours = _SPIN if Device._spinning else _DRIVER_CHOOSES
        if not status and flags & ~_ALWAYS_ON in (_DRIVER_CHOOSES, ours):
            wanted = _SPIN if spinning else _DRIVER_CHOOSES
            if flags & ~_ALWAYS_ON != wanted:
                call(cu.cuDevicePrimaryCtxSetFlags, self._device, wanted)
            Device._spinning = spinning

    def is_pinned(self, address: int) -> bool:
        """Whether a CUDA array's address is that of host memory."""
        attribute = cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_MEMORY_TYPE
        kind = call(cu.cuPointerGetAttribute, attribute, address)
        return int(kind) == int(cu.CUmemorytype.CU_MEMORYTYPE_HOST)

    def borrow(self, array: Any) -> int:
        """The address of another library's CUDA array. Work queued next waits for its contents."""
        interface = array.__cuda_array_interface__
        address = int(interface["data"][0])
        # A kernel that read foreign memory would ruin the context for the rest of the process.
        status, owner = cu.cuPointerGetAttribute(
            cu.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT, address
        )
        if status or int(owner) not in (0, int(self._context)):
            raise InputError(
                "this CUDA frame is not in the first GPU's primary context. "
                "With PyCUDA, import pycuda.autoprimaryctx in place of pycuda.autoinit"
            )
        # PyTorch and PyCUDA name no stream while they work on the default one.
        call(cu.cuEventRecord, self._produced, interface.get("stream") or _LEGACY_STREAM)
        call(cu.cuStreamWaitEvent, self._stream, self._produced, 0)
        return address

    def event(self, flags: int = 0) -> Any:
        """A new event, for `time`."""
        event = call(cu.cuEventCreate, int(flags))
        self._owned.callback(cu.cuEventDestroy, event)
        return event

    def time(self, steps: Sequence[Step], events: Sequence[Any]) -> list[float]:
        """Each step's milliseconds on the GPU. It takes one more event than there are steps."""
        call(cu.cuEventRecord, events[0], self._stream)
        for step, event in zip(steps, events[1:], strict=True):
            step()
            call(cu.cuEventRecord, event, self._stream)
        self.wait()
        return [call(cu.cuEventElapsedTime, *events[i : i + 2]) for i in range(len(steps))]

    def _new_stream(self) -> Any:
        return call(cu.cuStreamCreate, int(cu.CUstream_flags.CU_STREAM_NON_BLOCKING))


class Kernel:
    """A loaded launch. Call it with the addresses of its inputs and outputs."""

    def __init__(self, function: Any, launch: Launch, binary: Binary, stream: Any) -> None:
        self._nulls = [0] * binary.null_pointers
        self._call = function, *launch.grid, binary.threads, 1, 1, binary.shared_bytes, stream

    def __call__(self, *addresses: int) -> None:
        values = np.array([*addresses, *self._nulls], np.uint64)
        pointers = values.ctypes.data + 8 * np.arange(len(values), dtype=np.uint64)
        call(cu.cuLaunchKernel, *self._call, pointers.ctypes.data, 0)
