"""The test sets and the baseline behind docs/accuracy.md.

python -m benchmarks.accuracy split DATA TRAIN TEST   every third person goes to TEST
python -m benchmarks.accuracy halve DATA TRAIN TEST   the later half of each person's files does
python -m benchmarks.accuracy clips DATA OUT          a still and damaged clips for each person
python -m benchmarks.accuracy pixels BUNDLE DATA      the EER of plain pixel correlation
"""

import shutil
from itertools import groupby
from pathlib import Path

import cv2
import numpy as np
import typer

from edgebio.arrays import Array, unit
from edgebio.bundle.folder import Bundle
from edgebio.errors import AcquisitionError
from edgebio.evaluation.metrics import Trials
from edgebio.media.read import read_image
from edgebio.media.samples import list_samples
from edgebio.recognition.crops import crop_sample
from edgebio.training.augment import DAMAGES, damage
from edgebio.vision.detect import opencv_network
from edgebio.vision.enhance import normalise
from edgebio.vision.frame import Eyes, Frame
from edgebio.vision.locate import find_face
from edgebio.vision.view import View

CLIPS, FRAMES, DAMAGED_SHARE, SEED = 10, 8, 0.5, 0

app = typer.Typer()


@app.command()
def split(data: Path, train: Path, test: Path) -> None:
    for index, person in enumerate(sorted(path for path in data.iterdir() if path.is_dir())):
        shutil.copytree(person, (train if index % 3 else test) / person.name)


@app.command()
def halve(data: Path, train: Path, test: Path) -> None:
    for person, group in groupby(list_samples(data), lambda sample: sample.person):
        samples = list(group)
        for index, sample in enumerate(samples):
            folder = (train if 2 * index < len(samples) else test) / person
            folder.mkdir(parents=True, exist_ok=True)
            shutil.copy(sample.path, folder)


@app.command()
def clips(data: Path, out: Path) -> None:
    """Eye points are found before the damage and listed, so that damaged frames reach the model."""
    random, detector = np.random.default_rng(SEED), opencv_network()
    rows = ["path," + ",".join(Eyes._fields)]
    for person, samples in groupby(list_samples(data), lambda sample: sample.person):
        images = [read_image(sample.path) for sample in samples]
        images = [cv2.cvtColor(i, cv2.COLOR_BGR2GRAY) if i.ndim == 3 else i for i in images]
        faces = [(image, find_face(View(Frame.of(image), detector)).eyes) for image in images]
        files = {"still.png": faces[0]}
        for clip in range(CLIPS):
            for frame, pick in enumerate(random.choice(len(faces) - 1, FRAMES, replace=False)):
                image, eyes = faces[1 + pick]
                spoil = random.random() < DAMAGED_SHARE
                files[f"clip{clip}/{frame}.png"] = (
                    _spoilt(image, eyes, random) if spoil else image,
                    eyes,
                )
        for name, (image, eyes) in files.items():
            (out / person / name).parent.mkdir(parents=True, exist_ok=True)
            cv2.imwrite(str(out / person / name), image)
            rows.append(",".join([f"{person}/{name}", *(f"{value:.2f}" for value in eyes)]))
    (out / "eyes.csv").write_text("\n".join(rows) + "\n")


@app.command()
def pixels(bundle: Path, data: Path) -> None:
    """On the bundle's crops, as cut and as the model gets them. A failure is a false reject."""
    settings, detector = Bundle.open(bundle).face_input, opencv_network()
    samples = list_samples(data)
    vectors = np.full(
        (2, len(samples), len(settings.regions) * settings.height * settings.width), np.nan
    )
    for index, sample in enumerate(samples):
        try:
            crops = crop_sample(sample, settings, detector)[0]
        except AcquisitionError:
            continue
        finished = normalise(crops, settings)[:, settings.pad_rows :][:, : settings.height]
        for form, values in zip(vectors, (crops, finished), strict=True):
            rows = values.reshape(len(values), -1)
            form[index] = unit(unit(rows - rows.mean(axis=1, keepdims=True)).ravel())
    labels = np.unique([sample.person for sample in samples], return_inverse=True)[1]
    for name, form in zip(("as cut", "as the model gets them"), vectors, strict=True):
        rates = Trials.of_embeddings(form.astype(np.float32), labels).rates()
        print(f"{name}: EER {rates.eer:.2%}, rank-1 {rates.rank1:.1%}")


def _spoilt(image: Array, eyes: Eyes, random: np.random.Generator) -> Array:
    """A cover falls within the eye region's columns; blur and darkness take the whole frame."""
    kind, spoilt = DAMAGES[random.integers(len(DAMAGES))], image.astype(np.float32)
    start, stop = eyes.left_x - eyes.distance / 2, eyes.right_x + eyes.distance / 2
    columns = slice(max(0, round(start)), round(stop)) if kind == "covered" else slice(None)
    spoilt[:, columns] = damage(spoilt[:, columns], kind, eyes.distance, random)
    return np.rint(spoilt).astype(np.uint8)


if __name__ == "__main__":
    app()
