"""The optimisation loop that both stages share, with its checkpoints."""

import io
import math
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from time import monotonic

import numpy as np
import torch
from numpy.random import Generator
from torch import nn
from torch.utils.data import DataLoader, Dataset

from edgebio.arrays import Array
from edgebio.errors import CheckError
from edgebio.files import write_atomic
from edgebio.progress import log, track
from edgebio.training.distributed import World

CHECKPOINT_SECONDS = 30.0


@dataclass(frozen=True)
class Stage(Dataset[tuple[Array, ...]]):
    """A batch depends only on the seed, step and rank, so a resumed run repeats an unbroken one."""

    name: str
    steps: int
    learning_rate: float
    weight_decay: float
    anneal: bool
    """Warm up and then follow a cosine to zero; otherwise the rate is constant."""
    draw: Callable[[Generator], tuple[Array, ...]]
    seed: tuple[int, ...]

    def __getitem__(self, step: int) -> tuple[Array, ...]:
        return self.draw(np.random.default_rng([*self.seed, step]))

    def rate(self, step: int) -> float:
        done = (step + 0.5) / self.steps
        shape = min(done / 0.05, (1 + math.cos(math.pi * done)) / 2) if self.anneal else 1
        return self.learning_rate * shape


def fit(objective: nn.Module, stage: Stage, world: World, folder: Path) -> None:
    """Minimise `objective(*batch)` with AdamW, from the checkpoint in `folder` if there is one."""
    objective.to(world.device).train()
    groups = [
        {
            "params": [p for p in objective.parameters() if (p.ndim > 1) == decays],
            "weight_decay": decays * stage.weight_decay,
        }
        for decays in (True, False)
    ]
    optimiser = torch.optim.AdamW(groups, fused=True)
    checkpoint, first = folder / f"{stage.name}.pt", 0
    if saved := world.from_leader(
        checkpoint.read_bytes() if not world.rank and checkpoint.is_file() else b""
    ):
        first, weights, moments = torch.load(io.BytesIO(saved), world.device, weights_only=True)
        objective.load_state_dict(weights)
        optimiser.load_state_dict(moments)
        log.info("Resuming the %s at step %d", stage.name, first)
    shared, steps = world.share(objective), range(first, stage.steps)
    workers = min(8, torch.get_num_threads()) if world.device.type == "cuda" else 0
    batches = iter(DataLoader(stage, batch_size=None, sampler=steps, num_workers=workers))
    saved_at, losses = monotonic(), []
    for step in track(steps, f"Training the {stage.name}"):
        batch = [part.to(world.device) for part in next(batches)]
        torch.manual_seed(np.random.SeedSequence([*stage.seed, step]).generate_state(1).item())
        with world.mixed_precision():
            loss = shared(*batch)
        optimiser.zero_grad()
        loss.backward()
        # The phase of a near-empty frequency has an enormous gradient.
        if not nn.utils.clip_grad_norm_(objective.parameters(), 5.0, foreach=True).isfinite():
            raise CheckError(f"the {stage.name} diverged at step {step}. Lower its learning_rate")
        for group in optimiser.param_groups:
            group["lr"] = stage.rate(step)
        optimiser.step()
        losses.append(loss.item())
        if not world.rank and (monotonic() - saved_at > CHECKPOINT_SECONDS or step == steps[-1]):
            buffer = io.BytesIO()
            torch.save((step + 1, objective.state_dict(), optimiser.state_dict()), buffer)
            write_atomic(checkpoint, buffer.getvalue())
            log.info("Step %d of %d, loss %.3f", step + 1, stage.steps, np.mean(losses))
            saved_at, losses = monotonic(), []
    objective.eval()
