"""A door's matcher, whose thresholds follow the people who are enrolled now."""

import numpy as np

from edgebio.gallery.records import Records
from edgebio.recognition.matcher import Matcher
from edgebio.recognition.pipeline import Pipeline
from edgebio.recognition.thresholds import MOST_PEOPLE, site_raise


class SiteMatcher:
    """Nothing is stored, so removing people takes away the raise that they called for."""

    def __init__(self, pipeline: Pipeline, records: Records) -> None:
        self._pipeline = pipeline
        self._basis = records.revision, pipeline.matcher.thresholds
        self.latest = self.derive(records)
        """As of the last call of `current`, for where the gallery is not open."""

    def current(self, records: Records) -> Matcher:
        """For the gallery as this transaction found it."""
        if (basis := (records.revision, self._pipeline.matcher.thresholds)) != self._basis:
            self.latest, self._basis = self.derive(records), basis
        return self.latest

    def derive(self, records: Records) -> Matcher:
        """For the people in `records`, with any changes that this transaction has made."""
        matcher, model = self._pipeline.matcher, self._pipeline.bundle.manifest.model_id
        if not (stored := matcher.thresholds.still):
            return matcher
        templates = np.array(records.some_vectors(model, MOST_PEOPLE), np.float32)
        return matcher.raised(site_raise(stored, templates.reshape(-1, self._pipeline.dimensions)))
