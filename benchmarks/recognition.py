"""The published models' figures in docs/accuracy.md. A face that is not acquired is an error.

python -m benchmarks.recognition --help
"""

import tempfile
from collections import defaultdict
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import cv2
import numpy as np
import typer

from benchmarks.stock import opencv_sface
from edgebio import AcquisitionError, CheckError, Door, Pipeline, read_image
from edgebio.access.decision import Policy
from edgebio.arrays import Floats, unit
from edgebio.evaluation.attacks import measure_liveness
from edgebio.evaluation.embed import Embedded, embed_samples, tracked
from edgebio.evaluation.metrics import Trials
from edgebio.media.samples import Sample, list_samples
from edgebio.vision.detect import MIN_SCORE, detector_file

ENROLLED = 3
"""Pictures of each person."""
ATTEMPT = 5
"""The frames on which the service decides."""

app = typer.Typer()


@app.command()
def lfw(bundle: Path, data: Path, pairs: Path) -> None:
    """Accuracy on the official pairs. Each fold's threshold comes from the other nine."""
    samples = list_samples(data)
    rows = {sample.path.stem: row for row, sample in enumerate(samples)}
    embeddings, scores, same = _embed(bundle, samples), [], []
    for name, number, *rest in map(str.split, pairs.read_text().splitlines()[1:]):
        first, second = (name, number), (name, *rest)[-2:]
        a, b = (embeddings[rows[f"{person}_{int(n):04}"]] for person, n in (first, second))
        scores.append(a @ b)
        same.append(len(rest) == 1)
    found, levels = np.array(scores), np.linspace(0, 1, 1001)[:, None]
    right = ((found > levels) == same) & ~np.isnan(found)
    folds = right.reshape(len(levels), 10, -1).mean(axis=2)
    accuracy = [folds[np.delete(folds, n, 1).mean(axis=1).argmax(), n] for n in range(10)]
    failed = np.isnan(found).sum()
    print(f"{np.mean(accuracy):.2%} ± {np.std(accuracy):.2%}; {failed} pairs failed to acquire")


@app.command()
def beside_opencv(data: Path, bundles: list[Path]) -> None:
    """The EER over every pair of stills, beside OpenCV's own YuNet and SFace."""
    samples = list_samples(data)
    rivals = {str(bundle): partial(_embed, bundle) for bundle in bundles} | {"OpenCV": _opencv}
    for name, embed in rivals.items():
        embeddings = embed(samples)
        rates = Trials.of_embeddings(embeddings, [sample.person for sample in samples]).rates()
        print(f"{name}: EER {rates.eer:.3%}; {np.isnan(embeddings[:, 0]).sum()} failed to acquire")


@app.command()
def door(bundle: Path, data: Path) -> None:
    """A real door. Each half of the people is enrolled in turn, with the rest as strangers."""
    people, tries = _people(data), defaultdict(list)
    for staff in (list(people)[::2], list(people)[1::2]):
        with (
            tempfile.TemporaryDirectory() as folder,
            Door.open(
                bundle, Path(folder, "g"), policy=Policy(attempts=10**9), liveness=False
            ) as door,
        ):
            for name in staff:
                try:
                    door.enroll(name, *people[name][:ENROLLED])
                except CheckError as error:
                    print(f"{name} is not enrolled: {error}")
            for name, files in people.items():
                if name not in staff:
                    tries["strangers identified"] += [bool(door.identify(file)) for file in files]
                    continue
                for file in files[ENROLLED:]:
                    tries["verify accepts"].append(bool(door.verify(name, file)))
                    tries["identify accepts"].append(door.identify(file).subject == name)
    for what, results in tries.items():
        print(f"{what}: {np.mean(results):.2%} of {len(results):,}")


@app.command()
def masks(rof: Path, bundles: list[Path]) -> None:
    """ROF's masked faces against templates of three bare ones."""
    masked, bare = list_samples(rof / "masked"), _people(rof / "neutral")
    owners = [sample.person.removesuffix("_wearing_mask") for sample in masked]
    enrolled = [Sample(n, f, "image", (f,)) for n, files in bare.items() for f in files[:ENROLLED]]
    for bundle in bundles:
        stills, probes = np.nan_to_num(_embed(bundle, enrolled)), _embed(bundle, masked)
        templates = unit(np.array([stills[[s.person == n for s in enrolled]].sum(0) for n in bare]))
        scores, acquired = probes @ templates.T, ~np.isnan(probes[:, 0])
        everyone, some = (
            Trials.of_scores(scores[rows], np.array(owners)[rows], list(bare)).rates().eer
            for rows in (slice(None), acquired)
        )
        print(
            f"{bundle}: EER {everyone:.1%}, or {some:.1%} without the {(~acquired).sum()} of "
            f"{len(masked)} that failed to acquire"
        )


