"""Turn a person's samples into a template of one face."""

from collections.abc import Callable, Generator, Iterable
from contextlib import closing
from dataclasses import dataclass, field
from itertools import compress, islice
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.access.attempt import Attempt
from edgebio.access.decision import DeniedError
from edgebio.arrays import Floats, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.thresholds import Threshold
from edgebio.errors import CheckError, EdgebioError, InputError
from edgebio.gallery.card import Card, cards_of
from edgebio.gallery.person import clean_name
from edgebio.media.samples import Sample, list_people
from edgebio.parallel import in_threads
from edgebio.recognition.identity import commonest_person
from edgebio.recognition.matcher import template_sum
from edgebio.vision.frame import Eyes
from edgebio.vision.mask import wears_mask

BATCH = 64
"""People in one transaction: the most work that Ctrl-C can lose."""

_FLAT_CHECKED = 8
_ANOTHER_FACE = "does not match most of the other samples. Check that they all show one person"
_SEVERAL_PEOPLE = "shows more than one person. Use a clip or a folder of one person alone"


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
    warnings: list[str] = field(default_factory=list)
    """Each sample that was enrolled although a mask seems to cover the face."""
    refused: str | None = None
    """Why the person was not enrolled."""
    card_withheld: str | None = None
    """Why they were enrolled without the card that the folder lists for them."""


@dataclass
class PendingEnrolment:
    """A person whose samples have been read, and who is not yet in the gallery."""

    report: Enrolment
    total: Floats = field(default_factory=lambda: np.empty(0, np.float32), repr=False)
    """See `template_sum`."""
    error: EdgebioError | None = None

    def refuse(self, error: EdgebioError) -> None:
        self.error, self.report.refused = error, str(error)


@dataclass(frozen=True)
class SampleReader:
    """Embeds people's samples, and keeps every other face out of their templates."""

    bundle: Bundle
    attempt: Callable[[], Attempt]
    liveness: bool
    still: Threshold | None
    """The threshold in force."""

    def person(
        self, name: str, card: Card | None, sources: Iterable[Any], eyes: Eyes | None = None
    ) -> PendingEnrolment:
        """A poor sample is skipped, and a faulty model is an error."""
        pending = PendingEnrolment(Enrolment(name, card))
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
                    source if isinstance(source, Attempt) else self.attempt().load(source, eyes)
                )
                track = attempt.finish()
                if len(track) and self.liveness:
                    attempt.require_live(track)
            except InputError as error:
                errors.append(InputError(str(error)))
            except DeniedError as denial:
                if denial.decision.reason in ("model fault", "no camera"):
                    raise
                errors.append(CheckError(f"{label}: {denial}"))
            else:
                if len(track):
                    usable.append((label, track.embeddings))
                    report.warnings += self._mask_warning(label, attempt)
                else:
                    errors.insert(0, RefusedError(f"{label}: {_SEVERAL_PEOPLE}"))
        # Each sample has one vote however long it is, and a still wins a tie with a clip.
        usable.sort(key=lambda sample: len(sample[1]) > 1)
        votes = np.array([template_sum([frames]) for _, frames in usable])
        kept = commonest_person(votes, self.still)
        errors[:0] = (
            RefusedError(f"{label}: {_ANOTHER_FACE}") for label, _ in compress(usable, ~kept)
        )
        report.skipped = [str(error) for error in errors]
        if samples := [frames for _, frames in compress(usable, kept)]:
            pending.total, report.embeddings = template_sum(samples), sum(map(len, samples))
        else:
            pending.refuse(
                errors[0] if errors else InputError("enrolment needs at least one sample")
            )
        return pending

    def folder(self, data: Path) -> Generator[list[PendingEnrolment], None, None]:
        """Everyone in a `DATA` folder, in batches. Whoever has no sample is refused."""
        listing = list_people(data)
        people, left_out = listing.people, listing.left_out
        cards = cards_of(data, people.keys() | {name for name, _ in left_out})
        batch = [PendingEnrolment(Enrolment(name)) for name, _ in left_out]
        for pending, (_, why) in zip(batch, left_out, strict=True):
            pending.refuse(InputError(why))
        if listing.flat and self._all_one_person(people):
            raise InputError(
                f"the pictures in {data} show one person, so their names are not people's names. "
                "Give the folder above it, or a name and then the files"
            )

        def read(name: str) -> PendingEnrolment:
            return self.person(name, cards.get(name), people[name])

        # A caller's own liveness check may not expect several threads.
        options = {"most": 1} if self.liveness else {}
        with closing(
            in_threads(read, people, f"Enrolling {len(people):,} people", **options)
        ) as each:
            for pending in each:
                batch.append(pending)
                if len(batch) >= BATCH:
                    yield batch
                    batch = []
        yield batch

    def _all_one_person(self, people: dict[str, list[Sample]]) -> bool:
        """Whether most match each other, as when one person's folder is given as everyone's."""
        read = [self.person(name, None, people[name]) for name in islice(people, _FLAT_CHECKED)]
        totals = [unit(pending.total) for pending in read if not pending.error]
        alike = commonest_person(np.array(totals), self.still)
        return len(totals) > 1 and 2 * alike.sum() > len(totals)

    def _mask_warning(self, label: str, attempt: Attempt) -> list[str]:
        """Someone who is enrolled in a mask is recognised less often."""
        face = None if self.bundle.manifest.synthetic else attempt.last_face
        if face and wears_mask(face, self.bundle.face_input):
            return [f"{label}: a mask may cover the face. Use a bare one"]
        return []
