"""edgebio takes a trained biometric model to a door.

Names load on first use, so that the command line starts without NumPy or OpenCV.
"""

import os
from importlib import import_module
from typing import TYPE_CHECKING, Any

from edgebio.errors import AcquisitionError, CheckError, EdgebioError, InputError, MissingError

if TYPE_CHECKING:
    from edgebio.access.decision import Decision
    from edgebio.access.door import Door
    from edgebio.gallery.card import Card
    from edgebio.media.read import read_image
    from edgebio.recognition.pipeline import Pipeline
    from edgebio.vision.enhance import enhance
    from edgebio.vision.frame import Eyes, Frame

# ONNX Runtime otherwise reports to Microsoft with a lasting device id. It reads this on import.
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_HOMES = {
    "Card": "edgebio.gallery.card",
    "Decision": "edgebio.access.decision",
    "Door": "edgebio.access.door",
    "Eyes": "edgebio.vision.frame",
    "Frame": "edgebio.vision.frame",
    "Pipeline": "edgebio.recognition.pipeline",
    "enhance": "edgebio.vision.enhance",
    "read_image": "edgebio.media.read",
}

__all__ = [
    "AcquisitionError",
    "Card",
    "CheckError",
    "Decision",
    "Door",
    "EdgebioError",
    "Eyes",
    "Frame",
    "InputError",
    "MissingError",
    "Pipeline",
    "enhance",
    "read_image",
]


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'edgebio' has no attribute {name!r}")
    return getattr(import_module(_HOMES[name]), name)
