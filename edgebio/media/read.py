"""Decode images and videos as people save them."""

import re
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np

from edgebio.arrays import Array
from edgebio.errors import InputError
from edgebio.files import absence
from edgebio.limits import MAX_PIXELS, MAX_VIDEO_FRAMES
from edgebio.vision.frame import check_size

if TYPE_CHECKING:
    from PIL.ImageFile import ImageFile

IMAGE_SUFFIXES = frozenset(
    {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
    | {".pgm", ".ppm", ".pnm", ".heic", ".heif", ".hif", ".avif"}
)
VIDEO_SUFFIXES = frozenset(
    {".mp4", ".m4v", ".mov", ".3gp", ".avi", ".mkv", ".webm", ".wmv", ".asf", ".flv"}
    | {".mpg", ".mpeg", ".ts", ".mts", ".m2ts", ".h264", ".264", ".h265", ".265", ".hevc"}
)
_FORMATS = ("JPEG", "PNG", "BMP", "GIF", "PPM", "TIFF", "WEBP")
_BAND_PIXELS = 1 << 22
"""A picture is converted in bands of rows, since each whole copy of the largest takes 0.4 GB."""


def read_image(path: str | Path) -> Array:
    """An upright uint8 image, grey (height x width) or BGR (height x width x 3)."""
    return _read(Path(path), lambda levels: np.rint(levels).astype(np.uint8))


def read_levels(path: Path) -> Array:
    """Like `read_image`, but a deeper image keeps its precision, as float32 in 0..255."""
    return _read(path, lambda levels: levels)


def read_video(path: Path, limit: int = MAX_VIDEO_FRAMES) -> Iterator[Array]:
    """BGR frames as a player shows them; at most `limit`, spread evenly over the video."""
    from edgebio.media.video import decode

    _check_file(path)
    yield from decode(path, limit)


def _read(path: Path, from_levels: Callable[[Array], Array]) -> Array:
    from PIL import Image, ImageOps, UnidentifiedImageError

    _check_file(path)
    try:
        with Image.open(path, formats=_formats(path)) as image:
            check_size(path, *image.size)
            if deep := _deep_pixels(path, image):
                pixels, white = deep
                height, width = pixels.shape[:2]
                return _by_bands(height, width, lambda r: from_levels(_levels(pixels[r], white)))
            ImageOps.exif_transpose(image, in_place=True)
            return _eight_bits(image)
    except Image.DecompressionBombError:
        raise InputError(f"{path}: past the limit of {MAX_PIXELS:,} pixels") from None
    except UnidentifiedImageError:
        raise InputError(
            f"{path}: not a JPEG, PNG, HEIC, AVIF, WebP, TIFF, BMP, GIF or PGM image"
        ) from None
    except (OSError, SyntaxError, ValueError, EOFError, RuntimeError) as error:
        raise InputError(f"{path}: cannot be decoded ({str(error).strip()})") from None


def _formats(path: Path) -> tuple[str, ...]:
    """Only the plugins that this file can need are loaded: all would add a tenth to a start."""
    from PIL import Image

    Image.preinit()
    with path.open("rb") as file:
        if file.read(8)[4:] != b"ftyp":
            return _FORMATS
    from pi_heif import register_heif_opener

    register_heif_opener()
    return "AVIF", "HEIF"


def _eight_bits(image: "ImageFile") -> Array:
    from PIL import Image

    grey = image.mode in ("1", "L", "LA")

    def convert(rows: slice) -> Array:
        band = image.crop((0, rows.start, image.width, rows.stop))
        if band.has_transparency_data:
            # What was erased often keeps its colours underneath, and no viewer shows those.
            band = Image.alpha_composite(
                Image.new("RGBA", band.size, "white"), band.convert("RGBA")
            )
        if grey:
            return np.asarray(band.convert("L"))
        return cv2.cvtColor(np.asarray(band.convert("RGB")), cv2.COLOR_RGB2BGR)

    return _by_bands(image.height, image.width, convert)


def _deep_pixels(path: Path, image: "ImageFile") -> tuple[Array, float] | None:
    """The upright values of a picture with over eight bits, and the value of white."""
    from PIL import Image, ImageOps

    scaled = [tile.args for tile in image.tile if tile.codec_name.startswith("ppm")]
    stated = scaled[0][-1] if scaled and isinstance(scaled[0], tuple) else 0
    if stated > 255 or (len(image.getbands()) > 1 and re.search(";16[BLN]", str(image.tile))):
        # Pillow keeps the top eight bits of deep colour, where 10-bit data is nearly black.
        image.verify()
        pixels = cv2.imdecode(np.memmap(path, mode="r"), cv2.IMREAD_ANYDEPTH | cv2.IMREAD_ANYCOLOR)
        if pixels is None:
            raise ValueError("it is damaged or cut short")
        if image.has_transparency_data:
            # Pillow's top eight bits are enough to tell what is erased.
            with Image.open(path) as again:
                opacity = np.asarray(ImageOps.exif_transpose(again).convert("RGBA").getchannel("A"))
            pixels[opacity < 128] = 0
    elif image.mode.startswith(("I", "F")):
        ImageOps.exif_transpose(image, in_place=True)
        pixels = np.asarray(image)
    else:
        return None
    return pixels, stated if 0 < stated < 65535 else _white(pixels)


def _white(pixels: Array) -> float:
    """The fewest bits that hold the picture: sensors fill 10, 12 or 14 of the 16.

    Only a level that a square of four pixels reaches counts, which a hot pixel's does not.
    """
    peak = 0.0
    for rows in _bands(*pixels.shape[:2]):
        band = np.nan_to_num(pixels[rows.start : rows.stop + 1], posinf=0)
        pairs = np.minimum(band[1:], band[:-1])
        peak = max(peak, float(np.minimum(pairs[:, 1:], pairs[:, :-1]).max(initial=0)))
    whites = [2**bits - 1 for bits in (8, 10, 12, 14, 16)]
    whites = [1, *whites] if pixels.dtype.kind == "f" else whites
    return next((white for white in whites if peak <= white), peak)


def _levels(pixels: Array, white: float) -> Array:
    return np.nan_to_num(pixels.astype(np.float32)).clip(0, white) * np.float32(255 / white)


def _bands(height: int, width: int) -> list[slice]:
    step = _BAND_PIXELS // width
    return [slice(top, min(top + step, height)) for top in range(0, height, step)]


def _by_bands(height: int, width: int, convert: Callable[[slice], Array]) -> Array:
    first, *others = _bands(height, width)
    band = convert(first)
    whole = np.empty((height, *band.shape[1:]), band.dtype)
    whole[first] = band
    for rows in others:
        whole[rows] = convert(rows)
    return whole


def _check_file(path: Path) -> None:
    if path.is_dir():
        raise InputError(f"{path} is a folder. Name a picture or a video in it")
    if not path.exists():
        raise InputError(f"{path}: {absence(path)}")
    if not path.is_file():
        raise InputError(f"{path} is a pipe or a device. Save it to a file first")
    if not path.stat().st_size:
        raise InputError(f"{path}: the file is empty")
