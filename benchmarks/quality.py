"""The figures in docs/quality.md: what the rules on poor faces prevent, and what they cost.

python -m benchmarks.quality --help

Every pair of people is scored at the bundle's own threshold. A door's look-alike check and its
site's raise would hide some false matches, so they are left out.
"""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path

import cv2
import numpy as np
import typer

from benchmarks.conditions import SEEN, UNSEEN
from edgebio import AcquisitionError, Frame, Pipeline, read_image
from edgebio.arrays import Array, Floats, evenly, unit
from edgebio.media.samples import Sample, list_people, list_samples
from edgebio.recognition.quality import DOOR, ENROLMENT, check_picture, check_size
from edgebio.vision.locate import find_face
from edgebio.vision.mask import wears_mask
from edgebio.vision.view import View

ALLOWED = 3
"""Times the promised false match rate."""

FACES94_GROUPS = {
    "dark skin": "11 15 17 37 42 51 65 71 91 119 123 130",
    "a beard": "19 31 33 59 102 133 134 136 137 141 146 149",
    "glasses": "0 8 9 11 18 19 22 23 27 31 39 48 50 60 63 66 70 79 83 96 103 105 107 117 123 124 "
    "127 130 134 136 137 138 139 140 141 142 145 146 149",
}
"""Model-labelled. People are numbered by their sorted paths, without `female/gotone`."""

app = typer.Typer()


@dataclass(frozen=True)
class Acquired:
    """One picture's embedding, with no rule on quality, and why the rules refuse it."""

    embedding: Floats
    refusal: str | None


def acquire(pipeline: Pipeline, image: Array, *, enrolling: bool = False) -> Acquired:
    """The embedding is zero, and so matches nobody, if no face is found at all."""
    refusal = None
    for keep_poor in (False, True):
        stream = pipeline.stream(1, enrolling=enrolling, keep_poor=keep_poor)
        try:
            stream.add(image)
        except AcquisitionError as error:
            refusal = refusal or error.failure
        else:
            return Acquired(stream.window.embeddings[0], refusal)
    return Acquired(np.zeros(pipeline.dimensions, np.float32), refusal)


@dataclass(frozen=True)
class Trial:
    """Each person enrols from one picture, and tries everyone else's name with another."""

    people: int
    enrolled: int
    compared: int
    """People whose try was not refused."""
    without_rules: int
    """False matches, as are the next two."""
    with_rules: int
    on_old_templates: int
    """Those that were enrolled without the rules, tried with them."""

    @classmethod
    def of(cls, pipeline: Pipeline, pictures: Iterable[Sequence[Array]]) -> "Trial":
        pairs = [(acquire(pipeline, a, enrolling=True), acquire(pipeline, b)) for a, b in pictures]
        templates, probes = np.array(
            [[each.embedding for each in pair] for pair in pairs]
        ).swapaxes(0, 1)
        enrolled, compared = np.array([[not each.refusal for each in pair] for pair in pairs]).T
        matches = templates @ probes.T > pipeline.bundle.require_threshold().verify.threshold
        np.fill_diagonal(matches, False)
        counted = enrolled, compared, matches, matches[enrolled][:, compared], matches[:, compared]
        return cls(len(pairs), *(int(each.sum()) for each in counted))

    @property
    def tries(self) -> int:
        return self.people * (self.people - 1)


@app.command()
def conditions(bundle: Path, data: list[Path], only: str = "") -> None:
    """Spoil two pictures of each person alike. Exits with 1 if strangers pass too often."""
    with Pipeline.load(bundle, threads=1) as pipeline:
        people = [[_roomy(s.path) for s in (each[0], each[-1])] for each in _people(data)]
        located = [[(image, pipeline.locate(image)) for image in pair] for pair in people]
        held = [
            _report(pipeline, name, ([spoil(*each) for each in pair] for pair in located))
            for name, spoil in (SEEN | UNSEEN).items()
            if re.search(only, name)
        ]
    raise typer.Exit(not all(held))


