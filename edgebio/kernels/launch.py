"""The one description of a kernel launch, for the plugin, the Python launcher and the interpreter.

A kernel's arguments are all pointers: its inputs, its outputs, then `Binary.null_pointers` nulls.
Every size is compiled in. Nothing here needs Triton or torch.
"""

import hashlib
import math
from typing import TYPE_CHECKING, Literal

import msgspec
import numpy as np

from edgebio.arrays import Array
from edgebio.recipes import Record

if TYPE_CHECKING:
    import onnx

DOMAIN = "edgebio"
"""A plugin node's domain, and also its `plugin_namespace`."""

OP_TYPE = "Kernel"
PLUGIN_VERSION = "1"

ALIGNMENT = 16
"""Bytes. The compiled code assumes it of every argument."""

_ALWAYS_IN_KEY = ("constants", "inputs", "stages", "registers")


class Buffer(Record, frozen=True):
    """A dense, row-major array in device memory."""

    dtype: Literal["float16", "float32", "int32"]
    shape: tuple[int, ...]

    @classmethod
    def of(cls, array: Array) -> "Buffer":
        """The buffer that holds this array."""
        return msgspec.convert({"dtype": array.dtype.name, "shape": array.shape}, cls)

    @property
    def nbytes(self) -> int:
        return math.prod(self.shape) * np.dtype(self.dtype).itemsize


class Launch(Record, frozen=True):
    """What to run, on any GPU or in the interpreter."""

    kernel: str
    """A function in `edgebio.kernels.device`, as `module.function`."""
    constants: dict[str, int | float]
    inputs: tuple[Buffer, ...]
    outputs: tuple[Buffer, ...]
    grid: tuple[int, int, int]
    warps: int = 4
    stages: int = 1
    """The depth to which Triton pipelines the loads in a loop."""
    registers: int | None = None
    """The most that a thread may have, where the assembler's own choice is worse."""

    @property
    def key(self) -> str:
        """A name that only equal launches share. Bundles store it, so it must not come to differ.

        A field that is added to the class therefore joins it only where that field is set.
        """
        fields = msgspec.structs.asdict(self).items()
        named = {name: value for name, value in fields if value or name in _ALWAYS_IN_KEY}
        digest = hashlib.sha256(msgspec.json.encode(named, order="sorted")).hexdigest()
        return f"{self.kernel.rpartition('.')[2]}-{digest[:12]}"


class Binary(Record, frozen=True):
    """A launch compiled for one architecture: the rest of what `cuLaunchKernel` needs."""

    cubin: bytes
    entry: str
    threads: int
    shared_bytes: int
    """Dynamic. Above 48 KB the caller must opt in, with `cuFuncSetAttribute`."""
    null_pointers: int
    """Triton's trailing scratch arguments, which these kernels never read."""
    ptx: str = ""
    """What the cubin was assembled from. A bundle does not store it."""


def power_of_two(size: int, least: int = 1) -> int:
    """`size` rounded up to a length that a Triton tile can have."""
    return max(least, 1 << (size - 1).bit_length())


def plugin_node(launch: Launch, name: str, inputs: list[str], output: str) -> "onnx.NodeProto":
    """The ONNX node that runs `launch`."""
    from onnx.helper import make_node

    return make_node(
        OP_TYPE,
        inputs,
        [output],
        name,
        domain=DOMAIN,
        plugin_namespace=DOMAIN,
        plugin_version=PLUGIN_VERSION,
        launch=msgspec.json.encode(launch),
    )


def node_launch(node: "onnx.NodeProto") -> Launch:
    """The launch that a plugin node stands for."""
    stored = next(attribute.s for attribute in node.attribute if attribute.name == "launch")
    return msgspec.json.decode(stored, type=Launch)
