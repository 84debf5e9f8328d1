"""One period's choice between standing still, new routes, and new circuits.

Plans are fitted to one draw of scenarios and judged on another, so that luck is no gain.

1. The *standing* plan is the plan in force, or new routes over the lit circuits if those gain.
2. The planner proposes circuits, unless the standing plan is already near the port bound.
3. They are lit if they beat the standing plan by a threshold, after the time that the change takes
   is charged against the time that the pattern is expected to last.
"""

from __future__ import annotations

from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.assignment import reassigned
from hybrid_dcn.domain.decision import Decision, Situation
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.changes import LEAST_HORIZON_PERIODS, Change, payback_s
from hybrid_dcn.planning.connectivity import connected
from hybrid_dcn.planning.decode import Draft, Topology, common, count_moves, feasible_part, movable
from hybrid_dcn.planning.entry import with_entry
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.objectives import bottleneck
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.problem import HEDGED, PlanProblem, deliverable
from hybrid_dcn.planning.registry import Basis
from hybrid_dcn.planning.scenarios import JUDGING_SEED, Scenarios, scenario_count
from hybrid_dcn.planning.simd import VECTOR_SIZE
from hybrid_dcn.planning.steady import Window


class Thresholds(NamedTuple):
    """How much work a decision gets, and how small a gain is worth a change."""

    scenarios: int
    rounds: int
    effort: float  # of the search, at `FULL_EFFORT_RACKS`
    review_effort: float  # the same, each time that a young pattern's age doubles
    move_gain: float
    reroute_gain: float


QUICK = Thresholds(VECTOR_SIZE, 60, 0.5, review_effort=0.5, move_gain=1.04, reroute_gain=1.02)
THOROUGH = Thresholds(
    4 * VECTOR_SIZE, 100, 0.5, review_effort=4.0, move_gain=1.02, reroute_gain=1.005
)
THOROUGH_PERIOD_S = 5.0  # a shorter period has no time for the thorough search
ENTRY_STEPS = 128  # of a fit of entry splits that is made every period
LEARNED_STEPS = 768  # at most, of the fit to a long window, which is made only at its reviews
LEARNED_GAIN = 1.0001  # a review is rare, so its routes are installed for any gain
FULL_EFFORT_RACKS = 24  # smaller fabrics have few topologies to choose from
REVIEW_AGES = (1, 2, 4, 8, 16)  # of a pattern, in periods, at which it gets `review_effort`
SEARCH_SCENARIOS = 8  # more hedge the circuits better, and leave the search fewer trials
ENTRY_SCENARIOS = 4  # times the router's, since entry splits would overfit so few
# Entry splits that are fitted to made-up scenarios gain only where racks have links to this share
# of the others, and the plan is not already this near the port bound.
MESH_LIKE, NEAR_BOUND = 0.3, 1.01
CAUTION = 4.0  # times the scenarios' exposure: keeps quiet pairs off thin links and single paths
MOVE_COST = 0.02  # a search takes moving every circuit to cost this share
HARMLESS = 0.99  # circuits on free ports disturb nothing, so they need only do no harm
PREDICTABLE = 0.45  # circuits follow the traffic only below this chance of a surprise
EVEN_BYTES = 1e9  # for each pair, before any traffic has been seen


