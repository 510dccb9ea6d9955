"""`edgebio evaluate`: how well a bundle recognises people, through the deployed pipeline."""

import os
from collections import Counter
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import get_args

from msgspec.structs import replace

from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Precision
from edgebio.bundle.thresholds import Thresholds
from edgebio.errors import CheckError, InputError
from edgebio.evaluation.attacks import list_attacks, measure_liveness
from edgebio.evaluation.cohort import store_cohort, takes_own_cohort
from edgebio.evaluation.embed import Embedded, embed_samples, tracked
from edgebio.evaluation.genuine import clips_accepted, stills_accepted
from edgebio.evaluation.headline import headline
from edgebio.evaluation.input_check import better_input
from edgebio.evaluation.metrics import FARS, Trials
from edgebio.evaluation.pooling import Pooling
from edgebio.evaluation.protocols import (
    Probes,
    by_person,
    closed_set,
    still_to_still,
    video_to_still,
)
from edgebio.evaluation.result import MOST_REFUSED, TITLES, Evaluation, Failed, Protocol
from edgebio.evaluation.summary import accuracy, closest_pairs, shortlist_loss, summarise
from edgebio.evaluation.threshold import USUAL_RATE, check_rate, find_thresholds, rate_to_measure
from edgebio.evaluation.tighten import tightened
from edgebio.files import check_output, write_atomic
from edgebio.hardware.gpu import find_gpu
from edgebio.media.samples import Sample, list_people
from edgebio.recognition.matcher import Matcher
from edgebio.recognition.pipeline import Pipeline
from edgebio.recognition.thresholds import largest_raise
from edgebio.runtime.select import DeviceName

_NOTHING_TO_COMPARE = (
    "nothing to compare: DATA needs two people or more, and two usable stills or a video of at "
    "least one of them"
)

Store = Callable[[Bundle, Thresholds, Sequence[Sample]], list[str]]
"""Puts new thresholds in a bundle, given the samples that they came from; returns what to note."""


