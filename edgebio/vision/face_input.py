"""Where the crops lie on a face and how they are prepared."""

import math
from typing import Annotated, Literal

import msgspec
from msgspec import Meta

from edgebio.recipes import Record

Pixels = Annotated[int, Meta(ge=8, le=1024)]
Colour = Literal["grey", "rgb", "bgr"]
COLOUR_CHANNELS = {"grey": 1, "rgb": 3, "bgr": 3}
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

ARCFACE_POINTS = (
    (38.2946, 51.6963),
    (73.5318, 51.5014),
    (56.0252, 71.7366),
    (41.5493, 92.3655),
    (70.7299, 92.2041),
)
"""Where ArcFace and its kin expect the five landmarks, in a crop of 112 x 112."""

BLANK_LEVEL = 128


class FaceInput(Record, frozen=True):
    """Everything between a face and a network's input.

    It is aligned in one of three ways: by `regions`, by `points` or by `box_scale`. Its levels are
    then set by `mean` and `scale`, or without those by each grey crop's own range.
    """

    regions: Annotated[tuple[Region, ...], Meta(max_length=4)]
    height: Pixels
    width: Pixels
    enhance: bool = True
    """The paper's adaptive enhancement; when false, only min..max is scaled to 0..1."""
    blur_scale: Annotated[float, Meta(gt=0, le=24)] = 6.0
    """For a crop 128 pixels wide; other widths get it in proportion."""
    pad_rows: Annotated[int, Meta(ge=0, le=512)] = 0
    """Rows of zeros above, and again below, each finished crop."""
    points: tuple[tuple[float, float], ...] = ()
    """Where the detector's five landmarks, or only its two eyes, belong in the crop."""
    box_scale: Annotated[float, Meta(ge=0, le=16)] = 0.0
    """The crop as a multiple of the detector's box, upright and kept inside the frame."""
    square_box: bool = False
    """Make the box a square of the same area first."""
    colour: Colour = "grey"
    mean: tuple[float, ...] = ()
    scale: tuple[float, ...] = ()
    """One of each for each plane: the input is (level - mean) / scale, for levels of 0..255."""
    blank_rows: Annotated[int, Meta(ge=0)] = 0
    """Rows at the bottom of the crop that are not read, and hold `BLANK_LEVEL`."""
    min_eye_distance: Annotated[float, Meta(ge=6, le=1000)] = 20.0
    """Pixels. It decides which faces are used, and is no part of a model's id."""

    def __post_init__(self) -> None:
        ways = sum(map(bool, (self.regions, self.points, self.box_scale)))
        if ways != 1 or len(self.points) not in (0, 2, 5):
            raise ValueError("a face is aligned by regions, by two or five points, or by its box")
        if self.scale:
            if self.enhance or self.pad_rows:
                raise ValueError("mean and scale are for crops with no enhancement or padding")
            mean, scale = self.mean[: self.channels], self.scale[: self.channels]
            check_levels(mean, scale, self.colour)
            if (self.mean, self.scale) != (mean * self.crop_count, scale * self.crop_count):
                raise ValueError("mean and scale are given for each crop, and are the same for all")
            if self.blank_rows >= self.height:
                raise ValueError("blank_rows leaves nothing of the crop")
        elif self.colour != "grey" or self.mean or self.blank_rows or not self.regions:
            raise ValueError("only grey regions can do without mean and scale")
        if self.enhance and blur_radius(self.blur_pixels) >= min(self.height, self.width):
            raise ValueError("blur_scale is too large for crops of this size")

    def canonical(self) -> bytes:
        """The same bytes in every release, so a default must never change.

        A field at its default is left out, and so a new field alters no older description.
        """
        fields = msgspec.structs.fields(self)
        chosen = {f.name: value for f in fields if (value := getattr(self, f.name)) != f.default}
        chosen.pop("min_eye_distance", None)
        # Decoding gives every number its field's type: 2 and 2.0 are one description.
        typed = msgspec.to_builtins(msgspec.convert(msgspec.to_builtins(self), FaceInput))
        return msgspec.json.encode({"version": 1} | {n: typed[n] for n in chosen}, order="sorted")

    @property
    def read_rows(self) -> int:
        """The rows of a crop that come from the frame."""
        return self.height - self.blank_rows

    @property
    def blur_pixels(self) -> float:
        """`blur_scale` at this crop width: the narrow Gaussian's sigma per unit of contrast."""
        return self.blur_scale * self.width / 128

    @property
    def eye_distance(self) -> float:
        """In pixels of the first crop, for a face that is aligned by its eyes or landmarks."""
        return math.dist(*self.points[:2]) if self.points else self.width / self.regions[0].width

    @property
    def crop_count(self) -> int:
        return max(1, len(self.regions))

    @property
    def channels(self) -> int:
        """Of one crop."""
        return COLOUR_CHANNELS[self.colour]

    @property
    def crops_shape(self) -> tuple[int, int, int]:
        """Planes (each crop's channels in turn), rows and columns of the aligned crops."""
        return self.crop_count * self.channels, self.height, self.width

    @property
    def shape(self) -> tuple[int, int, int]:
        """Of the network's input, which may be padded."""
        return self.crops_shape[0], self.height + 2 * self.pad_rows, self.width


def check_levels(mean: tuple[float, ...], scale: tuple[float, ...], colour: Colour) -> None:
    """Refuse a mean and a scale that do not suit one crop of this colour."""
    if not len(mean) == len(scale) == COLOUR_CHANNELS[colour]:
        raise ValueError(
            f"a {colour} crop takes {COLOUR_CHANNELS[colour]} of each of mean and scale"
        )
    if not all(map(math.isfinite, (*mean, *scale))) or min(scale) <= 0:
        raise ValueError("mean and scale must be finite, and scale above zero")


def blur_radius(blur_pixels: float) -> int:
    """Three sigmas of the wide Gaussian at the highest contrast, a deviation of 0.5."""
    return max(1, math.ceil(3 * blur_pixels))
