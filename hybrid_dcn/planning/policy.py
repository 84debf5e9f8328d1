"""What to do in the next period, given the last ones."""

from __future__ import annotations

import pickle
from dataclasses import replace
from functools import cached_property, lru_cache
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.decision import HISTORY_PERIODS, Decision, Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.decode import Draft, Topology, common, count_moves, feasible_part, movable
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.matrix_forecast import MatrixForecaster
from hybrid_dcn.planning.objectives import bottleneck
from hybrid_dcn.planning.planners import Planner, small_problem
from hybrid_dcn.planning.pricing import Tuning
from hybrid_dcn.planning.problem import PlanProblem
from hybrid_dcn.planning.registry import Basis, PlannerSpec
from hybrid_dcn.planning.scenarios import Scenarios
from hybrid_dcn.planning.simd import VECTOR_SIZE
from topologies import Control


class Thresholds(NamedTuple):
    """How hard to think, and how small a gain is worth a change."""

    scenarios: int
    rounds: int
    effort: float  # of the search, at `FULL_EFFORT_RACKS`
    review_effort: float  # the same, each time that a young pattern's age doubles
    move_gain: float
    reroute_gain: float


QUICK = Thresholds(
    VECTOR_SIZE, 60, effort=0.5, review_effort=0.5, move_gain=1.04, reroute_gain=1.02
)
THOROUGH = Thresholds(
    4 * VECTOR_SIZE, 100, effort=0.5, review_effort=4.0, move_gain=1.02, reroute_gain=1.005
)
THOROUGH_PERIOD_S = 5.0
FULL_EFFORT_RACKS = 24  # smaller fabrics have few topologies to choose from
REVIEW_AGES = (1, 2, 4, 8, 16)
SCENARIO_CELLS = 140_000  # scenarios times racks squared; large fabrics hedge over fewer
LEAST_SCENARIOS, SEARCH_SCENARIOS = 3, 8
HEDGED = Tuning(sharpness=40.0, toll=0.03)
CAUTION = 4.0  # on the likely's exposure: keeps quiet pairs off thin links and single paths
MOVE_COST = 0.02  # a search takes moving every circuit to cost this share
HARMLESS = 0.99  # circuits on free ports disturb nothing, so they need only do no harm
PREDICTABLE = 0.45  # circuits follow the traffic only below this chance of a surprise
LEAST_HORIZON_PERIODS = 4
LONGEST_PAYBACK = 50  # a pattern that fills the history is trusted for this many changes' time
NETWORKS_KEPT = 4
EVEN_BYTES = 1e9


class Policy:
    """Hedges over likely matrices, and moves circuits only when that pays for the change.

    Between decisions it keeps only caches and a forecaster, which a restart can do without.
    """

    def __init__(self, control: Control, spec: PlannerSpec | None = None) -> None:
        self.planner = Planner.of(control, spec=spec)
        self._networks: dict[bytes, Network] = {}
        self._forecaster = None if self.planner.spec.basis is Basis.PINS else MatrixForecaster()
        self._period_s = control.period_s

    def warm_up(self, network: Network) -> None:
        """After this, no decision waits for anything to be compiled or loaded."""
        small, demand = small_problem()
        rehearsal = Situation(small, np.stack([demand] * 3), 1, 0, None, ())
        _Comparison(Planner("mesh", self.planner.routing), rehearsal).decision()
        if self._forecaster:
            self._forecaster.warm_up(network.racks, self._period_s)
        self.planner.warm_up(self.known(network))

    def decide(self, situation: Situation) -> Decision:
        if self._forecaster:
            situation = self._forecaster.inform(situation)
        situation = replace(situation, network=self.known(situation.network))
        return _Comparison(self.planner, situation).decision()

    def known(self, network: Network) -> Network:
        """An equal network seen lately, since what is worked out for one is cached by identity."""
        if len(self._networks) > NETWORKS_KEPT:
            self._networks.clear()
        return self._networks.setdefault(pickle.dumps(network), network)


