"""What a change of circuits costs, and how long it has to pay for itself."""

from __future__ import annotations

from collections.abc import Callable
from functools import lru_cache
from itertools import pairwise
from statistics import fmean
from typing import NamedTuple

from hybrid_dcn.domain.decision import HISTORY_PERIODS, Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.staging import steps
from hybrid_dcn.planning.decode import Topology, common

LEAST_HORIZON_PERIODS = 4  # more follows a new pattern sooner, and chases more that do not last
LONGEST_PAYBACK = 50  # a pattern that fills the history is trusted for this many changes' time
STEPS_ROUTED = 2  # of a change in many steps, those that its cost is estimated from


class Change(NamedTuple):
    goal: Topology
    kept: tuple[Topology, ...]  # for each step, the circuits that carry traffic during it
    seconds: float

    @classmethod
    def of(cls, network: Network, lit: Topology, goal: Topology, step_s: float) -> Change | None:
        """None if the fabric cannot get there safely."""
        if lit == goal:
            return cls(goal, (lit,), 0.0)
        kept = _kept(network, lit, goal)
        return cls(goal, kept, step_s * len(kept)) if kept else None

    def mean_over_steps(self, score: Callable[[Topology], float]) -> float:
        return fmean(map(score, self.kept[:: -(-len(self.kept) // STEPS_ROUTED)]))


def payback_s(situation: Situation, age: int) -> float:
    """A pattern is expected to last as long again as the `age` periods that it has so far."""
    horizon_s = max(age, LEAST_HORIZON_PERIODS) * situation.period_s
    if age >= HISTORY_PERIODS * 3 // 4:
        return max(horizon_s, LONGEST_PAYBACK * situation.change_s)
    return horizon_s


@lru_cache(maxsize=32)
def _kept(network: Network, lit: Topology, goal: Topology) -> tuple[Topology, ...]:
    return tuple(common(*both) for both in pairwise([lit, *steps(network, lit, goal)]))
