"""A bundle's liveness networks, as one probability for a face and one verdict for a track."""

import math
from collections.abc import Callable
from contextlib import AbstractContextManager

import cv2
import numpy as np

from edgebio.arrays import Array, Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import LIVENESS_THRESHOLD, Readout
from edgebio.errors import AcquisitionError, CheckError, Failure
from edgebio.recognition.identity import Track
from edgebio.runtime.backend import Backend
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.view import View

UNJUDGED: tuple[Failure, ...] = ("no colour", "too close")
"""The failures of a face that the networks cannot judge."""

_LEAST_ROOM = 1.1
"""The frame over the face's box. With less, a network that looks around the face sees nothing."""


class LivenessNetworks:
    """True if the bundle has any."""

    def __init__(
        self,
        bundle: Bundle,
        backend: Backend,
        view: Callable[[Frame], AbstractContextManager[View]],
    ) -> None:
        self._bundle, self._backend, self._view = bundle, backend, view
        networks = bundle.manifest.networks
        self._readouts = {name: net.readout for name, net in networks.items() if net.readout}
        self._inputs = [bundle.face_input_of(name) for name in self._readouts]

    def __bool__(self) -> bool:
        return bool(self._readouts)

    @property
    def threshold(self) -> float:
        """What an attempt's mean must be above. A stored zero would let everything pass."""
        return self._bundle.manifest.liveness_threshold or LIVENESS_THRESHOLD

    def probability(self, face: Face) -> float:
        """That a face is live, or `AcquisitionError` if it cannot be judged."""
        with self._view(face.frame) as view:
            self._check(view, face.box_or_usual)
            each = [live(self._backend.embed(face, n), how) for n, how in self._readouts.items()]
        if not math.isfinite(total := sum(each)):
            raise CheckError("the liveness network's output is not a number")
        return total / len(each)

    def check_colour(self, view: View) -> None:
        """Raise an `AcquisitionError` if the networks need colour, and this frame has none."""
        if any(face_input.colour != "grey" for face_input in self._inputs) and _is_grey(view.scene):
            raise AcquisitionError(
                "no colour",
                "the liveness check needs a colour camera. Export with --liveness FILE.toml, "
                "or use --no-liveness",
            )

    def _check(self, view: View, box: Array) -> None:
        self.check_colour(view)
        frame = view.frame
        looks_around = any(face_input.box_scale > _LEAST_ROOM for face_input in self._inputs)
        if looks_around and min(frame.width / box[2], frame.height / box[3]) < _LEAST_ROOM:
            raise AcquisitionError(
                "too close",
                "the liveness check needs room around the face. For a stored photograph, "
                "use --no-liveness",
            )

    def accepts(self, track: Track) -> bool:
        """The whole attempt is judged at once, so one lucky frame carries nothing."""
        return track.mean_liveness > self.threshold


def live(scores: Floats, readout: Readout) -> float:
    """One network's probability of a live face."""
    chosen = float(scores[readout.live_index])
    if readout.activation == "none":
        return chosen
    rivals = scores if readout.activation == "softmax" else np.array([chosen, 0])
    return float(np.exp(chosen - np.logaddexp.reduce(rivals.astype(np.float64))))


def _is_grey(scene: Array) -> bool:
    """A grey or infrared camera often comes as BGR with three equal channels."""
    blue, green, red = cv2.split(scene)
    return all(
        cv2.norm(*pair, cv2.NORM_INF) < 4 for pair in ((blue, green), (green, red), (red, blue))
    )
