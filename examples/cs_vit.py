"""A cross-spectral ViT in plain PyTorch, from the paper's equations 6 to 11.

python cs_vit.py CROPS MODEL.pt2 [STEPS] trains it to name the people in CROPS, a folder with
crops.npy (faces x 2 x 1 x 64 x 64) and labels.npy.
"""

import sys
from pathlib import Path

import numpy as np
import torch
from torch import Tensor, nn

SIZE, PATCH, CHANNELS, HEADS, BLOCKS, FEATURES = 64, 8, 64, 2, 2, 128
LENGTH = (SIZE // PATCH) ** 2


class Branch(nn.Module):
    """One stream's POC attention on the other and its MLP, on batch x channels x length."""

    def __init__(self) -> None:
        super().__init__()
        self.q, self.k, self.v = (nn.Conv1d(CHANNELS, CHANNELS, 1) for _ in range(3))
        self.norm = nn.LayerNorm(LENGTH)
        self.mlp = nn.Sequential(
            nn.Linear(LENGTH, 2 * LENGTH), nn.ReLU(), nn.Linear(2 * LENGTH, LENGTH)
        )

    def forward(self, own: Tensor, other: Tensor) -> Tensor:
        q, k, v = (x.unflatten(1, (HEADS, -1)) for x in (self.q(own), self.k(other), self.v(own)))
        cross = torch.fft.fft(q).conj().transpose(-1, -2) @ torch.fft.fft(k)
        scores = torch.fft.ifft(cross / (cross.abs() + 1e-6)).real
        x = self.norm(own + (v @ scores).flatten(1, 2))
        return x + self.mlp(x)


class CsVit(nn.Module):
    """From a forehead and a periocular crop to the probability of each person."""

    def __init__(self, people: int) -> None:
        super().__init__()
        self.patches = nn.ModuleList(nn.Conv2d(1, CHANNELS, PATCH, PATCH) for _ in range(2))
        self.positions = nn.Parameter(0.1 * torch.randn(2, CHANNELS, LENGTH))
        self.blocks = nn.ModuleList(nn.ModuleList([Branch(), Branch()]) for _ in range(BLOCKS))
        self.head = nn.Sequential(
            nn.Dropout(0.3),
            nn.Linear(2 * CHANNELS * LENGTH, FEATURES),
            nn.BatchNorm1d(FEATURES),
            nn.PReLU(FEATURES, init=1.0),
        )
        self.classifier = nn.Linear(FEATURES, people)

    def forward(self, forehead: Tensor, periocular: Tensor) -> Tensor:
        a = self.patches[0](2 * forehead - 1).flatten(2) + self.positions[0]
        b = self.patches[1](2 * periocular - 1).flatten(2) + self.positions[1]
        for first, second in self.blocks:
            a, b = first(a, b), second(b, a)
        return self.classifier(self.head(torch.cat([a, b], 1).flatten(1))).log_softmax(1)


def jitter(faces: Tensor) -> Tensor:
    """Each face a little moved, turned and stretched, and half of them mirrored."""
    poses = torch.eye(2, 3) + 0.03 * torch.randn(len(faces), 2, 3)
    poses[::2, 0] *= -1
    planes = faces.flatten(1, 2)
    grid = nn.functional.affine_grid(poses, list(planes.shape), align_corners=False)
    return nn.functional.grid_sample(planes, grid, "bilinear", "border", False).view_as(faces)


def main(crops: str, out: str, steps: str = "300") -> None:
    torch.manual_seed(0)
    faces, labels = (torch.tensor(np.load(Path(crops, f"{n}.npy"))) for n in ("crops", "labels"))
    model = CsVit(int(labels.max()) + 1)
    optimiser = torch.optim.AdamW(model.parameters(), weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.OneCycleLR(optimiser, 2e-3, int(steps))
    for _ in range(int(steps)):
        batch = torch.randint(len(faces), (32,))
        loss = nn.functional.nll_loss(model(*jitter(faces[batch]).unbind(1)), labels[batch])
        optimiser.zero_grad()
        loss.backward()
        optimiser.step()
        schedule.step()
    example = tuple(crop.clone() for crop in faces[:1].unbind(1))
    torch.export.save(torch.export.export(model.eval(), example), out)


if __name__ == "__main__":
    main(*sys.argv[1:])
