"""Turn samples into templates, and admit those that belong to nobody else."""

import os
import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from itertools import groupby
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.access.attempt import Attempt
from edgebio.access.decision import DeniedError, Policy
from edgebio.arrays import Array, Floats, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.thresholds import Threshold
from edgebio.errors import CheckError, EdgebioError, InputError
from edgebio.gallery.card import Card, read_cards
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.records import Person, Records, clean_name
from edgebio.gallery.store import Gallery
from edgebio.progress import track
from edgebio.runtime.pipeline import Pipeline
from edgebio.vision.frame import Eyes
from edgebio.vision.samples import Sample, list_samples

BATCH = 64
"""People in one transaction: the most work that Ctrl-C can lose."""

_ANOTHER_FACE = "does not match most of the other samples. Check that they all show one person"


class RefusedError(CheckError):
    """A face and a name do not go together."""


@dataclass
class Enrolment:
    """What became of one person's samples."""

    name: str
    card: Card | None = None
    embeddings: int = 0
    """One for each still and each usable frame."""
    skipped: list[str] = field(default_factory=list)
    """Each sample that was poor or unreadable, and why."""
    refused: str | None = None
    """Why the person was not enrolled."""


@dataclass
class PendingEnrolment:
    """A person whose samples have been read, and who is not yet in the gallery."""

    report: Enrolment
    total: Floats = field(repr=False)
    """The sum of the embeddings."""
    error: EdgebioError | None = None

    def refuse(self, error: EdgebioError) -> None:
        self.error, self.report.refused = error, str(error)


def require_threshold(bundle: Bundle) -> Threshold:
    """The calibration for stills, without which no two faces can be told apart."""
    if calibration := bundle.manifest.thresholds.still:
        return calibration
    raise InputError(
        f"{bundle.root} has no threshold. "
        f"Run: edgebio evaluate {bundle.quoted} DATA --set-threshold"
    )


def apply(
    pipeline: Pipeline, name: str, card: Card | None, sources: Iterable[Any], eyes: Eyes | None
) -> PendingEnrolment:
    """Embed one person's samples. A poor sample is skipped, and a faulty model is an error."""
    pending = PendingEnrolment(Enrolment(name, card), np.zeros(pipeline.dimensions, np.float32))
    report, errors = pending.report, list[EdgebioError]()
    try:
        report.name = clean_name(name)
    except InputError as error:
        pending.refuse(error)
        return pending
    usable: list[tuple[str, Floats]] = []
    for index, source in enumerate(sources, 1):
        label = str(source.path) if isinstance(source, Sample) else f"sample {index}"
        try:
            attempt = (
                source if isinstance(source, Attempt) else Attempt(pipeline).load(source, eyes)
            )
            embeddings = attempt.finish()
        except InputError as error:
            errors.append(InputError(str(error)))
        except DeniedError as denial:
            if denial.decision.reason in ("model fault", "no camera"):
                raise
            errors.append(CheckError(f"{label}: {denial}"))
        else:
            usable.append((label, embeddings))
    kept = _one_face(pipeline.bundle, [embeddings for _, embeddings in usable])
    for (label, embeddings), agrees in zip(usable, kept, strict=True):
        if agrees:
            pending.total += embeddings.sum(axis=0)
            report.embeddings += len(embeddings)
        else:
            errors.insert(0, RefusedError(f"{label}: {_ANOTHER_FACE}"))
    report.skipped = [str(error) for error in errors]
    if not report.embeddings:
        pending.refuse(errors[0] if errors else InputError("enrolment needs at least one sample"))
    return pending


def _one_face(bundle: Bundle, samples: list[Floats]) -> Array:
    """Which samples show the face that most of them show; none if there is no majority.

    A stranger's picture blended into a template would let that stranger in. The loosest calibrated
    threshold is used, since one person's pictures should differ in pose and light.
    """
    calibration = bundle.manifest.thresholds.still
    if len(samples) < 2 or not calibration:
        return np.ones(len(samples), bool)
    faces = unit(np.stack([embeddings.sum(axis=0) for embeddings in samples]))
    loosest = min(point.threshold for point in (calibration.verify, *calibration.curve))
    agree = faces @ faces.T > loosest
    kept = agree[agree.sum(axis=1).argmax()]
    return kept & (2 * kept.sum() > len(samples))


