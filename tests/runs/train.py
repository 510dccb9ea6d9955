"""Train the tiny models that the tests use: python -m tests.runs.train

Their weights are stored, since training gives another model on another CPU.
"""

from pathlib import Path

import numpy as np
import torch

from edgebio.models.cs_vit import CsVitConfig
from edgebio.models.periocular import Aggregator, PeriocularConfig
from edgebio.models.run import Run, RunInfo, new_embedder
from edgebio.vision.crop import align
from edgebio.vision.enhance import normalise
from edgebio.vision.face import Face
from edgebio.vision.face_input import FOREHEAD, PERIOCULAR, FaceInput
from edgebio.vision.frame import Frame
from edgebio.vision.synthetic import render

PEOPLE, EACH = 1000, 4
MODELS = {
    "cs-vit": (
        CsVitConfig(size=32, patch=8, channels=32, heads=2, blocks=2, embedding=64),
        FaceInput((FOREHEAD, PERIOCULAR), 32, 32, blur_scale=12),
    ),
    "periocular": (
        PeriocularConfig(18, stages=1, grid=(2, 4), dropout=0, embedding=64, layers=2, heads=4),
        FaceInput((PERIOCULAR,), 16, 32, enhance=False),
    ),
}


def save_run(folder, model):
    """Enough to tell synthetic people apart, and no more."""
    config, face_input = MODELS[model]
    torch.manual_seed(0)
    drawn = (render(1000 + person, n) for person in range(PEOPLE) for n in range(EACH))
    faces = (Face(Frame.of(image), eyes) for image, eyes in drawn)
    crops = torch.from_numpy(np.stack([normalise(align(f, face_input), face_input) for f in faces]))
    embedder = new_embedder(config)
    centres = torch.nn.Parameter(torch.randn(PEOPLE, config.embedding) / 10)
    optimiser = torch.optim.Adam([*embedder.parameters(), centres], 3e-3)
    for _ in range(700):
        batch = torch.randint(len(crops), (64,))
        logits = 12 * embedder(crops[batch]) @ torch.nn.functional.normalize(centres).T
        optimiser.zero_grad()
        torch.nn.functional.cross_entropy(logits, batch // EACH).backward()
        optimiser.step()
    aggregator = Aggregator(config) if isinstance(config, PeriocularConfig) else None
    for parameter in aggregator.parameters() if aggregator else ():
        parameter.data += 0.01 * torch.randn_like(parameter)
    Run(RunInfo(config, face_input, synthetic=True), embedder, aggregator).save(folder)


if __name__ == "__main__":
    for name in MODELS:
        save_run(Path(__file__).with_name(name), name)
