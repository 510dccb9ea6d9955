"""Presentation attacks, measured as ISO/IEC 30107-3 does."""

from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from edgebio.bundle.folder import Bundle
from edgebio.errors import AcquisitionError, InputError
from edgebio.evaluation.result import Liveness
from edgebio.media.samples import Sample, list_folder, list_samples
from edgebio.parallel import on_all_cores
from edgebio.recognition.identity import last_person
from edgebio.recognition.pipeline import Pipeline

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
    pipeline: Pipeline, bona_fide: Sequence[Sample], attacks: Sequence[Sample], target: float | None
) -> Liveness:
    """The rates at the stored threshold, or at the lowest that holds every APCER to `target`.

    Each sample is one attempt. One with no usable face is left out, and one that the networks
    cannot judge, for lack of colour or room, is refused as at the door.
    """

    def score(sample: Sample) -> float:
        stream = pipeline.stream(liveness=True)
        try:
            window = stream.read(sample)
        except AcquisitionError as error:
            return 0.0 if error.failure in ("no colour", "too close") else np.nan
        except InputError:
            return np.nan
        return window.select(last_person(window.embeddings, stream.threshold)).mean_liveness

    samples = [*bona_fide, *attacks]
    scores = np.array(on_all_cores(score, samples, f"Judging {len(samples):,} attempts"))
    live, kinds = scores[: len(bona_fide)], defaultdict(list)
    for attack, found in zip(attacks, scores[len(bona_fide) :].tolist(), strict=True):
        if not np.isnan(found):
            kinds[attack.person].append(found)
    if not kinds:
        raise InputError(f"none of the {len(attacks):,} attacks shows a usable face")
    threshold = pipeline.bundle.manifest.liveness_threshold
    if target is not None:
        needed = max(np.quantile(found, 1 - target, method="higher") for found in kinds.values())
        # Attacks that are all easy say nothing of the others, so the room left is only shared.
        lowest_live = np.nanquantile(live, 0.01, method="lower")
        threshold = float(max(needed, (needed + lowest_live) / 2))
    return Liveness(
        threshold=threshold,
        apcer={kind: float(np.mean(np.array(found) > threshold)) for kind, found in kinds.items()},
        bpcer=float(np.mean(live[~np.isnan(live)] <= threshold)),
        attacks={kind: len(found) for kind, found in kinds.items()},
        bona_fide=int((~np.isnan(live)).sum()),
        failed_to_acquire=int(np.isnan(scores).sum()),
        target=USUAL_APCER if target is None else target,
    )
