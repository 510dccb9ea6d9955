"""The processes that train together: one, or those that `torchrun` started."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import timedelta
from typing import TypeVar

import torch
from torch import distributed, nn

T = TypeVar("T")


@dataclass(frozen=True)
class World:
    """This process's place among the others."""

    rank: int
    size: int
    local_rank: int
    device: torch.device

    def from_leader(self, value: T) -> T:
        """The value that rank 0 passed."""
        box = [value]
        if self.size > 1:
            distributed.broadcast_object_list(box)
        return box[0]

    def wait(self) -> None:
        """Return once every process has got here."""
        if self.size > 1:
            distributed.barrier()

    def share(self, network: nn.Module) -> nn.Module:
        """The network, with its gradients averaged over the world."""
        return nn.parallel.DistributedDataParallel(network) if self.size > 1 else network

    def mixed_precision(self) -> torch.autocast:
        """BF16, which needs no loss scaling, where the hardware has it."""
        if self.device.type == "cuda":
            native = torch.cuda.is_bf16_supported(including_emulation=False)
        else:
            native = bool(torch.cpu.get_capabilities().get("avx512_bf16"))
        return torch.autocast(self.device.type, torch.bfloat16, enabled=native)


@contextmanager
def join_world() -> Iterator[World]:
    """Join the other processes, if there are any, on this process's GPU or on the CPU."""
    rank, size, local_rank = (
        int(os.environ.get(name, default))
        for name, default in (("RANK", 0), ("WORLD_SIZE", 1), ("LOCAL_RANK", 0))
    )
    device = torch.device("cuda", local_rank) if torch.cuda.is_available() else torch.device("cpu")
    if device.type == "cuda":
        torch.cuda.set_device(device)
    if size > 1:
        # The others wait while one process on each machine cuts all the crops.
        distributed.init_process_group(
            "nccl" if device.type == "cuda" else "gloo", timeout=timedelta(hours=12)
        )
    try:
        yield World(rank, size, local_rank, device)
    finally:
        if size > 1:
            distributed.destroy_process_group()
