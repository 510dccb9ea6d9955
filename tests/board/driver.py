"""A CUDA driver over host memory that is stricter than the real one.

A kernel runs from the PTX that its cubin was assembled from. Work waits on its stream until
somebody synchronises, so a missing wait gives a wrong answer. A broken rule fails the call and is
kept in `faults`.
"""

import ctypes
import hashlib
import inspect
import itertools
import subprocess
import threading
from collections import Counter, defaultdict
from functools import cache, partial
from pathlib import Path

import numpy as np
from cuda import bindings
from msgspec.structs import astuple, replace

from edgebio.files import cache_folder, locked
from edgebio.kernels.compiler import compile_kernels
from edgebio.kernels.face import face_launches
from edgebio.kernels.launch import ALIGNMENT, DOMAIN, node_launch
from edgebio.kernels.preprocess import FRAME, Placed
from edgebio.kernels.store import load_kernel
from edgebio.kernels.view import view_launches
from tests.board.heap import Heap, view
from tests.ptx.launch import run_binary
from tests.ptx.memory import Allocation

SM = 87
VERSION = {"12": 12060, "13": 13000}[bindings.__version__[:2]]
"""The oldest JetPack driver for the installed bindings."""
CONTEXT = 0xC0DE
_HOOK = ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_char_p, ctypes.POINTER(ctypes.c_uint64))
_ILLEGAL_ADDRESS, _CAPTURE_INVALIDATED, _UNKNOWN = 700, 901, 999
_WITHOUT_CONTEXT = "cuInit", "cuDevice", "cuCtxPush"
_WHILE_CAPTURING = "cuMemcpyAsync", "cuLaunchKernel", "cuStreamEndCapture", "cuCtxP"
_OWNING_CONTEXT, _MEMORY_TYPE = 1, 2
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
        self.rounding = "down"
        """Of approximate instructions; see `tests.ptx.threads.ROUNDINGS`."""
        self.retained = self.flags = 0
        self.objects = {}
        self._handles = itertools.count(0x1000)
        self._queues = defaultdict(list)
        self._kernels, self._sources = {}, {}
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
        """Remember which launch each of a bundle's cubins stands for.

        A bundle from an earlier release needs its PTX in a folder `ptx`, under each cubin's hash.
        """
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
        self._sources |= {file.stem: file.read_text() for file in bundle.root.glob("ptx/*.ptx")}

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

    def cuDevicePrimaryCtxGetState(self, device, flags, active):
        _put(flags, self.flags, ctypes.c_uint)
        _put(active, bool(self.retained), ctypes.c_int)

    def cuDevicePrimaryCtxSetFlags(self, device, flags):
        self.flags = flags & _INT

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
        kind = self.heap.kind(address)
        if attribute & _INT == _MEMORY_TYPE:
            _put(out, 1 if kind == "pinned" else 2, ctypes.c_uint)
        else:
            assert attribute & _INT == _OWNING_CONTEXT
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
        launch = replace(launch, grid=(x & _INT, y & _INT, z & _INT))
        self.queue(stream, partial(self._run, launch, binary, addresses[: len(buffers)]))

    def _run(self, launch, binary, addresses):
        arrays, frame = [], None
        for address, buffer in zip(addresses, launch.inputs + launch.outputs, strict=True):
            # PyTorch's tensors are CPU ones here, so this refuses only what is not allocated.
            self.heap.kind(address, buffer.nbytes)
            arrays.append(view(address, buffer.nbytes))
        if launch.kernel.startswith(("preprocess", "detect.shrink")):
            placed = Placed(*FRAME.unpack_from(arrays[0]))
            rows = placed.height * 3 // 2 if placed.nv12 else placed.height
            size = (rows - 1) * placed.pitch + placed.width * placed.channels
            assert self.heap.kind(placed.address, size) == "device", "a frame in uncached memory"
            frame = Allocation("the frame", placed.address, view(placed.address, size), False)
        binary = replace(binary, ptx=self._source(launch, binary))
        run_binary(launch, binary, addresses, arrays, frame, self.rounding)
        self.sabotage(launch, addresses)

    def _source(self, launch, binary):
        """The PTX of this very cubin."""
        digest = hashlib.sha256(binary.cubin).hexdigest()
        if digest not in self._sources:
            [compiled] = compile_kernels([(launch, SM)])
            assert compiled.cubin == binary.cubin, f"no PTX is known for this {launch.kernel}"
            self._sources[digest] = compiled.ptx
        return self._sources[digest]


def array_at(address, dtype, shape):
    """The pretend GPU's memory as an array."""
    size = int(np.prod(shape)) * np.dtype(dtype).itemsize
    return view(address, size).view(dtype).reshape(shape)
