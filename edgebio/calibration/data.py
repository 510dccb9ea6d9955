"""Split the user's data into what sets the scales and what the gate judges on.

The order is that of a hash of each person's name, or of a foreign sample's bytes. One cut-off
then says who set the scales, in any later data, and the bundle stores no name.
"""

import hashlib
import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from edgebio.arrays import evenly
from edgebio.bundle.folder import Bundle
from edgebio.bundle.gates import BUDGETS, Budget
from edgebio.bundle.manifest import MODEL, Precision
from edgebio.bundle.selftest import Tensors
from edgebio.calibration.sufficiency import faces_needed
from edgebio.errors import AcquisitionError, InputError
from edgebio.graph.foreign.samples import read_samples
from edgebio.media.samples import Sample, list_samples
from edgebio.progress import log, track
from edgebio.recognition.crops import crop_sample
from edgebio.recognition.pipeline import Pipeline
from edgebio.vision.detect import Detector
from edgebio.vision.enhance import normalise
from edgebio.vision.face_input import FaceInput

GATE_SAMPLES = 1000
"""A hundred people with ten faces each make 4,500 genuine and 495,000 impostor pairs."""

MOST_SAMPLES = 5000

_FACES_EACH = 8
_OUTPUT_VALUES = 250_000_000
"""The most values of a foreign model's FP32 outputs that are held at once: 1 GB."""


@dataclass
class Group:
    """Inputs of the main network."""

    inputs: list[Tensors] = field(default_factory=list)
    people: list[int] = field(default_factory=list)
    """A number for each input's person; empty for a foreign model."""
    origins: list[tuple[Sample, int, int]] = field(default_factory=list)
    """Each sample in turn, the frames that were read of it, and the inputs that they gave."""

    def found_by(self, face_input: FaceInput, detector: Detector) -> tuple[list[Tensors], int]:
        """The inputs that another detector leads to, and in how many samples it finds otherwise.

        Those samples keep their inputs, since their faces cannot be paired with the new ones.
        """
        inputs, differing = list[Tensors](), 0
        for sample, frames, count in track(self.origins, "Finding the faces again"):
            try:
                found = inputs_of(sample, face_input, detector, frames)
            except AcquisitionError:
                found = []
            differing += len(found) != count
            inputs += found if len(found) == count else self.inputs[len(inputs) :][:count]
        return inputs, differing


class CalibrationData:
    """`DATA`, or a foreign model's `.npy` or `.npz`. Pictures are decoded only when drawn."""

    def __init__(self, pipeline: Pipeline, data: Path | Sequence[Sample]) -> None:
        self._pipeline = pipeline
        self._people: dict[str, list[Sample]] = defaultdict(list)
        self._tensors: dict[str, Tensors] = {}
        manifest = pipeline.bundle.manifest
        if not pipeline.bundle.takes_faces and isinstance(data, Path):
            for inputs in read_samples(data, manifest.networks[MODEL].inputs):
                self._tensors[_hash(b"".join(value.tobytes() for value in inputs.values()))] = (
                    inputs
                )
        else:
            for sample in list_samples(data) if isinstance(data, Path) else data:
                self._people[_hash(sample.person.encode(errors="replace"))].append(sample)
        self._order = sorted([*self._people, *self._tensors])

    def cutoff(self) -> str:
        """The hash that gives the first third to the scales."""
        if len(self._order) < 3:
            what = "different samples" if self._tensors else "people"
            raise InputError(
                f"calibration needs at least 3 {what}, since the gate judges on others than those "
                f"that set the scales; there are {len(self._order)}. Add more"
            )
        return self._order[len(self._order) // 3 - 1]

    def for_scales(self, cutoff: str, limit: int) -> Group:
        """About `limit` inputs from many people, up to the cut-off."""
        group = self._draw([key for key in self._order if key <= cutoff], limit, 3, "the scales")
        if not group.inputs:
            raise InputError("no usable face among the people who set the scales. Add more people")
        return group

    def for_gate(
        self, cutoff: str, limit: int = GATE_SAMPLES, budgets: Iterable[Budget] = ()
    ) -> Group:
        """About `limit` inputs from beyond the cut-off, with several of each person.

        More faces are drawn where the bundle's threshold and one of `budgets` need more pairs.
        """
        if self._people:
            threshold = self._pipeline.bundle.manifest.thresholds.still
            limit = max([limit, *(min(faces_needed(b, threshold), MOST_SAMPLES) for b in budgets)])
        keys = [key for key in self._order if key > cutoff]
        group = self._draw(keys, limit, _FACES_EACH, "the gate")
        if not group.inputs or len(set(group.people)) == 1:
            raise InputError(
                "the accuracy gate needs usable faces of two people, or samples, that did not set "
                "the scales. Add more"
            )
        return group

    def _draw(self, keys: list[str], limit: int, least: int, purpose: str) -> Group:
        if self._tensors:
            outputs = self._pipeline.bundle.manifest.networks[MODEL].outputs
            room = _OUTPUT_VALUES // max(1, sum(math.prod(tensor.shape) for tensor in outputs))
            return Group([self._tensors[key] for key in keys[: min(limit, max(1, room))]])
        group, failures = Group(), Counter[str]()
        quota = max(least, math.ceil(limit / max(1, len(keys))))
        face_input, detector = self._pipeline.face_input, self._pipeline.detector
        for person, key in enumerate(track(keys, f"Reading faces for {purpose}")):
            if len(group.inputs) >= limit:
                break
            samples = [self._people[key][index] for index in evenly(len(self._people[key]), quota)]
            clips = sum(sample.is_video for sample in samples)
            frames = 1 + (quota - len(samples)) // max(1, clips)
            # Stills come first, since a person's first face is the enrolled one.
            for sample in sorted(samples, key=lambda sample: sample.is_video):
                try:
                    faces = inputs_of(sample, face_input, detector, frames)
                except AcquisitionError as error:
                    failures[error.failure] += 1
                except InputError as error:
                    failures["unreadable"] += 1
                    log.warning("%r", str(error))
                else:
                    group.inputs += faces
                    group.origins.append((sample, frames, len(faces)))
                    group.people += [person] * len(faces)
        if failures:
            counts = ", ".join(f"{count} {name}" for name, count in failures.most_common())
            log.warning("Left out of %s: %s", purpose, counts)
        return group


def stored_cutoff(bundle: Bundle) -> str:
    """The cut-off of the bundle's INT8 scales; without any, nobody is left out."""
    return max((result.scales_cutoff for result in bundle.manifest.gates.values()), default="")


def stored_budget(bundle: Bundle, precision: Precision) -> Budget:
    """The budget that a precision was last judged by, or else the default one."""
    before = bundle.manifest.gates.get(precision)
    return before.budget if before else BUDGETS[precision]


def inputs_of(
    sample: Sample, face_input: FaceInput, detector: Detector, frames: int
) -> list[Tensors]:
    """A network's input for each usable one of so many frames."""
    found = crop_sample(sample, face_input, detector, frames)
    return [{"crops": normalise(crops, face_input)[None]} for crops in found]


def _hash(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()[:12]