class Comparison:
    """With a `window`, the scenarios are its real matrices."""

    def __init__(self, planner: Planner, situation: Situation, window: Window | None = None):
        self._planner, self._situation, network = planner, situation, situation.network
        self._likely = replace(Scenarios.of(network, situation.history), window=window)
        self._lit = feasible_part(network, situation.lit)
        self._thresholds = THOROUGH if situation.period_s >= THOROUGH_PERIOD_S else QUICK
        if window:
            self._thresholds = self._thresholds._replace(reroute_gain=LEARNED_GAIN)
        self._count = scenario_count(network.racks, self._thresholds.scenarios)
        self._fit = self._problem(self._count, seed=0, rare_surprises=self._count > VECTOR_SIZE)
        self._judge = self._problem(len(window.judging) if window else self._count, JUDGING_SEED)
        self._score = lru_cache(self._judge.score)

    def decision(self) -> Decision:
        current, lit, standing = self._situation.current, self._situation.lit, self._standing
        circuits, reason = self._aim()
        if circuits != self._lit and (move := self._move(circuits, reason)):
            return move
        if standing is current:
            return Decision(None, None, "no change would pay")
        if self._lit != tuple(sorted(lit)):
            drain = self._fit.route(common(lit, self._lit))
            return Decision(standing, drain, "the pins or the ports have changed")
        gain = self._gain(current, standing) if current else 1.0
        return Decision(standing, None, "new routes over the same circuits", gain)

    @cached_property
    def _standing(self) -> Plan:
        """The best plan that leaves the optics still."""
        current, fresh = self._situation.current, self._routed(self._lit)
        stays = current and self._gain(current, fresh) < self._thresholds.reroute_gain
        return current if current and stays else fresh

    def _routed(self, circuits: Topology) -> Plan:
        """With entry splits too, where they are worth fitting and then judge better."""
        network, plan = self._situation.network, self._fit.route(circuits)
        if self._judge.objective is not bottleneck:
            return plan
        racks, window = network.racks, self._likely.window
        neighbours = np.count_nonzero(np.maximum(plan.tail, plan.head) < racks) / racks
        if window:
            steps = int(np.clip(len(window.fitting) // 2, ENTRY_STEPS, LEARNED_STEPS))
        elif neighbours >= max(MESH_LIKE * racks, 3) and self._score(plan) >= NEAR_BOUND:
            steps = ENTRY_STEPS
        else:
            return plan
        if not neighbours:  # no rack relays for another, so the router's one table is enough
            return plan
        return min(plan, with_entry(network, plan, self._entry_demands, steps), key=self._score)

    @cached_property
    def _entry_demands(self) -> np.ndarray:
        if self._likely.window:
            return deliverable(self._situation.network, self._likely.window.fitting)
        return self._likely.scenarios(ENTRY_SCENARIOS * self._count, 3, rare_surprises=True)

    def _aim(self) -> tuple[Topology, str]:
        """The circuits to consider moving to, and why."""
        network, likely, basis = self._situation.network, self._likely, self._planner.spec.basis
        if basis is Basis.PINS:
            return tuple(sorted(network.pinned)), "the planner is static"
        if not Draft(network).open_pairs().any():
            return self._lit, ""
        if basis is Basis.PORTS:
            return self._mesh(self._lit), "the planner is a mesh"
        if basis is Basis.LAST_MATRIX:
            return self._for_last_matrix(), "the planner chose other circuits"
        if likely.surprise > PREDICTABLE:
            settled = len(likely.past) < LEAST_HORIZON_PERIODS
            return self._mesh(self._lit if settled else ()), "a mesh suits unknown traffic"
        bounded = self._judge.objective is bottleneck
        if bounded and self._score(self._standing) < self._thresholds.move_gain:
            return self._lit, ""  # too near the port bound for any move to pay
        return self._planner.circuits(self._search()), "other circuits suit the traffic better"

    def _mesh(self, keep: Topology) -> Topology:
        network = self._situation.network
        return reassigned(network, connected(network, mesh(network, keep)), self._lit)

    def _search(self) -> PlanProblem:
        thresholds, likely, racks = self._thresholds, self._likely, self._situation.network.racks
        is_review = likely.window or len(likely.alike) in REVIEW_AGES
        effort = thresholds.review_effort if is_review else thresholds.effort
        effort *= min(racks / FULL_EFFORT_RACKS, 1) ** 1.5
        return replace(self._problem(min(self._count, SEARCH_SCENARIOS), seed=2), effort=effort)

    def _for_last_matrix(self) -> Topology:
        """A peer or a user's planner sees the last matrix, or at first an even one."""
        network, seen = self._situation.network, self._situation.history[-1:]
        if not seen.any():
            if movable(network, self._lit):
                return self._lit
            seen = np.full((1, network.racks, network.racks), EVEN_BYTES)
        return self._planner.circuits(self._planner.problem(network, seen, self._lit))

    def _move(self, circuits: Topology, reason: str) -> Decision | None:
        situation, spec, standing = self._situation, self._planner.spec, self._standing
        least = self._thresholds.move_gain if count_moves(circuits, self._lit) else HARMLESS
        dark_so_far = not movable(situation.network, self._lit)
        if spec.basis in (Basis.PINS, Basis.PORTS) or (dark_so_far and not spec.refines):
            least = 0
        plan = self._routed(circuits)
        if self._gain(standing, plan) < least:
            return None
        lit, route = tuple(sorted(situation.lit)), lru_cache(self._fit.route)
        if (change := Change.of(situation.network, lit, circuits, situation.change_s)) is None:
            return None
        window = self._likely.window
        age = len(window.fitting if window else self._likely.alike)
        dark = min(change.seconds / payback_s(situation, age), 1)
        meanwhile = change.mean_over_steps(lambda kept: self._gain(standing, route(kept)))
        if dark * meanwhile + (1 - dark) * self._gain(standing, plan) < least:
            return None
        gain = self._gain(situation.current or standing, plan)
        return Decision(plan, route(common(lit, circuits)), reason, gain)

    def _gain(self, before: Plan, after: Plan) -> float:
        return self._score(before) / self._score(after) if self._score(after) > 0 else 1.0

    def _problem(self, count: int, seed: int, rare_surprises: bool = False) -> PlanProblem:
        network = self._situation.network
        circuits = max(1, Draft(network).free.sum() // 2)
        scenarios = self._likely.scenarios(count, seed, rare_surprises)
        return replace(
            self._planner.problem(network, scenarios, self._lit),
            tuning=HEDGED._replace(caution=CAUTION * self._likely.exposure),
            rounds=self._thresholds.rounds,
            move_cost=MOVE_COST / circuits,
        )