class _Comparison:
    def __init__(self, planner: Planner, situation: Situation) -> None:
        self._planner, self._situation, network = planner, situation, situation.network
        self._likely = Scenarios.of(network, situation.history)
        self._lit = feasible_part(network, situation.lit)
        self._thresholds = THOROUGH if situation.period_s >= THOROUGH_PERIOD_S else QUICK
        count = max(
            min(SCENARIO_CELLS // network.racks**2, self._thresholds.scenarios), LEAST_SCENARIOS
        )
        self._count = count // VECTOR_SIZE * VECTOR_SIZE or count
        # Plans are judged on other draws than they are fitted to, so that luck is no gain.
        self._fit = self._problem(self._count, seed=0, wary=self._count > VECTOR_SIZE)
        self._judge = self._problem(self._count, seed=1)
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
        current, fresh = self._situation.current, self._fit.route(self._lit)
        stays = current and self._gain(current, fresh) < self._thresholds.reroute_gain
        return current if current and stays else fresh

    def _aim(self) -> tuple[Topology, str]:
        """The circuits to consider moving to, and why."""
        network, likely, basis = self._situation.network, self._likely, self._planner.spec.basis
        if basis is Basis.PINS:
            return tuple(sorted(network.pinned)), "the planner is static"
        if not Draft(network).open_pairs().any():
            return self._lit, ""
        if basis is Basis.PORTS:
            return mesh(network, self._lit), "the planner is a mesh"
        if basis is Basis.LAST_MATRIX:
            return self._others_choice(), "the planner chose other circuits"
        if likely.surprise > PREDICTABLE:
            settled = len(likely.past) < LEAST_HORIZON_PERIODS
            return mesh(network, self._lit if settled else ()), "a mesh suits unknown traffic"
        bounded = self._judge.objective is bottleneck
        if bounded and self._score(self._standing) < self._thresholds.move_gain:
            return self._lit, ""  # too near the port bound for any move to pay
        return self._planner.circuits(self._search()), "other circuits suit the traffic better"

    def _search(self) -> PlanProblem:
        thresholds, racks = self._thresholds, self._situation.network.racks
        effort = (
            thresholds.review_effort
            if len(self._likely.alike) in REVIEW_AGES
            else thresholds.effort
        )
        effort *= min(racks / FULL_EFFORT_RACKS, 1) ** 1.5
        return replace(self._problem(min(self._count, SEARCH_SCENARIOS), seed=2), effort=effort)

    def _others_choice(self) -> Topology:
        """A peer or a user's planner sees the last matrix, or at first an even one."""
        network, seen = self._situation.network, self._situation.history[-1:]
        if not seen.any():
            if movable(network, self._lit):
                return self._lit
            seen = np.full((1, network.racks, network.racks), EVEN_BYTES)
        return self._planner.circuits(self._planner.problem(network, seen, self._lit))

    def _move(self, circuits: Topology, reason: str) -> Decision | None:
        least = self._thresholds.move_gain if count_moves(circuits, self._lit) else HARMLESS
        spec, dark_so_far = self._planner.spec, not movable(self._situation.network, self._lit)
        if spec.basis in (Basis.PINS, Basis.PORTS) or (dark_so_far and not spec.refines):
            least = 0
        plan, standing = self._fit.route(circuits), self._standing
        if self._gain(standing, plan) < least:
            return None
        drain = self._fit.route(common(self._situation.lit, circuits))
        dark = min(self._situation.change_s / self._horizon_s(), 1)
        if dark * self._gain(standing, drain) + (1 - dark) * self._gain(standing, plan) < least:
            return None
        return Decision(plan, drain, reason, self._gain(self._situation.current or standing, plan))

    def _horizon_s(self) -> float:
        """A pattern is expected to last as long again as it has so far."""
        age, situation = len(self._likely.alike), self._situation
        horizon_s = max(age, LEAST_HORIZON_PERIODS) * situation.period_s
        if age >= HISTORY_PERIODS * 3 // 4:
            return max(horizon_s, LONGEST_PAYBACK * situation.change_s)
        return horizon_s

    def _gain(self, before: Plan, after: Plan) -> float:
        return self._score(before) / self._score(after) if self._score(after) > 0 else 1.0

    def _problem(self, count: int, seed: int, wary: bool = False) -> PlanProblem:
        network = self._situation.network
        circuits = max(1, Draft(network).free.sum() // 2)
        return replace(
            self._planner.problem(network, self._likely.scenarios(count, seed, wary), self._lit),
            tuning=HEDGED._replace(caution=CAUTION * self._likely.exposure),
            rounds=self._thresholds.rounds,
            move_cost=MOVE_COST / circuits,
        )
