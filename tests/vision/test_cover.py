import cv2
import pytest

from edgebio import Frame, read_image
from edgebio.export.published import PUBLISHED
from edgebio.vision.cover import cover
from edgebio.vision.face_input import PERIOCULAR, FaceInput
from edgebio.vision.locate import find_face
from edgebio.vision.view import View

WHOLE = PUBLISHED["sface"].description.face_input()
COVERS = {
    None: None,
    "a hat or a fringe": ((-1.2, -1.6), (1.2, -0.4), (110, 40, 20)),
    "dark glasses": ((-0.9, -0.2), (0.9, 0.35), (12, 12, 12)),
    "a mask": ((-0.9, 0.4), (0.9, 1.7), (230, 190, 120)),
}


@pytest.mark.parametrize("kind", COVERS)
def test_covers_are_named_on_real_faces(kind, shared_data, detector):
    named = []
    for file in sorted(shared_data.glob("london/*/neutral.jpg"))[::4]:
        face = find_face(View(Frame.of(read_image(file)), detector))
        if kind:
            *corners, colour = COVERS[kind]
            middle, apart = face.landmarks[:2].mean(axis=0), face.eyes.distance
            ends = (
                (middle + [apart * v for v in corner]).astype(int).tolist() for corner in corners
            )
            cv2.rectangle(face.frame.pixels, *ends, colour, cv2.FILLED)
        named.append(cover(face, WHOLE))
        assert cover(face, FaceInput((PERIOCULAR,), 32, 64)) != "a mask"
    assert named.count(kind) >= 0.9 * len(named)
