"""Where the crops lie on a face and how they are prepared."""

import math
from typing import Annotated

import msgspec
from msgspec import Meta

from edgebio.recipes import Record

Pixels = Annotated[int, Meta(ge=8, le=1024)]
Extent = Annotated[float, Meta(gt=0, le=8)]


class Region(Record, frozen=True):
    """A box that turns with the line between the eyes. Lengths are in eye distances."""

    name: str
    width: Extent
    height: Extent
    below_eyes: Annotated[float, Meta(ge=-4, le=4)]
    """From the midpoint of the eyes down to the box's centre."""


FOREHEAD = Region("forehead", 1.6, 0.8, -0.8)
PERIOCULAR = Region("periocular", 2.0, 1.0, -0.05)


class FaceInput(Record, frozen=True):
    """Everything between a frame with its eye points and a network's input."""

    regions: Annotated[tuple[Region, ...], Meta(min_length=1, max_length=4)]
    height: Pixels
    width: Pixels
    enhance: bool = True
    """The paper's adaptive enhancement; when false, only min..max is scaled to 0..1."""
    blur_scale: Annotated[float, Meta(gt=0, le=24)] = 6.0
    """For a crop 128 pixels wide; other widths get it in proportion."""
    pad_rows: Annotated[int, Meta(ge=0, le=512)] = 0
    """Rows of zeros above, and again below, each finished crop."""

    def __post_init__(self) -> None:
        if self.enhance and blur_radius(self.blur_pixels) >= min(self.height, self.width):
            raise ValueError("blur_scale is too large for crops of this size")

    def canonical(self) -> bytes:
        """The same bytes in every release, so a default must never change.

        A field at its default is left out, and so a new field alters no older description.
        """
        fields = msgspec.structs.fields(self)
        chosen = {f.name: value for f in fields if (value := getattr(self, f.name)) != f.default}
        # Decoding gives every number its field's type: 2 and 2.0 are one description.
        typed = msgspec.to_builtins(msgspec.convert(msgspec.to_builtins(self), FaceInput))
        return msgspec.json.encode({"version": 1} | {n: typed[n] for n in chosen}, order="sorted")

    @property
    def blur_pixels(self) -> float:
        """`blur_scale` at this crop width: the narrow Gaussian's sigma per unit of contrast."""
        return self.blur_scale * self.width / 128

    @property
    def shape(self) -> tuple[int, int, int]:
        """Regions, rows and columns of the network's input."""
        return len(self.regions), self.height + 2 * self.pad_rows, self.width


def blur_radius(blur_pixels: float) -> int:
    """Three sigmas of the wide Gaussian at the highest contrast, a deviation of 0.5."""
    return max(1, math.ceil(3 * blur_pixels))
