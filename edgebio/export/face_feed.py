"""How a face's crops become the inputs of a user's network: in NumPy, and as nodes of its graph."""

import re
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import onnx_ir as ir

from edgebio.arrays import Array, Floats
from edgebio.bundle.manifest import Tensor
from edgebio.bundle.selftest import Tensors
from edgebio.errors import InputError
from edgebio.export.description import Description
from edgebio.graph.edit import Builder
from edgebio.graph.lowering.shapes import Dimensions, Shapes, spell

_WHITE = 255


@dataclass(frozen=True)
class FaceFeed:
    """One input takes every crop, as channels or along an axis of its own. Several take one each.

    `crops` are always float32, of 1 x the face input's shape.
    """

    description: Description

    def shapes(self, declared: Mapping[str, Dimensions]) -> Shapes:
        """The shape of each input, if the model's own agree with the description."""
        _, height, width = self.description.face_input().shape
        shapes = {}
        for name, crops in self._crops_of(declared).items():
            dims, channels = declared[name], self.description.channels
            planes = [len(crops), channels] if len(dims) == 5 else [len(crops) * channels]
            shape = [1, *planes, height, width]
            shapes[name] = tuple(shape[axis] for axis in self._order(len(shape)))
            fixed = [p for p in zip(dims, shapes[name], strict=False) if isinstance(p[0], int)]
            if any(dim != size for dim, size in fixed) or (fixed and len(dims) != len(shape)):
                raise InputError(
                    f"the model takes {spell(dims)} and --face describes {spell(shapes[name])}. "
                    "Check the description's size, colour and layout, and that the model's batch "
                    "is 1 or dynamic"
                )
        return shapes

    def each_crop(self, crops: Floats) -> Floats:
        """Crops x channels x height x width, at the levels that the network takes."""
        face_input = self.description.face_input()
        apart = crops.reshape(face_input.crop_count, -1, *crops.shape[-2:])
        if face_input.scale:
            return apart
        gain, offset = self._levels()
        return apart * gain + offset

    def arrays(self, crops: Floats, inputs: Sequence[Tensor]) -> Tensors:
        """What the user's own model is given for these crops."""
        apart, chosen, arrays = self.each_crop(crops), self._crops_of([t.name for t in inputs]), {}
        for tensor in inputs:
            planes = apart[chosen[tensor.name]].reshape(self._channels_first(tensor.shape))
            turned = planes.transpose(self._order(planes.ndim))
            arrays[tensor.name] = np.ascontiguousarray(turned, tensor.dtype)
        return arrays

    def values(self, graph: Builder, crops: ir.Value, inputs: Sequence[Tensor]) -> list[ir.Value]:
        """The same in a graph: a value for each of `inputs`."""
        face_input, chosen = self.description.face_input(), self._crops_of([t.name for t in inputs])
        gain, offset = self._levels()
        changed = len(gain) > 1 or gain.item() != 1 or offset.item() != 0
        values = []
        for tensor in inputs:
            value, [first, *others] = crops, chosen[tensor.name]
            if len(inputs) > 1:
                start, end = first * face_input.channels, (first + 1) * face_input.channels
                value = graph.op("Slice", value, [start], [end], [1])
            if changed and not face_input.scale:
                value = graph.reshape(value, 1 + len(others), 1, *face_input.shape[1:])
                value = graph.op("Add", graph.op("Mul", value, gain), offset)
            value = graph.reshape(value, *self._channels_first(tensor.shape))
            value = graph.op("Transpose", value, perm=self._order(len(tensor.shape)))
            values.append(
                graph.op("Cast", value, to=ir.DataType.from_numpy(np.dtype(tensor.dtype)))
            )
        return values

    def _crops_of(self, inputs: Collection[str]) -> dict[str, list[int]]:
        """Which crops each input takes: the region of its own name, or else the next in order."""
        face_input = self.description.face_input()
        count, regions = face_input.crop_count, [region.name for region in face_input.regions]
        if len(inputs) == 1:
            return {name: list(range(count)) for name in inputs}
        if len(inputs) != count:
            raise InputError(
                f"the model's inputs are {', '.join(inputs) or 'none'}, and --face describes "
                f"{count} crop{'s' * (count > 1)}. It needs one input, or one for each region"
            )
        unnamed = (index for index, region in enumerate(regions) if region not in inputs)
        chosen = {
            name: regions.index(name) if name in regions else next(unnamed) for name in inputs
        }
        for name, index in chosen.items():
            meant = [region for region in regions if _mentions(name, region)]
            if meant and regions[index] not in meant:
                raise InputError(
                    f"the model's input {name} would be given the region {regions[index]}, and "
                    f"not {meant[0]}. List `regions` in the order of the inputs, or by their names"
                )
        return {name: [index] for name, index in chosen.items()}

    def _levels(self) -> tuple[Array, Array]:
        """What takes a grey crop in 0..1 to each channel's `(level - mean) / scale`."""
        mean, scale = np.array(self.description.levels())[..., None, None]
        return (_WHITE / scale).astype(np.float32), (-mean / scale).astype(np.float32)

    def _order(self, rank: int) -> list[int]:
        """The axes of a channels-first tensor, in the network's layout."""
        *leading, channels, height, width = range(rank)
        last = self.description.layout == "nhwc"
        return [*leading, height, width, channels] if last else list(range(rank))

    def _channels_first(self, shape: Sequence[int]) -> list[int]:
        return [shape[axis] for axis in np.argsort(self._order(len(shape)))]


def _mentions(name: str, region: str) -> bool:
    """Whether `name` holds the region's words, as `x_forehead` and `foreheadImage` do."""

    def words(text: str) -> str:
        return f" {' '.join(re.findall(r'[A-Z]?[a-z]+|[A-Z]+(?![a-z])|[0-9]+', text)).lower()} "

    return not words(region).isspace() and words(region) in words(name)
