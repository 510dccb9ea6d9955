"""Give a graph's inputs static shapes, and describe its inputs and outputs."""

import shlex
from collections.abc import Callable, Iterable, Mapping, Sequence
from math import prod

import onnx

from edgebio.bundle.manifest import Tensor
from edgebio.errors import InputError

Shapes = Mapping[str, tuple[int, ...]]
Dimensions = Sequence[int | str]
"""A size where it is fixed, and a name (or `?`) where it is dynamic."""

ShapeRule = Callable[[Mapping[str, Dimensions]], Shapes]
"""Chooses the inputs' shapes from those that the model declares."""

MAX_INPUT_VALUES = 100_000_000
"""In one input: a batch of sixteen full-HD colour frames."""


def dimensions(value: onnx.ValueInfoProto) -> Dimensions:
    """A tensor's declared shape. Some exporters write a dynamic size as -1 or 0."""
    declared = value.type.tensor_type.shape.dim
    return [dim.dim_value if dim.dim_value > 0 else dim.dim_param or "?" for dim in declared]


def interface(values: Iterable[onnx.ValueInfoProto]) -> tuple[Tensor, ...]:
    """Describe the inputs or the outputs of a static graph."""
    return tuple(
        Tensor(
            value.name,
            onnx.helper.tensor_dtype_to_np_dtype(value.type.tensor_type.elem_type).name,
            tuple(dim.dim_value for dim in value.type.tensor_type.shape.dim),
        )
        for value in values
    )


def resolve_shapes(
    declared: Mapping[str, Dimensions], given: Shapes | ShapeRule
) -> dict[str, tuple[int, ...]]:
    """A shape for every input. One that is not given takes named dimensions from those that are."""
    if callable(given):
        return dict(given(declared))
    named: dict[int | str, int] = {}
    for name, shape in given.items():
        if name not in declared:
            raise InputError(f"--shape names {name}, but the inputs are: {', '.join(declared)}")
        pairs = list(zip(declared[name], shape, strict=False))
        fits = all(dim == size or isinstance(dim, str) for dim, size in pairs)
        if not fits or len(shape) != len(declared[name]):
            raise InputError(
                f"--shape {name}={spell(shape)} does not fit {name} ({spell(declared[name])}). "
                "Keep its rank and its fixed sizes"
            )
        named |= {dim: size for dim, size in pairs if dim != "?"}
    shapes: dict[str, Dimensions] = {
        name: given.get(name) or [named.get(dim, dim) for dim in dims]
        for name, dims in declared.items()
    }
    if dynamic := {name: dims for name, dims in shapes.items() if str in map(type, dims)}:
        sizes = (
            f"{dim}: axis {axis} of {name}".removeprefix("?: ")
            for name, dims in dynamic.items()
            for axis, dim in enumerate(dims)
            if isinstance(dim, str)
        )
        flags = (f"--shape {shlex.quote(name)}={spell(dims)}" for name, dims in dynamic.items())
        raise InputError(
            f"the model has dynamic dimensions ({', '.join(sizes)}) and an engine needs fixed "
            f"ones. Put numbers in: {' '.join(flags)}"
        )
    resolved = {name: tuple(map(int, dims)) for name, dims in shapes.items()}
    for name, shape in resolved.items():
        if prod(shape) > MAX_INPUT_VALUES:
            raise InputError(
                f"{name} ({spell(shape)}) is past the limit of {MAX_INPUT_VALUES:,} values. "
                "Use a smaller shape"
            )
    return resolved


def resize(model: onnx.ModelProto, shapes: Shapes) -> onnx.ModelProto:
    """Set these inputs' shapes, fixed before or not, and forget those that follow from them."""
    resized = onnx.ModelProto()
    resized.CopyFrom(model)
    del resized.graph.value_info[:]
    for value in resized.graph.input:
        if value.name in shapes:
            kind = value.type.tensor_type.elem_type
            value.type.CopyFrom(onnx.helper.make_tensor_type_proto(kind, shapes[value.name]))
    for value in resized.graph.output:
        for dim in value.type.tensor_type.shape.dim:
            dim.Clear()
    return resized


def spell(dims: Dimensions) -> str:
    return "x".join(f"<{dim}>" if isinstance(dim, str) else str(dim) for dim in dims)
