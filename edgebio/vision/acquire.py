"""From a sample on disk to the faces in it, with every failure named."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np

from edgebio.arrays import Array, Floats, evenly
from edgebio.errors import AcquisitionError, InputError
from edgebio.limits import MAX_VIDEO_FRAMES
from edgebio.vision.crop import align, resize
from edgebio.vision.detect import Network
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.locate import Tracker
from edgebio.vision.quality import check_quality
from edgebio.vision.read import read_image, read_levels, read_video
from edgebio.vision.samples import Sample, cut_region

CLIP_FRAMES = 32
"""The most frames of one clip that are used; a longer clip is sampled evenly."""


@dataclass(frozen=True)
class Acquired:
    """What one sample yielded."""

    values: Floats
    """One row for each usable frame, in order; never empty."""
    failures: tuple[AcquisitionError, ...] = ()
    """One for each frame that was not usable."""


def acquire(
    sample: Sample,
    settings: FaceInput,
    detector: Network,
    *,
    limit: int = CLIP_FRAMES,
    keep_poor: bool = False,
    from_face: Callable[[Frame, Eyes], Floats] | None = None,
    from_crops: Callable[[Floats], Floats] = lambda crops: crops,
) -> Acquired:
    """Grey crops (see `align`) of each usable frame, or what the two callables make of them.

    `keep_poor` lets dark, small and blurred faces through. Raises `InputError` if a file cannot
    be read, and the commonest `AcquisitionError` if no frame is usable.
    """
    if sample.kind == "cut":
        return Acquired(from_crops(_read_cut(sample, settings))[None])
    tracker = Tracker(detector)
    values: list[Floats] = []
    failures = []
    for pixels, listed in _frames(sample, limit):
        frame = Frame.of(pixels)
        try:
            if listed:
                frame.check(listed)
            eyes = listed or tracker.update(frame)
            if not keep_poor:
                check_quality(frame, eyes)
            values.append(
                from_face(frame, eyes) if from_face else from_crops(align(frame, eyes, settings))
            )
        except AcquisitionError as failure:
            failures.append(failure.with_traceback(None))
            if failure.failure == "several faces":
                # As in a live stream: the frames so far may be of the other person.
                failures += [failure] * len(values)
                values.clear()
        except InputError as error:
            raise InputError(f"{sample.path}: {error}") from None
    if not values:
        names = [failure.failure for failure in failures]
        raise max(failures, key=lambda failure: names.count(failure.failure))
    return Acquired(np.stack(values), tuple(failures))


def _frames(sample: Sample, limit: int) -> Iterator[tuple[Array, Eyes | None]]:
    if sample.kind == "video":
        yield from (
            (pixels, sample.eyes.get(sample.path)) for pixels in read_video(sample.path, limit)
        )
        return
    if not 0 < len(sample.files) <= MAX_VIDEO_FRAMES:
        raise InputError(
            f"{sample.path}: a folder of frames holds 1 to {MAX_VIDEO_FRAMES:,} images"
        )
    for index in evenly(len(sample.files), limit):
        yield read_image(sample.files[index]), sample.eyes.get(sample.files[index])


def _read_cut(sample: Sample, settings: FaceInput) -> Floats:
    crops = []
    for region in settings.regions:
        files = [file for file in sample.files if cut_region(file) == region.name]
        if len(files) != 1:
            raise InputError(f"{sample.path}: needs exactly one matching NAME_{region.name} image")
        crops.append(resize(read_levels(files[0]), settings.height, settings.width))
    return np.stack(crops)
