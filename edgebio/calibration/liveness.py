"""A liveness network at a lower precision beside FP32, on the gate's own faces."""

from contextlib import suppress
from functools import partial

import numpy as np

from edgebio.arrays import evenly
from edgebio.bundle.selftest import Inference
from edgebio.calibration.data import Group, inputs_of
from edgebio.errors import AcquisitionError
from edgebio.recognition.liveness import live
from edgebio.recognition.pipeline import Pipeline

MOST_DRIFT = 0.05
"""In the probability of a live face."""

_SAMPLES = 100


def liveness_drift(reference: Pipeline, group: Group, network: str, run: Inference) -> float:
    """The most that `run` moves the probability of a live face; infinite if it is no number."""
    readout = reference.bundle.manifest.networks[network].readout
    assert readout
    cropping = reference.bundle.face_input_of(network), reference.detector
    both, drifts = (run, partial(reference.backend.run, network)), [0.0]
    for sample, frames, _ in (group.origins[i] for i in evenly(len(group.origins), _SAMPLES)):
        with suppress(AcquisitionError):
            for inputs in inputs_of(sample, *cropping, frames) if sample.kind != "cut" else ():
                found, exact = (live(form(inputs)["scores"][0], readout) for form in both)
                drifts.append(abs(found - exact))
    return float(np.nan_to_num(drifts, nan=np.inf).max())
