"""Fine-tuning a challenger to the model in force. It runs in a process of its own."""

from __future__ import annotations

import os
from pathlib import Path
from typing import NamedTuple

import numpy as np

from hybrid_dcn.base.checkpoint import Checkpoint
from hybrid_dcn.base.parent_watch import die_with
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.proposal import proposer_of
from hybrid_dcn.planning.proposal.folder import SIZE_FREE, identity, load_fpnn
from hybrid_dcn.training.scoring import Exact, log_of

LEAST_GAIN = 1.01
STANDARD_ERRORS = 2


class Challenge(NamedTuple):
    model: Checkpoint
    gain: float  # over the model in force, on the newest matrices
    won: bool


class Challenger:
    def __init__(self, parent: int, niceness: int) -> None:
        die_with(parent)
        os.nice(niceness)  # torch is imported only after this

    def challenge(
        self,
        network: Network,
        matrices: np.ndarray,
        in_force: Path | None,
        score: Exact,
        steps: int | None,
    ) -> Challenge:
        """Trains on the older half, picks weights on the next quarter, is judged on the last."""
        from hybrid_dcn.training.policy_gradient import TrainingTask, fine_tuning, improve
        from hybrid_dcn.training.run import Run

        training, choosing, judging = np.split(matrices, np.array([2, 3]) * len(matrices) // 4)
        holder = load_fpnn(in_force, score.routing)
        start = holder if holder.kind == SIZE_FREE else load_fpnn(None, score.routing)
        task = TrainingTask.on(network, training, choosing, score.routing, score)
        weights = improve(start.tensors, task, fine_tuning(network, steps), Run())
        model = Checkpoint(SIZE_FREE, weights, fits=identity(network) | {"routing": score.routing})
        rivals = proposer_of(holder), proposer_of(model)
        scores = [score(network, d, [rival(network, d) for rival in rivals]) for d in judging]
        leads = np.subtract(*log_of(np.transpose(scores)))
        return Challenge(model, float(np.exp(leads.mean())), wins(leads))


def wins(leads: np.ndarray) -> bool:
    """Whether these log ratios show a gain that is both worth having and more than luck."""
    luck = STANDARD_ERRORS * leads.std() / np.sqrt(len(leads))
    return bool(leads.mean() > max(np.log(LEAST_GAIN), luck))
