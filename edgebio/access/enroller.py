"""Admit to the gallery the faces that belong to nobody else, and nothing that was revoked."""

import math
import time
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from edgebio.access.decision import Policy
from edgebio.access.enrolment import Enrolment, PendingEnrolment, RefusedError
from edgebio.access.site_matcher import SiteMatcher
from edgebio.arrays import Floats, unit
from edgebio.bundle.thresholds import Threshold
from edgebio.errors import EdgebioError, InputError
from edgebio.gallery.audit import LogEntry
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.person import Person, Template, clean_name, new_id
from edgebio.gallery.records import Records
from edgebio.gallery.store import Gallery, card_event
from edgebio.progress import log
from edgebio.recognition.matcher import Matcher


class _RuleError(Exception):
    """`error` is for the user. `event` is for the log, and so names nobody."""

    def __init__(
        self, error: EdgebioError, reason: str, detail: str = "", other: Person | None = None
    ) -> None:
        self.error = error
        self.event = LogEntry("refuse", reason=reason, detail=detail, other=other and other.serial)


@dataclass(frozen=True)
class Enroller:
    """The rules of admission to one gallery."""

    site: SiteMatcher
    gallery: Gallery
    index: TemplateIndex
    policy: Policy
    replace: bool = False
    allow_lookalike: bool = False
    reinstate: bool = False
    """Give back a name or a card that was revoked."""
    from_folder: bool = False
    """A folder may be out of date, so being in it is not asking to come back."""
    reader: str | None = None

    def admit(self, batch: Sequence[PendingEnrolment]) -> None:
        """Enrol a batch in one transaction, and mark those who are refused."""
        if not batch:
            return
        waiting = [pending for pending in batch if not pending.error]
        with self.gallery.write() as records:
            for pending in batch:
                if pending.error:
                    event = LogEntry("refuse", reason="unusable", detail=str(pending.error))
                    self._log_refusal(records, pending.report.name, event)
            if waiting:
                matcher = self.site.current(records)
                self._admit(records, matcher, waiting)
                _report_raise(records, matcher, self.site.derive(records))
            records.events[:] = (event._replace(reader=self.reader) for event in records.events)

    def _admit(self, records: Records, matcher: Matcher, waiting: list[PendingEnrolment]) -> None:
        templates = unit(np.stack([pending.total for pending in waiting]))
        known = self.index.templates(records)
        known = known[:0] if self.allow_lookalike else known
        to_known, to_batch = templates @ known.T, templates @ templates.T
        admitted: dict[int, Person] = {}
        for index, pending in enumerate(waiting):
            report = pending.report
            old = records.find(report.name)
            try:
                person = self._with_face(records, matcher, old, pending)
                person, withheld = self._with_card(records, old, person, report)
                if not self.allow_lookalike:
                    scores = np.concatenate([to_known[index], to_batch[index, list(admitted)]])
                    self._check_unique(records, matcher, person.name, scores, [*admitted.values()])
            except _RuleError as refusal:
                pending.refuse(refusal.error)
                self._log_refusal(records, report.name, refusal.event)
                continue
            records.put(person)
            detail = "a new face" if old and old.face_id != person.face_id else ""
            records.events.append(LogEntry("enroll", person.serial, detail=detail))
            if old and old.card != person.card:
                records.events.append(card_event(person.serial, old.card, person.card))
            if withheld:
                report.card_withheld = str(withheld.error)
                self._log_refusal(records, report.name, withheld.event)
            admitted[index], report.card = person, person.card

    def _with_face(
        self, records: Records, matcher: Matcher, old: Person | None, pending: PendingEnrolment
    ) -> Person:
        """The new person, or the enrolled one with these embeddings added."""
        name, total, count = pending.report.name, pending.total, pending.report.embeddings
        model, unasked = self.index.model, self.from_folder and not self.reinstate
        if not old and unasked and records.was_revoked(name):
            advice = f"{name} was removed. Take them out of the folder, or use --reinstate"
            raise _RuleError(RefusedError(advice), "removed")
        replaced = not old and records.was_revoked(name, "face")
        person = old or Person(name, None, new_id(), 0, {}, new_id(), face_replaced=replaced)
        held = person.templates.get(model)
        matches = held and held.vector @ unit(total) > self._verify_threshold(matcher)
        if old and self.replace:
            # The other models' templates show the face that is being discarded.
            person = old.without_face()._replace(face_replaced=old.face_replaced or not matches)
        elif held and matches:
            total, count = total + held.vector * np.float32(held.weight), count + held.embeddings
        elif held:
            advice = (
                f"{name} is enrolled with a face that does not match this one. "
                "Choose another name, or use --replace"
            )
            raise _RuleError(RefusedError(advice), "another face")
        elif person.face_replaced and unasked:
            advice = (
                f"{name}'s face was replaced, and nothing tells whether the folder shows "
                "the discarded one. Check it, then enrol them by name or use --reinstate"
            )
            raise _RuleError(RefusedError(advice), "face revoked")
        template = Template(count, float(np.linalg.norm(total)), unit(total))
        templates = {**person.templates, model: template}
        return person._replace(enrolled=int(time.time()), templates=templates)

    def _with_card(
        self, records: Records, old: Person | None, person: Person, report: Enrolment
    ) -> tuple[Person, _RuleError | None]:
        """A stale card in a folder's list is left out, and the face is still enrolled."""
        card = report.card
        if not card or card == person.card:
            return person, None
        revoked = records.was_revoked(card)
        stale = (revoked or person.migrated) if self.from_folder else (revoked and old is not None)
        if stale and not self.reinstate:
            cause = "was revoked" if revoked else "may have been revoked before the upgrade"
            advice = f"card {card} {cause}. To give it out, use --reinstate or gallery set-card"
            refusal = _RuleError(InputError(advice), "card revoked", f"card {card}")
            if self.from_folder:
                return person, refusal
            raise refusal
        if holder := records.find(card):
            error = InputError(f"card {card} belongs to {holder.name}. Choose another card")
            raise _RuleError(error, "card taken", f"card {card} belongs to", holder)
        return person.with_card(card), None

    def _verify_threshold(self, matcher: Matcher) -> float:
        if self.replace and not matcher.thresholds.still:
            return math.inf
        return _still(matcher).verify.threshold

    def _check_unique(
        self, records: Records, matcher: Matcher, name: str, scores: Floats, batch: list[Person]
    ) -> None:
        """`scores` are against the index's rows, and then against `batch`."""
        known = len(scores) - len(batch)
        if not len(scores):
            return
        stored = _still(matcher)
        threshold = self.policy.search_threshold(stored, len(scores))
        if threshold is None:
            threshold = max(p.threshold for p in stored.points)
        above = np.flatnonzero(scores > threshold)
        for row in above[np.argsort(-scores[above])]:
            other = records.at(self.index.numbers[row]) if row < known else batch[row - known]
            if other and other.name != name:
                error = RefusedError(
                    f"this face already belongs to {other.name} (score {scores[row]:.3f}). "
                    f"If {name} is someone else, use --allow-lookalike"
                )
                refusal = _RuleError(error, "lookalike", "the face belongs to", other)
                refusal.event = refusal.event._replace(
                    score=float(scores[row]), threshold=threshold
                )
                raise refusal

    def _log_refusal(self, records: Records, name: str, event: LogEntry) -> None:
        try:
            record = records.locate(name := clean_name(name))
        except InputError:
            records.events.append(event)
            return
        serial = None if record is None else records.serial_at(record)
        records.events.append(event._replace(serial=serial, name=None if serial else name))


def _still(matcher: Matcher) -> Threshold:
    try:
        return matcher.still
    except InputError as error:
        raise _RuleError(error, "no threshold") from None


def _report_raise(records: Records, before: Matcher, after: Matcher) -> None:
    if after.raised_by > before.raised_by:
        log.warning(
            "The people here look more alike than the bundle's thresholds allow for, so this "
            "gallery raises those by %.3f. Are hats, masks or glare in the pictures?",
            after.raised_by,
        )
        records.events.append(LogEntry("raise threshold", detail=f"by {after.raised_by:.3f}"))