@app.command()
def photographed(bundle: Path, sets: list[Path]) -> None:
    """As `conditions`, for sets whose pictures are poor already, such as profiles."""
    with Pipeline.load(bundle, threads=1) as pipeline:
        held = [
            _report(
                pipeline,
                data.name,
                ([read_image(s.path) for s in (each[0], each[-1])] for each in _people([data])),
            )
            for data in sets
        ]
    raise typer.Exit(not all(held))


@app.command()
def clean(bundle: Path, sets: list[Path], most: int = 1000) -> None:
    """The share of good pictures that the rules refuse, of those in which a face is found."""
    with Pipeline.load(bundle, threads=1) as pipeline:
        for data in sets:
            samples = list_samples(data)
            _report_refusals(pipeline, data.name, [samples[i] for i in evenly(len(samples), most)])


@app.command()
def groups(bundle: Path, faces94: list[Path]) -> None:
    """As `clean`, by looks. Give faces94's `female`, `male` and `malestaff`."""
    people = [each[::4] for each in _people(faces94)]
    members = {name: set(map(int, listed.split())) for name, listed in FACES94_GROUPS.items()}
    members["none of these"] = set(range(len(people))).difference(*members.values())
    with Pipeline.load(bundle, threads=1) as pipeline:
        for name, numbers in members.items():
            samples = [sample for number in numbers for sample in people[number]]
            _report_refusals(pipeline, f"{name}, {len(numbers)} people", samples)


def _report(pipeline: Pipeline, name: str, pictures: Iterable[Sequence[Array]]) -> bool:
    trial = Trial.of(pipeline, pictures)
    promised = pipeline.bundle.require_threshold().verify.false_match_rate
    held = trial.with_rules <= ALLOWED * promised * trial.tries
    print(f"{name}: {trial} in {trial.tries:,} tries{'' if held else ': TOO MANY'}", flush=True)
    return held


def _report_refusals(pipeline: Pipeline, name: str, samples: Sequence[Sample]) -> None:
    door, enrolment, found, masks = Counter[str](), Counter[str](), 0, 0
    least = pipeline.face_input.min_eye_distance
    for sample in samples:
        view = View(Frame.of(read_image(sample.path)), pipeline.detector)
        try:
            face = find_face(view, least)
            check_size(face.eyes, least)
        except AcquisitionError:
            continue
        found, masks = found + 1, masks + wears_mask(face, pipeline.face_input)
        # Bystanders refuse an enrolment too, but that is no fault of the face.
        look, output = view.look(face.eyes), pipeline.backend.embed(face)
        for counts, limits in ((door, DOOR), (enrolment, ENROLMENT)):
            try:
                check_picture(face, look, limits)
                if pipeline.cohort:
                    pipeline.cohort.check_lean(unit(output), limits.lean, face.pupils)
                    pipeline.cohort.check_length(output, limits.length)
            except AcquisitionError as error:
                counts[error.failure] += 1
    print(
        f"{name}: of {found:,}, the door refuses {door.total() / found:.2%} {dict(door)} and "
        f"enrolment {enrolment.total() / found:.2%} {dict(enrolment)}; "
        f"{masks / found:.1%} seem masked",
        flush=True,
    )


def _people(folders: list[Path]) -> list[list[Sample]]:
    """Those with several pictures, in the order of their paths."""
    people = [each for data in folders for each in list_people(data).people.values()]
    return sorted((each for each in people if len(each) > 1), key=lambda each: str(each[0].path))


def _roomy(file: Path) -> Array:
    """In colour, with a margin into which the face can be turned."""
    image = read_image(file)
    image = cv2.cvtColor(image, cv2.COLOR_GRAY2BGR) if image.ndim == 2 else image
    return cv2.copyMakeBorder(image, 20, 20, 30, 30, cv2.BORDER_REPLICATE)


if __name__ == "__main__":
    app()
