"""A CUDA driver over host memory that is stricter than the real one.

Work waits on its stream until somebody synchronises, so a missing wait gives a wrong answer. A
broken rule fails the call and is kept in `faults`.
"""

import ctypes
import hashlib
import inspect
import itertools
import struct
import subprocess
import threading
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
from cuda import bindings
from msgspec.structs import astuple

from edgebio.files import cache_folder, locked
from edgebio.kernels.face import face_launches
from edgebio.kernels.launch import ALIGNMENT, DOMAIN, node_launch
from edgebio.kernels.preprocess import FRAME
from edgebio.kernels.store import load_kernel
from edgebio.kernels.view import view_launches
from tests.board.heap import Heap, run_kernel, view

SM = 87
VERSION = {"12": 12060, "13": 13000}[bindings.__version__[:2]]
"""The oldest JetPack driver for the installed bindings."""
CONTEXT = 0xC0DE
_HOOK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
_ILLEGAL_ADDRESS, _CAPTURE_INVALIDATED, _UNKNOWN = 700, 901, 999
_WITHOUT_CONTEXT = "cuInit", "cuDevice", "cuCtxPush"
_WHILE_CAPTURING = "cuMemcpyAsync", "cuLaunchKernel", "cuStreamEndCapture", "cuCtxP"
_INT = 0xFFFFFFFF
"""A 32-bit argument leaves the upper half of its register undefined."""


def _put(address, value, kind=ctypes.c_uint64):
    kind.from_address(address).value = value


@cache
def library():
    """Once this is loaded, the process's `libcuda.so.1` is the pretend one."""
    source = Path(__file__).with_name("libcuda.c")
    calls = " ".join(f"CALL({name})" for name in vars(Driver) if name.startswith("cu"))
    digest = hashlib.sha256(source.read_bytes() + f"{calls}{VERSION}".encode()).hexdigest()[:12]
    folder = cache_folder(f"tests/{digest}")
    with locked(folder):
        if not (folder / "libcuda.so.1").exists():
            options = ["-shared", "-fPIC", "-Wl,-soname,libcuda.so.1", f"-DCALLS={calls}"]
            options.append(f"-DDRIVER_VERSION={VERSION}")
            subprocess.run(["cc", *options, source, "-o", folder / "libcuda.so.1"], check=True)
    return ctypes.CDLL(str(folder / "libcuda.so.1"))


