"""Run Triton in a child process.

A process can either compile or interpret, which is fixed when Triton is first imported, and torch
imports it on its own. A child also turns a compiler crash into a message.
"""

from dataclasses import replace
from importlib import import_module, metadata
from typing import Any

from edgebio.child import Child
from edgebio.errors import MissingError


def triton_version() -> str:
    """The installed version, found without importing it."""
    try:
        return metadata.version("triton")
    except metadata.PackageNotFoundError:
        raise MissingError(
            "the GPU kernels need Triton. In the edgebio checkout, run: pip install '.[onnx]'"
        ) from None


def device_function(kernel: str) -> Any:
    """The Triton function that a launch names. For use inside a worker."""
    module, _, function = kernel.partition(".")
    return getattr(import_module(f"edgebio.kernels.device.{module}"), function)


def interpreted_function(kernel: str) -> Any:
    """The same, in a worker that interprets."""
    from triton.runtime.interpreter import interpreter_builder as builder

    # Outside Triton's debug mode these checks report nothing, and they take a third of the time.
    builder.options = replace(builder.options, sanitize_overflow=False)
    return device_function(kernel)


class Worker(Child):
    """A child in which Triton either interprets or compiles."""

    def __init__(self, *, interpret: bool) -> None:
        triton_version()
        super().__init__("Triton", TRITON_INTERPRET=str(int(interpret)))
