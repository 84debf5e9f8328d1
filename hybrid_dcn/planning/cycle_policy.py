"""What to do in the next period when the traffic is known to repeat a cycle of phases.

The routes always follow the phases, since new routes cost nothing. The circuits follow them too if
a round then takes less time, with each change charged as replay charges it: for as long as the
change lasts, the phase runs on the circuits that stay. Otherwise they go to one topology for the
whole round, and remain there.
"""

from __future__ import annotations

import math
from collections.abc import Hashable
from functools import partial

import numpy as np

from hybrid_dcn.domain.decision import Decision, Situation
from hybrid_dcn.planning.changes import Change, payback_s
from hybrid_dcn.planning.cycle import SAMPLES, Cycle, Phase
from hybrid_dcn.planning.decode import Draft, Topology, common, feasible_part
from hybrid_dcn.planning.phase_plans import PhasePlans
from hybrid_dcn.planning.planners import Planner
from hybrid_dcn.planning.registry import Basis

FOLLOWING_GAIN = 1.1  # moving at every phase wears the optics, so it must gain this much
SHARED_GAIN = 1.03  # for a move to the topology that serves the whole round
REPLAN_MATRICES = 256  # of a phase; before that many, it is planned anew whenever they quadruple
PLANS_KEPT = 4  # a controller that only advises asks about two networks each period


class CyclePolicy:
    def __init__(self, planner: Planner) -> None:
        self._planner = planner
        self._plans: dict[Hashable, tuple[list[Phase], PhasePlans]] = {}

    def decide(self, situation: Situation, cycle: Cycle) -> Decision:
        phases, plans = self._plans_for(situation, cycle)
        runs = [(phases.index(run.phase), run.periods) for run in cycle.runs if run.phase]
        phase, lit = runs[0][0], feasible_part(situation.network, situation.lit)
        circuits, reason = self._aim(situation, cycle, plans, runs, lit)
        (plan, after_s), before_s = plans.routed(phase, circuits), plans.seconds(phase, lit)
        if plan.same_as(situation.current):
            return Decision(None, None, "no change would pay")
        if circuits == tuple(sorted(situation.lit)):
            return Decision(plan, None, "new routes for the next phase of the cycle")
        drain, _ = plans.routed(phase, common(situation.lit, circuits))
        return Decision(plan, drain, reason, before_s / after_s if after_s else 1.0)

    def _aim(
        self,
        situation: Situation,
        cycle: Cycle,
        plans: PhasePlans,
        runs: list[tuple[int, int]],
        lit: Topology,
    ) -> tuple[Topology, str]:
        """The circuits for the next period, and why."""
        network, period_s = situation.network, situation.period_s
        if self._planner.spec.basis is not Basis.SCENARIOS or not Draft(network).open_pairs().any():
            return lit, "the pins or the ports have changed"
        following_s = 0.0
        for (last, _), (phase, periods) in zip([runs[-1], *runs], runs, strict=False):
            change = Change.of(network, plans.own[last], plans.own[phase], situation.change_s)
            if change is None or change.seconds > periods * period_s:
                following_s = math.inf
                break
            changing, seconds = change.seconds / period_s, partial(plans.seconds, phase)
            following_s += changing * change.mean_over_steps(seconds)
            following_s += (periods - changing) * seconds(change.goal)
        own, shared_s = plans.own[runs[0][0]], plans.round_s(plans.shared)
        if following_s * FOLLOWING_GAIN < shared_s and Change.of(network, lit, own, 0):
            return own, "the next phase of the cycle needs other circuits"
        change = Change.of(network, lit, plans.shared, situation.change_s)
        if change is not None:
            horizon_s = payback_s(situation, max(cycle.age, 4 * cycle.periods))
            dark = min(change.seconds / horizon_s, 1)
            moved_s = dark * change.mean_over_steps(plans.round_s) + (1 - dark) * shared_s
            if moved_s * SHARED_GAIN < plans.round_s(lit):
                return plans.shared, "other circuits suit the whole cycle better"
        return lit, "the pins or the ports have changed"

    def _plans_for(self, situation: Situation, cycle: Cycle) -> tuple[list[Phase], PhasePlans]:
        phases = list(dict.fromkeys(run.phase for run in cycle.runs if run.phase))
        seen = min(phase.count for phase in phases)
        stage = int(math.log(min(seen, SAMPLES) * 2, 4)) + seen // REPLAN_MATRICES
        key = situation.network, frozenset(phases), stage
        if key not in self._plans:
            if len(self._plans) >= PLANS_KEPT:
                del self._plans[next(iter(self._plans))]
            samples = [np.array(phase.samples) for phase in phases]
            weights = [sum(r.periods for r in cycle.runs if r.phase is phase) for phase in phases]
            self._plans[key] = (
                phases,
                PhasePlans(self._planner, situation.network, samples, weights),
            )
        return self._plans[key]
