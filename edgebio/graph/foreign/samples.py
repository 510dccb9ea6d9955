"""A user's input tensors for a foreign model, from `.npy` or `.npz`."""

import zipfile
import zlib
from collections.abc import Sequence
from pathlib import Path
from tokenize import TokenError

import numpy as np

from edgebio.arrays import Array, evenly
from edgebio.bundle.manifest import Tensor
from edgebio.bundle.selftest import Tensors
from edgebio.errors import InputError
from edgebio.files import absence

MAX_SAMPLE_BYTES = 4_000_000_000
"""Of an `.npz` once unpacked. An `.npy` is mapped from the disk, and has no limit."""

_JUDGED_VALUES = 20_000_000


def read_samples(path: Path, inputs: Sequence[Tensor]) -> list[Tensors]:
    """One feed a sample, with exactly the names, shapes and types of `inputs`.

    An array holds one sample, a stack of them, or a longer first axis that is cut into batches.
    An `.npz` names its arrays after the inputs, unless there is one of each.
    """
    arrays = _load(path)
    if len(arrays) == len(inputs) == 1:
        arrays = dict(zip([inputs[0].name], arrays.values(), strict=True))
    names = [tensor.name for tensor in inputs]
    if not set(names) <= set(arrays):
        raise InputError(f"{path}: needs an .npz with an array for each input: {', '.join(names)}")
    stacks = [_stack(path, arrays[tensor.name], tensor) for tensor in inputs]
    if len({len(stack) for stack in stacks}) > 1:
        raise InputError(f"{path}: its arrays hold different numbers of samples")
    return [
        {name: stack[index, ...] for name, stack in zip(names, stacks, strict=True)}
        for index in range(len(stacks[0]))
    ]


def some_samples(path: Path, inputs: Sequence[Tensor], most: int = 256) -> list[Tensors]:
    """Samples from all through the file, fewer where they are large."""
    feeds = read_samples(path, inputs)
    values = sum(value.size for value in feeds[0].values())
    return [feeds[i] for i in evenly(len(feeds), min(most, max(3, _JUDGED_VALUES // values)))]


def _load(path: Path) -> dict[str, Array]:
    if not path.is_file():
        raise InputError(f"{path}: {absence(path)}. Samples are one .npy or .npz file")
    try:
        loaded = np.load(path, mmap_mode="r", allow_pickle=False)
        if isinstance(loaded, np.ndarray):
            return {"": np.asarray(loaded)}
        with loaded:
            if sum(entry.file_size for entry in loaded.zip.infolist()) > MAX_SAMPLE_BYTES:
                raise InputError(
                    f"{path}: unpacks to more than the limit of {MAX_SAMPLE_BYTES // 10**9} GB. "
                    "Use fewer samples"
                )
            return {name: np.asarray(array) for name, array in loaded.items()}
    except (ValueError, EOFError, MemoryError, TokenError, zipfile.BadZipFile, zlib.error):
        raise InputError(
            f"{path}: damaged, or not plain arrays (pickles are never loaded). "
            "Save it with numpy.save or numpy.savez"
        ) from None


def _stack(path: Path, array: Array, tensor: Tensor) -> Array:
    """The array as samples x `tensor.shape`."""
    shape = tensor.shape
    if shape and array.ndim == len(shape) and array.shape[1:] == shape[1:]:
        if len(array) % shape[0]:
            raise InputError(
                f"{path}: {len(array)} rows for {tensor.name} do not fill batches of {shape[0]}"
            )
        array = array.reshape(len(array) // shape[0], *shape)
    elif array.shape == shape:
        array = array[None]
    if array.shape[1:] != shape or not array.size:
        raise InputError(
            f"{path}: {tensor.name} takes shape {shape}, or a stack of them, not {array.shape}"
        )
    if array.dtype.kind not in "biuf":
        raise InputError(f"{path}: {tensor.name} takes {tensor.dtype}, not {array.dtype}")
    with np.errstate(all="ignore"):
        cast = array.astype(tensor.dtype, order="C", copy=False)
    if not np.isfinite([cast.min(), cast.max()]).all():
        raise InputError(f"{path}: {tensor.name} holds values that are not finite")
    if cast.dtype.kind != "f" and not np.array_equal(cast, array):
        raise InputError(f"{path}: {tensor.name} holds values that {tensor.dtype} cannot")
    return cast
