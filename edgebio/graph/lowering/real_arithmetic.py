"""PyTorch's complex operators written with real ones.

Its ONNX exporter lacks many that spectral models use, such as `einsum`, `exp` and assignment to a
slice. It also divides by a real number as by a complex one, which squares the divisor.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils._pytree import tree_leaves, tree_map

from edgebio.graph.lowering.complex_functions import FUNCTIONS

Operator = Callable[..., Any]

_LINEAR = """
    _unsafe_view alias cat clone constant_pad_nd copy cumsum diagonal expand flip gather index
    index_put index_select mean neg permute repeat select select_scatter slice
    split_with_sizes squeeze sum unsqueeze view where
"""
_FILLED = "full full_like scalar_tensor"


def real_decompositions(program: torch.export.ExportedProgram) -> dict[Any, Operator]:
    """A table for `run_decompositions`; empty if the program has no complex tensor."""
    if not _any_complex([node.meta.get("val") for node in program.graph.nodes]):
        return {}
    rules: dict[str, Operator] = {
        **dict.fromkeys(_LINEAR.split(), _linear),
        **dict.fromkeys(_FILLED.split(), _filled),
        **dict.fromkeys(("mul", "mm", "bmm"), _product),
        **dict.fromkeys(("add", "sub"), _sum),
        **dict.fromkeys(("_conj", "conj_physical", "_conj_physical"), _conjugate),
        "addmm": lambda _, bias, a, b, beta=1, alpha=1: beta * bias + alpha * (a @ b),
        "div": lambda _, z, w: _quotient(z, w),
        "reciprocal": lambda _, z: _quotient(1, z),
        **{name: partial(_function, function) for name, function in FUNCTIONS.items()},
        "angle": lambda _, z: _angle(z.imag, z.real),
        "slice_scatter": _assigned,
        "_to_copy": _converted,
    }
    table = dict(torch.export.default_decompositions().materialize())
    for name, rule in rules.items():
        packet = getattr(torch.ops.aten, name)
        overloads = (getattr(packet, overload) for overload in packet.overloads())
        table |= {op: partial(rule, op) for op in overloads if _is_kernel(op)}
    # Even of a real tensor, a transform is made of complex steps, such as padding.
    table = {
        op: rule if op.name().startswith("aten::fft_") else partial(_if_complex, rule)
        for op, rule in table.items()
    }
    # These act on parts: the imaginary one of a lazy conjugate, and a phase written out.
    return table | {
        torch.ops.aten._neg_view.default: torch.neg,
        torch.ops.aten.atan2.default: _angle,
    }


def _is_kernel(op: Any) -> bool:
    return torch._C._dispatch_has_kernel(op.name()) and not op._schema.is_mutable


def _if_complex(rule: Operator, *args: Any, **kwargs: Any) -> Any:
    return rule(*args, **kwargs) if _any_complex((args, kwargs)) else NotImplemented


def _any_complex(tree: Any) -> bool:
    dtypes = (getattr(leaf, "dtype", leaf) for leaf in tree_leaves(tree))
    return any(
        isinstance(d, complex) or (isinstance(d, torch.dtype) and d.is_complex) for d in dtypes
    )


def _function(function: Operator, _: Operator, *args: Any, **kwargs: Any) -> Any:
    return function(*args, **kwargs)


def _parts(z: Any) -> tuple[Any, Any]:
    """The imaginary part is None for a real value."""
    return (z.real, z.imag) if _any_complex(z) else (z, None)


def _joined(real: Tensor, imaginary: Any) -> Tensor:
    if not isinstance(imaginary, Tensor):
        imaginary = torch.full_like(real, imaginary or 0)
    return torch.complex(real, imaginary.to(real.dtype))


def _linear(op: Operator, *args: Any, **kwargs: Any) -> Any:
    def imaginary(leaf: Any) -> Any:
        if isinstance(leaf, Tensor) and leaf.is_floating_point():
            return torch.zeros_like(leaf)
        return leaf.imag if isinstance(leaf, float) or _any_complex(leaf) else leaf

    real = op(*tree_map(lambda leaf: _parts(leaf)[0], args), **kwargs)
    return tree_map(torch.complex, real, op(*tree_map(imaginary, args), **kwargs))


def _filled(op: Operator, *args: Any, **kwargs: Any) -> Tensor:
    dtype = kwargs.get("dtype") or getattr(args[0], "dtype", torch.complex64)
    *like, value = (_parts(arg)[0] if isinstance(arg, Tensor) else arg for arg in args)
    real = op(*like, value.real, **{**kwargs, "dtype": dtype.to_real()})
    return _joined(real, value.imag) if dtype.is_complex else real


def _converted(op: Operator, z: Tensor, **kwargs: Any) -> Tensor:
    dtype, (real, imaginary) = kwargs.get("dtype") or z.dtype, _parts(z)
    real = op(real, **{**kwargs, "dtype": dtype.to_real()})
    return _joined(real, imaginary) if dtype.is_complex else real


def _assigned(
    op: Operator,
    base: Tensor,
    part: Tensor,
    dim: int = 0,
    start: int | None = None,
    end: int | None = None,
    step: int = 1,
) -> Tensor:
    """`base[start:end] = part` as a concatenation, since a scatter moves one element at a time."""
    if step != 1:
        return _linear(op, base, part, dim, start, end, step)
    first, last, _ = slice(start, end).indices(size := base.shape[dim])
    pieces = base.narrow(dim, 0, first), part, base.narrow(dim, last, size - last)
    return torch.cat([piece for piece in pieces if piece.shape[dim]], dim)


def _conjugate(_: Operator, z: Tensor) -> Any:
    # PyTorch conjugates lazily, and calls this again to read the parts of such a tensor.
    return NotImplemented if z.is_conj() else torch.complex(z.real, -z.imag)


def _angle(imaginary: Tensor, real: Tensor) -> Tensor:
    """The exporter gives -pi for a negative real number, such as a mean, and PyTorch pi."""
    acute = torch.atan(imaginary.abs() / torch.where(imaginary == 0, 1.0, real.abs()))
    upper = torch.where(real < 0, torch.pi - acute, acute)
    return torch.where(imaginary < 0, -upper, upper)


def _sum(op: Any, z: Any, w: Any, alpha: Any = 1) -> Tensor:
    alpha = -alpha if op.overloadpacket is torch.ops.aten.sub else alpha
    (a, b), (c, d) = _parts(z), _parts(w if alpha == 1 else w * alpha)
    return _joined(a + c, d if b is None else b if d is None else b + d)


def _product(op: Any, z: Any, w: Any) -> Tensor:
    times = op.overloadpacket
    (a, b), (c, d) = _parts(z), _parts(w)
    if b is None or d is None:
        return _joined(times(a, c), times(a, d) if b is None else times(b, c))
    return _joined(times(a, c) - times(b, d), times(a, d) + times(b, c))


def _quotient(z: Any, w: Any) -> Tensor:
    (a, b), (c, d) = _parts(z), _parts(w)
    if d is None:
        return _joined(a / c, b / c)
    return z * (1 / w) if isinstance(w, complex) else z * torch.complex(c, -d) / (c * c + d * d)
