"""A user's own embedder of several regions, which may end in a classifier."""

import csv
import json
import shutil

import cv2
import numpy as np
import pytest
import torch
from torch import nn

from edgebio import InputError, Pipeline, enhance
from edgebio.arrays import unit
from edgebio.evaluation.evaluate import evaluate
from edgebio.export.description import read_embedder_description
from edgebio.export.face_feed import FaceFeed
from edgebio.export.face_model import load_face_model
from edgebio.export.model import export
from edgebio.export.training_crops import write_training_crops
from edgebio.graph.session import open_session
from edgebio.media.samples import list_samples
from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

WIDTH, HEIGHT = 48, 32
BOXES = {"forehead": (1.5, 1.0, -0.8), "periocular": (1.8, 1.2, 0.1)}
REGIONS = f"size = [{WIDTH}, {HEIGHT}]\nregions = [" + ",".join(
    f'{{name = "{name}", width = {width}, height = {height}, below_eyes = {below}}}'
    for name, (width, height, below) in BOXES.items()
) + "]\n"  # fmt: skip
GREY = 1, 1, HEIGHT, WIDTH


class Classifier(nn.Module):
    """Every value of every input has a weight of its own, so that any mix-up shows."""

    def __init__(self, values):
        super().__init__()
        torch.manual_seed(0)
        self.features = nn.Linear(values, 24)
        self.rest = nn.Sequential(nn.ReLU(inplace=True), nn.Linear(24, 10), nn.Softmax(1))

    def forward(self, image):
        return self.rest(self.features(image.flatten(1)))


class TwoInputs(Classifier):
    def forward(self, periocular, other):
        return super().forward(torch.cat([periocular, other], 1))


def saved(path, *shapes):
    model = (Classifier if len(shapes) == 1 else TwoInputs)(sum(map(np.prod, shapes))).eval()
    program = torch.export.export(model, tuple(map(torch.zeros, shapes)))
    if path.suffix == ".pt2":
        torch.export.save(program, path)
    else:
        torch.onnx.export(program, f=path, verbose=False)
    return model


def described(folder, settings):
    (folder / "face.toml").write_text(settings if "regions" in settings else REGIONS + settings)
    return folder / "face.toml"


def by_opencv(image, eyes):
    """Both crops as float BGR. No crop shrinks the picture, so one tap a pixel is right."""
    left, right = complex(*eyes[:2]), complex(*eyes[2:])
    for width, height, below in BOXES.values():
        x = ((np.arange(WIDTH) + 0.5) / WIDTH - 0.5) * width
        y = ((np.arange(HEIGHT) + 0.5) / HEIGHT - 0.5) * height + below
        at = ((left + right) / 2 + (right - left) * (x + 1j * y[:, None])).astype(np.complex64)
        maps = at.real.copy(), at.imag.copy()
        yield cv2.remap(np.float32(image), *maps, cv2.INTER_LINEAR, None, cv2.BORDER_REPLICATE)


def grey(crop):
    return cv2.cvtColor(crop, cv2.COLOR_BGR2GRAY)


def stretched(crop):
    return cv2.normalize(grey(crop), None, 0, 1, cv2.NORM_MINMAX)


@pytest.fixture(autouse=True)
def no_detector_or_cubins(monkeypatch):
    monkeypatch.setattr("edgebio.kernels.store.SHIPPED", ())
    monkeypatch.setenv("EDGEBIO_DETECTOR", "no-detector.onnx")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    """One model of two grey inputs, in both formats."""
    folder = tmp_path_factory.mktemp("two")
    for name in "m.pt2", "m.onnx":
        saved(folder / name, GREY, GREY)
    return folder


