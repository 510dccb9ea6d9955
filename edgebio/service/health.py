"""Whether the service could admit anyone now, and the figures behind that."""

from collections import deque
from dataclasses import dataclass
from statistics import median
from typing import Literal

from edgebio.access.attempt import model_fault
from edgebio.access.decision import Decision
from edgebio.access.door import Door
from edgebio.errors import EdgebioError
from edgebio.media.camera import Camera, CameraState
from edgebio.service.sight import Sight

PanelState = Literal["none", "online", "offline"]
"""The protocol numbers them in this order."""

_RECENT = 100
_CAMERA_FAULTS = {"no frames": "it gives no frames", "frozen": "it repeats one frame"}


@dataclass(frozen=True)
class Health:
    camera: CameraState
    panel: PanelState
    face_only: bool
    watching: bool
    liveness: bool
    people: int
    capacity: int
    """The most people among whom `identify` holds its false-positive rate."""
    decisions: int
    """How many recent comparisons the two times cover. Each runs from its first usable frame."""
    median_ms: float
    slowest_ms: float
    model: str
    """The start of the model's id."""


class Monitor:
    """For the inference loop's thread."""

    def __init__(self) -> None:
        self._recent_ms: deque[float] = deque(maxlen=_RECENT)
        self._counted: tuple[str, bytes] | None = None
        self._people, self._lacks_holder = 0, False
        self._sight: Sight | None = None

    def record(self, seconds: float) -> None:
        """Note how long a decision took."""
        self._recent_ms.append(seconds * 1000)

    def check(
        self,
        door: Door,
        camera: Camera | None,
        online: bool | None,
        face_only: bool,
        watching: bool,
    ) -> tuple[Health, Decision | None]:
        """The figures, and the denial that everyone would get. With no panel, `online` is None."""
        denial = None
        try:
            self._count(door, face_only, needs_card=not face_only or online is not None)
        except (EdgebioError, OSError) as error:
            denial = Decision.denied("gallery fault", error)
        times = self._recent_ms or [0.0]
        health = Health(
            camera.state if camera else "none",
            "none" if online is None else "online" if online else "offline",
            face_only,
            watching,
            door.checks_liveness,
            self._people,
            door.capacity,
            len(self._recent_ms),
            median(times),
            max(times),
            door.index.model[:12],
        )
        if denial is None:
            denial = self._denial(door, health)
        if denial is None and camera:
            denial = self._look(door, camera)
        return health, denial

    def _look(self, door: Door, camera: Camera) -> Decision | None:
        if not (self._sight and self._sight.door is door):
            self._sight = Sight(door)
        try:
            return self._sight.denial(*newest) if (newest := camera.last) else None
        except Exception as error:
            return model_fault(error).decision

    def _denial(self, door: Door, health: Health) -> Decision | None:
        if health.face_only and health.people > health.capacity:
            return door.too_large(health.people).decision
        if health.camera in _CAMERA_FAULTS:
            return Decision.denied("no camera", _CAMERA_FAULTS[health.camera])
        if health.panel == "offline":
            return Decision.denied("panel fault", "the panel is not polling, or has another key")
        if not health.people:
            advice = f"enrol someone, or check --gallery: nobody is in {door.gallery.path}"
            return Decision.denied("not enrolled", advice)
        if self._lacks_holder:
            advice = "nobody has both a card and a face for this model. See: edgebio gallery list"
            return Decision.denied("not enrolled", advice)
        return None

    def _count(self, door: Door, face_only: bool, *, needs_card: bool) -> None:
        model = door.index.model
        # A decision that cannot be logged is a denial.
        with door.gallery.audit.write(), door.gallery.read() as records:
            if self._counted != (model, records.revision):
                # Only a door that searches keeps every template in memory.
                self._people = len(door.index.templates(records) if face_only else records)
                self._lacks_holder = needs_card and not any(
                    p and p.card and model in p.templates for _, p in records.scan()
                )
                self._counted = model, records.revision
