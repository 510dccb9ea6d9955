"""A user's own embedder, described with --face."""

import shutil

import cv2
import numpy as np
import pytest
import torch

from edgebio import InputError, Pipeline
from edgebio.arrays import unit
from edgebio.evaluation.evaluate import evaluate
from edgebio.export.model import export
from edgebio.vision.synthetic import render


class Tiny(torch.nn.Module):
    """Gives an embedding and its length, as AdaFace does."""

    def __init__(self, channels=3, last=False):
        super().__init__()
        torch.manual_seed(0)
        self.last = last
        self.layers = torch.nn.Sequential(
            torch.nn.Conv2d(channels, 16, 8, 8),
            torch.nn.PReLU(16),
            torch.nn.AdaptiveAvgPool2d(2),
            torch.nn.Flatten(),
            torch.nn.Linear(64, 32),
        )
        self.layers[1].weight.data = torch.randn(16)

    def forward(self, image):
        output = self.layers(image.permute(0, 3, 1, 2).float() if self.last else image)
        return output, output.norm(dim=1)


def saved(model, path, example):
    program = torch.export.export(
        model.eval(), (example,), dynamic_shapes=[{0: torch.export.Dim("n")}]
    )
    if path.suffix == ".pt2":
        torch.export.save(program, path)
    else:
        torch.onnx.export(program, f=path, verbose=False)
    return path


@pytest.fixture(scope="module")
def arcface(tmp_path_factory):
    return saved(Tiny(), tmp_path_factory.mktemp("tiny") / "tiny.onnx", torch.zeros(2, 3, 112, 112))


@pytest.fixture(autouse=True)
def no_detector(monkeypatch):
    monkeypatch.setenv("EDGEBIO_DETECTOR", "no-detector.onnx")


def aligned(image, eyes, points, size):
    matrix = cv2.estimateAffinePartial2D(np.reshape(eyes, (2, 2)), np.array(points))[0]
    return cv2.warpAffine(image, matrix, size, borderMode=cv2.BORDER_REPLICATE).astype(np.float32)


@pytest.mark.parametrize(
    ("file", "model", "shape", "description", "prepare"),
    [
        (
            "a.onnx",
            Tiny(),
            (3, 64, 48),
            "",
            lambda x: ((x[..., ::-1] - 127.5) / 127.5).transpose(2, 0, 1),
        ),
        (
            "b.pt2",
            Tiny(last=True),
            (64, 48, 3),
            'layout = "nhwc"\ncolour = "bgr"\nmean = [90, 100, 130]\nscale = [50, 60, 70]',
            lambda x: (x - (90, 100, 130)) / (50, 60, 70),
        ),
        (
            "c.onnx",
            Tiny(1),
            (1, 64, 48),
            'colour = "grey"\nmean = 0\nscale = 255',
            lambda x: cv2.cvtColor(x, cv2.COLOR_BGR2GRAY)[None] / 255,
        ),
    ],
    ids=["rgb", "bgr-nhwc", "grey"],
)
def test_a_described_model_gives_what_pytorch_gives(
    file, model, shape, description, prepare, tmp_path
):
    points, toml = [[10.0, 30.0], [38.0, 30.0]], tmp_path / "face.toml"
    toml.write_text(f'alignment = "eye-line"\nsize = [48, 64]\npoints = {points}\n{description}')
    bundle = export(
        saved(model, tmp_path / file, torch.zeros(2, *shape)), tmp_path / "b", face=toml
    )
    image, eyes = render(5, 0, 84, 84)
    given = torch.tensor(
        prepare(aligned(image, eyes, points, (48, 64))).copy(), dtype=torch.float32
    )
    expected = unit(model(given[None])[0][0].detach().numpy())
    with Pipeline.load(bundle, device="cpu") as pipeline:
        np.testing.assert_allclose(pipeline.embed(image, eyes), expected, atol=2e-3)


def test_the_same_file_and_description_keep_their_id(arcface, tmp_path):
    (nearer := tmp_path / "a.toml").write_text("min_eye_distance = 30\nmean = 127.5")
    (other := tmp_path / "b.toml").write_text('colour = "bgr"')
    ids = [
        export(arcface, tmp_path / "b", face=f).manifest.model_id
        for f in ("arcface", nearer, other)
    ]
    assert ids[0] == ids[1] != ids[2]


@pytest.mark.parametrize(
    ("description", "cause"),
    [
        ("size = 128", "takes <n>x3x112x112 and --face describes 1x3x128x128"),
        ('layout = "nhwc"', "size, colour and layout"),
        ("mean = [1, 2]", "3 of each"),
        ("scale = 0", "above zero"),
        ("points = [[0.3, 0.4], [0.7, 0.4]]", "takes 5 points"),
        ('alignment = "eye-line"\npoints = [[0.3, 0.4], [0.7, 0.4]]', "in pixels"),
        ('output = "other"', "no tensor .* linear .32 values"),
        ("std = 128", "unknown field `std`"),
    ],
)
def test_a_wrong_description_is_named(arcface, description, cause, tmp_path):
    (toml := tmp_path / "face.toml").write_text(description)
    with pytest.raises(InputError, match=cause.replace("<n>", r"<\w+>")):
        export(arcface, tmp_path / "bundle", face=toml)
    assert not (tmp_path / "bundle").exists()


def test_evaluate_says_when_the_description_is_wrong(shared_data, detector, tmp_path):
    """SFace takes levels of 0..255, and here gets ArcFace's."""
    for person in sorted(shared_data.glob("london/*/neutral.jpg"))[:10]:
        shutil.copytree(person.parent, tmp_path / "data" / person.parent.name)
    [source] = shared_data.glob("models/*sface*.onnx")
    [advice] = evaluate(export(source, tmp_path / "b", face="arcface"), tmp_path / "data").warnings
    assert "mean = [0.0, 0.0, 0.0] and scale = [1.0, 1.0, 1.0]" in advice
    (toml := tmp_path / "face.toml").write_text("mean = 0\nscale = 1")
    assert not evaluate(export(source, tmp_path / "b", face=toml), tmp_path / "data").warnings