def evaluate(
    bundle: Path | Bundle,
    data: Path,
    *,
    precision: Precision | None = None,
    device: DeviceName = "auto",
    keep_poor: bool = False,
    store: Store | None = None,
    false_match_rate: float | None = None,
    force: bool = False,
    liveness: bool = True,
    attacks: Path | None = None,
    set_apcer: float | None = None,
    splits: int = 10,
    seed: int = 0,
    report: Path | None = None,
    pictures: bool = False,
) -> Evaluation:
    """Measure every protocol that `data` allows. With `store`, set the thresholds first.

    Without `force`, a threshold that the bundle has is only tightened, and only so far that most
    genuine people still pass. What can be refused is refused before the work.
    """
    bundle = Bundle.open(bundle)
    bundle.require_faces()
    listing = list_people(data)
    samples = listing.samples
    seen, repeated = _seen_and_repeated(bundle, samples)
    if store:
        _check_unseen(seen, keep_poor)
        check_rate(USUAL_RATE if false_match_rate is None else false_match_rate)
    if force and not (store or set_apcer is not None):
        raise InputError("--force is for --set-threshold and --set-liveness-threshold")
    if attacks and not liveness:
        raise InputError("--attacks measures the liveness check. Leave out --no-liveness")
    if set_apcer is not None and not attacks:
        raise InputError("--set-liveness-threshold needs --attacks DIR")
    presented = list_attacks(bundle, attacks, set_apcer) if attacks else []
    if report:
        from edgebio.evaluation import page

        report.parent.mkdir(parents=True, exist_ok=True)
        if report.is_dir() or not os.access(report.parent, os.W_OK):
            raise InputError(f"{report} cannot be written. Give --report another file name")
        check_output(report, "--report", "report", [b"<title>edgebio evaluation</title>"])

    if store and not precision and (device == "cpu" or not find_gpu()):
        # Not INT8, which the gate may withdraw at the very threshold that it led to.
        precision = "fp32"
    with Pipeline.load(bundle, device=device, precision=precision, threads=1) as pipeline:
        liveness = liveness and bool(pipeline.liveness)
        if store and takes_own_cohort(bundle):
            # It was measured around other faces, and could refuse all of these.
            pipeline.cohort = None
        embedded = embed_samples(pipeline, samples, keep_poor, liveness)
        _check_acquired(data, embedded)
        thresholds, notes = bundle.manifest.thresholds, list[str]()
        if store:
            thresholds, notes = _new_thresholds(pipeline, embedded, false_match_rate, force)
        proposed = Bundle(bundle.root, replace(bundle.manifest, thresholds=thresholds))
        matcher = Matcher(proposed, pipeline.backend.run)
        as_scored = tracked(embedded, matcher.same_person_threshold)
        stills = [item for item in embedded if not item.sample.is_video]
        clips = video_to_still(embedded if keep_poor else as_scored)
        trials = _compare(stills, clips, matcher, seed)
        if store and pipeline.matcher.thresholds.still and not force:
            _check_still_admits(pipeline.matcher, matcher, embedded)
        live = None
        if liveness:
            attacked = embed_samples(pipeline, presented, liveness=True) if presented else []
            live = measure_liveness(
                pipeline.liveness.threshold,
                as_scored,
                tracked(attacked, matcher.same_person_threshold),
                set_apcer,
                force=force,
            )
        if live and set_apcer is not None:
            with bundle.edit() as draft:
                draft.update(liveness_threshold=live.threshold)
        if store:
            usable = [item.sample for item in embedded if not item.failure]
            notes += store(bundle, thresholds, usable)
            if takes_own_cohort(bundle):
                store_cohort(pipeline, usable)
        held_to = {"still": thresholds.still, "video": thresholds.video or thresholds.still}
        door_accepts = {}
        if live and live.refused and thresholds.still:
            door_accepts = _accepted(stills, clips, matcher, live.threshold)
        protocols = {
            kind: summarise(methods, held_to[kind], splits, seed, door_accepts.get(kind))
            for kind, methods in trials.items()
        }
        shortlist = None
        if matcher.scores_clips and (aggregated := trials.get("video", {}).get("aggregator")):
            shortlist = shortlist_loss(aggregated, clips.searched(matcher), matcher.shortlist, seed)
        kind, main = next(iter(protocols.items()))
        rates = main.methods[main.deployed].rates.value
        failures = [_failed(data, item) for item in embedded if item.failure]
        result = Evaluation(
            warnings=[f"Left out {why}" for _, why in listing.left_out],
            eer=rates.eer,
            tar_at_far=rates.tar_at_far,
            rank1=rates.rank1,
            rank5=rates.rank5,
            failed_to_acquire=len(failures),
            protocol=kind,
            samples=len(samples),
            people=len({sample.person for sample in samples}),
            kind=bundle.manifest.kind,
            model_id=bundle.manifest.model_id,
            backend=pipeline.backend.name,
            precision=pipeline.backend.precision,
            seed=seed,
            still=protocols.get("still"),
            video=protocols.get("video"),
            closed_set_accuracy=accuracy(closed_set(stills), seed) if "still" in trials else None,
            shortlist=shortlist,
            thresholds=thresholds,
            checks_liveness=bool(bundle.networks_for("liveness")),
            liveness=live,
            failures=failures,
            skipped_frames=dict(Counter(cause for item in embedded for cause in item.skipped)),
            seen_in_training=len(seen),
            notes=[
                *bundle.manifest.notes,
                *notes,
                *_cautions(bundle, protocols, len(seen), repeated, clips.halved, keep_poor),
            ],
        )
        result = replace(result, warnings=_warnings(result, pipeline, embedded))
        if report:
            strips = page.attention(pipeline, clips, pictures=pictures, keep_poor=keep_poor)
            write_atomic(report, page.render(result, trials, strips))
    return result


def _new_thresholds(
    pipeline: Pipeline, embedded: Sequence[Embedded], rate: float | None, force: bool
) -> tuple[Thresholds, list[str]]:
    kept = Thresholds() if force else pipeline.matcher.thresholds
    people = len({item.sample.person for item in embedded if not item.failure})
    measured, notes = find_thresholds(pipeline, embedded, rate_to_measure(rate, kept.still, people))
    thresholds, more = tightened(kept, measured)
    return thresholds, notes + more


def _accepted(
    stills: Sequence[Embedded], clips: Probes, matcher: Matcher, liveness_threshold: float = -1
) -> dict[str, float]:
    def is_live(item: Embedded) -> bool:
        return item.mean_liveness > liveness_threshold

    return {
        "still": stills_accepted(stills, matcher, is_live),
        "video": clips_accepted(clips, matcher, is_live),
    }


def _check_still_admits(before: Matcher, after: Matcher, embedded: Sequence[Embedded]) -> None:
    """One picture in the wrong folder can call for a threshold that hardly anyone reaches."""
    stills = [item for item in embedded if not item.sample.is_video]
    then, now = (
        _accepted(stills, video_to_still(tracked(embedded, each.same_person_threshold)), each)
        for each in (before, after)
    )
    old, new = before.still.verify.threshold, after.still.verify.threshold
    faults = [
        f"accepts {now[kind]:.0%} of genuine tries where today's accepts {share:.0%}"
        for kind, share in then.items()
        if now[kind] < (1 - MOST_REFUSED) * share
    ]
    # Pictures from one sitting reach a threshold that nobody reaches on another day.
    if new - old > largest_raise(before.still):
        faults.append(f"is far above today's {old:.4f}")
    if faults:
        closest = closest_pairs(still_to_still(embedded))[0].names
        raise CheckError(
            f"the threshold that this data calls for, {new:.4f}, {faults[0]}, so nothing was "
            f"stored. Look for a misfiled picture of {' or '.join(closest)}. "
            "To store it anyway, use --force"
        )
    if new > old and not any(then.values()):
        raise CheckError(
            "no genuine try in DATA passes, so nothing shows that anyone would reach a higher "
            "threshold. Check that each folder shows one person, or use --force"
        )


