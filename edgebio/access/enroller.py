"""Admit to the gallery the faces that belong to nobody else."""

import os
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgebio.access.decision import Policy
from edgebio.access.enrolment import PendingEnrolment, RefusedError
from edgebio.arrays import Floats, unit
from edgebio.bundle.folder import Bundle
from edgebio.errors import InputError
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.records import Person, Records
from edgebio.gallery.store import Gallery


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
            if not old.template @ unit(total) > self.bundle.require_threshold().verify.threshold:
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
        stored = self.bundle.require_threshold()
        threshold = self.policy.search_threshold(stored, len(scores))
        if threshold is None:
            threshold = max(p.threshold for p in stored.points)
        above = np.flatnonzero(scores > threshold)
        for row in above[np.argsort(-scores[above])]:
            other = records.at(self.index.numbers[row]) if row < known else batch[row - known]
            if other and other.name != name:
                raise RefusedError(
                    f"this face already belongs to {other.name} (score {scores[row]:.3f}). "
                    f"If {name} is someone else, use --allow-lookalike"
                )
