"""The controller's decisions, for traffic that is flows and not a fluid.

Theory of operation. While the flows are few, the plan's own splits are only a safe start for new
ones, each large flow is given a path, and circuits are chosen by how slow the flows would be on
them. The FPNN's proposal is one start for that search. While they are many, `Policy` chooses
circuits and weights, and the odd large flow is placed on top. Either way no circuit is broken
while nothing is congested, nor for a gain like one that was promised before and did not come.
"""

from __future__ import annotations

from collections import Counter
from dataclasses import replace
from functools import cached_property

import numpy as np

from hybrid_dcn.domain.decision import Decision, Situation
from hybrid_dcn.domain.demand import FlowState, LargeFlows
from hybrid_dcn.domain.intent import hold
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.placement import Placement
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.changes import LEAST_HORIZON_PERIODS, Change
from hybrid_dcn.planning.connectivity import connected
from hybrid_dcn.planning.decode import Draft, Topology, common, decode, feasible_part
from hybrid_dcn.planning.flows.placing import Placer
from hybrid_dcn.planning.flows.routes import safe_plan
from hybrid_dcn.planning.flows.search import best_circuits
from hybrid_dcn.planning.matching import greedy, mesh
from hybrid_dcn.planning.objectives import bottleneck
from hybrid_dcn.planning.planners import small_problem
from hybrid_dcn.planning.policy import Policy
from hybrid_dcn.planning.registry import Basis
from topologies import Control

MOVE_GAIN = 1.1  # after the change is paid for; the flows' sizes are unknown, so less is noise
FLOW_BYTES = 1e9  # for each unit of weight, in the matrix that the starts are proposed for
STAY = Decision(None, None, "no change would pay")


class FlowPolicy:
    """A situation that says nothing of flows gets `Policy`'s decision as it is."""

    def __init__(self, control: Control, fluid: Policy | None = None) -> None:
        self._fluid = fluid or Policy(control)
        planner = self._fluid.planner
        self._searches = planner.spec.basis is Basis.SCENARIOS and planner.objective is bottleneck
        self._searched: tuple[object, Topology] = None, ()

    def warm_up(self, network: Network) -> None:
        self._fluid.warm_up(network)
        small, _ = small_problem()
        flows = LargeFlows(*(np.ones(2, column.dtype) for column in LargeFlows.none()))
        nodes = small.fixed.shape
        state = FlowState(
            flows._replace(src=np.array([0, 3])),
            False,
            True,
            True,
            np.ones(nodes, int),
            np.zeros(nodes),
        )
        placer = Placer(small, state)
        placer.slowness(())
        placer.placement((), Placement.none())

    def decide(self, situation: Situation) -> Decision:
        if situation.flows is None:
            return self._fluid.decide(situation)
        situation = replace(situation, network=self._fluid.known(situation.network))
        assert situation.flows
        plans = _Plans(situation, situation.flows)
        return self._for_many(plans) if situation.flows.many else self._for_few(plans)

    def _for_many(self, plans: _Plans) -> Decision:
        situation, state, current = plans.situation, plans.state, plans.situation.current
        if current and _is_safe_plan(current):
            situation, current = replace(situation, current=None), None
        decision = STAY if current and situation.flows_only else self._fluid.decide(situation)
        worthwhile = state.congested and decision.gain >= state.least_gain
        if self._searches and not worthwhile and plans.breaks_circuits(decision.plan):
            still = hold(situation.network, plans.lit, range(len(situation.network.optics)))
            decision = self._fluid.decide(replace(situation, network=still))
        plan = decision.plan or current
        if plan is None:
            return decision
        placement = plans.placement(plan.circuits)
        if decision.plan is None and _same(placement, plans.placed):
            return decision
        return replace(decision, plan=replace(plan, placement=placement))

    def _for_few(self, plans: _Plans) -> Decision:
        situation, current = plans.situation, plans.situation.current
        circuits, reason, gain = self._choose(plans) if self._searches else self._ask_planner(plans)
        plan = plans.plan(circuits)
        if circuits != situation.lit:
            return Decision(plan, plans.plan(common(situation.lit, circuits)), reason, gain)
        if (
            current
            and _same(plan.placement, plans.placed)
            and np.array_equal(plan.weights, current.weights)
        ):
            return STAY
        return Decision(plan, None, "new paths over the same circuits")

    def _ask_planner(self, plans: _Plans) -> tuple[Topology, str, float]:
        """A peer, or the user's own planner, chooses circuits from each period's matrix."""
        situation = plans.situation
        if not situation.flows_only or not situation.current or plans.lit != situation.lit:
            decision = self._fluid.decide(situation)
            if decision.plan:
                return decision.plan.circuits, decision.reason, decision.gain
        return situation.lit, "", 1.0

    def _choose(self, plans: _Plans) -> tuple[Topology, str, float]:
        situation, state, lit = plans.situation, plans.state, plans.lit
        network, flows = situation.network, state.large
        if not Draft(network).open_pairs().any():
            return lit, "the pins or the ports have changed", 1.0
        filled = connected(network, mesh(network, lit))
        if state.congested and len(flows.src):
            best = connected(network, self._search(plans, filled))
            change = Change.of(network, lit, best, situation.change_s) or Change(lit, (lit,), 0)
            now, then = (plans.placer.slowness(c)[0] for c in (lit, change.goal))
            meanwhile = change.mean_over_steps(lambda kept: plans.placer.slowness(kept)[0])
            # A pattern is expected to last as long again as it has so far.
            age_s = np.average(flows.age_s, weights=flows.weight)
            dark = min(change.seconds / max(age_s, LEAST_HORIZON_PERIODS * situation.period_s), 1)
            pays = dark * now / meanwhile + (1 - dark) * now / then >= MOVE_GAIN
            if pays and now / then >= state.least_gain:
                return best, "other circuits suit the large flows better", now / then
        if lit != situation.lit:
            return filled, "the pins or the ports have changed", 1.0
        return filled, "a mesh suits unknown traffic", 1.0

    def _search(self, plans: _Plans, filled: Topology) -> Topology:
        """The last answer stands while the flows do, but each period gets a search of its own."""
        network, flows = plans.situation.network, plans.state.large
        asked = network, filled, flows.src.tobytes(), flows.dst.tobytes(), flows.weight.tobytes()
        if asked != self._searched[0]:
            demand = np.zeros((network.racks, network.racks))
            np.add.at(demand, (flows.src, flows.dst), flows.weight * FLOW_BYTES)
            planner = self._fluid.planner
            proposal = planner.proposal(planner.problem(network, demand[None], plans.lit))
            starts = (
                filled,
                *(
                    _keeping_idle(network, each, plans.lit, demand)
                    for each in (proposal, greedy(network, demand))
                ),
            )
            self._searched = asked, best_circuits(plans.placer, plans.lit, starts)
        return self._searched[1]


