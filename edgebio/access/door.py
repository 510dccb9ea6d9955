"""Enrol people and decide who comes in. Any doubt denies."""

import math
from collections.abc import Callable
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np

from edgebio.access.attempt import Attempt, Liveness, model_fault
from edgebio.access.decision import DEFAULT_POLICY, Decision, DeniedError, Policy
from edgebio.access.enrolment import (
    Enroller,
    Enrolment,
    apply,
    apply_folder,
    require_threshold,
)
from edgebio.arrays import Floats, unit
from edgebio.bundle.folder import Bundle
from edgebio.bundle.thresholds import SHORTEST_CLIP, Threshold
from edgebio.errors import EdgebioError
from edgebio.gallery.audit import EVERYONE, AuditTransaction, Event
from edgebio.gallery.card import Card
from edgebio.gallery.index import TemplateIndex
from edgebio.gallery.records import Person, Records, clean_name
from edgebio.gallery.store import Gallery
from edgebio.runtime.matcher import NO_MATCH
from edgebio.runtime.pipeline import Pipeline
from edgebio.vision.frame import Eyes
from edgebio.vision.samples import open_sample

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
        liveness: Liveness | None = None,
    ) -> None:
        self.pipeline = pipeline
        self.gallery = gallery
        self.policy = policy
        self.liveness = liveness
        self.index = TemplateIndex(pipeline.dimensions)

    @classmethod
    def open(
        cls,
        bundle: str | Path | Bundle | Pipeline,
        gallery: str | Path,
        *,
        key: str | Path | None = None,
        policy: Policy = DEFAULT_POLICY,
        liveness: Liveness | None = None,
        create: bool = True,
    ) -> "Door":
        """Load and self-test a bundle, and open a gallery, making it and its key if need be."""
        pipeline = bundle if isinstance(bundle, Pipeline) else Pipeline.load(bundle)
        pipeline.bundle.require_faces()
        model_id = pipeline.bundle.manifest.model_id
        return cls(pipeline, Gallery(gallery, key, model_id, create=create), policy, liveness)

    def enroll(
        self,
        name: str,
        *samples: Probe,
        card: Card | None = None,
        eyes: Eyes | None = None,
        replace: bool = False,
        allow_lookalike: bool = False,
    ) -> Enrolment:
        """Enrol a person, or add samples to one whom they match. On the disk when it returns.

        Poor samples are skipped and listed. Raises if none is left, or the face is someone else's.
        """
        sources = [open_sample(Path(s)) if isinstance(s, str | PathLike) else s for s in samples]
        pending = apply(self.pipeline, name, card, sources, eyes)
        self._enroller(replace, allow_lookalike).admit([pending])
        if pending.error:
            raise pending.error
        return pending.report

    def enroll_folder(
        self, data: str | Path, *, replace: bool = False, allow_lookalike: bool = False
    ) -> list[Enrolment]:
        """Enrol everyone in a `DATA` folder, with cards from its `cards.csv` if it has one."""
        enroller, reports = self._enroller(replace, allow_lookalike), []
        for batch in apply_folder(self.pipeline, Path(data)):
            enroller.admit(batch)
            reports += [pending.report for pending in batch]
        return reports

    def remove(self, name: str) -> None:
        """Erase a person. Every open door on this gallery denies them from now on."""
        self.gallery.remove([name])

    def attempt(self) -> Attempt:
        """Start an attempt on live video: `add` frames, then pass it to `verify` or `identify`."""
        return Attempt(self.pipeline, self.liveness)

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
        veto: Callable[[Decision], Decision] = lambda decision: decision,
    ) -> Decision:
        """Use up an attempt. `veto` may still deny a match, before it is logged."""
        require_threshold(self.pipeline.bundle)
        try:
            probe: Floats | DeniedError = attempt.finish()
        except DeniedError as denial:
            probe = DeniedError(denial.decision.reason, denial.decision.detail)
        try:
            with self.gallery.audit.write() as audit:
                serial, decision = self._judge(audit, claim, probe)
                decision = decision and veto(decision)
                action = "identify" if claim is None else "verify"
                audit.add(Event(audit.now, action, serial, decision.reason, decision.score))
        # An attempt that cannot be counted would be a free one. An edited log gives TypeError.
        except (EdgebioError, OSError, TypeError) as error:
            return Decision.denied("gallery fault", error)
        return decision

    def search(self, records: Records, frames: Floats, *, video: bool) -> Person | None:
        """The best match, read again from the gallery so that memory never admits anyone."""
        templates, matcher = self.index.templates(records), self.pipeline.matcher
        if not len(templates):
            return None
        if video and matcher.has_aggregator:
            row = _guarded(lambda: matcher.search(templates, frames, video=True).indexes[0])
        else:
            row = (templates @ (unit(frames.mean(axis=0)) if video else frames[0])).argmax()
        return records.at(self.index.numbers[row])

    def close(self) -> None:
        self.gallery.close()
        self.pipeline.close()

    def __enter__(self) -> "Door":
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()

    def _enroller(self, replace: bool, allow_lookalike: bool) -> Enroller:
        bundle = self.pipeline.bundle
        return Enroller(bundle, self.gallery, self.index, self.policy, replace, allow_lookalike)

    def _attempted(self, probe: Probe, eyes: Eyes | None) -> Attempt:
        return probe if isinstance(probe, Attempt) else self.attempt().load(probe, eyes)

    def _judge(
        self, audit: AuditTransaction, claim: str | Card | None, probe: Floats | DeniedError
    ) -> tuple[bytes | None, Decision]:
        """The decision, and the serial of the person claimed or identified."""
        serial, person = EVERYONE, None
        try:
            with self.gallery.read() as records:
                if claim is not None:
                    if not (person := records.find(claim)):
                        raise DeniedError("not enrolled")
                    serial = person.serial
                if wait := audit.wait(serial, self.policy.attempts, self.policy.lockout_seconds):
                    raise DeniedError("locked out", f"try again in {math.ceil(wait)} s")
                if isinstance(probe, DeniedError):
                    raise probe
                decision, person = self._compare(records, person, probe)
        except DeniedError as denial:
            decision = denial.decision
        except (EdgebioError, OSError) as error:
            decision = Decision.denied("gallery fault", error)
        if decision and person:
            audit.clear(serial)
            return person.serial, decision
        if decision.reason in ("no match", "not live"):
            audit.fail(serial)
        return serial or None, decision

    def _compare(
        self, records: Records, person: Person | None, frames: Floats
    ) -> tuple[Decision, Person]:
        calibration, frames = self._calibrated(frames)
        video, threshold = len(frames) > 1, calibration.verify.threshold
        if person is None:
            if not (person := self.search(records, frames, video=video)):
                raise DeniedError("not enrolled", "the gallery is empty")
            threshold = self._search_threshold(calibration, len(self.index.numbers))
        template, matcher = person.template[None], self.pipeline.matcher
        score = float(_guarded(lambda: matcher.score(template, frames, video=video)[0]))
        if score == NO_MATCH:
            raise DeniedError("model fault", "the score is not a number")
        if score > threshold:
            return Decision(True, score, person.name, "match", card=person.card), person
        return Decision.denied("no match", score=score), person

    def _calibrated(self, frames: Floats) -> tuple[Threshold, Floats]:
        """A whole clip on the video threshold, or else one frame on the still threshold."""
        bundle = self.pipeline.bundle
        video = bundle.manifest.thresholds.video
        # A frozen camera or a looped photograph is one frame, however often it repeats.
        different = len({frame.tobytes() for frame in frames})
        if video and different >= SHORTEST_CLIP:
            return video, frames
        # The most typical frame is no blink, and is chosen without a look at any template.
        typical = (frames @ frames.sum(axis=0)).argmax()
        return require_threshold(bundle), frames[typical, np.newaxis]

    def _search_threshold(self, calibration: Threshold, people: int) -> float:
        threshold = self.policy.search_threshold(calibration, people)
        if threshold is None:
            raise DeniedError(
                "gallery too large",
                f"at a false-positive rate of {self.policy.false_positive_rate:g} the calibration "
                f"supports {self.policy.capacity(calibration):,} people, and {people:,} are "
                "enrolled. Use verify, or set the threshold on more people",
            )
        return threshold


def _guarded(step: Callable[[], Any]) -> Any:
    try:
        return step()
    except Exception as error:
        raise model_fault(error) from None
