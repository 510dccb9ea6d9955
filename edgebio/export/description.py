"""`--face` and `--liveness`: how a user describes what their network expects."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta
from msgspec.structs import fields

from edgebio.errors import InputError
from edgebio.recipes import Record, load_recipe
from edgebio.vision.face_input import (
    ARCFACE_POINTS,
    COLOUR_CHANNELS,
    FOREHEAD,
    PERIOCULAR,
    Colour,
    FaceInput,
    Region,
    check_levels,
)

Point = tuple[float, float]
_ARCFACE_SIDE = 112


class Description(Record, frozen=True):
    """The settings that all share. `docs/face-models.md` explains each setting."""

    size: int | tuple[int, ...] = _ARCFACE_SIDE
    """One side, or the width and the height."""
    colour: Colour = "rgb"
    layout: Literal["nchw", "nhwc"] = "nchw"
    mean: float | tuple[float, ...] = 127.5
    scale: float | tuple[float, ...] = 127.5
    min_eye_distance: Annotated[float, Meta(ge=6, le=1000)] = 14.0
    output: str = ""
    """The output to use where several could be meant, or an inner tensor or module."""

    def __post_init__(self) -> None:
        self.face_input()

    def face_input(self) -> FaceInput:
        """The same, as the bundle keeps it. The layout becomes part of the graph."""
        raise NotImplementedError

    @property
    def channels(self) -> int:
        """Of each crop, as the network takes it."""
        return COLOUR_CHANNELS[self.colour]

    def levels(self) -> tuple[tuple[float, ...], tuple[float, ...]]:
        """The mean and the scale of each channel."""
        mean, scale = (
            v if isinstance(v, tuple) else (v,) * self.channels for v in (self.mean, self.scale)
        )
        if any(0 < value < 1 for value in scale):
            raise ValueError(
                "the input is (level - mean) / scale, for levels of 0 to 255. Multiply a mean and "
                "a deviation for 0 to 1 by 255, and write a factor as its inverse"
            )
        check_levels(mean, scale, self.colour)
        return mean, scale

    def _default(self, name: str) -> Any:
        return next(field.default for field in fields(self) if field.name == name)

    def _sides(self) -> tuple[int, int]:
        sides = (self.size, self.size) if isinstance(self.size, int) else self.size
        if len(sides) != 2 or not 8 <= min(sides) <= max(sides) <= 1024:
            raise ValueError("size is one side, or [width, height], of 8 to 1024 pixels")
        return sides[0], sides[1]


class RegionsDescription(Description, frozen=True):
    """Crops that lie on the eye line. By default they are grey, and in 0..1."""

    regions: Annotated[tuple[Region, ...], Meta(max_length=4)] = (FOREHEAD, PERIOCULAR)
    size: int | tuple[int, ...] = 128
    colour: Colour = "grey"
    mean: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 255.0
    min_eye_distance: Annotated[float, Meta(ge=6, le=1000)] = 20.0
    enhance: bool = False
    blur_scale: Annotated[float, Meta(gt=0, le=24)] = 6.0
    stretch: bool = False
    """Scale each crop's own range to the full one, which `enhance` does anyway."""
    pad_rows: Annotated[int, Meta(ge=0, le=512)] = 0

    def face_input(self) -> FaceInput:
        """An enhanced or stretched crop is grey and in 0..1; the graph makes the rest of it."""
        (width, height), (mean, scale), count = self._sides(), self.levels(), len(self.regions)
        if not count or len({region.name for region in self.regions}) < count:
            raise ValueError("give one to four regions, each with a name of its own")
        if not self.enhance and self.blur_scale != self._default("blur_scale"):
            raise ValueError("blur_scale needs enhance = true")
        plain: dict[str, Any] = {}
        if not (self.enhance or self.stretch):
            if self.pad_rows:
                raise ValueError("pad_rows needs enhance = true or stretch = true")
            plain = {"colour": self.colour, "mean": mean * count, "scale": scale * count}
        return FaceInput(
            self.regions,
            height,
            width,
            self.enhance,
            self.blur_scale,
            self.pad_rows,
            min_eye_distance=self.min_eye_distance,
            **plain,
        )


