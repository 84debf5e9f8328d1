"""What to do in the next period, given the last ones."""

from __future__ import annotations

import pickle
from dataclasses import replace
from functools import cached_property, lru_cache

import numpy as np

from hybrid_dcn.forecasting.foresight import Foresight
from hybrid_dcn.planning.decision import HISTORY_PERIODS, Decision, Situation
from hybrid_dcn.planning.decode import Topology, Wiring, common, count_moves, feasible_part, movable
from hybrid_dcn.planning.matching import mesh
from hybrid_dcn.planning.network import Network
from hybrid_dcn.planning.objectives import bottleneck
from hybrid_dcn.planning.outlook import Outlook
from hybrid_dcn.planning.plan import Plan
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.splits import Tuning
from hybrid_dcn.planning.task import Task
from topologies import Control

HEDGED = Tuning(sharpness=40.0, toll=0.03)
ROUNDS = 60
CAUTION = 4.0  # on the outlook's exposure: keeps quiet pairs off thin links and single paths
MOVE_GAIN = 1.04  # the least that is worth moving circuits for
REROUTE_GAIN = 1.02  # and changing weights
MOVE_COST = 0.02  # a search takes moving every circuit to cost this share
SCENARIOS, SEARCH_SCENARIOS = 32, 4
REVIEW_AGES, REVIEW_EFFORT, SLOW_PERIOD_S = (1, 2, 4, 8), 2.0, 5.0
SCENARIO_CELLS = 100_000  # scenarios times racks squared; large fabrics hedge over fewer
LEAST_SCENARIOS = 3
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

    def __init__(self, control: Control) -> None:
        self._planner = Planner.of(control)
        self._networks: dict[bytes, Network] = {}
        self._foresight = None if control.planner == "static" else Foresight()
        self._period_s = control.period_s

    def warm_up(self, network: Network) -> None:
        self._planner.warm_up(self._known(network))
        if self._foresight:
            self._foresight.warm_up(network.racks, self._period_s)

    def decide(self, situation: Situation) -> Decision:
        if self._foresight:
            situation = self._foresight.inform(situation)
        situation = replace(situation, network=self._known(situation.network))
        return _Deliberation(self._planner, situation).decision()

    def _known(self, network: Network) -> Network:
        """An equal network seen lately, since what is worked out for one is cached by identity."""
        if len(self._networks) > NETWORKS_KEPT:
            self._networks.clear()
        return self._networks.setdefault(pickle.dumps(network), network)


class _Deliberation:
    def __init__(self, planner: Planner, situation: Situation) -> None:
        self._planner, self._situation, network = planner, situation, situation.network
        self._outlook = Outlook.of(network, situation.history)
        self._lit = feasible_part(network, situation.lit)
        self._count = int(np.clip(SCENARIO_CELLS // network.racks**2, LEAST_SCENARIOS, SCENARIOS))
        # Plans are judged on other draws than they are fitted to, so that luck is no gain.
        self._fit, self._judge = self._task(self._count, seed=0), self._task(self._count, seed=1)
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
        return current if current and self._gain(current, fresh) < REROUTE_GAIN else fresh

    def _aim(self) -> tuple[Topology, str]:
        """The circuits to consider moving to, and why."""
        network, outlook, name = self._situation.network, self._outlook, self._planner.name
        if name == "static":
            return tuple(sorted(network.pinned)), "the planner is static"
        if not Wiring(network).open_pairs().any():
            return self._lit, ""
        if name in ("mesh", "mesh-lp"):
            return mesh(network, self._lit), "the planner is a mesh"
        if name not in ("xweaver", "fpnn"):
            return self._others_choice(), "the planner chose other circuits"
        if outlook.surprise > PREDICTABLE:
            settled = len(outlook.past) < LEAST_HORIZON_PERIODS
            return mesh(network, self._lit if settled else ()), "a mesh suits unknown traffic"
        if self._judge.objective is bottleneck and self._score(self._standing) < MOVE_GAIN:
            return self._lit, ""  # too near the port bound for any move to pay
        search = self._task(min(self._count, SEARCH_SCENARIOS), seed=2)
        search = replace(search, effort=self._effort())
        return self._planner.solve(search).circuits, "other circuits suit the traffic better"

    def _effort(self) -> float:
        """A longer search each time a young pattern's age doubles, if the period leaves room."""
        if len(self._outlook.alike) in REVIEW_AGES and self._situation.period_s >= SLOW_PERIOD_S:
            return REVIEW_EFFORT
        return min(self._situation.network.racks / 64, 1)

    def _others_choice(self) -> Topology:
        """A peer or a user's planner sees the last matrix, or at first an even one."""
        network, seen = self._situation.network, self._situation.history[-1:]
        if not seen.any():
            if movable(network, self._lit):
                return self._lit
            seen = np.full((1, network.racks, network.racks), EVEN_BYTES)
        return self._planner.solve(self._planner.task(network, seen, self._lit)).circuits

    def _move(self, circuits: Topology, reason: str) -> Decision | None:
        least = MOVE_GAIN if count_moves(circuits, self._lit) else HARMLESS
        name, dark_so_far = self._planner.name, not movable(self._situation.network, self._lit)
        if name in ("static", "mesh") or (dark_so_far and name != "xweaver"):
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
        age, situation = len(self._outlook.alike), self._situation
        horizon_s = max(age, LEAST_HORIZON_PERIODS) * situation.period_s
        if age >= HISTORY_PERIODS * 3 // 4:
            return max(horizon_s, LONGEST_PAYBACK * situation.change_s)
        return horizon_s

    def _gain(self, before: Plan, after: Plan) -> float:
        return self._score(before) / self._score(after) if self._score(after) > 0 else 1.0

    def _task(self, count: int, seed: int) -> Task:
        network = self._situation.network
        circuits = max(1, Wiring(network).free.sum() // 2)
        return replace(
            self._planner.task(network, self._outlook.scenarios(count, seed), self._lit),
            tuning=HEDGED._replace(caution=CAUTION * self._outlook.exposure),
            rounds=ROUNDS,
            move_cost=MOVE_COST / circuits,
        )
