"""A bundle's liveness networks, as one probability for a face and one verdict for a track."""

import numpy as np

from edgebio.arrays import Floats
from edgebio.bundle.folder import Bundle
from edgebio.bundle.manifest import Readout
from edgebio.errors import AcquisitionError, CheckError
from edgebio.runtime.backend import Backend
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.track import Track

_LEAST_ROOM = 1.1
"""The frame over the face's box. With less, a network that looks around the face sees nothing."""


class LivenessNetworks:
    """True if the bundle has any."""

    def __init__(self, bundle: Bundle, backend: Backend) -> None:
        self._bundle, self._backend = bundle, backend
        networks = bundle.manifest.networks
        self._readouts = {name: net.readout for name, net in networks.items() if net.readout}
        self._inputs = [bundle.face_input_of(name) for name in self._readouts]

    def __bool__(self) -> bool:
        return bool(self._readouts)

    def probability(self, face: Face) -> float:
        """That a face in a host frame is live, or `AcquisitionError` if it cannot be judged."""
        frame, box = face.frame, face.box_or_usual
        if any(face_input.colour != "grey" for face_input in self._inputs) and _is_grey(frame):
            raise AcquisitionError(
                "no colour",
                "the liveness check needs a colour camera. Export with --liveness FILE.toml, "
                "or use --no-liveness",
            )
        looks_around = any(face_input.box_scale > _LEAST_ROOM for face_input in self._inputs)
        if looks_around and min(frame.width / box[2], frame.height / box[3]) < _LEAST_ROOM:
            raise AcquisitionError(
                "too close",
                "the liveness check needs room around the face. For a stored photograph, "
                "use --no-liveness",
            )
        each = [live(self._backend.embed(face, name), how) for name, how in self._readouts.items()]
        if not np.isfinite(each).all():
            raise CheckError("the liveness network's output is not a number")
        return float(np.mean(each))

    def accepts(self, track: Track) -> bool:
        """The whole attempt is judged at once, so one lucky frame carries nothing."""
        return track.mean_liveness > self._bundle.manifest.liveness_threshold


def live(scores: Floats, readout: Readout) -> float:
    """One network's probability of a live face."""
    chosen = float(scores[readout.live_index])
    if readout.activation == "none":
        return chosen
    rivals = scores if readout.activation == "softmax" else np.array([chosen, 0])
    return float(np.exp(chosen - np.logaddexp.reduce(rivals.astype(np.float64))))


def _is_grey(frame: Frame) -> bool:
    """A grey or infrared camera often comes as BGR with three equal channels."""
    step = max(1, frame.height // 64)
    if frame.format == "nv12":
        return bool(np.ptp(frame.pixels[frame.height :: step]) < 3)
    some = frame.image[::step, ::step]
    return some.ndim == 2 or bool(np.ptp(some[..., :3], axis=2).max() < 4)
