"""Measure the thresholds that ship with the published models.

python tools/fit_thresholds.py LFW SITE...

The curve comes from LFW, whose thousands of people reach low rates. Strangers before one camera
score higher, so it is then raised by the least margin that holds every rate in each SITE.
"""

import math
import tempfile
from pathlib import Path

import msgspec
import numpy as np
import typer
from msgspec.structs import replace

from edgebio.bundle.thresholds import OperatingPoint, Threshold
from edgebio.evaluation.embed import Embedded, embed_samples
from edgebio.evaluation.protocols import by_person, template
from edgebio.evaluation.threshold import find_threshold
from edgebio.export.model import export
from edgebio.export.published import PUBLISHED, THRESHOLDS
from edgebio.media.samples import list_samples
from edgebio.recognition.pipeline import Pipeline

VERIFY_RATE, LOWEST_RATE = 1e-4, 1e-5
"""Below the second, the few people whom LFW lists under two names decide the curve."""

ENROLLED = 3
"""Pictures in a template."""


def usable(pipeline: Pipeline, data: Path) -> list[Embedded]:
    return [item for item in embed_samples(pipeline, list_samples(data)) if not item.failure]


def margin(curve: Threshold, site: list[Embedded]) -> float:
    """What the site's own impostor scores lie above the curve, at the rates that it can show."""
    people = by_person(site)
    templates = np.stack([template(items[:ENROLLED]) for items in people.values()])
    scores = np.concatenate([item.frames[:1] for item in site]) @ templates.T
    strangers = scores[np.array([item.sample.person for item in site])[:, None] != list(people)]
    shown = (point for point in curve.curve if 3 / len(strangers) <= point.false_match_rate <= 1e-3)
    return max(float(np.quantile(strangers, 1 - p.false_match_rate)) - p.threshold for p in shown)


def main(lfw: Path, sites: list[Path]) -> None:
    shipped = {}
    for name in PUBLISHED:
        with tempfile.TemporaryDirectory() as folder:
            pipeline = Pipeline.load(
                export(Path(name), Path(folder, "b"), liveness="none"), device="cpu", threads=1
            )
            curve = find_threshold(pipeline, usable(pipeline, lfw), VERIFY_RATE, video=False)
            margins = [margin(curve, usable(pipeline, site)) for site in sites]
        added = math.ceil(100 * max(0, *margins)) / 100
        points = tuple(
            OperatingPoint(round(point.threshold + added, 4), point.false_match_rate)
            for point in curve.curve
            if point.false_match_rate >= LOWEST_RATE
        )
        [verify] = (point for point in points if point.false_match_rate == VERIFY_RATE)
        shipped[name] = replace(curve, verify=verify, curve=points)
        print(f"{name}: the sites need {np.round(margins, 3)}, so {added} is added", points[::10])
    THRESHOLDS.write_bytes(msgspec.json.format(msgspec.json.encode(shipped), indent=0) + b"\n")


if __name__ == "__main__":
    typer.run(main)
