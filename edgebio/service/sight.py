"""Whether a camera's picture is one in which the door could admit anyone."""

from edgebio.access.decision import Decision
from edgebio.access.door import Door
from edgebio.access.presentation import PATIENCE
from edgebio.arrays import Array
from edgebio.errors import AcquisitionError
from edgebio.recognition.acquire import FaceFinder
from edgebio.recognition.motion import FacePatch
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.quality import is_dark

_STILL_FACE = (
    "the face in its picture never moves. If the camera is not frozen, leave that face out with "
    "--region or --min-face"
)


class Sight:
    """Looks at a frame now and then, by the rules of one door. It runs no embedder."""

    def __init__(self, door: Door) -> None:
        self.door = door
        self._finder = FaceFinder(door.pipeline.face_input, door.requirements)
        self._unmoved: tuple[FacePatch, float] | None = None

    def denial(self, taken: float, pixels: Array) -> Decision | None:
        """What everyone would get from frames like this one, which was `taken` at that time."""
        pipeline = self.door.pipeline
        with pipeline.view(Frame.of(pixels)) as view:
            if is_dark(view.scene):
                return Decision.denied("too dark", "the camera's whole picture is dark")
            if self.door.liveness is not False:
                try:
                    pipeline.liveness.check_colour(view)
                except AcquisitionError as error:
                    return Decision.denied(error.failure, error.detail)
            seen = self._finder.find(view, None, live=True)
            if self._seconds_unmoved(None if seen.failure else seen.face, taken) >= PATIENCE:
                return Decision.denied("no camera", _STILL_FACE)
        return None

    def _seconds_unmoved(self, face: Face | None, taken: float) -> float:
        if face is None:
            self._unmoved = None
        elif self._unmoved is None or self._unmoved[0].differs_in(face.frame):
            self._unmoved = FacePatch(self.door.pipeline, face), taken
        return taken - self._unmoved[1] if self._unmoved else 0.0
