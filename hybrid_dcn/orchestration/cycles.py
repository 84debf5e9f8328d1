"""One service cycle as a learner sees it: an action, what is legal of it, and its reward."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from statistics import fmean

from hybrid_dcn.base.errors import InputError
from hybrid_dcn.domain.network import Network
from hybrid_dcn.orchestration.cost import Assessment, assess, steer
from hybrid_dcn.orchestration.legal import Step, legalise
from hybrid_dcn.orchestration.problem import Action, Problem
from hybrid_dcn.planning.decode import Topology
from hybrid_dcn.planning.search import few_topologies

MAX_TOPOLOGIES = 1000  # those with idle ports counted: up to 8 racks with one port each


@dataclass(frozen=True, eq=False)
class Cycle:
    problem: Problem
    action: Action  # legal, and with each VM pair's port chosen
    steps: list[Step]
    outcome: Assessment

    @property
    def reward(self) -> float:
        return -self.outcome.cost

    def then(self, following: Problem) -> Problem:
        """The next cycle's loads and traffic, on the placement and circuits that this one left."""
        return replace(following, home=self.action.placement, circuits=self.action.circuits)


def carry_out(problem: Problem, proposal: Action) -> Cycle:
    """Lines 5 and 6 of KD-NO's Algorithm 1."""
    action, steps = legalise(problem, proposal)
    if action.optical is None:
        action = steer(problem, action)
    outcome = assess(problem, action)
    return Cycle(problem, replace(action, optical=outcome.optical), steps, outcome)


def mean_cost(agent: Callable[[Problem], Action], problems: Sequence[Problem]) -> float:
    return fmean(carry_out(problem, agent(problem)).outcome.cost for problem in problems)


def topologies_of(network: Network) -> tuple[Topology, ...]:
    """The paper's set G: the topologies to which no circuit can be added."""
    found = few_topologies(network, False, MAX_TOPOLOGIES)
    if found is None:
        raise InputError(
            "this fabric has too many topologies to number, as the paper's action does"
        )
    return found
