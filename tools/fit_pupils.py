"""Fit `edgebio/vision/pupils.onnx`: python tools/fit_pupils.py LONDON

LONDON is the London Set in the `DATA` layout, with `eyes.csv`. Every third person is left out,
and `tests/vision/test_locate.py` measures the error on those.
"""

import sys
from pathlib import Path

import cv2
import numpy as np
import onnx
import torch
from torch import nn

from edgebio.arrays import Array
from edgebio.graph.edit import Builder
from edgebio.media.eyes_csv import read_eyes_csv
from edgebio.media.read import read_image
from edgebio.progress import track
from edgebio.vision.alignment import region_grid
from edgebio.vision.crop import resample
from edgebio.vision.face_input import Region
from edgebio.vision.refine import CELLS, NETWORK_FILE, PATCH, SPAN, standardise

STEPS, BATCH = 3000, 48
EYE_DISTANCE, SIDE = 48, 192
PUPIL = np.array([(SIDE - 1 - EYE_DISTANCE) / 2, (SIDE - 1) / 2])
LAYERS = ((12, 1, 1), (24, 2, 1), (24, 1, 1), (24, 1, 2), (24, 1, 3))
"""Each 3x3 convolution's channels, stride and dilation."""

random = np.random.default_rng(0)


def upright_faces(london: Path) -> list[Array]:
    """Each fitting face, and its mirror image, with the left pupil at `PUPIL`."""
    listed = [item for index, item in enumerate(sorted(read_eyes_csv(london).items())) if index % 3]
    whole = Region("face", SIDE / EYE_DISTANCE, SIDE / EYE_DISTANCE, 0)
    faces = [
        resample(read_image(path), region_grid(eyes, whole, SIDE, SIDE), SIDE, SIDE)
        for path, eyes in listed
    ]
    return faces + [np.ascontiguousarray(face[:, ::-1]) for face in faces]


def example(face: Array) -> tuple[Array, Array]:
    """A patch with what the studio lacks (glasses, shadow, blur, noise), and its pupil's place."""
    face = face.copy()
    if random.random() < 0.4:
        lens = PUPIL + random.normal((0, 3), 3), random.uniform((32, 22), (46, 42)), 0.0
        rim = random.choice([random.uniform(0, 90), random.uniform(0, 255)])
        cv2.ellipse(face, (tuple(lens[0]), tuple(lens[1]), 0.0), (rim,), random.integers(1, 4))
        for glint in PUPIL + random.normal(0, 9, (random.integers(3), 2)):
            cv2.circle(face, tuple(glint.astype(int)), random.integers(1, 3), (255,), cv2.FILLED)
    angle, step = random.normal(0, 0.15), EYE_DISTANCE * SPAN / PATCH
    turn = np.array([[np.cos(angle), -np.sin(angle)], [np.sin(angle), np.cos(angle)]])
    axes = turn * step * np.exp(random.normal(0, 0.13) + random.normal(0, 0.08, 2))
    offset = (
        random.normal(0, 5, 2) if random.random() < 0.8 else random.uniform(-55, 55, 2) * (0.4, 1)
    )
    origin = PUPIL - axes @ (offset + (PATCH - 1) / 2)
    flags = cv2.INTER_LINEAR | cv2.WARP_INVERSE_MAP
    patch = cv2.warpAffine(face, np.column_stack([axes, origin]), (PATCH, PATCH), flags=flags)
    shade = cv2.resize(np.exp(random.normal(0, 0.25, (3, 3))), (PATCH, PATCH))
    patch = 255 * (patch / 255) ** np.exp(random.normal(0, 0.4)) * shade
    patch = cv2.GaussianBlur(patch, (0, 0), random.uniform(0.2, 1.5))
    return patch + random.normal(0, random.uniform(0, 0.2) * patch.std(), patch.shape), offset


def targets(offsets: Array) -> torch.Tensor:
    """A narrow bell on the pupil, and last the class for a patch that has none."""
    centres = torch.tensor(offsets * CELLS / PATCH + (CELLS - 1) / 2, dtype=torch.float32)
    bells = (-((torch.arange(CELLS) - centres[..., None]) ** 2) / (2 * 0.55**2)).softmax(dim=-1)
    inside = torch.tensor(np.abs(offsets).max(axis=1, keepdims=True) < PATCH / 2 - 1).float()
    return torch.cat(
        [(bells[:, 1, :, None] * bells[:, 0, None]).flatten(1) * inside, 1 - inside], 1
    )


def fit(faces: list[Array]) -> list[nn.Conv2d]:
    """The trained convolutions, with their BatchNorm folded in."""
    torch.manual_seed(0)
    network, channels = nn.Sequential(), 1
    for width, stride, dilation in LAYERS:
        conv = nn.Conv2d(channels, width, 3, stride, dilation, dilation)
        network.extend([conv, nn.BatchNorm2d(width), nn.ReLU()])
        channels = width
    network.append(nn.Conv2d(channels, 1, 1)).to(memory_format=torch.channels_last)
    optimiser = torch.optim.AdamW(network.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 1e-2, total_steps=STEPS)
    for _ in track(range(STEPS), "Fitting"):
        drawn = [example(faces[index]) for index in random.integers(len(faces), size=BATCH)]
        grey, offsets = map(np.stack, zip(*drawn, strict=True))
        logits = network(torch.from_numpy(standardise(grey.astype(np.float32)[:, None]))).flatten(1)
        optimiser.zero_grad()
        nn.functional.cross_entropy(nn.functional.pad(logits, (0, 1)), targets(offsets)).backward()
        optimiser.step()
        schedule.step()
    network.eval()
    return [*map(nn.utils.fuse_conv_bn_eval, network[:-1:3], network[1::3]), network[-1]]


def save(convolutions: list[nn.Conv2d]) -> None:
    graph, x = Builder(), "patches"
    for conv in convolutions:
        last = conv is convolutions[-1]
        x = graph.op(
            "Conv",
            x,
            *(parameter.detach().numpy() for parameter in conv.parameters()),
            name="logits" if last else "",
            kernel_shape=conv.kernel_size,
            strides=conv.stride,
            dilations=conv.dilation,
            pads=conv.padding * 2,
        )
        x = x if last else graph.op("Relu", x)
    model = graph.model({"patches": (2, 1, PATCH, PATCH)}, {"logits": (2, 1, CELLS, CELLS)})
    onnx.save(model, NETWORK_FILE)


if __name__ == "__main__":
    save(fit(upright_faces(Path(sys.argv[1]))))