class FaceDescription(Description, frozen=True):
    """One crop. The defaults are ArcFace's."""

    alignment: Literal["five-point", "eye-line", "box"] = "five-point"
    points: tuple[Point, ...] = ()
    """Where the five landmarks or the two eyes belong; by default ArcFace's, scaled to `size`."""
    box_scale: Annotated[float, Meta(gt=0, le=16)] = 1.0
    square_box: bool = False
    blank_rows: int = 0

    def face_input(self) -> FaceInput:
        (width, height), (mean, scale) = self._sides(), self.levels()
        return FaceInput(
            (),
            height,
            width,
            enhance=False,
            **self._alignment(width, height),
            colour=self.colour,
            mean=mean,
            scale=scale,
            blank_rows=self.blank_rows,
            min_eye_distance=self.min_eye_distance,
        )

    def _alignment(self, width: int, height: int) -> dict[str, Any]:
        if self.alignment == "box":
            if self.points:
                raise ValueError('points need alignment = "five-point" or "eye-line"')
            return {"box_scale": self.box_scale, "square_box": self.square_box}
        if self.square_box or self.box_scale != self._default("box_scale"):
            raise ValueError('box_scale and square_box need alignment = "box"')
        count, zoom = 5 if self.alignment == "five-point" else 2, height / _ARCFACE_SIDE
        # ArcFace's narrower form, 96 x 112, is the same face with less on either side.
        margin = (width - height) / 2
        points = self.points or tuple(
            (x * zoom + margin, y * zoom) for x, y in ARCFACE_POINTS[:count]
        )
        if len(points) != count or not all(0 <= x < width and 0 <= y < height for x, y in points):
            raise ValueError(
                f"{self.alignment} alignment takes {count} points, in pixels of the crop"
            )
        if points[1][0] - points[0][0] < 4:
            raise ValueError("points are in pixels, and the first is the eye on the picture's left")
        return {"points": points}


class LivenessDescription(FaceDescription, frozen=True):
    """The defaults are those of the first MiniFASNet."""

    model: str = ""
    """The `.onnx` file, from the description's own folder."""
    alignment: Literal["five-point", "eye-line", "box"] = "box"
    size: int | tuple[int, ...] = 80
    box_scale: Annotated[float, Meta(gt=0, le=16)] = 2.7
    colour: Colour = "bgr"
    mean: float | tuple[float, ...] = 0.0
    scale: float | tuple[float, ...] = 1.0
    live_index: Annotated[int, Meta(ge=0)] = 1
    activation: Literal["softmax", "sigmoid", "none"] = "softmax"
    threshold: Annotated[float, Meta(gt=0, lt=1)] = 0.5


class _RegionSettings(Record, frozen=True, forbid_unknown_fields=False):
    """A file that sets one of these describes regions."""

    regions: Any = None
    enhance: Any = None
    stretch: Any = None


D = TypeVar("D", bound=Record)


def read_embedder_description(name: str | Path) -> Description:
    """What `--face` names: `arcface`, or a TOML file."""
    if read_description(name, _RegionSettings(), "--face", "arcface") != _RegionSettings():
        return load_recipe(Path(name), RegionsDescription())
    description = read_description(name, FaceDescription(), "--face", "arcface")
    if description.alignment == "box":
        raise InputError(f"{name}: an embedder is aligned by five-point, eye-line or regions")
    return description


def read_description(name: str | Path, defaults: D, option: str, preset: str) -> D:
    """The defaults for `preset`, or else as a TOML file overrides them."""
    if str(name).lower() == preset:
        return defaults
    if not Path(name).exists():
        raise InputError(f"{option} {name}: no such file. Give {preset}, or a TOML description")
    return load_recipe(Path(name), defaults)
