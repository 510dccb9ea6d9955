"""A sample's aligned crops, for training and calibration, from the frames that a door would use."""

import numpy as np

from edgebio.arrays import Floats
from edgebio.media.samples import Sample
from edgebio.recognition.acquire import FaceFinder, Observation, Requirements
from edgebio.recognition.capture import CLIP_FRAMES, Capture
from edgebio.vision.crop import align
from edgebio.vision.detect import Detector
from edgebio.vision.face_input import FaceInput
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.view import View


def crop_sample(
    sample: Sample,
    face_input: FaceInput,
    detector: Detector,
    frames: int = CLIP_FRAMES,
    *,
    keep_poor: bool = False,
) -> Floats:
    """The crops of each usable one of so many frames. It raises as `Capture.read` does."""
    if sample.kind == "cut":
        return sample.read_crops(face_input)[None]
    finder = FaceFinder(face_input, Requirements(keep_poor=keep_poor))

    def observe(frame: Frame, eyes: Eyes | None) -> Observation:
        return finder.find(View(frame, detector), eyes, live=False)

    def cut(observation: Observation) -> Floats:
        assert observation.face
        return align(observation.face, face_input)

    capture = Capture[Floats](frames)
    capture.read(sample, observe, cut)
    return np.array(capture.kept, np.float32)
