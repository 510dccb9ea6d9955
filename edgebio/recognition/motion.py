"""Whether a face moves, as a person's does and a frozen picture's does not."""

import numpy as np

from edgebio.arrays import Array
from edgebio.recognition.pipeline import Pipeline
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame

_PATCH = 24
_CODEC_NOISE, _CODEC_NOISE_BY_CONTRAST = 2.5, 0.02
"""Compressing one picture again changes a face's thumbnail by less than these many levels of 255,
plus this share of its range."""

_OVERLAY_ROWS = _PATCH // 4
"""A clock or a caption changes at most this many rows of the thumbnail. A head changes most."""


class FacePatch:
    """The part of a frame in which a face was first seen, averaged so that noise cancels out."""

    def __init__(self, pipeline: Pipeline, face: Face) -> None:
        frame, box = face.frame, face.box_or_usual
        left, top = box[:2].clip(0, (frame.width - 1, frame.height - 1)).astype(int).tolist()
        width, height = box[2:].clip(1).astype(int).tolist()
        self._pipeline, self._whole = pipeline, frame.whole
        self._part = slice(top, top + height), slice(left, left + width)
        self._first = self._read(frame)

    def differs_in(self, frame: Frame) -> bool:
        """Whether a later frame shows something else there."""
        noise = _CODEC_NOISE + _CODEC_NOISE_BY_CONTRAST * np.ptp(self._first)
        if frame.whole != self._whole:
            return True
        changed = np.abs(self._read(frame) - self._first) > noise
        return int(changed.any(axis=1).sum()) > _OVERLAY_ROWS

    def _read(self, frame: Frame) -> Array:
        with self._pipeline.view(frame) as view:
            return view.thumbnail(self._part, _PATCH)
