"""What to do in the next period, given the earlier ones.

The policy takes the first of three views of the traffic that fits:

1. **A cycle of phases** (`cycle.py`). The next phase is known, so `cycle_policy.py` prepares for
   it.
2. **One steady pattern** (`steady.py`). Circuits and splits are fitted to up to thousands of real
   matrices, and the decision stands until the window is next reviewed. It is set aside at once when
   the latest matrices do not look like the window's, or load the links worse than those did.
3. **Anything else.** Scenarios are made from the last 32 matrices (`scenarios.py`), every period.

In the last two, `comparison.py` decides whether a change pays. The only state that matters across a
restart is the `History`; everything else here is a cache that is rebuilt from it.
"""

from __future__ import annotations

import pickle
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from hybrid_dcn.domain.decision import HISTORY_PERIODS, Decision, Situation
from hybrid_dcn.domain.network import Network
from hybrid_dcn.domain.plan import Plan
from hybrid_dcn.planning.comparison import THOROUGH_PERIOD_S, Comparison
from hybrid_dcn.planning.cycle import CycleFinder
from hybrid_dcn.planning.cycle_policy import CyclePolicy
from hybrid_dcn.planning.decode import Draft, Topology, feasible_part, movable
from hybrid_dcn.planning.history import History
from hybrid_dcn.planning.matrix_forecast import MatrixForecaster
from hybrid_dcn.planning.objectives import bottleneck
from hybrid_dcn.planning.planners import Planner, small_problem
from hybrid_dcn.planning.problem import deliverable
from hybrid_dcn.planning.registry import Basis, PlannerSpec
from hybrid_dcn.planning.score import bottlenecks_s, port_bound_s
from hybrid_dcn.planning.steady import SteadyTraffic, Window
from topologies import Control

NETWORKS_KEPT = 8
CYCLE_RACKS = 512  # beyond this, samples of every phase could take gigabytes
# A learned plan is set aside when this many periods in a row are each worse than this share of the
# window's, by a margin. Lower shares follow a shift sooner, and give up on more false alarms.
ALARMS = ((1, 1.0, 1.25), (2, 0.99, 1.02), (5, 0.8, 1.02))


class _Learned(NamedTuple):
    decision: Decision
    plan: Plan  # the decision's, or the one that it left in force
    limits: np.ndarray  # for each of `ALARMS`, as multiples of the port bound


class Policy:
    """Hedges over likely matrices, and moves circuits only when that pays for the change."""

    def __init__(
        self, control: Control, spec: PlannerSpec | None = None, history: History | None = None
    ) -> None:
        self.planner = Planner.of(control, spec=spec)
        self._networks: dict[bytes, Network] = {}
        self._forecaster = None if self.planner.spec.basis is Basis.PINS else MatrixForecaster()
        self._period_s = control.period_s
        self._history = History() if history is None else history
        self._forget()

    def warm_up(self, network: Network) -> None:
        """After this, no decision waits for anything to be compiled or loaded."""
        small, demand = small_problem()
        rehearsal = Situation(small, np.stack([demand] * 3), THOROUGH_PERIOD_S, 0, None, ())
        Comparison(Planner("mesh", self.planner.routing), rehearsal).decision()
        if self._forecaster:
            self._forecaster.warm_up(network.racks, self._period_s)
        self.planner.warm_up(self.known(network))

    def decide(self, situation: Situation) -> Decision:
        network = situation.network
        if situation.flows and not situation.flows.placeable:  # entry splits use the same groups
            network = replace(network, no_entry=tuple(range(network.racks)))
        situation = replace(situation, network=self.known(network))
        informed = self._forecaster.inform(situation) if self._forecaster else situation
        if situation.periods is not None and self.planner.spec.basis is not Basis.LAST_MATRIX:
            self._history.follow(situation)
            if self.planner.objective is bottleneck and (decision := self._from_history(situation)):
                return decision
        return Comparison(self.planner, informed).decision()

    __call__ = decide

    def start(self, earlier: np.ndarray) -> None:
        """For replay: begin a stretch of a trace, knowing these earlier matrices and no others."""
        self._history.restart(earlier)
        self._forget()

    def observe(self, matrix: np.ndarray, step: object) -> None:
        """For replay. The next situation brings the same matrix, so nothing is done here."""

    def _forget(self) -> None:
        self._cycles, self._cyclic = CycleFinder(self._history), CyclePolicy(self.planner)
        self._steady = SteadyTraffic(self._history)
        self._learned: dict[tuple[Window, Network, Topology], _Learned] = {}

    def _from_history(self, situation: Situation) -> Decision | None:
        network = situation.network
        cycle = self._cycles.cycle() if network.racks <= CYCLE_RACKS else None
        if cycle and self._has_its_circuits(network, feasible_part(network, situation.lit)):
            return self._cyclic.decide(situation, cycle)
        if (window := self._steady.window()) is None:
            return None
        key = window, network, tuple(situation.lit)
        if key not in self._learned:
            kept = [item for item in self._learned.items() if item[0][0] is window]
            self._learned = dict(kept[-NETWORKS_KEPT:]) | {key: self._learn(situation, window)}
        decision, plan, limits = self._learned[key]
        latest = _slowdowns(network, plan, self._history.last(ALARMS[-1][0]))
        if any(latest[-n:].min() > limit for (n, _, _), limit in zip(ALARMS, limits, strict=True)):
            return None
        if plan.same_as(situation.current):
            return Decision(None, None, "no change would pay")
        return decision if decision.plan else Decision(plan, None, "back to the learned routes")

    def _has_its_circuits(self, network: Network, lit: Topology) -> bool:
        """A mesh or a static planner must first have lit what it always lights."""
        basis = self.planner.spec.basis
        if basis is Basis.PORTS:
            return not Draft(network, lit).open_pairs().any()
        return basis is Basis.SCENARIOS or not movable(network, lit)

    def _learn(self, situation: Situation, window: Window) -> _Learned:
        recalled = replace(situation, history=self._history.last(HISTORY_PERIODS))
        decision = Comparison(self.planner, recalled, window).decision()
        plan = decision.plan or situation.current
        assert plan is not None  # with no plan in force, a comparison always gives one
        usual = _slowdowns(
            situation.network, plan, np.concatenate((window.fitting, window.judging))
        )
        limits = [np.quantile(usual, share) * margin for _, share, margin in ALARMS]
        return _Learned(decision, plan, np.array(limits))

    def known(self, network: Network) -> Network:
        """An equal network seen lately, since what is worked out for one is cached by identity."""
        key = pickle.dumps(network)
        self._networks[key] = self._networks.pop(key, network)
        if len(self._networks) > NETWORKS_KEPT:
            del self._networks[next(iter(self._networks))]
        return self._networks[key]


def _slowdowns(network: Network, plan: Plan, matrices: np.ndarray) -> np.ndarray:
    matrices = deliverable(network, matrices)
    return bottlenecks_s(plan, matrices) / np.maximum(port_bound_s(network, matrices), 1e-30)
