"""The evaluation as one HTML page that loads nothing from elsewhere."""

import base64
from collections.abc import Mapping, Sequence
from itertools import groupby
from typing import NamedTuple

import cv2
import jinja2
import numpy as np

from edgebio.arrays import Floats, evenly
from edgebio.evaluation.embed import Embedded
from edgebio.evaluation.headline import headline
from edgebio.evaluation.intervals import RESAMPLES, SPLIT_SHARE
from edgebio.evaluation.metrics import Trials
from edgebio.evaluation.plots import protocol_plots
from edgebio.evaluation.protocols import Probes
from edgebio.evaluation.result import COLUMNS, TITLES, Evaluation
from edgebio.recognition.pipeline import Pipeline
from edgebio.vision.crop import align

_CLIPS_SHOWN = 8


class Strip(NamedTuple):
    """The attention that a person's still pays to each frame of one of their clips."""

    name: str
    score: float
    weights: list[float]
    pictures: list[str]


def attention(pipeline: Pipeline, clips: Probes, *, pictures: bool, keep_poor: bool) -> list[Strip]:
    """A few clips spread over the data set; none if the bundle has no aggregator."""
    usable = [
        item for item in clips.samples if not item.failure and pipeline.matcher.has_aggregator
    ]
    strips = []
    for item in (usable[index] for index in evenly(len(usable), _CLIPS_SHOWN)):
        sample = item.sample
        own = clips.templates[[clips.people.index(sample.person)]]
        outputs = pipeline.matcher.aggregate(own, item.frames)
        weights = outputs["weights"][0] / outputs["weights"][0].sum()
        crops = _crops(pipeline, item, keep_poor) if pictures else []
        shown = [_picture(crops[index]) for index in evenly(len(crops), len(weights))]
        name = f"{sample.person}/{sample.path.name}"
        strips.append(Strip(name, float(outputs["score"][0]), weights.tolist(), shown))
    return strips


def render(
    result: Evaluation, trials: Mapping[str, Mapping[str, Trials]], strips: Sequence[Strip]
) -> bytes:
    """The page. Every name in it is escaped."""
    plots = {
        kind: protocol_plots(trials[kind], protocol.at_threshold)
        for kind, protocol in result.protocols().items()
    }
    pages = jinja2.Environment(
        loader=jinja2.PackageLoader(__package__, "."),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
    )
    page = pages.get_template("page.html").render(
        result=result,
        headline={group: [*facts] for group, facts in groupby(headline(result), lambda f: f.group)},
        plots=plots,
        strips=strips,
        columns=COLUMNS,
        titles=TITLES,
        resamples=RESAMPLES,
        split_share=SPLIT_SHARE,
    )
    return page.encode(errors="backslashreplace")


def _crops(pipeline: Pipeline, item: Embedded, keep_poor: bool) -> list[Floats]:
    """The eye region of exactly those frames that were scored."""
    track = pipeline.stream(keep_poor=keep_poor, keep_faces=True).read(item.sample)
    scored = (item.frames @ track.embeddings.T).argmax(axis=1)
    return [align(track.faces[index], pipeline.face_input)[-1] for index in scored]


def _picture(crop: Floats) -> str:
    jpeg = cv2.imencode(".jpg", np.rint(crop).astype(np.uint8))[1]
    return "data:image/jpeg;base64," + base64.b64encode(jpeg.tobytes()).decode()
