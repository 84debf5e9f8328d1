"""What the stages of one training run share: a seed, a device, progress, and a place to resume."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path
from typing import Any, TypeVar

import numpy as np
import torch
from rich.progress import Progress
from torch import distributed

from hybrid_dcn.base.checkpoint import Checkpoint, load_checkpoint, save_checkpoint

Arrays = Mapping[str, np.ndarray]
Result = TypeVar("Result")
Curve = list[dict[str, float]]
PEER_TIMEOUT = timedelta(hours=12)  # the other ranks wait while the first one labels


@dataclass(frozen=True)
class Run:
    seed: int = 0
    scratch: Path | None = None  # where the stages keep their state; None: a kill loses it
    progress: Progress | None = None
    workers: int = 1  # local processes that simulate and label
    dask: str | None = None  # a scheduler's address, to use in their place
    device: str = "cpu"
    rank: int = 0
    ranks: int = 1
    curves: dict[str, Curve] = field(default_factory=dict)

    def on_first_rank(self, compute: Callable[[Run], Result]) -> Result:
        """The first rank computes this alone, and every rank gets it."""
        result: list[Any] = [compute(replace(self, ranks=1)) if self.rank == 0 else None]
        if self.ranks > 1:
            distributed.broadcast_object_list(result)
        return result[0]

    def recall(self, stage: str) -> Checkpoint | None:
        """What was kept of this stage before a kill."""
        if self.scratch is None:
            return None
        path = self.scratch / f"{stage}.safetensors"
        return self.on_first_rank(
            lambda _: load_checkpoint(path, "progress") if path.exists() else None
        )

    def keep(self, stage: str, tensors: Arrays, **notes: object) -> None:
        if self.scratch and self.rank == 0:
            state = Checkpoint("progress", tensors, notes=notes)
            save_checkpoint(self.scratch / f"{stage}.safetensors", state)

    def bar(self, stage: str, total: int, done: int = 0) -> Callable[[int], None]:
        """Shows a progress bar, and returns what advances it."""
        if (progress := self.progress) is None:
            return lambda _: None
        task = progress.add_task(stage, total=total, completed=done)
        return lambda count: progress.advance(task, count)


def one_thread() -> None:
    """More gain little on networks this small, and stall each other on a busy machine."""
    torch.set_num_threads(1)


def best_device() -> str:
    return "cuda" if torch.cuda.is_available() else "cpu"


def inference_device() -> str:
    """Sets torch up for a worker of the controller, and says where its models should run."""
    one_thread()
    return best_device()


@contextmanager
def on_this_machine(run: Run) -> Iterator[Run]:
    """Takes a GPU if there is one, and joins the other ranks if `torchrun` started us."""
    one_thread()
    if torch.cuda.is_available():
        gpu = int(os.environ.get("LOCAL_RANK", 0)) % torch.cuda.device_count()
        run = replace(run, device=f"cuda:{gpu}")
        torch.cuda.set_device(run.device)
    if not distributed.is_torchelastic_launched():
        yield run
        return
    # The gradients are small, and unlike NCCL, Gloo lets ranks share a GPU or have none.
    distributed.init_process_group("gloo", timeout=PEER_TIMEOUT)
    try:
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        yield replace(run, rank=rank, ranks=ranks, progress=None if rank else run.progress)
        distributed.barrier()  # a rank that left now could cut off a message to another
    finally:
        distributed.destroy_process_group()