@app.command()
def distance(bundle: Path, data: Path) -> None:
    """What the stored threshold does to faces at the model's limit and above, in a 1080p frame."""
    people, pipeline = _people(data), Pipeline.load(bundle)
    templates = np.stack([pipeline.embed(read_image(files[0])) for files in people.values()])
    threshold = pipeline.bundle.require_threshold().verify.threshold
    for times in (1.1, 1.5, 2, 3):
        apart, scores = times * pipeline.face_input.min_eye_distance, []
        for files in people.values():
            image = read_image(files[-1])
            zoom = apart / pipeline.locate(image).distance
            small = cv2.resize(image, None, fx=zoom, fy=zoom, interpolation=cv2.INTER_AREA)
            frame = cv2.copyMakeBorder(small, 300, 1080, 700, 1920, cv2.BORDER_REPLICATE)
            try:
                scores.append(templates @ pipeline.embed(frame[:1080, :1920]))
            except AcquisitionError:
                scores.append(np.full(len(people), np.nan))
        accepted, own = np.array(scores) > threshold, np.eye(len(people), dtype=bool)
        print(
            f"eyes {apart:.0f} pixels apart: {np.isnan(scores)[own].sum()} of {len(people)} not "
            f"acquired, {accepted[own].mean():.1%} accepted, FMR {accepted[~own].mean():.3%}"
        )


@app.command()
def liveness(bundle: Path, nuaa: Path, msu: Path, faces94: Path, grid: Path) -> None:
    """APCER and BPCER, on the people who played no part in choosing the threshold."""
    attacks = [*_nuaa_attempts(nuaa / "ImposterRaw", "NUAA photograph")] + [
        Sample(f"MSU {file.stem.split('_')[4]}", file, "image", (file,))
        for file in msu.glob("attack/*.jpg")
    ]
    live = {
        "NUAA": [*_nuaa_attempts(nuaa / "ClientRaw", "live")],
        "faces94": [
            Sample(name, files[0], "frames", tuple(files[:ATTEMPT]))
            for name, files in sorted(_people(faces94).items())[1::2]
        ],
        "GRID": [Sample(file.stem, file, "video", (file,)) for file in grid.glob("*.mpg")],
    }
    with Pipeline.load(bundle, threads=1) as pipeline:

        def judged(samples: list[Sample]) -> list[Embedded]:
            embedded = embed_samples(pipeline, samples, liveness=True)
            return tracked(embedded, pipeline.matcher.same_person_threshold)

        attacked = judged(attacks)
        for name, attempts in live.items():
            found = measure_liveness(pipeline.liveness.threshold, judged(attempts), attacked)
            print(f"{name}: BPCER {found.bpcer:.2%} of {found.bona_fide} of {len(attempts)}")
    for kind, rate in found.apcer.items():
        print(f"{kind}: APCER {rate:.1%} of {found.attacks[kind]}")


def _nuaa_attempts(folder: Path, label: str) -> Iterator[Sample]:
    """Of the even-numbered people, a run of frames from every 24."""
    sequences = defaultdict(list)
    for file in folder.glob("*[02468]/*.jpg"):
        sequence, _, number = file.stem.rpartition("_")
        sequences[sequence].append((int(number), file))
    for frames in sequences.values():
        files = tuple(file for _, file in sorted(frames))
        for start in range(0, len(files) - ATTEMPT + 1, 24):
            yield Sample(label, files[start], "frames", files[start : start + ATTEMPT])


def _people(data: Path) -> dict[str, list[Path]]:
    people = defaultdict(list)
    for sample in list_samples(data):
        people[sample.person].append(sample.path)
    return people


def _embed(bundle: Path, samples: list[Sample]) -> Floats:
    """A row for each still; NaN where no face was acquired."""
    with Pipeline.load(bundle, threads=1) as pipeline:
        failed = np.full(pipeline.dimensions, np.nan, np.float32)
        found = embed_samples(pipeline, samples)
    return np.array([failed if item.failure else item.frames[0] for item in found])


def _opencv(samples: list[Sample]) -> Floats:
    detector = cv2.FaceDetectorYN.create(str(detector_file()), "", (320, 320), MIN_SCORE)
    recogniser = opencv_sface()
    embeddings = np.full((len(samples), 128), np.nan, np.float32)
    for row, sample in zip(embeddings, samples, strict=True):
        image = cv2.imread(str(sample.path))
        detector.setInputSize(image.shape[1::-1])
        if (faces := detector.detect(image)[1]) is not None:
            row[:] = recogniser.feature(recogniser.alignCrop(image, faces[0]))[0]
    return embeddings


if __name__ == "__main__":
    app()