def _compare(
    stills: Sequence[Embedded], clips: Probes, matcher: Matcher, seed: int
) -> dict[str, dict[str, Trials]]:
    """The comparisons of each protocol that has both kinds of pair, deployed method first."""
    trials = {}
    if stills:
        trials["still"] = {"cosine": still_to_still(stills)}
    if clips.samples:
        whole = "aggregator" if matcher.has_aggregator else "average"
        video = {whole if matcher.scores_clips else "typical frame": clips.deployed(matcher)}
        if matcher.has_aggregator and whole not in video:
            video[whole] = clips.deployed(matcher, video=True)
        baselines = (method for method in get_args(Pooling) if method not in video)
        trials["video"] = video | {method: clips.pooled(method, seed) for method in baselines}
    measurable = {
        kind: methods
        for kind, methods in trials.items()
        if all(t.roc.has_both_kinds for t in methods.values())
    }
    if not measurable:
        raise InputError(_NOTHING_TO_COMPARE)
    return measurable


def _seen_and_repeated(bundle: Bundle, samples: Sequence[Sample]) -> tuple[list[Sample], int]:
    """The samples that training saw, and how many are copies of an earlier one."""
    trained = bundle.training_digests()
    digests = [tuple(sample.digests()) for sample in samples]
    seen = [s for s, files in zip(samples, digests, strict=True) if not trained.isdisjoint(files)]
    return seen, sum(count - 1 for files, count in Counter(digests).items() if files)


def _check_unseen(seen: Sequence[Sample], keep_poor: bool) -> None:
    if seen:
        raise InputError(
            f"{len(seen):,} samples were in training, such as {seen[0].path}, and would set the "
            "threshold too low. Use people that the model has never seen"
        )
    if keep_poor:
        raise InputError("the door refuses poor frames, so set the threshold without --keep-poor")


def _check_acquired(data: Path, embedded: Sequence[Embedded]) -> None:
    usable = by_person([item for item in embedded if not item.failure])
    if len(usable) < 2:
        advice = "DATA holds a sub-folder for each person"
        if failures := [_failed(data, item) for item in embedded if item.failure]:
            advice = f"{len(failures):,} failed, such as {failures[0].path}: {failures[0].cause}"
        raise InputError(f"{data}: needs usable samples of two people or more. {advice}")
    if all(len(items) == len(items[0].frames) == 1 for items in usable.values()):
        raise InputError(_NOTHING_TO_COMPARE)


def _failed(data: Path, item: Embedded) -> Failed:
    return Failed(os.path.relpath(item.sample.path, data), str(item.failure), item.detail)


def _warnings(result: Evaluation, pipeline: Pipeline, embedded: Sequence[Embedded]) -> list[str]:
    """What stands between this bundle and a working door."""
    warnings = [fact.warning for fact in headline(result) if fact.warning]
    if "description" in pipeline.bundle.manifest.config and (
        advice := better_input(pipeline, embedded)
    ):
        warnings.append(advice)
    return warnings + result.warnings


def _cautions(
    bundle: Bundle,
    protocols: dict[str, Protocol],
    seen: int,
    repeated: int,
    halved: int,
    keep_poor: bool,
) -> list[str]:
    """Whatever makes the figures say less than they seem to."""
    cautions = {
        "The model was trained on synthetic people. These figures say nothing of a real door.": (
            bundle.manifest.synthetic
        ),
        f"{seen:,} samples were in training, so the figures are optimistic.": seen,
        f"{repeated:,} samples are exact copies of others, which distorts the figures.": repeated,
        f"{halved:,} people have one clip and no still. Its first frame was compared with its "
        "second half, which is optimistic.": halved,
        "Poor faces were let through; the door refuses them.": keep_poor,
    }
    notes = [text for text, applies in cautions.items() if applies]
    for kind, protocol in protocols.items():
        if thin := [far for far in FARS if protocol.impostor_pairs * far < 3]:
            notes.append(
                f"{TITLES[kind]} has too few impostor pairs to measure FAR {thin[0]} or below."
            )
    return notes
