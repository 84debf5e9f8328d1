"""Training the paper's three models: the SCNN on samples, then the FPNN and the CRF on labels."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.ecmp import pack
from hybrid_dcn.planning.proposal.paper import Mapping, adjacency
from hybrid_dcn.training.fitting import Schedule, fast_matmul, fit
from hybrid_dcn.training.run import Curve, Run
from hybrid_dcn.training.samples import BLOCK, Scored
from hybrid_dcn.training.scoring import log_of
from models.scnn import ScoringNetwork

SOFTNESS = 0.004  # a topology that is this much worse than the best has 1/e of its weight
TIED = 1e-6
# The weight of the loss of the FPNN's own links. They matter little where the CRF can try every
# topology. Elsewhere its search starts from them.
LINKS_ALONE = {"listed": 0.1, "searched": 1.0}
PAIRS_AT_ONCE = 2**17  # rack pairs in one pass, which bounds the memory
CRF_MATRICES = 2000
SMALL_ERROR = 0.003  # the scorer's loss is linear above this, since ranking hangs on small errors


class _Batch(NamedTuple):
    demands: Tensor
    topologies: Tensor
    log_scores: Tensor
    chosen: Tensor | None

    @classmethod
    def of(cls, scored: Scored, device: str) -> _Batch:
        demands, topologies, scores, chosen = scored
        return cls(
            torch.tensor(demands).to(device),
            adjacency(topologies, demands.shape[-1]).to(device),
            torch.tensor(log_of(scores)).to(device),
            None if chosen is None else torch.tensor(chosen).to(device),
        )

    @property
    def gaps(self) -> Tensor:
        return (self.log_scores - self.log_scores.amin(1, keepdim=True)).expm1()

    @property
    def labels(self) -> Tensor:
        """Algorithm 1's one topology, or else all the near-optimal ones (Observation 2)."""
        if self.chosen is not None:
            return torch.zeros_like(self.log_scores).scatter(1, self.chosen[:, None], 1.0)
        return (-self.gaps / SOFTNESS).softmax(1)


def _batches(scored: Scored, device: str, cost: int) -> Iterator[_Batch]:
    """All the rows in turn, each of which takes `cost` passes over its pairs."""
    size = max(1, PAIRS_AT_ONCE // (cost * scored.demands[0].size))
    for first in range(0, len(scored.demands), size):
        yield _Batch.of(scored.rows(slice(first, first + size)), device)


def train_scorer(
    model: ScoringNetwork, samples: Scored, held_out: Scored, schedule: Schedule, run: Run
) -> Curve:
    """`schedule.batch` counts matrices, each of which comes with its scored topologies."""
    model.calibrate(torch.tensor(samples.demands), torch.tensor(log_of(samples.scores[:, 0])))

    def loss(rng: np.random.Generator, size: int) -> Tensor:
        batch = _Batch.of(_draw_blocks(samples, rng, size), run.device)
        errors = model(batch.demands, batch.topologies) - batch.log_scores
        return (errors.square() + SMALL_ERROR**2).sqrt().mean()

    def validate() -> dict[str, float]:
        return scoring_figures(model, held_out, run.device)

    curve = fit(type(model).__name__.upper(), model, loss, validate, schedule, run)
    model.cpu()
    return curve


def _draw_blocks(samples: Scored, rng: np.random.Generator, size: int) -> Scored:
    """Groups of matrices that share their topologies. A measurement is a group of its own."""
    matrices, choices = samples.scores.shape
    block = min(BLOCK, matrices) if choices > 1 else 1
    length = min(size, block)
    starts = block * rng.integers(matrices // block, size=size // length)
    rows = (starts[:, None] + rng.permutation(block)[:length]).ravel()
    return Scored(samples.demands[rows], samples.topologies[starts], samples.scores[rows])


@torch.no_grad()
def scoring_figures(model: ScoringNetwork, samples: Scored, device: str) -> dict[str, float]:
    if samples.scores.shape[1] == 1:
        batches = _batches(samples, device, cost=4)
    else:
        blocks = (samples.rows(slice(n, n + BLOCK)) for n in range(0, len(samples.scores), BLOCK))
        batches = (_Batch.of(b._replace(topologies=b.topologies[:1]), device) for b in blocks)
    errors = torch.cat([model(each.demands, each.topologies) - each.log_scores for each in batches])
    close = errors.expm1().abs() < 0.05
    return {"loss": errors.square().mean().item(), "within 5%": close.double().mean().item()}


@dataclass(frozen=True)
class Learned:
    """A trained scoring network, in the place of an exact score."""

    model: ScoringNetwork

    def __call__(
        self, network: Network, demand: np.ndarray, topologies: Sequence[Topology]
    ) -> np.ndarray:
        return self.table(network, demand[None], topologies)[0]

    @torch.inference_mode()
    def table(
        self, network: Network, demands: np.ndarray, topologies: Sequence[Topology]
    ) -> np.ndarray:
        circuits = adjacency(pack(topologies), network.racks)[None]
        size = max(1, PAIRS_AT_ONCE // (len(topologies) * network.racks))
        parts = torch.tensor(demands, dtype=torch.float32).split(size)
        return torch.cat([self.model(part, circuits) for part in parts]).exp().numpy()


def train_mapping(
    mapping: Mapping, labels: Scored, held_out: Scored, schedule: Schedule, run: Run
) -> Curve:
    """The FPNN learns through the CRF; then the CRF's own weights are fitted to convergence."""
    links_alone = LINKS_ALONE["listed" if len(labels.topologies) == 1 else "searched"]

    def loss(rng: np.random.Generator, size: int) -> Tensor:
        batch = _Batch.of(labels.rows(rng.integers(len(labels.scores), size=size)), run.device)
        with fast_matmul(run.device):
            potentials = mapping.fpnn(batch.demands)
        alone = torch.einsum("nab,nkab->nk", potentials.links, batch.topologies).log_softmax(1)
        log_chance = mapping.crf(potentials, batch.topologies) + links_alone * alone
        return -(batch.labels * log_chance).sum(1).mean()

    def validate() -> dict[str, float]:
        return mapping_figures(mapping, held_out, run.device)

    curve = fit("FPNN", mapping, loss, validate, schedule, run)
    with torch.no_grad():
        parts = [
            (mapping.crf.features(mapping.fpnn(each.demands), each.topologies), each.labels)
            for each in _batches(labels.rows(slice(CRF_MATRICES)), run.device, cost=16)
        ]
    mapping.crf.fit(*(torch.cat(part) for part in zip(*parts, strict=True)))
    mapping.cpu()
    return curve


@torch.no_grad()
def mapping_figures(mapping: Mapping, labels: Scored, device: str) -> dict[str, float]:
    """How the model's pick compares with the best of each matrix's scored topologies.

    The loss comes first, to choose weights by: a few rare misses swing the mean gap.
    """
    parts = []
    for batch in _batches(labels, device, cost=16):
        log_chance = mapping.crf(mapping.fpnn(batch.demands), batch.topologies)
        picked = batch.gaps.gather(1, log_chance.argmax(1, keepdim=True))[:, 0]
        losses = -(batch.labels * log_chance).sum(1)
        parts.append(torch.stack([losses, picked, (picked < TIED).float()]))
    loss, gap, optimal = torch.cat(parts, 1).mean(1).tolist()
    return {"loss": loss, "gap": gap, "optimal": optimal}