@pytest.mark.parametrize(
    ("file", "settings", "prepare"),
    [
        ("m.pt2", "", lambda a, b: [np.stack([grey(a), grey(b)]) / 255]),
        (
            "m.onnx",
            "enhance = true\nblur_scale = 20\nmean = 127.5\nscale = 127.5",
            lambda a, b: [2 * enhance(grey(crop), 20)[None] - 1 for crop in (b, a)],
        ),
        (
            "m.pt2",
            'colour = "rgb"\nlayout = "nhwc"\nmean = [90, 100, 130]\nscale = [50, 60, 70]',
            lambda a, b: [(crop[..., ::-1] - (90, 100, 130)) / (50, 60, 70) for crop in (b, a)],
        ),
        (
            "m.pt2",
            'stretch = true\npad_rows = 2\ncolour = "rgb"\nmean = [0, 51, 102]',
            lambda *crops: [
                np.pad([[stretched(crop)] for crop in crops], [(0, 0), (0, 0), (2, 2), (0, 0)])
                - np.reshape([0, 0.2, 0.4], (3, 1, 1))
            ],
        ),
    ],
    ids=["stacked", "enhanced-each", "colour-each", "stretched-five-axes"],
)
def test_the_graph_gives_pytorchs_inner_tensor(file, settings, prepare, tmp_path):
    """Of two inputs, the first has the second region's name."""
    image, eyes = render(5, 0, 84, 84)
    given = [torch.tensor(np.float32(x))[None] for x in prepare(*by_opencv(image, eyes))]
    model = saved(tmp_path / file, *(x.shape for x in given))
    output = 'output = "features"' if file == "m.pt2" else 'output = "linear"'
    description = read_embedder_description(described(tmp_path, f"{settings}\n{output}"))
    graph, face_input, _ = load_face_model(tmp_path / file, description, "embedding")

    crops = normalise(align(Face(Frame.of(image), eyes), face_input), face_input)
    found = open_session(graph.SerializeToString())({"crops": crops[None]})["embedding"]
    expected = model.features(torch.cat(given, 1).flatten(1)).detach().numpy()
    assert expected.min() < 0, "the ReLU that follows must not reach it"
    np.testing.assert_allclose(found, expected, atol=0.02 * np.abs(expected).max())


@pytest.mark.parametrize("file", ["m.pt2", "m.onnx"])
@pytest.mark.parametrize(
    ("settings", "cause"),
    [("", "ends in a classifier's softmax"), ('output = "head"', 'has no tensor "head"')],
)
def test_the_error_lists_the_candidates(files, file, settings, cause, tmp_path):
    listed = (
        r"linear \(24 values, from features\), relu_? \(24 values, from rest.0\), linear_1 \(10"
    )
    with pytest.raises(InputError, match=f"{cause}.*{listed}"):
        export(files / file, tmp_path / "bundle", face=described(tmp_path, settings))


@pytest.mark.parametrize(
    ("settings", "cause"),
    [
        ("regions = []", "one to four regions"),
        (REGIONS.replace("forehead", "periocular"), "a name of its own"),
        (REGIONS.partition(",{")[0] + "]", "inputs are periocular, other, and --face describes 1 "),
        ('colour = "rgb"', "takes 1x1x32x48 and --face describes 1x3x32x48"),
        ("blur_scale = 3", "needs enhance"),
        ("pad_rows = 3", "needs enhance"),
        ("enhance = true\nmean = [1, 2]", "1 of each"),
        ('alignment = "eye-line"', "unknown field `alignment`"),
    ],
)
def test_a_wrong_description_is_named(files, settings, cause, tmp_path):
    with pytest.raises(InputError, match=cause):
        export(files / "m.onnx", tmp_path / "bundle", face=described(tmp_path, settings))


@pytest.mark.parametrize("names", [("x_periocular", "x_forehead"), ("eyes", "foreheadImage")])
def test_an_input_named_after_one_region_is_not_given_another(names, tmp_path):
    feed = FaceFeed(read_embedder_description(described(tmp_path, "")))
    assert feed.shapes(dict.fromkeys(names[::-1], GREY))
    with pytest.raises(InputError, match="would be given the region"):
        feed.shapes(dict.fromkeys(names, GREY))


