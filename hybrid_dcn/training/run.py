"""What the stages of one training run share: a seed, a device, progress, and a place to resume."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass, field, replace
from datetime import timedelta
from pathlib import Path

import numpy as np
import torch
from rich.progress import Progress
from torch import distributed

from hybrid_dcn.training.checkpoint import Checkpoint, load_checkpoint, save_checkpoint

Arrays = Mapping[str, np.ndarray]
Curve = list[dict[str, float]]
PEER_TIMEOUT = timedelta(hours=12)  # the other ranks wait while the first one labels


@dataclass(frozen=True)
class Run:
    seed: int = 0
    scratch: Path | None = None  # where the stages keep their state; None: a kill loses it
    progress: Progress | None = None
    device: str = "cpu"
    rank: int = 0
    ranks: int = 1
    curves: dict[str, Curve] = field(default_factory=dict)

    def recall(self, stage: str) -> Checkpoint | None:
        """What the first rank kept of this stage before a kill."""
        found = [None]
        if self.scratch and self.rank == 0 and (path := self._file(stage)).exists():
            found[0] = load_checkpoint(path, "progress")
        if self.ranks > 1:
            distributed.broadcast_object_list(found)
        return found[0]

    def keep(self, stage: str, tensors: Arrays, **notes: object) -> None:
        if self.scratch and self.rank == 0:
            save_checkpoint(self._file(stage), Checkpoint("progress", tensors, notes=notes))

    def _file(self, stage: str) -> Path:
        return Path(self.scratch or "") / f"{stage}.safetensors"

    def once(self, stage: str, compute: Callable[[Run], Arrays]) -> Arrays:
        """The first rank computes this alone, unless it has before; every rank gets it."""
        if kept := self.recall(stage):
            return kept.tensors
        result = [compute(replace(self, ranks=1)) if self.rank == 0 else {}]
        self.keep(stage, result[0])
        if self.ranks > 1:
            distributed.broadcast_object_list(result)
        return result[0]

    def bar(self, stage: str, total: int, done: int = 0) -> Callable[[int], None]:
        """Shows a progress bar, and returns what advances it."""
        if (progress := self.progress) is None:
            return lambda _: None
        task = progress.add_task(stage, total=total, completed=done)
        return lambda count: progress.advance(task, count)


@contextmanager
def on_this_machine(run: Run) -> Iterator[Run]:
    """Takes a GPU if there is one, and joins the other ranks if `torchrun` started us."""
    if torch.cuda.is_available():
        run = replace(run, device=f"cuda:{os.environ.get('LOCAL_RANK', 0)}")
        torch.cuda.set_device(run.device)
    if not distributed.is_torchelastic_launched():
        yield run
        return
    distributed.init_process_group(timeout=PEER_TIMEOUT)
    try:
        rank, ranks = distributed.get_rank(), distributed.get_world_size()
        yield replace(run, rank=rank, ranks=ranks, progress=None if rank else run.progress)
    finally:
        distributed.destroy_process_group()