class Driver:
    active = None

    def __init__(self, integrated=True, sm_count=8, init_status=0):
        self.integrated, self.sm_count, self.init_status = integrated, sm_count, init_status
        self.heap = Heap()
        self.calls = Counter()
        self.faults = []
        self.copied = self.downloaded = 0
        self.broken = False
        """Set it to fail as a GPU does after a kernel's illegal access."""
        self.sabotage = lambda launch, addresses: None
        """Called after each kernel."""
        self.retained = 0
        self.objects = {}
        self._handles = itertools.count(0x1000)
        self._queues = defaultdict(list)
        self._kernels = {}
        self._thread = threading.local()
        self._hook = _HOOK(self._dispatch)

    def __enter__(self):
        hook = ctypes.c_void_p.in_dll(library(), "fake_hook")
        hook.value = ctypes.cast(self._hook, ctypes.c_void_p).value
        Driver.active = self
        return self

    def __exit__(self, *exception):
        ctypes.c_void_p.in_dll(library(), "fake_hook").value = Driver.active = None

    def do_nothing(self):
        """From now on every call succeeds at once, and has no effect."""
        hook = ctypes.c_void_p.in_dll(library(), "fake_hook")
        hook.value = ctypes.cast(library().do_nothing, ctypes.c_void_p).value

    def learn(self, bundle):
        """A cubin cannot run here, so remember which launch each of a bundle's stands for."""
        import onnx

        manifest = bundle.manifest
        launches = [
            launch
            for name, network in manifest.networks.items()
            if network.face_input
            for launch in face_launches(bundle, name, SM)
        ]
        if bundle.takes_faces and (viewing := view_launches(bundle, SM)):
            launches += astuple(viewing)
        for graph in manifest.networks["model"].graphs:
            nodes = onnx.load(bundle.path(graph.file)).graph.node
            launches += [node_launch(node) for node in nodes if node.domain == DOMAIN]
        for launch in launches:
            binary = load_kernel(bundle, launch, SM)
            self._kernels[binary.cubin] = launch, binary

    def queue(self, stream, work):
        """Put `work()` on a stream, or in the graph that it is capturing."""
        capture = getattr(self._thread, "capture", None)
        if getattr(self._thread, "running", False):
            work()
        elif capture:
            assert capture["stream"] == stream, "work left the capturing stream"
            capture["work"].append(work)
        else:
            self._queues[stream].append(work)

    def _flush(self, stream):
        outer, self._thread.running = getattr(self._thread, "running", False), True
        try:
            while self._queues[stream]:
                self._queues[stream].pop(0)()
        finally:
            self._thread.running = outer

    def _dispatch(self, name, arguments):
        name = name.decode()
        method = getattr(self, name)
        if not getattr(self._thread, "running", False):
            self.calls[name] += 1
        capture = getattr(self._thread, "capture", None)
        if capture and not name.startswith(_WHILE_CAPTURING):
            capture["valid"] = False
            return _CAPTURE_INVALIDATED
        if self.broken and name in ("cuGraphLaunch", "cuStreamSynchronize"):
            return _ILLEGAL_ADDRESS
        try:
            assert name.startswith(_WITHOUT_CONTEXT) or self._contexts(), "no current context"
            return method(*arguments[: len(inspect.signature(method).parameters)]) or 0
        except Exception as error:
            self.faults.append(f"{name}: {error!r}")
            return _UNKNOWN

    def _contexts(self):
        return vars(self._thread).setdefault("contexts", [])

    def _new(self, out, value):
        handle = next(self._handles)
        self.objects[handle] = value
        _put(out, handle)

    def _destroy(self, handle):
        del self.objects[handle]

    cuStreamDestroy = cuEventDestroy = cuGraphDestroy = cuGraphExecDestroy = _destroy
    cuModuleUnload = _destroy

    def cuInit(self):
        return self.init_status

    def cuDeviceGet(self, out):
        _put(out, 0, ctypes.c_int)

    def cuDeviceGetName(self, out):
        ctypes.memmove(out, b"Pretend Orin\0", 13)

    def cuDeviceTotalMem(self, out):
        _put(out, 8 << 30)

    def cuDeviceGetAttribute(self, out, attribute):
        values = {75: SM // 10, 76: SM % 10, 16: self.sm_count, 18: self.integrated}
        _put(out, values[attribute & _INT], ctypes.c_int)

    def cuDevicePrimaryCtxRetain(self, out):
        self.retained += 1
        _put(out, CONTEXT)

    def cuDevicePrimaryCtxRelease(self):
        self.retained -= 1

    def cuCtxPushCurrent(self, context):
        assert context == CONTEXT and self.retained
        self._contexts().append(context)

    def cuCtxPopCurrent(self):
        self._contexts().pop()

    def cuMemAlloc(self, out, size):
        _put(out, self.heap.allocate(size, "device"))

    def cuMemHostAlloc(self, out, size, flags):
        assert flags & 2, "not mapped"
        _put(out, self.heap.allocate(size, "pinned"))

    def cuMemHostGetDevicePointer(self, out, pointer):
        _put(out, pointer)

    def cuMemFree(self, address):
        del self.heap.blocks[address]

    cuMemFreeHost = cuMemFree

    def cuPointerGetAttribute(self, out, attribute, address):
        assert attribute & _INT == 1
        kind = self.heap.kind(address)
        _put(out, CONTEXT + (kind == "another context"))
        return int(kind == "pageable")

    def cuMemcpyAsync(self, to, source, size, stream):
        def work():
            ctypes.memmove(to, source, size)
            self.copied += size
            self.downloaded += size * (self.heap.kind(to, size) != "device")

        if "pageable" in (self.heap.kind(to, size), self.heap.kind(source, size)):
            assert not getattr(self._thread, "capture", None), "captured a pageable copy"
        self.queue(stream, work)

    def cuStreamCreate(self, out, flags):
        assert flags & _INT == 1, "a blocking stream's capture breaks others' default stream"
        self._new(out, "stream")

    def cuStreamSynchronize(self, stream):
        self._flush(stream)

    def cuEventCreate(self, out):
        self._new(out, {})

    def cuEventRecord(self, event, stream):
        self.objects[event].update(stream=stream, place=len(self._queues[stream]))

    def cuStreamWaitEvent(self, stream, event):
        self.queue(stream, partial(self._flush, self.objects[event]["stream"]))

    def cuEventElapsedTime(self, out, start, end):
        """The number of jobs between the two events."""
        _put(out, self.objects[end]["place"] - self.objects[start]["place"], ctypes.c_float)

    def cuStreamBeginCapture(self, stream):
        self._thread.capture = {"stream": stream, "work": [], "valid": True}

    def cuStreamEndCapture(self, stream, out):
        capture, self._thread.capture = self._thread.capture, None
        if not capture["valid"]:
            return _CAPTURE_INVALIDATED
        return self._new(out, capture["work"])

    def cuGraphInstantiateWithFlags(self, out, graph):
        self._new(out, self.objects[graph])

    def cuGraphLaunch(self, graph, stream):
        jobs = self.objects[graph]
        self.queue(stream, lambda: [work() for work in jobs])

    def cuModuleLoadData(self, out, image):
        header = ctypes.string_at(image, 64)
        cubin = next(
            c for c in self._kernels if c[:64] == header and ctypes.string_at(image, len(c)) == c
        )
        self._new(out, {"kernel": self._kernels[cubin], "shared": 48 << 10})

    def cuModuleGetFunction(self, out, module, name):
        assert ctypes.string_at(name).decode() == self.objects[module]["kernel"][1].entry
        _put(out, module)

    def cuFuncSetAttribute(self, function, attribute, value):
        assert attribute & _INT == 8 and value & _INT <= 163 << 10
        self.objects[function]["shared"] = value & _INT

    def cuLaunchKernel(self, function, x, y, z, threads, one, also_one, shared, stream, arguments):
        launch, binary = self.objects[function]["kernel"]
        block = [value & _INT for value in (threads, one, also_one, shared)]
        assert block == [binary.threads, 1, 1, binary.shared_bytes]
        assert binary.shared_bytes <= self.objects[function]["shared"], "no opt-in"
        buffers = launch.inputs + launch.outputs
        slots = (ctypes.c_uint64 * (len(buffers) + binary.null_pointers)).from_address(arguments)
        addresses = [ctypes.c_uint64.from_address(slot).value for slot in slots]
        assert not any(addresses[len(buffers) :]) and not any(a % ALIGNMENT for a in addresses)
        grid = x & _INT, y & _INT, z & _INT
        self.queue(stream, partial(self._run, launch, grid, addresses[: len(buffers)]))

    def _run(self, launch, grid, addresses):
        sizes = [buffer.nbytes for buffer in launch.inputs + launch.outputs]
        if launch.kernel.startswith(("preprocess", "detect.shrink")):
            frame, pitch, height, width, channels, nv12 = struct.unpack_from(
                FRAME.format, view(addresses[0], FRAME.size)
            )
            height += nv12 * height // 2
            assert self.heap.kind(frame, (height - 1) * pitch + width * channels) != "pageable"
        # PyTorch's tensors are CPU ones here, which the interpreter's process cannot see.
        seen = list(addresses)
        for index, (address, size) in enumerate(zip(addresses, sizes, strict=True)):
            if self.heap.kind(address, size) == "pageable":
                seen[index] = self.heap.allocate(size, "device")
                ctypes.memmove(seen[index], address, size)
        run_kernel(launch, grid, seen)
        for address, copy, size in zip(addresses, seen, sizes, strict=True):
            if copy != address:
                ctypes.memmove(address, copy, size)
                self.cuMemFree(copy)
        self.sabotage(launch, addresses)


def array_at(address, dtype, shape):
    """The pretend GPU's memory as an array."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return view(address, size).view(dtype).reshape(shape)
