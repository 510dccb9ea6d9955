"""How a `.pt2`'s operators are called while it is traced for ONNX."""

from typing import Any

import torch
from torch import Tensor
from torch._subclasses.fake_tensor import is_fake
from torch.nn import functional
from torch.utils._python_dispatch import _disable_current_modes
from torch.utils._pytree import tree_leaves, tree_map_only

from edgebio.graph.foreign.pt2_archive import Json
from edgebio.graph.foreign.pt2_graph import Function, function_of, tensor_names

aten = torch.ops.aten


class Tracing:
    """Has PyTorch evaluate all that no input reaches, such as windows and frequency grids.

    Its ONNX exporter lacks many of those operators, and gives some other values.
    """

    def __init__(self, graph: Json) -> None:
        self._written = _written(graph)

    def __call__(self, node: Json, function: Function, args: list[Any], kwargs: Json) -> Any:
        traced = any(map(is_fake, tree_leaves((args, kwargs))))
        if not traced and _is_repeatable(function):
            with _disable_current_modes(), torch._C.DisableTorchFunction():
                result = function(*args, **kwargs)
            if self._written.isdisjoint(tensor_names(node["outputs"])):
                return result
            return tree_map_only(Tensor, lambda tensor: self.lifted(tensor).clone(), result)
        if isinstance(function, torch._ops.OpOverload):
            args, kwargs = tree_map_only(Tensor, self.lifted, (args, kwargs))
        return _WRITTEN_OUT.get(function, function)(*args, **kwargs)

    def given(self, item: Json, value: Any) -> Any:
        """One of the graph's inputs. A weight that the program writes to is copied first."""
        written = not self._written.isdisjoint(tensor_names(item))
        return self.lifted(value).clone() if written else value

    @staticmethod
    def lifted(tensor: Tensor) -> Tensor:
        """A constant in a form that ONNX can store: real, and in one piece."""
        if is_fake(tensor):
            return tensor
        with _disable_current_modes(), torch._C.DisableTorchFunction():
            parts = [tensor.real, tensor.imag] if tensor.is_complex() else [tensor]
            parts = [part.resolve_neg().contiguous() for part in parts]
        return torch.complex(parts[0], parts[1]) if len(parts) == 2 else parts[0]


def _is_repeatable(function: Function) -> bool:
    return (
        isinstance(function, torch._ops.OpOverload)
        and torch.Tag.nondeterministic_seeded not in function.tags
        and "empty" not in function.name()
    )


def _written(graph: Json) -> set[str]:
    """The tensors that are changed in place, themselves or through a view."""
    written: set[str] = set()
    for node in reversed(graph["nodes"]):
        for item in node["inputs"]:
            if body := item["arg"].get("as_graph"):
                inner = _written(body["graph"])
                written |= inner
                if not inner.isdisjoint(tensor_names(body["graph"]["inputs"])):
                    written.update(tensor_names([other["arg"] for other in node["inputs"]]))
        if isinstance(function := function_of(node), torch._ops.OpOverload):
            aliases = {a.name: a.alias_info for a in function._schema.arguments if a.alias_info}
            passed_on = not written.isdisjoint(tensor_names(node["outputs"]))
            changes = function is not aten.detach_.default  # It follows every `torch.tensor`.
            for item in node["inputs"]:
                if (alias := aliases.get(item["name"])) and (
                    passed_on or (alias.is_write and changes)
                ):
                    written.update(tensor_names(item["arg"]))
    return written


def _istft(
    spectrum: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """PyTorch's own checks the window's values, which a trace cannot. The reference run does."""
    hop, count = hop_length or n_fft // 4, spectrum.shape[-1]
    window = torch.ones(win_length or n_fft) if window is None else window
    margin = n_fft - len(window)
    window = functional.pad(window, (margin // 2, margin - margin // 2))[:, None]
    invert = torch.fft.ifft if return_complex else torch.fft.irfft
    frames = invert(spectrum, n_fft, -2, "ortho" if normalized else None) * window
    whole, start = n_fft + hop * (count - 1), n_fft // 2 * center
    length = whole - 2 * start if length is None else length

    def overlap_add(frames: Tensor) -> Tensor:
        if frames.is_complex():
            return torch.complex(overlap_add(frames.real), overlap_add(frames.imag))
        rows = frames.reshape(-1, n_fft, count)
        summed = functional.fold(rows, (1, whole), (1, n_fft), stride=(1, hop))
        return summed.reshape(*frames.shape[:-2], whole)[..., start : start + length]

    wave = overlap_add(frames) / overlap_add((window * window).expand(n_fft, count))
    return functional.pad(wave, (0, length - wave.shape[-1]))


def _fold(columns: Tensor, *args: Any, **kwargs: Any) -> Tensor:
    """ONNX's `Col2Im` needs a batch axis."""
    folded = aten.col2im(columns.reshape(-1, *columns.shape[-2:]), *args, **kwargs)
    return folded if columns.ndim == 3 else folded[0]


def _hypot(x: Tensor, y: Tensor) -> Tensor:
    """The exporter has no such operator."""
    return (x * x + y * y).sqrt()


_WRITTEN_OUT: dict[Any, Function] = {
    aten.istft.default: _istft,
    aten.col2im.default: _fold,
    aten.hypot.default: _hypot,
}
