"""Training the size-free FPNN by policy gradient (REINFORCE, with the mean draw as its baseline).

For each matrix, several topologies are drawn from the model and scored. The weights move to make
those that beat the mean more likely. The draws run under NumPy, where the gradient of each round's
log-probability in its logits has a closed form; torch then takes it through the network at once.

Large fabrics have a great many near-optimal topologies, so one label each would teach mostly noise.
"""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_dcn.base.checkpoint import tensors_of
from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Draft
from hybrid_dcn.planning.proposal.rounds import Round, Weights, propose
from hybrid_dcn.training.fitting import Schedule, fit
from hybrid_dcn.training.run import Run
from hybrid_dcn.training.scoring import Exact, Score, log_of
from models.links import Shortlist
from models.size_free import SizeFreeFpnn
from topologies.fabric import Routing

DRAWS = 6  # topologies compared on each matrix
JITTER = 0.05  # noise on a fabric's own matrices, so that a few are not learned by heart
LOGIT_PENALTY = 1e-4  # a higher one keeps exploring for longer, and blurs the choices
LEAST_SPREAD = 0.01  # scores that differ by less than this share teach less


class Problem(NamedTuple):
    network: Network
    demand: np.ndarray


@dataclass(frozen=True)
class TrainingTask:
    """Where problems come from, and how proposals for them are scored."""

    routing: Routing
    score: Score
    draw: Callable[[np.random.Generator], Problem]
    held_out: Sequence[Problem]

    @classmethod
    def on(
        cls,
        network: Network,
        training: np.ndarray,
        held_out: np.ndarray,
        routing: Routing,
        score: Score,
    ) -> TrainingTask:
        """One fabric and its own traffic."""

        def draw(rng: np.random.Generator) -> Problem:
            demand = training[rng.integers(len(training))]
            return Problem(network, demand * rng.lognormal(0, JITTER, demand.shape))

        stride = -(-len(held_out) // max(8, 4096 // network.racks))
        return cls(routing, score, draw, [Problem(network, each) for each in held_out[::stride]])

    def log_scores(self, weights: Weights, problems: Sequence[Problem]) -> np.ndarray:
        """Of the model's own proposal for each problem."""
        scores = (self.score(*each, [propose(weights, self.routing, *each)]) for each in problems)
        return log_of(np.concatenate(list(scores)))


def fine_tuning(network: Network, steps: int | None = None) -> Schedule:
    return Schedule(steps or int(np.clip(50_000 // network.racks, 40, 600)), 4, 0.005, checks=10)


def improve(weights: Weights, task: TrainingTask, schedule: Schedule, run: Run) -> Weights:
    """The result is never worse than `weights` on the held-out problems."""
    if not any(Draft(network).open_pairs().any() for network, _ in task.held_out):
        return weights  # every port is pinned or down, so there is no choice to learn
    model = SizeFreeFpnn(weights)
    before = task.log_scores(weights, task.held_out).mean()

    def loss(rng: np.random.Generator, batch: int) -> Tensor:
        current = tensors_of(model)
        samples = (_sampled_gradients(current, task, task.draw(rng), rng) for _ in range(batch))
        rounds, pulls = zip(*(part for sample in samples for part in sample), strict=True)

        pull = np.concatenate(pulls, axis=1) / batch
        logits = model(_joined([each.shortlist for each in rounds], run.device))
        return -(logits * torch.from_numpy(pull).to(logits)).sum()

    def validate() -> dict[str, float]:
        now = task.log_scores(tensors_of(model), task.held_out).mean()
        return {"score against the start": float(np.exp(now - before))}

    fit("size-free FPNN", model, loss, validate, schedule, run)
    return tensors_of(model)


def _sampled_gradients(
    weights: Weights, task: TrainingTask, problem: Problem, rng: np.random.Generator
) -> list[tuple[Round, np.ndarray]]:
    """The rounds of several draws, each with the gradient of the reward in its logits."""
    draws: list[list[Round]] = [[] for _ in range(DRAWS)]
    drawn = [propose(weights, task.routing, *problem, rng, rounds.append) for rounds in draws]
    score = task.score.smooth if isinstance(task.score, Exact) else task.score
    costs = log_of(score(*problem, drawn))
    advantages = (
        (costs.mean() - costs) / (costs.std() + LEAST_SPREAD) / np.sqrt(1 + max(map(len, drawn)))
    )
    return [
        (each, advantage * likelihood_gradient(each) - _penalty_gradient(each))
        for advantage, rounds in zip(advantages, draws, strict=True)
        for each in rounds
    ]


def _penalty_gradient(chosen: Round) -> np.ndarray:
    """The gradient of a penalty on the logits' variance: a model that is sure stops exploring."""
    gradient = np.zeros(chosen.counts.shape)
    gradient[chosen.counts] = (
        LOGIT_PENALTY * (chosen.logits - chosen.logits.mean()) / len(chosen.logits)
    )
    return gradient


def likelihood_gradient(chosen: Round) -> np.ndarray:
    """Of the log-probability of a round's picks, by each logit.

    Each pick is a softmax over stopping and the links whose racks the round has not yet used. A
    round that ends short of its most has picked stopping last.
    """
    _, counts, a, b, logits, stop, most, taken = chosen
    picked_at = np.full(max(a.max(), b.max()) + 1, min(len(taken), most - 1))
    picked_at[a[taken]] = picked_at[b[taken]] = np.arange(len(taken))
    last_chance = np.minimum(picked_at[a], picked_at[b])
    top = max(float(logits.max()), stop)
    odds = np.exp(np.maximum(logits.astype(float) - top, -600))
    on_offer = np.bincount(last_chance, odds)[::-1].cumsum()[::-1] + np.exp(stop - top)
    slope = -odds * (1 / on_offer).cumsum()[last_chance]
    slope[taken] += 1
    gradient = np.zeros(counts.shape)
    gradient[counts] = slope
    return gradient


def _joined(shortlists: Sequence[Shortlist], device: str) -> Shortlist:
    """Many rounds as one, whose racks never meet."""
    racks, partners, rack_features, link_features = zip(*shortlists, strict=True)
    offsets = np.cumsum([0, *map(len, racks[:-1])])
    arrays = (
        np.concatenate(racks),
        np.concatenate([part + at for part, at in zip(partners, offsets, strict=True)], axis=1),
        np.concatenate(rack_features),
        np.concatenate(link_features, axis=1),
    )
    return Shortlist(*(torch.from_numpy(array).to(device) for array in arrays))
