"""The tensors inside a user's network, any of which a description may name as its output."""

import re
from math import prod
from pathlib import Path
from typing import NamedTuple

import numpy as np

from edgebio.graph.foreign.onnx_file import read_onnx, with_outputs
from edgebio.graph.foreign.reference import run_original
from edgebio.graph.foreign.refusal import refusing
from edgebio.graph.lowering.shapes import ShapeRule, interface

_LISTED = 8
_LAST_NODES = 100
"""Of an ONNX graph, whose shapes are known only once it has run."""


class _Inner(NamedTuple):
    name: str
    modules: tuple[str, ...]
    """The PyTorch modules that it is computed in, from the outermost."""
    shape: tuple[int, ...]
    """For one face. Empty where it is not known, or the values are not floats."""


def find_tensor(source: Path, shapes: ShapeRule, name: str) -> str | None:
    """The tensor of this name, or in a `.pt2` the last one that the module of this name makes.

    An ONNX exporter joins layers across modules, so there a module's result may be gone.
    """
    if source.suffix.lower() != ".pt2":
        graph = read_onnx(source, shapes).graph
        return name if any(name in node.output for node in graph.node) else None
    tensors = _of_program(source)[::-1]
    found = [t for t in tensors if t.name == name] or [t for t in tensors if name in t.modules]
    return found[0].name if found else None


def candidates(source: Path, shapes: ShapeRule) -> str:
    """The last few vectors that the network computes, in order, as a phrase for the user."""
    tensors = _of_program(source) if source.suffix.lower() == ".pt2" else _of_onnx(source, shapes)
    listed = [
        f"{name} ({prod(shape)} values{f', from {modules[-1]}' if modules else ''})"
        for name, modules, shape in tensors
        if len(shape) > 1 and shape[0] == 1 and prod(shape) == max(shape) > 1
    ]
    return ", ".join(listed[-_LISTED:]) or "none"


def _of_onnx(source: Path, shapes: ShapeRule) -> list[_Inner]:
    model, modules = read_onnx(source, shapes), dict[str, tuple[str, ...]]()
    for node in model.graph.node[-_LAST_NODES:]:
        notes = {entry.key: entry.value for entry in node.metadata_props}
        scopes = re.findall(r"'([^']*)'", notes.get("pkg.torch.onnx.name_scopes", ""))
        # The first is the model itself, and the last the operator.
        modules |= dict.fromkeys(filter(None, node.output), tuple(scopes[1:-1]))
    feed = {t.name: np.ones(t.shape, t.dtype) for t in interface(model.graph.input)}
    with refusing(f"{source} does not run", "Export it again"):
        found = run_original(with_outputs(model, list(modules)))(feed)
    return [
        _Inner(name, modules[name], value.shape)
        for name, value in found.items()
        if isinstance(value, np.ndarray) and value.dtype.kind == "f"
    ]


def _of_program(source: Path) -> list[_Inner]:
    from edgebio.graph.foreign.pt2_archive import DTYPES, read_archive
    from edgebio.graph.foreign.pt2_graph import tensor_names

    tensors = []
    with refusing(f"{source} is damaged or not a .pt2 file", "Save it with torch.export.save"):
        graph = read_archive(source)[0]["graph_module"]["graph"]
        for node in graph["nodes"]:
            # Each module is written as key,path,class.
            paths = re.findall(
                r"[^,;]*,([^,;]*),[^;]*", node["metadata"].get("nn_module_stack", "")
            )
            for name in tensor_names(node["outputs"]):
                meta = graph["tensor_values"][name]
                shape = [size.get("as_int", 0 if i else 1) for i, size in enumerate(meta["sizes"])]
                known = DTYPES[meta["dtype"]].is_floating_point and all(shape)
                tensors.append(
                    _Inner(name, tuple(filter(None, paths)), tuple(shape if known else ()))
                )
    return tensors
