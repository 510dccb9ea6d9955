"""Whether a user's embedder does clearly better with another colour order or scale."""

from collections.abc import Sequence

import numpy as np
from msgspec.structs import replace

from edgebio.arrays import Array, Floats, evenly, unit
from edgebio.evaluation.embed import Embedded
from edgebio.evaluation.protocols import by_person
from edgebio.parallel import on_all_cores
from edgebio.recognition.crops import crop_sample
from edgebio.recognition.pipeline import Pipeline
from edgebio.vision.enhance import normalise
from edgebio.vision.face_input import FaceInput

_PEOPLE, _EACH = 40, 3
_CLEARLY = 1.05
_LEVELS = (
    ((127.5,), (127.5,)),
    ((0.0,), (1.0,)),
    ((0.0,), (255.0,)),
    ((127.5,), (1.0,)),
    ((123.675, 116.28, 103.53), (58.395, 57.12, 57.375)),
)
"""The usual means and scales; the last is ImageNet's, for RGB."""


def better_input(pipeline: Pipeline, embedded: Sequence[Embedded]) -> str | None:
    """Advice on the bundle's description, if a usual alternative tells people apart better."""
    given = pipeline.face_input
    if not given.scale:
        return None
    crops, labels = _some_faces(pipeline, embedded)
    if len(set(labels)) < 5:
        return None

    def separation(tried: FaceInput) -> float:
        apart = crops.reshape(len(crops), given.crop_count, -1, given.height, given.width)
        ordered = crops if tried.colour == given.colour else apart[:, :, ::-1].reshape(crops.shape)
        feeds = ({"crops": normalise(face, tried)[None]} for face in ordered)
        return _d_prime(unit(np.concatenate([pipeline.run(f)["embedding"] for f in feeds])), labels)

    planes, channels = len(given.mean), given.channels
    levels = [
        (m * (planes // len(m)), s * (planes // len(s))) for m, s in _LEVELS if len(m) <= channels
    ]
    tried = list(dict.fromkeys([given, *(replace(given, mean=m, scale=s) for m, s in levels)]))
    scores = dict(
        zip(tried, on_all_cores(separation, tried, "Trying other input scales"), strict=True)
    )
    best = max(scores, key=scores.__getitem__)
    best = best if scores[best] > _CLEARLY * scores[given] else given
    if given.colour != "grey":
        swapped = replace(best, colour="bgr" if given.colour == "rgb" else "rgb")
        scores[swapped] = separation(swapped)
        best = swapped if scores[swapped] > _CLEARLY * scores[best] else best
    if best == given:
        return None
    return (
        f'The model tells people apart better with colour = "{best.colour}", mean = '
        f"{list(best.mean[:channels])} and scale = {list(best.scale[:channels])} "
        f"(d' {scores[best]:.1f} against {scores[given]:.1f}). Check its --face description, and "
        "export it again."
    )


def _some_faces(pipeline: Pipeline, embedded: Sequence[Embedded]) -> tuple[Floats, Array]:
    """Crops of a few people who have two frames or more, and whose each one is."""
    usable = by_person([item for item in embedded if not item.failure]).values()
    people = [items for items in usable if sum(len(item.frames) for item in items) > 1]
    crops, labels = list[Floats](), []
    for person in evenly(len(people), _PEOPLE):
        items = [people[person][index] for index in evenly(len(people[person]), _EACH)]
        for item in items:
            found = crop_sample(item.sample, pipeline.face_input, pipeline.detector, keep_poor=True)
            chosen = found[evenly(len(found), _EACH // len(items))]
            crops.extend(chosen)
            labels += [person] * len(chosen)
    return np.array(crops), np.array(labels)


def _d_prime(embeddings: Floats, labels: Array) -> float:
    """The gap between genuine and impostor scores in deviations. Unlike an EER it is never zero."""
    pairs = np.tri(len(labels), k=-1, dtype=bool)
    scores, same = (embeddings @ embeddings.T)[pairs], (labels[:, None] == labels)[pairs]
    genuine, impostor = scores[same], scores[~same]
    spread = np.sqrt((genuine.var() + impostor.var()) / 2) + 1e-9
    return max(0.0, float(np.nan_to_num((genuine.mean() - impostor.mean()) / spread)))