class _Plans:
    """Plans for one situation, over any circuits."""

    def __init__(self, situation: Situation, state: FlowState) -> None:
        self.situation, self.state, current = situation, state, situation.current
        self.lit = feasible_part(situation.network, situation.lit)
        self.placed = (current and current.placement) or Placement.none()

    @cached_property
    def placer(self) -> Placer:
        return Placer(self.situation.network, self.state)

    def breaks_circuits(self, plan: Plan | None) -> bool:
        return plan is not None and common(self.lit, plan.circuits) != self.lit

    def placement(self, circuits: Topology) -> Placement:
        """Flows that no link holds back, and that were never placed, are left to the splits."""
        if not self.state.placeable or not (self.state.congested or len(self.placed.src)):
            return Placement.none()
        return self.placer.placement(circuits, self.placed)

    def plan(self, circuits: Topology) -> Plan:
        network, fixed_links = self.situation.network, self.state.fixed_links
        return safe_plan(network, circuits, fixed_links, self.placement(circuits))


def _keeping_idle(
    network: Network, proposal: Topology, lit: Topology, demand: np.ndarray
) -> Topology:
    """The proposal's circuits that carry a flow directly, and the lit ones that then fit."""
    used = [c for c in proposal if demand[c.a, c.b] or demand[c.b, c.a]]
    others = (Counter(lit) - Counter(used)).elements()
    return decode(network, np.zeros_like(demand), feasible_part(network, [*used, *others]))


def _is_safe_plan(plan: Plan) -> bool:
    return plan.placement is not None and plan.weights.max(initial=0) <= 1


def _same(first: Placement | None, second: Placement) -> bool:
    return first is not None and all(map(np.array_equal, first, second))
