"""Point out what a door holds from before faces were checked for quality."""

import numpy as np

from edgebio.access.door import Door
from edgebio.gallery.database import DamageError
from edgebio.gallery.index import TemplateIndex
from edgebio.progress import log
from edgebio.recognition.quality import ENROLMENT

_NAMED = 10


def poor_templates(door: Door, index: TemplateIndex | None = None) -> dict[str, str]:
    """Whose template leans further than enrolment allows, and how it looks to the model.

    They are not locked out: a template keeps no picture by which to be sure.
    """
    if not (cohort := door.pipeline.cohort):
        return {}
    # A door that only verifies keeps no templates in memory, so its own index stays empty.
    index = index or TemplateIndex(door.index.model, door.pipeline.dimensions)
    with door.gallery.read() as records:
        leans = cohort.leans(index.templates(records))
        rows = np.flatnonzero(leans.max(axis=1) > ENROLMENT.lean)
        people = {row: records.at(index.numbers[row]) for row in rows}
    return {
        person.name: cohort.directions[leans[row].argmax()].name
        for row, person in people.items()
        if person
    }


def warn_of_poor_faces(door: Door, index: TemplateIndex | None = None) -> None:
    """Log a bundle that has no cohort, or the people who should be enrolled again."""
    bundle = door.pipeline.bundle
    if not (door.pipeline.cohort or bundle.manifest.synthetic):
        log.warning(
            "%s cannot tell every poor face, and strangers with poor faces match each other. "
            "Run: edgebio evaluate %s DATA --set-threshold",
            bundle.root,
            bundle.quoted,
        )
    try:
        poor = [f"{name} ({look})" for name, look in poor_templates(door, index).items()]
    except DamageError as error:  # One damaged record does not shut the others out.
        log.warning("%s", error)
        return
    if poor:
        more = f" and {len(poor) - _NAMED:,} more" if len(poor) > _NAMED else ""
        log.warning(
            "These seem enrolled from poor pictures, which strangers may match: %s%s. "
            "Enrol them again with --replace",
            ", ".join(poor[:_NAMED]),
            more,
        )