def apply_folder(pipeline: Pipeline, data: Path) -> Iterator[list[PendingEnrolment]]:
    """Everyone in a `DATA` folder, in batches."""
    people = [(name, list(s)) for name, s in groupby(list_samples(data), lambda s: s.person)]
    listed = read_cards(data / "cards.csv") if (data / "cards.csv").is_file() else {}
    cards = {clean_name(name): card for name, card in listed.items()}
    if absent := cards.keys() - {name.strip() for name, _ in people}:
        raise InputError(f"{data / 'cards.csv'} lists {min(absent)}, who has no samples there")
    batch: list[PendingEnrolment] = []
    for name, samples in track(people, f"Enrolling {len(people):,} people"):
        batch.append(apply(pipeline, name, cards.get(name.strip()), samples, None))
        if len(batch) == BATCH:
            yield batch
            batch = []
    yield batch


@dataclass(frozen=True)
class Enroller:
    """The rules of admission to one gallery."""

    bundle: Bundle
    gallery: Gallery
    index: TemplateIndex
    policy: Policy
    replace: bool
    allow_lookalike: bool

    def admit(self, batch: Sequence[PendingEnrolment]) -> None:
        """Enrol a batch in one transaction, and mark those who are refused."""
        waiting = [pending for pending in batch if not pending.error]
        if not waiting:
            return
        templates = unit(np.stack([pending.total for pending in waiting]))
        admitted: dict[int, Person] = {}
        with self.gallery.write() as records:
            known = templates[:0] if self.allow_lookalike else self.index.templates(records)
            to_known, to_batch = templates @ known.T, templates @ templates.T
            for index, pending in enumerate(waiting):
                try:
                    person = self._merge(records, pending)
                    if not self.allow_lookalike:
                        scores = np.concatenate([to_known[index], to_batch[index, list(admitted)]])
                        self._check_unique(records, person.name, scores, list(admitted.values()))
                    records.put(person)
                except (InputError, RefusedError) as error:
                    pending.refuse(error)
                else:
                    admitted[index], pending.report.card = person, person.card
        self.gallery.audit.note("enroll", [person.serial for person in admitted.values()])

    def _merge(self, records: Records, pending: PendingEnrolment) -> Person:
        """The new person, or the enrolled one with these embeddings added."""
        report, total, count = pending.report, pending.total, pending.report.embeddings
        old = records.find(report.name)
        if old and not self.replace:
            if not old.template @ unit(total) > require_threshold(self.bundle).verify.threshold:
                raise RefusedError(
                    f"{old.name} is enrolled with a face that does not match this one. "
                    "Choose another name, or use --replace"
                )
            total, count = total + old.template * np.float32(old.weight), count + old.embeddings
        card = report.card or (old.card if old else None)
        serial = old.serial if old else os.urandom(16)
        weight = float(np.linalg.norm(total))
        return Person(report.name, card, serial, int(time.time()), count, weight, unit(total))

    def _check_unique(
        self, records: Records, name: str, scores: Floats, batch: list[Person]
    ) -> None:
        """`scores` are against the index's rows, and then against `batch`."""
        known = len(scores) - len(batch)
        if not len(scores):
            return
        calibration = require_threshold(self.bundle)
        threshold = self.policy.search_threshold(calibration, len(scores))
        if threshold is None:
            threshold = max(p.threshold for p in (calibration.verify, *calibration.curve))
        above = np.flatnonzero(scores > threshold)
        for row in above[np.argsort(-scores[above])]:
            other = records.at(self.index.numbers[row]) if row < known else batch[row - known]
            if other and other.name != name:
                raise RefusedError(
                    f"this face already belongs to {other.name} (score {scores[row]:.3f}). "
                    f"If {name} is someone else, use --allow-lookalike"
                )
