"""Enrol people and decide who comes in. Any doubt denies."""

import math
from collections.abc import Callable, Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.access.attempt import Attempt, LivenessHook, model_fault
from edgebio.access.decision import DEFAULT_POLICY, Decision, DeniedError, Policy
from edgebio.access.enroller import Enroller
from edgebio.access.enrolment import Enrolment, SampleReader
from edgebio.access.record import event_of, refused_before
from edgebio.access.site_matcher import SiteMatcher
from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.thresholds import Threshold
from edgebio.errors import EdgebioError, InputError
from edgebio.gallery.audit import AuditTransaction
from edgebio.gallery.card import Card
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.person import Person, clean_name
from edgebio.gallery.records import Records
from edgebio.gallery.store import Gallery
from edgebio.media.samples import open_sample
from edgebio.recognition.acquire import MIN_FACE, Requirements
from edgebio.recognition.matcher import NO_MATCH, Matcher
from edgebio.recognition.pipeline import Pipeline
from edgebio.vision.frame import Eyes
from edgebio.vision.locate import WHOLE_FRAME, RegionOfInterest

Probe = Any
"""A path (image, video or folder of frames), a frame, a list of frames, or an `Attempt`."""


class Door:
    """A pipeline, a gallery and the rules between them. Safe to share between threads.

    `verify` and `identify` raise only `InputError`, for a probe that is not a picture or a bundle
    with no threshold. Every fault is a denial with a reason.
    """

    def __init__(
        self,
        pipeline: Pipeline,
        gallery: Gallery,
        policy: Policy = DEFAULT_POLICY,
        liveness: LivenessHook | bool | None = None,
        allow_demo: bool = False,
        reader: str | None = None,
        region: RegionOfInterest = WHOLE_FRAME,
        min_face: float = MIN_FACE,
    ) -> None:
        """The door closes its gallery, and leaves the pipeline to whoever loaded it."""
        self.allow_demo = allow_demo
        self.reader = reader
        """Names this door in the log."""
        self.requirements = Requirements(region, min_face)
        """Where a face must be, and how large, to count as being at this door."""
        self._owned = ExitStack()
        self.pipeline = pipeline
        self.gallery = gallery
        self.policy = policy
        self.liveness = liveness
        """Your own check, beside the bundle's networks; or False for neither."""
        with gallery.read() as records:
            self._site = SiteMatcher(pipeline, records)
        self.index = TemplateIndex(pipeline.bundle.manifest.model_id, pipeline.dimensions)

    @classmethod
    def open(
        cls,
        bundle: str | Path | Bundle | Pipeline,
        gallery: str | Path,
        *,
        key: str | Path | None = None,
        policy: Policy = DEFAULT_POLICY,
        liveness: LivenessHook | bool | None = None,
        allow_demo: bool = False,
        create: bool = True,
        reader: str | None = None,
        region: str | Sequence[float] | None = None,
        min_face: float = MIN_FACE,
    ) -> "Door":
        """Load and self-test a bundle, and open a gallery, making it and its key if need be.

        With a `region` (left, top, width and height, in fractions of the frame), only the faces
        whose centres lie in it count. A face in a live frame must be `min_face` of the frame's
        shorter side.
        """
        inside = WHOLE_FRAME if region is None else RegionOfInterest.of(region)
        Requirements(inside, min_face)  # Refused before a gallery is made.
        reader = reader if reader is None else clean_name(reader)
        with ExitStack() as owned:
            if isinstance(bundle, Pipeline):
                pipeline = bundle
            else:
                pipeline = owned.enter_context(Pipeline.load(bundle))
            pipeline.bundle.require_faces()
            people = Gallery(gallery, key, pipeline.bundle.manifest.model_id, create=create)
            door = cls(pipeline, people, policy, liveness, allow_demo, reader, inside, min_face)
            door._owned = owned.pop_all()
        return door

    def enroll(
        self,
        name: str,
        *samples: Probe,
        card: Card | None = None,
        eyes: Eyes | None = None,
        replace: bool = False,
        allow_lookalike: bool = False,
        liveness: bool = True,
        reinstate: bool = False,
    ) -> Enrolment:
        """Enrol a person, or add samples to one whom they match. On the disk when it returns.

        Poor samples are skipped and listed. Raises if none is left, or the face is someone else's.
        The door's liveness check sees every sample, unless `liveness` is false. Someone who is
        enrolled gets a card that was revoked only with `reinstate`.
        """
        sources = [open_sample(Path(s)) if isinstance(s, str | PathLike) else s for s in samples]
        for source in sources:
            if isinstance(source, Attempt):
                self._require_own(source, enrolling=True)
        pending = self._samples(liveness).person(name, card, sources, eyes)
        self._enroller(replace, allow_lookalike, reinstate, False).admit([pending])
        if pending.error:
            raise pending.error
        return pending.report

    def enroll_folder(
        self,
        data: str | Path,
        *,
        replace: bool = False,
        allow_lookalike: bool = False,
        liveness: bool = False,
        reinstate: bool = False,
    ) -> list[Enrolment]:
        """Enrol everyone in a `DATA` folder, with cards from its `cards.csv` if it has one.

        People who were removed and cards that were revoked come back only with `reinstate`.
        A folder holds stored photographs, so liveness is checked only if asked for.
        """
        enroller, reports = self._enroller(replace, allow_lookalike, reinstate, True), []
        with closing(self._samples(liveness).folder(Path(data))) as batches:
            for batch in batches:
                enroller.admit(batch)
                reports += [pending.report for pending in batch]
        return reports

    def remove(self, name: str) -> None:
        """Erase a person. Every open door on this gallery denies them from now on."""
        self.gallery.remove([name])

    def attempt(
        self, *, liveness: bool = True, min_face: float | None = None, enrolling: bool = False
    ) -> Attempt:
        """Start an attempt on live video: `add` frames, then pass it to `verify` or `identify`.

        For `enroll`, it must be `enrolling`. Without `liveness` it is for stored photographs, to
        which the door's region and least face do not apply either.
        """
        placed = self.requirements if liveness else Requirements()
        checks = self.liveness if liveness else False
        requirements = replace(
            placed,
            min_face=placed.min_face if min_face is None else min_face,
            enrolling=enrolling,
            liveness=checks is not False,
            synthetic_only=self.pipeline.bundle.manifest.synthetic and not self.allow_demo,
        )
        hook = checks if callable(checks) else None
        return Attempt(self.pipeline, self._site.latest, requirements, hook)

    @property
    def checks_liveness(self) -> bool:
        """Whether anything here tells a person from a photograph."""
        return callable(self.liveness) or (
            self.liveness is not False and bool(self.pipeline.liveness)
        )

    @property
    def capacity(self) -> int:
        """The largest gallery in which `identify` holds its rate, for stills and clips alike."""
        still, video = (
            self.pipeline.bundle.require_threshold(),
            self.pipeline.matcher.thresholds.video,
        )
        return min(t.capacity(self.policy.false_positive_rate) for t in (still, video or still))

    def verify(self, claim: str | Card, probe: Probe, eyes: Eyes | None = None) -> Decision:
        """Is this the person with that name or card?"""
        claim = claim if isinstance(claim, Card) else clean_name(claim)
        return self.decide(claim, self._attempted(probe, eyes))

    def identify(self, probe: Probe, eyes: Eyes | None = None) -> Decision:
        """Is this anyone in the gallery?"""
        return self.decide(None, self._attempted(probe, eyes))

    def decide(
        self,
        claim: str | Card | None,
        attempt: Attempt,
        deliver: Callable[[Decision], Decision] | None = None,
        tries: int = 1,
    ) -> Decision:
        """Use up an attempt. `deliver` acts on a match once it is logged, and may still deny it.

        In a search, the attempt is one of `tries` that share the false-positive rate.
        """
        self.pipeline.bundle.require_threshold()
        self._require_own(attempt, enrolling=False)
        frames, denial = np.empty(0, np.float32), None
        try:
            track = attempt.finish()
            frames = track.embeddings
            if len(track):
                attempt.require_live(track)
        except DeniedError as error:
            denial = error.decision
        try:
            try:
                self.gallery.refresh()
            except EdgebioError as error:
                denial = Decision.denied("gallery fault", error)
            with self.gallery.audit.write() as audit:
                serial, decision = self._judge(audit, claim, frames, denial, tries)
                number = audit.add(event_of(decision, claim, serial, self.reader))
            if decision and deliver and not (decision := deliver(decision)):
                with self.gallery.audit.write() as audit:
                    audit.amend(number, event_of(decision, claim, serial, self.reader))
        # An attempt that cannot be counted would be a free one. An edited log gives TypeError.
        except (EdgebioError, OSError, TypeError) as error:
            return Decision.denied("gallery fault", error)
        return decision

    def search(self, records: Records, frames: Floats) -> Person | None:
        """The best match, read again from the gallery so that memory never admits anyone."""
        templates = self.index.templates(records)
        if not len(templates):
            return None
        row = _guarded(lambda: self.pipeline.matcher.best(templates, frames))
        return records.at(self.index.numbers[row])

    def too_large(self, people: int) -> DeniedError:
        """The denial for a gallery that is past `capacity`."""
        return DeniedError(
            "gallery too large",
            f"at a false-positive rate of {self.policy.false_positive_rate:g} the threshold "
            f"supports {self.capacity:,} people, and {people:,} are enrolled. "
            "Use verify, or set the threshold on more people",
        )

    def close(self) -> None:
        self.gallery.close()
        self._owned.close()

    def __enter__(self) -> "Door":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _samples(self, liveness: bool) -> SampleReader:
        with self.gallery.read() as records:
            still = self._site.current(records).thresholds.still
        attempt = partial(self.attempt, liveness=liveness, enrolling=True)
        return SampleReader(self.pipeline.bundle, attempt, liveness, still)

    def _enroller(self, replace: bool, lookalike: bool, reinstate: bool, folder: bool) -> Enroller:
        parts = self._site, self.gallery, self.index, self.policy
        return Enroller(*parts, replace, lookalike, reinstate, folder, self.reader)

    def _require_own(self, attempt: Attempt, *, enrolling: bool) -> None:
        if attempt.bundle.manifest.model_id != self.index.model:
            raise InputError("this attempt was made with another model. Use this door's attempt()")
        if attempt.requirements.enrolling != enrolling:
            raise InputError(f"this takes an attempt from attempt(enrolling={enrolling})")

    def _attempted(self, probe: Probe, eyes: Eyes | None) -> Attempt:
        return probe if isinstance(probe, Attempt) else self.attempt().load(probe, eyes)

    def _judge(
        self,
        audit: AuditTransaction,
        claim: str | Card | None,
        frames: Floats,
        denial: Decision | None,
        tries: int,
    ) -> tuple[bytes | None, Decision]:
        """The decision, and the serial of the person claimed or identified.

        Failures count against the person claimed or, with no claim, against the face itself.
        """
        claimed, person, counted, likeness = None, None, None, None
        try:
            with self.gallery.read() as records:
                matcher = self._site.current(records)
                if claim is None:
                    known = audit.refused_faces(self.index.model, self.policy.lockout_seconds)
                    counted, likeness = refused_before(
                        known, frames, matcher.still.verify.threshold
                    )
                elif person := records.find(claim):
                    claimed = counted = person.serial
                else:
                    raise DeniedError("not enrolled")
                rules = self.policy.attempts, self.policy.lockout_seconds
                if counted and (wait := audit.wait(counted, *rules)):
                    raise DeniedError("locked out", f"try again in {math.ceil(wait)} s")
                if denial is None:
                    decision, person = self._compare(records, matcher, person, frames, tries)
                else:
                    decision = denial
        except DeniedError as error:
            decision = error.decision
        except (EdgebioError, OSError) as error:
            decision = Decision.denied("gallery fault", error)
        if decision and person:
            if counted:
                audit.clear(counted)
            return person.serial, decision
        if decision.reason in ("no match", "not live"):
            if likeness is not None:
                counted = audit.put_refused_face(counted, self.index.model, likeness.tobytes())
            if counted:
                audit.fail(counted)
        return claimed, decision

    def _compare(
        self, records: Records, matcher: Matcher, person: Person | None, frames: Floats, tries: int
    ) -> tuple[Decision, Person]:
        stored = matcher.threshold(frames)
        threshold = stored.verify.threshold
        if person is None:
            if not (person := self.search(records, frames)):
                if len(records):
                    raise DeniedError("not enrolled", "nobody has a template for this model")
                raise DeniedError("not enrolled", "the gallery is empty")
            threshold = self._search_threshold(stored, len(self.index.numbers), tries)
        if not (template := person.templates.get(self.index.model)):
            raise DeniedError("not enrolled", "this person has no template for this model")
        score = float(_guarded(lambda: matcher.score(template.vector[None], frames)[0]))
        if score == NO_MATCH:
            raise DeniedError("model fault", "the score is not a number")
        if score > threshold:
            return Decision(True, score, person.name, "match", "", person.card, threshold), person
        return Decision(False, score, None, "no match", threshold=threshold), person

    def _search_threshold(self, stored: Threshold, people: int, tries: int) -> float:
        threshold = self.policy.search_threshold(stored, people * tries)
        if threshold is None:
            raise self.too_large(people)
        return threshold


def _guarded(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except Exception as error:
        raise model_fault(error) from None
