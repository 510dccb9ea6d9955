"""Cut the cohort's faces, and measure the cohorts of the published models.

python tools/fit_cohorts.py LONDON

LONDON is the London Set in the `DATA` layout. Every third person is left out, for the tests.
"""

import tempfile
from pathlib import Path

import cv2
import msgspec
import numpy as np
import typer

from edgebio.arrays import Array
from edgebio.evaluation.cohort import EYES, FACES_FILE, SIDE, measure_cohort
from edgebio.export.model import export
from edgebio.export.published import PUBLISHED
from edgebio.media.read import read_image
from edgebio.recognition.cohort import PUBLISHED_COHORTS
from edgebio.recognition.pipeline import Pipeline
from edgebio.vision.alignment import region_grid
from edgebio.vision.crop import warp
from edgebio.vision.detect import opencv_network
from edgebio.vision.face_input import Region
from edgebio.vision.frame import Frame
from edgebio.vision.locate import find_face
from edgebio.vision.view import View

SLACK = {"sface": 1.0, "sface-eyes": 1.1}
"""Eyes alone vary more outside a studio. Without this, over 1% of good faces are refused."""


def cut_faces(london: Path) -> Array:
    """Half of them neutral and half smiling."""
    people = [person for index, person in enumerate(sorted(london.glob("[0-9]*"))) if index % 3]
    side, below_eyes = SIDE / EYES.distance, ((SIDE - 1) / 2 - EYES.left_y) / EYES.distance
    region, detector, faces = Region("face", side, side, below_eyes), opencv_network(), []
    for index, person in enumerate(people):
        image = read_image(person / ("smiling.jpg" if index % 2 else "neutral.jpg"))
        eyes = find_face(View(Frame.of(image), detector)).eyes
        faces.append(warp(image, region_grid(eyes, region, SIDE, SIDE), SIDE, SIDE))
    return np.concatenate(faces)


def main(london: Path) -> None:
    options = [cv2.IMWRITE_JPEG_QUALITY, 75, cv2.IMWRITE_JPEG_OPTIMIZE, 1]
    cv2.imwrite(str(FACES_FILE), cut_faces(london), options)
    cohorts = {}
    for name in PUBLISHED:
        with tempfile.TemporaryDirectory() as folder:
            bundle = export(Path(name), Path(folder, "b"), liveness="none")
            with Pipeline.load(bundle, device="cpu", threads=1) as pipeline:
                cohort = measure_cohort(pipeline, slack=SLACK[name])
                cohorts[pipeline.bundle.manifest.model_id] = cohort
    PUBLISHED_COHORTS.write_bytes(msgspec.json.encode(cohorts).replace(b'{"n', b'\n{"n') + b"\n")


if __name__ == "__main__":
    typer.run(main)