@pytest.mark.parametrize(("output", "warns"), [("features", True), ("add", False)])
def test_an_embedding_of_one_stream_is_pointed_out(output, warns, tmp_path, caplog):
    class Siamese(Classifier):
        def forward(self, forehead, periocular):
            first, second = (self.features(x.flatten(1)) for x in (forehead, periocular))
            return self.rest(first + second)

    model, example = Siamese(HEIGHT * WIDTH).eval(), (torch.zeros(GREY), torch.zeros(GREY))
    torch.export.save(torch.export.export(model, example), tmp_path / "m.pt2")
    face = described(tmp_path, f'enhance = true\noutput = "{output}"')
    export(tmp_path / "m.pt2", tmp_path / "bundle", face=face)
    assert ("does not depend on forehead." in caplog.text) == warns


def test_levels_that_only_the_graph_knows_are_part_of_the_id(files, tmp_path):
    ids = {
        export(files / "m.onnx", tmp_path / "b", face=described(tmp_path, text)).manifest.model_id
        for text in (f'stretch = true\noutput = "linear"\nmean = {mean}' for mean in (0, 9))
    }
    assert len(ids) == 2


@pytest.fixture
def data(people, tmp_path):
    """Five people with eye points, one unreadable picture and a ready-cut pair."""
    shutil.copytree(people, tmp_path / "data")
    for folder in sorted((tmp_path / "data").glob("person-*"))[5:]:
        shutil.rmtree(folder)
    (tmp_path / "data/person-01/broken.png").write_text("no picture")
    for name, crop in zip(BOXES, by_opencv(*render(1, 0, 84, 84)), strict=True):
        cv2.imwrite(str(tmp_path / f"data/person-02/cut_{name}.png"), grey(crop).astype(np.uint8))
    return tmp_path / "data"


@pytest.mark.parametrize("settings", ["mean = 100", "enhance = true\nscale = 51"])
def test_pytorch_on_the_training_crops_gives_the_doors_embeddings(cli, data, settings, tmp_path):
    model = saved(tmp_path / "m.pt2", (1, 2, HEIGHT, WIDTH))
    face = described(tmp_path, f'{settings}\noutput = "features"')
    done = cli("crop", data, "--face", face, "--out", tmp_path / "crops", "--json")
    crops, labels = (np.load(tmp_path / f"crops/{name}.npy") for name in ("crops", "labels"))
    report = {"people": 5, "shape": [5 * 14 + 1, 2, 1, HEIGHT, WIDTH], "skipped": {"unreadable": 1}}
    assert json.loads(done.stdout) == report and list(crops.shape) == report["shape"]

    bundle = export(tmp_path / "m.pt2", tmp_path / "bundle", face=face)
    samples = [sample for sample in list_samples(data) if sample.path.name != "broken.png"]
    with Pipeline.load(bundle, device="cpu") as pipeline:
        tracks = [pipeline.stream().read(sample).embeddings for sample in samples]
    expected = unit(model.features(torch.tensor(crops).flatten(1)).detach().numpy())
    np.testing.assert_allclose(np.concatenate(tracks), expected, atol=1e-5)
    owners = [sample for sample, track in zip(samples, tracks, strict=True) for _ in track]
    assert labels.tolist() == [int(sample.person[-2:]) - 1 for sample in owners]
    rows = csv.DictReader((tmp_path / "crops/sources.csv").read_text().splitlines())
    assert [data / row["sample"] for row in rows] == [sample.path for sample in owners]
    assert evaluate(bundle, data).kind == "face"


def test_cropping_replaces_only_its_own_folder_and_needs_a_face(data, tmp_path):
    face = described(tmp_path, "")
    for _ in range(2):
        assert write_training_crops(data, face, tmp_path / "crops").people == 5
    with pytest.raises(InputError, match="is not an edgebio"):
        write_training_crops(data, face, data)
    (tmp_path / "none/Ada").mkdir(parents=True)
    (tmp_path / "none/Ada/1.png").write_text("no picture")
    with pytest.raises(InputError, match="usable face"):
        write_training_crops(tmp_path / "none", face, tmp_path / "crops")
    assert len(np.load(tmp_path / "crops/labels.npy")) == 71
