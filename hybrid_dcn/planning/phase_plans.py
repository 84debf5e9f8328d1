"""The two ways to serve traffic that goes through phases: move the circuits, or leave them."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.problem import HEDGED, PlanProblem
from hybrid_dcn.planning.scenarios import noisy_copies
from hybrid_dcn.planning.score import bottlenecks_s

KEEP_SHARE = 0.01  # of a phase's time: what keeping all of the last phase's circuits is worth
PLANS_KEPT = 64


class PhasePlans:
    """`samples[n]` holds matrices of the n-th phase, and `weights[n]` how many a round has."""

    def __init__(
        self,
        planner: Planner,
        network: Network,
        samples: Sequence[np.ndarray],
        weights: Sequence[float],
    ) -> None:
        self._planner, self._network, self._weights = planner, network, weights
        self._means = np.array([each.mean(axis=0, dtype=float) for each in samples])
        self._problems = [self._problem(each) for each in samples]
        self.routed = lru_cache(PLANS_KEPT)(self._routed)

    @cached_property
    def own(self) -> list[Topology]:
        """Circuits for each phase alone. Each keeps what it can of those of the one before."""
        found: list[Topology] = []
        for mean in self._means:
            problem = self._planner.problem(self._network, mean[None], found[-1] if found else ())
            move_cost = KEEP_SHARE / len(problem.lit) if problem.lit else 0.0
            found.append(self._planner.circuits(replace(problem, move_cost=move_cost)))
        return found

    @cached_property
    def shared(self) -> Topology:
        """The circuits that serve a whole round best, if only the routes follow the phases."""
        summed = np.tensordot(self._weights, self._means, 1)
        options = [
            self._planner.plan(self._network, summed).plan.circuits,
            self._planner.circuits(self._planner.problem(self._network, self._means)),
            *self.own,
        ]
        return min(dict.fromkeys(options), key=self.round_s)

    def round_s(self, circuits: Topology) -> float:
        """The time that a whole round needs on these circuits."""
        return sum(weight * self.seconds(n, circuits) for n, weight in enumerate(self._weights))

    def seconds(self, phase: int, circuits: Topology) -> float:
        """The time that one of the phase's matrices needs on these circuits."""
        return self.routed(phase, circuits)[1]

    def _routed(self, phase: int, circuits: Topology) -> tuple[Plan, float]:
        problem = self._problems[phase]
        plan = problem.route(circuits)
        return plan, float(bottlenecks_s(plan, problem.demands).mean())

    def _problem(self, samples: np.ndarray) -> PlanProblem:
        demands = noisy_copies(samples)
        problem = self._planner.problem(self._network, demands)
        return replace(problem, tuning=HEDGED) if len(demands) > 1 else problem
