"""`--face` and `--liveness`: how a user describes what their network expects."""

from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar

from msgspec import Meta
from msgspec.structs import fields

from edgebio.errors import InputError
from edgebio.recipes import Record, load_recipe
from edgebio.vision.face_input import ARCFACE_POINTS, Colour, FaceInput

Point = tuple[float, float]
_ARCFACE_SIDE = 112


class FaceDescription(Record, frozen=True):
    """The defaults are ArcFace's. `docs/face-models.md` explains each setting."""

    alignment: Literal["five-point", "eye-line", "box"] = "five-point"
    size: int | tuple[int, ...] = _ARCFACE_SIDE
    """One side, or the width and the height."""
    points: tuple[Point, ...] = ()
    """Where the five landmarks or the two eyes belong; by default ArcFace's, scaled to `size`."""
    box_scale: Annotated[float, Meta(gt=0, le=16)] = 1.0
    square_box: bool = False
    colour: Colour = "rgb"
    layout: Literal["nchw", "nhwc"] = "nchw"
    mean: float | tuple[float, ...] = 127.5
    scale: float | tuple[float, ...] = 127.5
    blank_rows: int = 0
    min_eye_distance: Annotated[float, Meta(ge=6, le=1000)] = 14.0
    output: str = ""
    """Which output to use, where several could be meant."""

    def __post_init__(self) -> None:
        self.face_input()

    def face_input(self) -> FaceInput:
        """The same, as the bundle keeps it. The layout becomes part of the graph."""
        sides = (self.size, self.size) if isinstance(self.size, int) else self.size
        if len(sides) != 2 or not 8 <= min(sides) <= max(sides) <= 1024:
            raise ValueError("size is one side, or [width, height], of 8 to 1024 pixels")
        width, height = sides
        channels = 1 if self.colour == "grey" else 3
        mean, scale = (
            v if isinstance(v, tuple) else (v,) * channels for v in (self.mean, self.scale)
        )
        if any(0 < value < 1 for value in scale):
            raise ValueError(
                "the input is (level - mean) / scale, for levels of 0 to 255. Multiply a mean and "
                "a deviation for 0 to 1 by 255, and write a factor as its inverse"
            )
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
        unset = next(field.default for field in fields(self) if field.name == "box_scale")
        if self.square_box or self.box_scale != unset:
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


D = TypeVar("D", bound=FaceDescription)


def read_description(name: str | Path, defaults: D, option: str, preset: str) -> D:
    """The defaults for `preset`, or else as a TOML file overrides them."""
    if str(name).lower() == preset:
        return defaults
    if not Path(name).exists():
        raise InputError(f"{option} {name}: no such file. Give {preset}, or a TOML description")
    return load_recipe(Path(name), defaults)
