"""Choosing circuits and weighted routing together.

A *trial* routes one topology for a few rounds, which is enough to rank it and to price each pair of
racks. The search first tries the given starts. It then repeats one step until its budget is spent
or a trial meets the port bound: anneal the best topology so far, with each pair weighted by a
running mean of its price, and try the result. Pairs that cross a thin cut pay most, so that is
where circuits go. The budget counts modelled work and not the clock, so equal inputs give equal
plans.
"""

from __future__ import annotations

import math
import random
import time
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import islice
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.planning.anneal import Schedule, anneal
from hybrid_dcn.planning.connectivity import connected
from hybrid_dcn.planning.decode import Topology, count_moves
from hybrid_dcn.planning.graph import graph_of
from hybrid_dcn.planning.pricing import Tuning
from hybrid_dcn.planning.routing import round_s, scaled
from hybrid_dcn.planning.search import exchanges
from hybrid_dcn.planning.splits import Splits

TRIAL_ROUNDS = 25  # more rank the topologies more truly, and leave time for fewer of them
STEP_S = 2e-4  # the Python overhead of one trial, or of one annealing
MOVE_S = 3.5e-7  # one of the annealer's moves
AT_BOUND = 1.015  # the search stops here; lower gains little, and always spends the budget
LEARNING_RATE = 0.25  # how far each trial's prices move what the pairs are worth
BLIND_SHARE = 0.3  # of the trials on a small fabric, those that exchange two circuits at random
FINALISTS = 3  # kept for routing in full, since trials can misorder close topologies
LONG_TRIALS = 3  # trials that get twice the rounds, since they look about to meet the bound


@dataclass
class Budget:
    """Counts modelled seconds of work, which repeat from run to run, and may watch the clock."""

    work_s: float
    deadline: float = math.inf  # on `time.perf_counter`

    def late(self) -> bool:
        return time.perf_counter() > self.deadline

    def left(self) -> bool:
        return self.work_s > 0 and not self.late()


class Candidate(NamedTuple):
    circuits: Topology
    splits: Splits
    score: float


class JointSearch:
    """Routes a topology, anneals the best so far toward the pairs that paid most, and repeats.

    Each circuit that is not among `lit` raises a topology's score by the share `move_cost`.
    """

    def __init__(
        self,
        network: Network,
        demands: np.ndarray,
        tuning: Tuning,
        budget: Budget,
        lit: Topology = (),
        move_cost: float = 0.0,
    ) -> None:
        self._network, self._tuning, self._budget = network, tuning, budget
        self._lit, self._move_cost = lit, move_cost
        self._demand = scaled(network, demands)
        self._mean = self._demand[:, : network.racks].mean(axis=0, dtype=float)
        self._tried: set[Topology] = set()
        self._best: list[Candidate] = []
        self._rng, self._long_trials = random.Random(0), LONG_TRIALS

    def run(self, starts: Iterable[Topology]) -> list[Candidate]:
        """The best few, best first. Starts get half the budget, but the lit one is never alone."""
        half_s = self._budget.work_s / 2
        for circuits in starts:
            if circuits not in self._tried:
                self._trial(circuits)
            spent = self._budget.work_s < half_s and circuits != self._lit
            if spent or self._at_bound() or self._budget.late():
                break
        last = self._best[0]
        worth = self._relative(self._mean.sum(axis=1)[:, None] + self._mean.sum(axis=0))
        while self._budget.left() and not self._at_bound():
            worth += (self._prices(last.splits) - worth) * LEARNING_RATE
            proposal = self._proposal(worth)
            if proposal is None:
                break
            last = self._trial(proposal)
        return self._best

    def _at_bound(self) -> bool:
        return self._best[0].splits.bottleneck() < AT_BOUND

    def _trial(self, circuits: Topology) -> Candidate:
        self._tried.add(circuits)
        circuits = connected(self._network, circuits)
        splits = Splits.cold(graph_of(self._network, circuits), self._demand, self._tuning)
        splits.improve(TRIAL_ROUNDS)
        self._tried.add(circuits)
        rounds = TRIAL_ROUNDS
        if splits.trend() < AT_BOUND < splits.bottleneck() and self._long_trials:
            splits.improve(TRIAL_ROUNDS)  # if this one does reach the bound, the search is over
            rounds, self._long_trials = 2 * TRIAL_ROUNDS, self._long_trials - 1
        one_round_s = round_s(len(splits.graph.head), self._network.racks, len(self._demand))
        self._budget.work_s -= STEP_S + (rounds + 8) * one_round_s
        moves = count_moves(self._lit, circuits)
        score = 0.8 * max(splits.trend(), 1) + 0.2 * splits.bottleneck()
        candidate = Candidate(circuits, splits, score * (1 + self._move_cost * moves))
        self._best = sorted([*self._best, candidate], key=lambda each: each.score)[:FINALISTS]
        return candidate

    def _prices(self, splits: Splits) -> np.ndarray:
        """What each pair pays. Those that cross a thin cut pay most, so circuits go there."""
        price = splits.costs()[:, : self._network.racks].T
        if splits.cut_off is not None:
            price[splits.cut_off[: len(price)]] = 1e3 * price.max(initial=1)
        return self._relative(price)

    def _relative(self, worth: np.ndarray) -> np.ndarray:
        return worth / (np.vdot(worth, self._mean) / self._mean.sum() + 1e-30)

    def _proposal(self, worth: np.ndarray) -> Topology | None:
        """An annealed topology or, when that is nothing new, one exchange at random."""
        network, rng, (best, splits, _) = self._network, self._rng, self._best[0]
        if len(best) > 64 or rng.random() > BLIND_SHARE:
            moves = int(max(len(best), 8) * 10 ** rng.uniform(1, 1.8))
            gbps = self._mean / (np.clip(splits.bottleneck(), 1, 100) * rng.uniform(0.85, 1.4))
            self._budget.work_s -= STEP_S + moves * MOVE_S + worth.size * 2e-8
            schedule = Schedule(moves, heat=10 ** rng.uniform(-2.5, -1.2), seed=len(self._tried))
            annealed = anneal(network, best, gbps, worth, schedule, self._lit, self._move_cost)
            if annealed not in self._tried:
                return annealed
        nearby = islice(exchanges(network, best, rng), 50)
        return next((other for other in nearby if other not in self._tried), None)
