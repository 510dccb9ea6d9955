from edgebio import Frame, read_image
from edgebio.export.published import PUBLISHED
from edgebio.vision import degrade
from edgebio.vision.face_input import PERIOCULAR, FaceInput
from edgebio.vision.locate import find_face
from edgebio.vision.mask import wears_mask
from edgebio.vision.view import View

WHOLE = PUBLISHED["sface"].description.face_input()


def test_masks_are_told_from_bare_faces_and_beards(shared_data, detector):
    for file in sorted(shared_data.glob("london/*/neutral.jpg"))[::3]:
        image = read_image(file)
        bare = find_face(View(Frame.of(image), detector))
        assert not wears_mask(bare, WHOLE)
        for colour in ((230, 190, 120), (15, 15, 15)):
            painted = degrade.cover(image, bare.eyes, degrade.MASK, colour)
            masked = bare._replace(frame=Frame.of(painted))
            assert wears_mask(masked, WHOLE)
            assert not wears_mask(masked, FaceInput((PERIOCULAR,), 32, 64))
