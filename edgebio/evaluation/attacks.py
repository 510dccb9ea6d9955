"""Presentation attacks, measured as ISO/IEC 30107-3 does."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgebio.bundle.folder import Bundle
from edgebio.errors import CheckError, InputError
from edgebio.evaluation.embed import Embedded
from edgebio.evaluation.result import MOST_REFUSED, LivenessRates
from edgebio.media.samples import Sample, list_folder, list_samples

USUAL_APCER = 0.01


def list_attacks(bundle: Bundle, folder: Path, target: float | None) -> list[Sample]:
    """The attacks, whose `person` is their kind. Refuses what cannot be measured or set."""
    if not bundle.networks_for("liveness"):
        raise InputError(
            f"{bundle.root} has no liveness network. Export it with --liveness minifasnet"
        )
    if target is not None and not 0 <= target < 1:
        raise InputError("--apcer is a fraction, such as 0.01")
    if folder.is_dir() and not any(entry.is_dir() for entry in list_folder(folder)):
        raise InputError(f"{folder}: --attacks needs a sub-folder of samples for each kind")
    return list_samples(folder)


def measure_liveness(
    stored: float,
    bona_fide: Sequence[Embedded],
    attacks: Sequence[Embedded],
    target: float | None = None,
    *,
    force: bool = False,
) -> LivenessRates:
    """The rates at the `stored` threshold, or at the one to store for an APCER of `target`.

    Each sample is one attempt. One with no usable face is left out. So is an attack that the
    networks cannot judge, which says nothing of them; such a live attempt is refused, as at a door.
    """
    live = np.array([item.mean_liveness for item in bona_fide if item.liveness])
    kinds = defaultdict(list)
    for item in attacks:
        if item.liveness:
            kinds[item.sample.person].append(item.mean_liveness)
    if attacks and not kinds:
        raise InputError(f"none of the {len(attacks):,} attacks can be judged: {_causes(attacks)}")
    aim, threshold, cost = USUAL_APCER if target is None else target, stored, None
    if kinds and len(live):
        needed = max(np.quantile(found, 1 - aim, method="higher") for found in kinds.values())
        cost = float(np.mean(live <= needed))
    if target is not None:
        if cost is None:
            raise InputError(f"no live attempt can be judged: {_causes(bona_fide)}")
        # Attacks that are all easy say nothing of the others, so the room left is only shared.
        lowest_live = np.quantile(live, 0.01, method="lower")
        threshold = float(max(needed, (needed + lowest_live) / 2, 0 if force else stored))
    unjudged = Counter[str](item.unjudged for item in bona_fide if item.unjudged)
    refused = {"not live": int((live <= threshold).sum()), **unjudged}
    attempts = len(live) + unjudged.total()
    every_attack = [score for found in kinds.values() for score in found]
    result = LivenessRates(
        threshold=threshold,
        apcer={kind: float(np.mean(np.array(found) > threshold)) for kind, found in kinds.items()},
        bpcer=sum(refused.values()) / max(1, attempts),
        attacks={kind: len(found) for kind, found in kinds.items()},
        bona_fide=attempts,
        failed_to_acquire=len(bona_fide) + len(attacks) - attempts - len(every_attack),
        target=aim,
        refused={reason: count for reason, count in refused.items() if count},
        bpcer_at_target=cost,
        inverted=cost is not None and bool(np.median(every_attack) > stored > np.median(live)),
    )
    if target is not None and not force and (share := np.mean(live <= threshold)) > MOST_REFUSED:
        raise CheckError(
            f"a liveness threshold for these attacks would refuse {share:.0%} of live people, so "
            f"nothing was stored. {result.cause_of_overlap} To store it anyway, use --force"
        )
    return result


def _causes(items: Sequence[Embedded]) -> str:
    counts = Counter(item.unjudged or item.failure for item in items)
    return ", ".join(f"{count:,} {cause}" for cause, count in counts.most_common() if cause)
